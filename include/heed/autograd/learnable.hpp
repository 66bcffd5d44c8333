#pragma once

#include <memory>
#include <utility>

#include "heed/autograd/stored_parameter.hpp"
#include "heed/autograd/tape.hpp"

namespace heed {
namespace detail {

/// A Var that only runs borrows the values. So when these parts end or are replaced, the values pass to `heir`, which
/// such a Var shares.
template <class S, int Rank>
struct LearnableParts {
  explicit LearnableParts(Tensor<S, Rank> values = {}) : value(std::move(values)) {}
  LearnableParts(const LearnableParts& other) : value(other.value), identity(other.identity) {}
  LearnableParts(LearnableParts&&) noexcept = default;
  LearnableParts& operator=(LearnableParts other) noexcept {
    std::swap(value, other.value), heir.swap(other.heir);
    identity = std::move(other.identity);
    return *this;
  }
  ~LearnableParts() {
    if (heir != nullptr) *heir = std::move(value);
  }

  StoredParameter<S> stored() const { return StoredParameter<S>::plain(value.view(), identity.get("Learnable")); }
  const Tensor<S, Rank>& read() const { return identity.note_read(), value; }
  Tensor<S, Rank>& exposed() { return identity.get("Learnable")->is_exposed = true, identity.note_read(), value; }

  /// The values as a Var that is used at once, and so need not share them.
  auto borrowed(const AnyVar auto& x) const { return parameter_var(value.view(), identity.get("Learnable"), x); }

  Tensor<S, Rank> value;
  OwnIdentity identity;
  std::shared_ptr<Tensor<S, Rank>> heir = std::make_shared<Tensor<S, Rank>>();
};

/// The Block of borrowed elements whose owner it keeps alive.
struct SharedBlock : Block {
  explicit SharedBlock(std::shared_ptr<const void> of) : owner(std::move(of)) { is_borrowed = true; }

  std::shared_ptr<const void> owner;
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
  Learnable(Tensor<S, Rank> values) : private_(std::move(values)) {}

  /// The values, as the same kind of array as `x`: a Var of x's call if `x` is a Var, and else a View.
  template <TensorLike X>
  [[nodiscard]] auto like(const X& x) const& {
    if constexpr (detail::records<X>) {
      return private_.borrowed(x);  // A tape has its own copy.
    } else {
      detail::UnrecordedUses::note(private_.identity.get("Learnable"));
      if constexpr (AnyVar<X>) {
        const auto block = detail::workspace_of(x).template make<detail::SharedBlock>(0, private_.heir);
        return detail::var_of<X::mode>(private_.value.view(), detail::Handle<detail::Block>(block.get()));
      } else {
        return private_.value.view();
      }
    }
  }
  void like(const auto&) const&& = delete;  // a view would outlive this temporary: name the Learnable first

  /// The values, for inspection. They have no gradient, so a recorded call that trains them may not read them here.
  const Tensor<S, Rank>& value() const& { return private_.read(); }
  Tensor<S, Rank> value() const&& { return private_.read(); }

 private:
  friend detail::PrivateAccess;
  detail::LearnableParts<S, Rank> private_;
};

template <class S, int Rank>
Learnable(Tensor<S, Rank>) -> Learnable<S, Rank>;

}  // namespace heed
