// What a forward pass keeps for its backward pass.
#pragma once

#include <array>

#include "heed/layers/gradients.hpp"

namespace heed {
namespace detail {

/// A backward pass needs a forward pass that was made in float.
inline AttentionOptions in_full_precision(AttentionOptions options) {
  options.precision = Precision::full();
  return options;
}

/// Memory that stays where it is when the layer moves.
template <class T>
const void* identity_of(const Linear<T>& linear) {
  return PrivateAccess::of(linear).bias.data();
}

/// A number that changes when a parameter is written, or a part is replaced.
template <class Layer>
std::uint64_t revision_of(const Layer& layer) {
  std::uint64_t all = 0;
  PrivateAccess::of(layer).for_each_parameter("", [&](const std::string& /*name*/, const auto& stored) {
    const std::uint64_t own = stored.revision == nullptr ? 0 : *stored.revision;
    all = split_mix(all + own, 0) ^ reinterpret_cast<std::uintptr_t>(stored.memory());
  });
  return all;
}

template <class S>
struct KeptCall {
  const void* identity = nullptr;
  std::uint64_t revision = 0;
  Extents<4> output;
  Tape tape;
  std::array<Tensor<S, 4>, 3> copies;  // of the inputs
  std::array<AnyView, 3> inputs;
  AttentionOptions options;
  AttentionOptions memory_options;
  MoveGuard guard;

  KeptCall() = default;
  KeptCall(KeptCall&&) noexcept = default;
  KeptCall& operator=(KeptCall&&) noexcept = default;
  ~KeptCall() = default;

  template <class X>
  const AnyView& keep(std::size_t slot, const X& x) {
    check_linear_input<S, X>();
    const Input input(x);
    copies[slot] = Tensor<S, 4>(with_rank<4>(input.typed()));
    inputs[slot] = copies[slot].view();
    inputs[slot].rank = input->rank;
    return inputs[slot];
  }

  /// The arguments are those that `start_pass` would get for the layer in hand.
  template <class Layer, class T>
  void check(const Layer& layer, const Linear<T>& last, const AnyView& grad_out) const {
    guard.check("ForwardPass");
    if (identity_of(last) != identity) fail("backward", {"the forward pass was made by another layer"});
    if (revision_of(layer) != revision)
      fail("backward", {"the layer's parameters have changed since the forward pass; call backward before the step"});
    check_grad_out(grad_out, output);
  }
};

}  // namespace detail

/// A layer's result, with what its backward pass needs. It serves until the layer's weights change. It holds a copy of
/// the call's options, so whatever those borrow must last as long.
template <class Output>
class ForwardPass {
 public:
  Output output;

 private:
  friend detail::PrivateAccess;

  detail::KeptCall<detail::ComputeOf<Output>> private_;
};

namespace detail {

/// A pass with room for a result like x but of this width. `last` is the layer's last projection.
template <class X, class Layer, class T>
ForwardPass<ResultLike<X>> start_pass(const Layer& layer, const Linear<T>& last, const AnyView& x, Index width) {
  check_linear_input<ComputeType<T>, X>();
  ForwardPass<ResultLike<X>> pass;
  auto& kept = PrivateAccess::of(pass);
  kept.identity = identity_of(last);
  kept.revision = revision_of(layer);
  kept.output = output_extents(x, width);
  pass.output = uninitialized<ResultLike<X>>(kept.output);
  return pass;
}

}  // namespace detail
}  // namespace heed
