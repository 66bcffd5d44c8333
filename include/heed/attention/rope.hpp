#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "heed/attention/rope_scaling.hpp"
#include "heed/core/all_or_nothing.hpp"
#include "heed/core/move_guard.hpp"
#include "heed/ops/checks.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {

/// Which two features rotate together. The weights cannot tell, and the wrong one gives plausible nonsense.
enum class Pairing {
  interleaved,  // 2i and 2i + 1: the paper, GPT-J, and Meta's own Llama checkpoints
  half_split,   // i and i + width / 2: GPT-NeoX, and Llama, Qwen and Gemma on Hugging Face
};

/// How a Rope with several axes divides its pairs of features among them, starting at the highest frequency.
enum class AxisOrder {
  sections,  // all of the first axis's, then the second's: Qwen2-VL
  in_turn,   // one pair for each axis in turn; the first axis gets those left over: Qwen3-VL
};

/// A model's rotary settings.
struct RopeOptions {
  double base = 10000;           // transformers' rope_theta
  std::optional<Index> width{};  // how many of the first features rotate; by default, all
  RopeScaling scaling{};         // by default none
};

namespace detail {

struct RopeParts {
  Index features;
  Pairing pairing;
  Frequencies frequencies{};
  MoveGuard guard{};
  Index axes = 1;
  std::vector<double> by_axis{};  // with several, the frequencies as Rotation takes them

  /// Rotates the given tokens of [batch, heads, tokens, features]. `out` may be `x`. Unless the positions are
  /// `per_axis`, a token has the same one on all.
  template <class T>
  void rotate(const AnyView& out, const AnyView& x, const TokenSet& tokens, bool per_axis,
              FunctionRef<double(Index, Index, Index)> position, Context& context) const {
    if (frequencies.context) check_within_context(tokens, per_axis ? axes : 1, position);
    const bool has_one_head =  // and no padding, so that a sequence's tokens can stand where heads would
        x.extents[1] == 1 && tokens.each() == x.extents[2] && tokens.size() == x.extents[0] * x.extents[2];
    const Rotation rotation{per_axis ? by_axis : frequencies.values,
                            per_axis ? axes : 1,
                            frequencies.gain,
                            pairing == Pairing::interleaved,
                            position,
                            has_one_head};
    if (rotation.has_one_head) return run_rows<T>({"Rope", {out}, {x}}, rotation, context);
    run_rows<T>({"Rope", {out.permuted({0, 2, 1, 3})}, {x.permuted({0, 2, 1, 3})}, tokens}, rotation, context);
  }

  void check_within_context(const TokenSet& tokens, Index used_axes,
                            FunctionRef<double(Index, Index, Index)> position) const {
    tokens.for_each_span(0, tokens.size(), [&](Index b, Index first, Index /*done*/, Index count) {
      for (Index i = 0; i < count * used_axes; ++i) {
        const double at = std::abs(position(b, first + i % count, i / count));
        if (at < static_cast<double>(*frequencies.context)) continue;
        fail("Rope", {"position ", at, " needs LongRoPE's long factors; give the scaling a .context above ",
                      *frequencies.context});
      }
    });
  }

  /// Checks a user's call, and rotates forward if `direction` is 1, or back if it is -1.
  template <class Out, class X>
  void rotate_into(Out& out, const X& x, const PositionParts& positions, double direction, Context& context) const {
    check_types<X>();
    guard.check("Rope");
    const Input input(x);
    const AnyView result = output_like<X>(out);
    if (input->extents[3] != features)
      fail("Rope", {"x must have ", features, " features per head, but is ", input->shape()});
    const bool in_place = result.data == input->data && result.strides == input->strides;
    check_output("Rope", {"out", result}, input->extents, {{"x", in_place ? AnyView() : *input}});
    const AnyView at = positions.checked("Rope", result.extents[0], result.extents[2], axes);
    check_disjoint("Rope", {"out", result}, {{"the positions", at}});
    const auto position = [&](Index b, Index token, Index axis) {
      return direction * (at.read(0, axis, b, token) + (positions.table.given() ? 0 : static_cast<double>(token)));
    };
    rotate<ComputeOf<X>>(result, *input, {result.extents[0], result.extents[2]}, at.extents[1] > 1, position, context);
  }
};

}  // namespace detail

/// Rotary position embedding (Su and others, 2021): rotates each pair of features by position x its frequency, so that
/// a dot product depends on two positions only through their difference. It has no state, and works its angles out in
/// double on each call.
///
/// Errors: a rotated width that is odd or beyond the features; a scaling with a number left out.
///
/// Use: const heed::Rope turn(64, heed::Pairing::half_split, {.base = 500000}); auto turned = turn(q);
class Rope {
 public:
  /// A rotation for heads of this many features.
  Rope(Index features, Pairing pairing, const RopeOptions& options = {})
      : private_(detail::RopeParts{features, pairing}) {
    const Index width = options.width.value_or(features);
    if (width < 0 || width > features || width % 2 != 0) {
      detail::fail("Rope", {"the rotated width must be even and at most the ", features, " features, but is ", width});
    }
    private_.frequencies = {width, options.base, options.scaling};
  }

