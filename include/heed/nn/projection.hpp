// y = x W' + b as an operation on Vars, on the packed weights of a Linear.
#pragma once

#include <array>

#include "heed/nn/linear_gradients.hpp"

namespace heed {

template <class T>
class Linear;

namespace detail {

template <class T>
using StoredWeight = std::conditional_t<is_quantised<T>, StoredBlocks<T>, StoredParameter<T>>;

/// The type in which weights that are stored as T are read and written.
template <class T>
using WeightOf = typename StoredWeight<T>::Value;

/// Everything that a Linear owns.
template <class T>
struct LinearParts {
  using S = ComputeType<T>;

  Extents<2> shape;  // [outputs, inputs]
  bool has_bias = false;
  typename StoredWeight<T>::Packed packed;
  Tensor<S, 1> bias;  // padded as the weight's outputs are
  OwnIdentity weight_identity{};
  OwnIdentity bias_identity{};

  /// The caller must write the weight's first `written` rows. The rest are zeros.
  static LinearParts allocate(const Extents<2>& shape, Index written = 0) {
    return {shape, false, StoredWeight<T>::allocate(shape, written),
            Tensor<S, 1>({round_up(shape[0], packed_multiple<S>)})};
  }

  StoredWeight<T> stored_weight() const {
    return StoredWeight<T>::weight(packed, shape, weight_identity.get("Linear"));
  }
  StoredParameter<S> stored_bias() const {
    return StoredParameter<S>::plain(bias.slice(0, 0, shape[0]), bias_identity.get("Linear"));
  }

  /// Replaces the weight's rows from `first` on, a multiple of 32, or else refuses them and changes nothing.
  template <class From>
  void write_rows(const char* function, std::string_view name, const View<From, 2>& rows, Index first,
                  Context& context) {
    stored_weight().check(function, name, rows, first, context);
    stored_weight().write(function, rows, first, context);
    ++stored_weight().identity->writes;
  }

  /// The product that projects the operands' tokens, and neither reads nor writes any others.
  GemmProblem product(const char* function, const GemmOperand& x, const GemmOperand& out, bool adds = false) const {
    // With braces GCC would clear all of it first, by an instruction that is slow to start.
    GemmProblem problem;
    problem.function = function, problem.a = x, problem.c = out;
    problem.packed_b = packed.data(), problem.bias = bias.data(), problem.accumulate = adds;
    return problem;
  }

  void note_unrecorded_use() const {
    UnrecordedUses::note(weight_identity.get("Linear"));
    if (is_quantised<T> && has_bias) UnrecordedUses::note(bias_identity.get("Linear"));  // Its weight is frozen.
  }

  /// Notes on a tape that it will read the parameters, and returns the identity of the bias, or null.
  const Identity* mark(Tape& tape) const {
    tape.parameters.emplace_back(*weight_identity.get("Linear"));
    return has_bias ? tape.parameters.emplace_back(*bias_identity.get("Linear")).identity : nullptr;
  }
};

/// Records y = linear(x) + residual, where the slot of the residual may be empty.
template <class T, class X, class S = ComputeType<T>>
void record_projection(const X& y, const LinearParts<T>& linear, const X& x, const Slot<S, X::rank>& residual = {}) {
  const Identity* bias = linear.mark(*workspace_of(x).tape);
  record_step(y, [x, residual, bias, weight = linear.stored_weight()](Backprop& back, auto g) {
    const GemmOperand grads{values(g)};
    if constexpr (!is_quantised<T>) {
      assign_gradient<S>(back, weight.identity, {weight.rows, weight.columns()},
                         [&](const View<S, 2>& dw) { weight_gradient(grads, {values(x)}, dw, back.context); });
    }
    assign_gradient<S>(back, bias, {1, weight.rows},
                       [&](const View<S, 2>& sums) { bias_gradient(grads, sums, back.context); });
    back.accumulate(slot_of(x),
                    [&](const auto& dx, bool adds) { input_gradient(weight, grads, {dx}, adds, back.context); });
    back.add(residual, std::move(g));
  });
}

/// The projections of one input, which is packed once for them all. The first may have an `activation`, unless the call
/// is recorded.
template <AnyVar X, class T, std::same_as<Linear<T>>... Others>
std::array<X, 1 + sizeof...(Others)> project_all(const X& x, ActivationKernel activation, const Linear<T>& first,
                                                 const Others&... others) {
  const auto result = [&](const Linear<T>& linear) {
    Extents<X::rank> extents = x.extents();
    extents[X::rank - 1] = linear.outputs();
    return fresh_like(x, extents);
  };
  std::array y{result(first), result(others)...};
  const std::array parts{&PrivateAccess::of(first), &PrivateAccess::of(others)...};
  const GemmOperand input{values(x)};
  std::size_t i = 0;
  const auto next_product = [&](const Linear<T>& linear) {
    return PrivateAccess::of(linear).product("Linear", input, {values(y[i++])});
  };
  std::array products{next_product(first), next_product(others)...};
  for (i = 1; i < products.size(); ++i) products[i - 1].next = &products[i];
  products[0].activation = activation;
  run_gemm<T>(products[0], workspace_of(x).context());
  if constexpr (records<X>) {
    for (i = 0; i < y.size(); ++i) record_projection<T>(y[i], *parts[i], x);
  } else {
    for (const LinearParts<T>* each : parts) each->note_unrecorded_use();
  }
  return y;
}

template <AnyVar X, class T, std::same_as<Linear<T>>... Others>
auto project_all(const X& x, const Linear<T>& first, const Others&... others) {
  return project_all(x, nullptr, first, others...);
}

template <AnyVar X, class T>
X project(const X& x, const Linear<T>& linear) {
  return std::move(project_all(x, linear)[0]);
}

/// A layer's last projection, not yet run. Its product can then add to a residual, or write into the caller's array.
template <class T, AnyVar X>
struct Projection {
  const Linear<T>& linear;
  X x;

  X value() const { return project(x, linear); }

  /// residual + value(), in the residual's memory if nothing else holds that.
  X added_to(X residual) const {
    const X old = std::move(residual);
    X y = is_sole_owner(old) ? old : copy_of<X::mode>(workspace_of(old), values(old));
    write({values(y)}, true);
    if constexpr (records<X>) record_projection<T>(y, PrivateAccess::of(linear), x, slot_of(old));
    return y;
  }

  void write(const GemmOperand& out, bool adds = false) const {
    run_gemm<T>(PrivateAccess::of(linear).product("Linear", {values(x)}, out, adds), workspace_of(x).context());
  }
};

}  // namespace detail
}  // namespace heed
