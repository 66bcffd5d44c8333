// What a forward pass keeps for its backward pass.
#pragma once

#include <array>
#include <vector>

#include "heed/nn/gradients.hpp"

namespace heed {
namespace detail {

/// A backward pass needs a forward pass that was made in float.
inline AttentionOptions in_full_precision(AttentionOptions options) {
  options.precision = Precision::full();
  return options;
}

template <class Layer>
std::vector<Revision::Mark> marks_of(const Layer& layer) {
  std::vector<Revision::Mark> marks;
  PrivateAccess::of(layer).for_each_parameter("", [&](const std::string& /*name*/, const auto& stored) {
    if (stored.revision != nullptr) marks.push_back(stored.revision->mark());
  });
  return marks;
}

template <class S>
struct KeptCall {
  std::vector<Revision::Mark> marks;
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

  template <class Layer>
  void check(const Layer& layer, const AnyView& grad_out) const {
    guard.check("ForwardPass");
    if (const std::vector<Revision::Mark> now = marks_of(layer); now != marks) {
      if (!now.front().is_of_same_layer(marks.front()) && !now.back().is_of_same_layer(marks.back()))
        fail("backward", {"the forward pass was made by another layer"});
      fail("backward", {"the layer's parameters have changed since the forward pass; call backward before the step"});
    }
    check_grad_out(grad_out, output);
  }
};

}  // namespace detail

/// A layer's result, with what its backward pass needs. It serves until the layer's weights change. It holds a copy of
/// the call's options, so whatever those borrow must last as long.
///
/// Use: auto pass = heed::forward(block, rows); std::cout << pass.output;
template <class Output>
class ForwardPass {
 public:
  Output output;  // what the plain call returns

 private:
  friend detail::PrivateAccess;

  detail::KeptCall<detail::ComputeOf<Output>> private_;
};

namespace detail {

/// A pass with room for a result like x but of this width.
template <class X, class Layer>
ForwardPass<ResultLike<X>> start_pass(const Layer& layer, const AnyView& x, Index width) {
  check_linear_input<typename Layer::Compute, X>();
  ForwardPass<ResultLike<X>> pass;
  auto& kept = PrivateAccess::of(pass);
  kept.marks = marks_of(layer);
  kept.output = output_extents(x, width);
  pass.output = uninitialized<ResultLike<X>>(kept.output);
  return pass;
}

}  // namespace detail
}  // namespace heed
