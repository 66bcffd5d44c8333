#pragma once

#include <utility>

#include "heed/autograd/stored_parameter.hpp"
#include "heed/autograd/tape.hpp"
#include "heed/core/all_or_nothing.hpp"

namespace heed {
namespace detail {

template <class S, int Rank>
struct LearnableParts {
  Tensor<S, Rank> value;
  OwnIdentity identity{};

  StoredParameter<S> stored() const { return StoredParameter<S>::plain(value.view(), identity.get("Learnable")); }
  Tensor<S, Rank>& exposed() { return identity.get("Learnable")->is_exposed = true, value; }
};

}  // namespace detail

/// A trainable array of float or double, as a member of a module. It is not itself an array, so no use of it can escape
/// the tape: in a call, get its values with `like`. A copy is a separate parameter.
///
/// Use: heed::Learnable<float, 1> gain = heed::full<float>({x.extent(1)}, 1); auto y = x * gain.like(x);
template <class S, int Rank>
class Learnable {
  static_assert(std::is_floating_point_v<S>, "heed::Learnable: the elements must be float or double");

 public:
  /// The element type.
  using Compute = S;

  Learnable() = default;

  /// Takes its initial values.
  Learnable(Tensor<S, Rank> values) : private_({std::move(values)}) {}

  /// The values, as the same kind of array as `x`: a Var of x's call if `x` is a Var, and else a View.
  template <TensorLike X>
  [[nodiscard]] auto like(const X& x) const& {
    detail::Identity* identity = private_.identity.get("Learnable");
    if constexpr (AnyVar<X>) {
      return detail::parameter_var(private_.value.view(), identity, x);
    } else {
      detail::UnrecordedUses::note(identity);
      return private_.value.view();
    }
  }
  void like(const auto&) const&& = delete;  // a view would outlive this temporary: name the Learnable first

  /// The values, for inspection. Nothing that is computed from them has a gradient.
  const Tensor<S, Rank>& value() const& { return private_.value; }
  Tensor<S, Rank> value() const&& { return private_.value; }

 private:
  friend detail::PrivateAccess;
  detail::StrongCopyAssign<detail::LearnableParts<S, Rank>> private_;
};

template <class S, int Rank>
Learnable(Tensor<S, Rank>) -> Learnable<S, Rank>;

}  // namespace heed
