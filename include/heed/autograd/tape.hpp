// Reverse-mode differentiation. The tape is a list of steps, one for each recorded operation, and is run from its end.
//
// A gradient belongs to a block of memory, and has that block's layout. So the gradient of a view is the same view of
// its block's gradient, and slices, transposes and reshapes record nothing.
#pragma once

#include <cstring>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "heed/attention/backward.hpp"
#include "heed/autograd/identity.hpp"
#include "heed/autograd/var.hpp"
#include "heed/ops/reductions.hpp"

namespace heed::detail {

class Backprop;

struct Step : Block {
  virtual void run(Backprop& back) const = 0;

  bool is_full = false;  // The operation had Precision::full(), which then holds for its derivative too.
};

struct Tape {
  std::vector<Handle<Step>> steps;
  std::vector<ParameterMark> parameters;  // all that the steps will read
  Index nodes = 0;                        // how many blocks have a gradient
  bool skips_result = false;              // The caller wants only gradients, so the layer's last operation may run dry.
};

/// Where the gradient of a Var lies within that of its block. It keeps no memory alive.
template <class T, int Rank>
struct Slot {
  Slot() = default;
  Slot(const View<const T, Rank>& x, const Block& block)
      : node(block.node), extents(x.extents()), strides(x.strides()) {
    if (node >= 0) size = block.bytes / size_of<T>, offset = x.data() - Arena(block.data).take<const T>(0);
  }

  /// False for a constant.
  explicit operator bool() const { return node >= 0; }
  bool covers_block() const { return covers(extents, strides, size); }
  View<T, Rank> within(std::byte* block) const { return {Arena(block).take<T>(0) + offset, extents, strides}; }

  Index node = -1;
  Index size = 0;  // of the block
  Index offset = 0;
  Extents<Rank> extents;
  Extents<Rank> strides;
};

template <class T, int Rank, Mode M>
Slot<T, Rank> slot_of(const Var<T, Rank, M>& x) {
  return {values(x), *block_of(x)};
}

/// Gradients are computed with the same operations as results, on Vars that only run.
template <class T, int Rank>
using Gradient = Var<T, Rank, Mode::running>;

/// Where a gradient is to be written, and whether it must be added to what is there.
template <class T, int Rank>
struct GradientTarget {
  View<T, Rank> view;
  bool adds = false;
};

/// One run of a tape. A gradient's first writer assigns it or shares its own memory, and the later ones add.
/// Some members are templates only so that a file that trains nothing does not instantiate what they call.
class Backprop {
 public:
  Backprop(Workspace& own, const std::same_as<Tape> auto& tape)
      : workspace(own), context(own.context()), nodes_(to_size(tape.nodes)) {}

  /// A value that the tape keeps, as an operand for gradients. It is borrowed, since several threads may run a tape,
  /// and a Var's count is not atomic. So a derivative may neither copy a Var that it keeps, nor change its shape.
  template <class A>
  auto read(const A& saved) const {
    if constexpr (AnyVar<A>) {
      return lift<Mode::running>(workspace, values(saved));
    } else {
      return saved;
    }
  }

  bool has(Index node) const { return static_cast<bool>(nodes_[to_size(node)].owner); }

  /// Hands over a gradient to which nothing more will be added.
  template <class T, int Rank>
  Gradient<T, Rank> take(const Slot<T, Rank>& slot) {
    Node& node = nodes_[to_size(slot.node)];
    return var_of<Mode::running>(slot.within(node.data), std::move(node.owner));
  }

  /// Has a block's gradient be written to the caller's memory, unless it can share other memory.
  void direct(Index node, void* memory) { nodes_[to_size(node)].destination = static_cast<std::byte*>(memory); }