  /// A rotation with your own frequencies, in radians per position. Each rotates one pair of the first features.
  static Rope with_frequencies(Index features, Pairing pairing, const NumberList& frequencies) {
    const detail::AnyView list = detail::read_list("Rope", "frequencies", frequencies);
    Rope rope(features, pairing, {.width = 2 * list.size()});
    for (Index pair = 0; pair < list.size(); ++pair) {
      const double frequency = rope.private_.frequencies.values[detail::to_size(pair)] = list.read(0, 0, 0, pair);
      if (!std::isfinite(frequency))
        detail::fail("Rope", {"frequencies[", pair, "] must be finite, but is ", frequency});
    }
    return rope;
  }

  /// Rotates nothing: tells a loader that a layer really has no rotary embedding.
  static Rope none(Index features) { return {features, Pairing::half_split, {.width = 0}}; }

  /// A copy of this Rope for tokens with several coordinates, as `Positions::per_axis` gives them. `pairs` says how
  /// many pairs of features each axis rotates: transformers' `mrope_section`. A plain position counts for every axis.
  [[nodiscard]] Rope multi_axis(const NumberList& pairs, AxisOrder order = AxisOrder::sections) const {
    const detail::AnyView list = detail::read_list("Rope::multi_axis", "pairs", pairs);
    const Index axes = list.given() ? list.size() : 0;
    const Index all = std::ssize(frequencies());
    if (axes < 1 || axes > detail::Rotation::max_axes)
      detail::fail("Rope::multi_axis",
                   {"there must be 1 to ", detail::Rotation::max_axes, " axes, but there are ", axes});
    std::vector<Index> ends;
    for (Index axis = 0; axis < axes; ++axis)
      ends.push_back((axis == 0 ? 0 : ends.back()) +
                     detail::whole_number("Rope::multi_axis", "pairs", list, axis, 0, all));
    if (ends.back() != all)
      detail::fail("Rope::multi_axis", {"the axes have ", ends.back(), " pairs, but the Rope turns ", all});
    for (Index axis = 1; order == AxisOrder::in_turn && axis < axes; ++axis) {
      const Index count = ends[detail::to_size(axis)] - ends[detail::to_size(axis - 1)];
      if ((count - 1) * axes + axis >= all)
        detail::fail("Rope::multi_axis", {"axis ", axis, " does not have ", count, " turns among ", all, " pairs"});
    }
    Rope rope = *this;
    rope.private_.axes = axes;
    rope.private_.by_axis.assign(detail::to_size(axes * all), 0);
    for (Index pair = 0; pair < all; ++pair) {
      const Index turns = pair / axes;
      const Index axis = order == AxisOrder::sections ? std::upper_bound(ends.begin(), ends.end(), pair) - ends.begin()
                         : static_cast<double>(turns) < list.read(0, 0, 0, pair % axes) ? pair % axes
                                                                                        : 0;
      rope.private_.by_axis[detail::to_size(axis * all + pair)] = frequencies()[detail::to_size(pair)];
    }
    return rope;
  }

  /// The number of features in a head, whether they rotate or not.
  Index features() const {
    private_.guard.check("Rope");
    return private_.features;
  }
  /// Radians per position for each pair, after any scaling.
  std::span<const double> frequencies() const& { return private_.frequencies.values; }
  std::vector<double> frequencies() const&& { return private_.frequencies.values; }

  /// Rotates `x`, which is one token, [tokens, features] or [batch, heads, tokens, features].
  [[nodiscard]] auto operator()(const Dense auto& x, const Positions& positions = {},
                                const OptionalContext& context = {}) const {
    const detail::AllocatingCall scope("Rope", *context);
    return detail::result_like(x, [&](auto out, auto in) { apply_into(out, in, positions, context); });
  }

  template <AnyVar X>
  [[nodiscard]] auto operator()(X x, const Positions& positions = {}) const {
    return rotate_var(private_, std::move(x), positions);
  }

  /// Writes the rotation of `x` to `out`, which may be `x`.
  void apply_into(Viewable auto&& out, const Dense auto& x, const Positions& positions = {},
                  const OptionalContext& context = {}) const {
    private_.rotate_into(out, x, detail::PrivateAccess::of(positions), 1, *context);
  }

 private:
  friend detail::PrivateAccess;
  detail::StrongCopyAssign<detail::RopeParts> private_;
};

/// The gradient of `rope(x, positions)` with respect to x: the same rotation, the other way.
[[nodiscard]] auto backward(const Rope& rope, const Dense auto& grad_out, const Positions& positions = {},
                            const OptionalContext& context = {}) {
  return detail::result_like(grad_out, [&](auto out, auto in) {
    detail::PrivateAccess::of(rope).rotate_into(out, in, detail::PrivateAccess::of(positions), -1, *context);
  });
}

}  // namespace heed
