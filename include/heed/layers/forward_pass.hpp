// What a forward pass keeps for its backward pass.
#pragma once

#include <array>

#include "heed/layers/linear.hpp"
#include "heed/layers/tape.hpp"

namespace heed {
namespace detail {

/// A backward pass needs a forward pass that was made in float.
inline AttentionOptions in_full_precision(AttentionOptions options) {
  options.precision = Precision::full();
  return options;
}

template <class S>
struct KeptCall {
  const void* layer = nullptr;  // the memory of one of its biases, which stays where it is when the layer moves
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

  /// `identity` is what the layer in hand would have put in `layer`.
  void check(const void* identity, const AnyView& grad_out) const {
    guard.check("ForwardPass");
    if (identity != layer) fail("backward", {"the forward pass was made by another layer"});
    if (grad_out.extents != output)
      fail("backward", {"grad_out must be ",
                        std::span(output.end() - min(max(grad_out.rank, 2 + (output[1] != 1)), 4), output.end()),
                        ", but is ", grad_out.shape()});
  }
};

template <class T>
const void* identity_of(const Linear<T>& linear) {
  return PrivateAccess::of(linear).bias.data();
}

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

/// A pass of the layer that owns `linear`, with room for a result like x but of this width.
template <class X, class T>
ForwardPass<ResultLike<X>> start_pass(const Linear<T>& linear, const AnyView& x, Index width) {
  check_linear_input<ComputeType<T>, X>();
  ForwardPass<ResultLike<X>> pass;
  auto& kept = PrivateAccess::of(pass);
  kept.layer = identity_of(linear);
  kept.output = output_extents(x, width);
  pass.output = uninitialized<ResultLike<X>>(kept.output);
  return pass;
}

}  // namespace detail
}  // namespace heed