  /// Adds `g` to a gradient. It is summed along the axes over which the operand was broadcast.
  template <class T, int Rank, int N>
  void add(Slot<T, Rank> slot, Gradient<T, N> g) {
    if (!slot) return;
    for (int axis = 0; axis < Rank; ++axis) slot.extents[axis] = slot.strides[axis] == 0 ? 1 : slot.extents[axis];
    bool same_layout = true;
    for (int axis = 0; axis < N; ++axis) {
      if ((axis < N - Rank || slot.extents[axis - (N - Rank)] == 1) && g.extent(axis) != 1) g = sum_along(g, axis);
    }
    for (int axis = 0; axis < Rank; ++axis)
      same_layout =
          same_layout && (slot.extents[axis] == 1 || slot.strides[axis] == values(g).strides()[N - Rank + axis]);
    if (!has(slot.node) && same_layout && slot.covers_block()) {
      Node& node = nodes_[to_size(slot.node)];
      node.owner = block_of(g);
      node.data = reinterpret_cast<std::byte*>(writable(g).data());
      if (node.lent != nullptr && node.lent == node.data) node.destination = node.lent;
      return;
    }
    store(target(slot), values(g));
  }

  /// For a kernel that can both assign and add: `compute(view, adds)`.
  template <class T, int Rank, class Compute>
  void accumulate(const Slot<T, Rank>& slot, const Compute& compute) {
    if (!slot) return;
    if (is_broadcast(slot.extents, slot.strides)) {
      auto g = fresh_for(slot);
      compute(writable(g), false);
      return add(slot, std::move(g));
    }
    const GradientTarget<T, Rank> to = target(slot);
    compute(to.view, to.adds);
  }

  /// For a kernel that only assigns: memory for a slot's gradient, laid out so that `add` can share it. The first to
  /// ask for all of an input's gets the caller's array.
  template <class T, int Rank>
  Gradient<T, Rank> fresh_for(const Slot<T, Rank>& slot) {
    if (!slot || !slot.covers_block()) return fresh<T, Rank, Mode::running>(workspace, slot.extents);
    if (Node& node = nodes_[to_size(slot.node)]; node.destination != nullptr && !node.owner)
      return var_of<Mode::running>(slot.within(node.lent = std::exchange(node.destination, nullptr)),
                                   Handle<Block>(&workspace));
    const Handle<Block> block = workspace.make(slot.size * size_of<T>);
    return var_of<Mode::running>(slot.within(block->data), block);
  }

  template <class T, int Rank>
  void store(const GradientTarget<T, Rank>& to, const WideView& g) {
    to.adds ? run_map<T, Add>({"backward", {to.view, to.view, g}}, context) : copy_values<T>(g, to.view, context);
  }

  /// Asks for a parameter's gradient, in row-major order.
  void want(const std::same_as<Identity> auto* parameter, void* memory) { parameters_[parameter] = {memory, false}; }
  bool has_reached(const std::same_as<Identity> auto* parameter) const { return parameters_.at(parameter).is_reached; }

  /// Calls `compute(target)`, if the parameter's gradient was asked for.
  template <class T, int Rank, class Compute>
  void for_parameter(const Identity* parameter, const Extents<Rank>& extents, const Compute& compute) {
    const auto found = parameters_.find(parameter);
    if (found == parameters_.end()) return;
    auto& [memory, is_reached] = found->second;
    compute(GradientTarget<T, Rank>{{static_cast<T*>(memory), extents}, std::exchange(is_reached, true)});
  }

  Workspace& workspace;
  Context& context;

  /// The gradients of plain arrays among attention's options, which are asked for through `also`.
  AlsoGradients also;
  std::tuple<Tensor<float, 4>, Tensor<double, 4>, Tensor<float, 1>, Tensor<double, 1>> asked;  // the bias and the sinks

 private:
  struct Node {
    Handle<Block> owner;  // null until the first write
    std::byte* data = nullptr;
    std::byte* destination = nullptr;
    std::byte* lent = nullptr;  // the destination, which no other writer may use from `fresh_for` until its `add`
  };

  struct Wanted {
    void* memory;
    bool is_reached;
  };

  template <class T, int N>
  Gradient<T, N> sum_along(const Gradient<T, N>& g, int axis) {
    Extents<N> extents = g.extents();
    extents[axis] = 1;
    auto sums = fresh_like(g, extents);
    run_lines<T>({"backward", {values(sums), values(g)}, max_rank - N + axis}, Reduce<Add>{}, context);
    return sums;
  }

  /// Gives the slot's block a gradient that nothing else shares.
  template <class T, int Rank>
  GradientTarget<T, Rank> target(const Slot<T, Rank>& slot) {
    Node& node = nodes_[to_size(slot.node)];
    const bool adds = node.owner || !slot.covers_block();
    if (!node.owner || (node.data != node.destination && (node.owner->references > 1 || node.owner->is_borrowed))) {
      Handle<Block> own =
          node.destination != nullptr ? Handle<Block>(&workspace) : workspace.make(slot.size * size_of<T>);
      std::byte* data = node.destination != nullptr ? node.destination : own->data;
      const auto whole = [&](std::byte* block) { return View<T, 1>(Arena(block).take<T>(0), {slot.size}); };
      if (node.owner) copy_values<T>(whole(node.data), whole(data), context);
      if (!node.owner && adds) fill_with_zeros(whole(data), context);
      node = {std::move(own), data, node.destination};
    }
    return {slot.within(node.data), adds};
  }

  std::vector<Node> nodes_;
  std::map<const Identity*, Wanted> parameters_;
};

template <class T, int Rank, class Derivative>
struct StepOf : Step {
  StepOf(const Slot<T, Rank>& of, Derivative&& function) : result(of), derivative(std::move(function)) {}

  void run(Backprop& back) const override {
    const FullPrecisionScope scope(back.context, is_full ? Precision::full() : Precision());
    if (back.has(result.node)) derivative(back, back.take(result));
  }

  Slot<T, Rank> result;
  Derivative derivative;
};

/// Puts the operation that made `y` on the tape. `derivative(back, g)` gets y's gradient, and adds to the operands'.
/// Take their slots first: an operand that was overwritten shares y's block, which gets a new gradient here.
template <class T, int Rank, class Derivative>
void record_step(const Var<T, Rank, Mode::recording>& y, Derivative derivative) {
  Block& block = *block_of(y);
  Tape& tape = *block.workspace->tape;
  block.node = tape.nodes++;
  tape.steps.emplace_back(
      block.workspace->make<StepOf<T, Rank, Derivative>>(0, slot_of(y), std::move(derivative)).get());
  tape.steps.back()->is_full = block.workspace->context().precision() == Precision::full();
}

/// The same for an operation with one operand, `x`: `derivative(back, g)` returns x's gradient.
template <class Y, class X, class Derivative>
void record(const Y& y, const X& x, Derivative derivative) {
  if (block_of(x)->node < 0) return;
  record_step(y, [slot = slot_of(x), of = std::move(derivative)](Backprop& back, auto g) {
    back.add(slot, of(back, std::move(g)));
  });
}

template <class T, int Rank, Mode M>
Var<T, Rank, M> contiguous_copy(const Var<T, Rank, M>& x) {
  auto y = copy_of<M>(workspace_of(x), values(x));
  if constexpr (Differentiable<Var<T, Rank, M>>) record(y, x, [](Backprop& /*back*/, auto g) { return g; });
  return y;
}

/// A parameter's values as a Var beside `x`. A tape keeps a copy, and sends its gradient to the parameter.
template <AnyVar X, class S, int Rank>
Var<S, Rank, X::mode> parameter_var(const View<const S, Rank>& parameter, Identity* identity, const X& x) {
  auto y = lift(parameter, x);
  if constexpr (records<X>) {
    workspace_of(x).tape->parameters.emplace_back(*identity).digest = digest_of(parameter);
    record_step(y, [identity](Backprop& back, auto g) {
      back.for_parameter<S>(identity, g.extents(), [&](const auto& target) { back.store(target, values(g)); });
    });
  } else {
    UnrecordedUses::note(identity);
  }
  return y;
}

}  // namespace heed::detail
