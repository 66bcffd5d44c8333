#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "heed/core/move_guard.hpp"
#include "heed/layers/access.hpp"
#include "heed/attention/rope_scaling.hpp"
#include "heed/ops/elementwise.hpp"
#include "heed/problem/gemm_problem.hpp"

namespace heed {

/// Which two features turn together. The weights cannot tell, and the wrong one gives plausible nonsense.
enum class Pairing {
  interleaved,  // 2i and 2i + 1: the paper, GPT-J, and Meta's own Llama checkpoints
  half_split,   // i and i + width / 2: GPT-NeoX, and Llama, Qwen and Gemma on Hugging Face
};

struct RopeOptions {
  double base = 10000;
  std::optional<Index> width{};  // how many of the first features turn; by default, all
  RopeScaling scaling{};
};

/// Where each token stands.
class Positions {
 public:
  /// Every sequence counts up from `first`.
  Positions(Index first = 0) : numbers_(detail::Numbers{first}), shared_(true) {}

  /// Each sequence counts up from its own start.
  static Positions starts(detail::Numbers per_sequence) {
    Positions positions;
    positions.numbers_ = std::move(per_sequence);
    positions.shared_ = false;
    return positions;
  }

  /// A position for every token: [batch, tokens], or [tokens] for all sequences.
  template <class A>
  static Positions per_token(A&& table) requires(Dense<A> || detail::NumberRange<A>) {
    Positions positions;
    positions.table_ = detail::ArrayArgument(std::forward<A>(table));
    return positions;
  }

 private:
  friend class Rope;

  /// As [batch, tokens], and whether the token's index is still to be added.
  std::pair<detail::AnyView, bool> checked(Index batch, Index tokens) const {
    const bool counted = !table_.given();
    detail::AnyView at = counted ? numbers_.list("Rope", "positions", shared_ ? 1 : batch, "sequences") : table_.view();
    if (counted || (at.extents[3] == 1 && at.extents[2] == tokens && batch == 1)) at = at.transposed();
    if (!at.given() || at.rank > 2 ||
        (!counted && (at.extents[3] != tokens || (at.extents[2] != 1 && at.extents[2] != batch)))) {
      detail::fail("Rope",
                   {"positions must be [batch, tokens] = ", Extents<2>(batch, tokens), ", but are ", at.shape()});
    }
    for (Index b = 0; b < at.extents[2]; ++b) {
      detail::AnyView row = at;
      row.data = at.at(0, 0, b, 0);
      for (Index i = 0; i < at.extents[3]; ++i)
        detail::whole_number("Rope", "positions", row, i, -detail::largest_position, detail::largest_position);
    }
    return {at, counted};
  }

  detail::Numbers numbers_;
  bool shared_;
  detail::ArrayArgument table_;
};

/// Rotary position embedding (Su and others, 2021): turns each pair of features by position x its frequency, so that
/// a dot product depends on two positions only through their difference. It has no state, and works its angles out in
/// double on each call.
class Rope {
 public:
  Rope(Index features, Pairing pairing, const RopeOptions& options = {}) : features_(features), pairing_(pairing) {
    const Index width = options.width.value_or(features);
    if (width < 0 || width > features || width % 2 != 0) {
      detail::fail("Rope", {"the rotated width must be even and at most the ", features, " features, but is ", width});
    }
    frequencies_ = {width, options.base, options.scaling};
  }

  /// With one's own frequencies, in radians per position. They turn the first 2 x their number of features.
  static Rope with_frequencies(Index features, Pairing pairing, const detail::Numbers& frequencies) {
    const detail::AnyView list = frequencies.list("Rope", "frequencies");
    Rope rope(features, pairing, {.width = 2 * list.size()});
    for (Index pair = 0; pair < list.size(); ++pair) {
      const double frequency = rope.frequencies_.values[detail::to_size(pair)] = list.read(0, 0, 0, pair);
      if (!std::isfinite(frequency))
        detail::fail("Rope", {"frequencies[", pair, "] must be finite, but is ", frequency});
    }
    return rope;
  }

  /// Turns nothing: tells a loader that a layer really has no rotary embedding.
  static Rope none(Index features) { return {features, Pairing::half_split, {.width = 0}}; }

  Index features() const {
    guard_.check("Rope");
    return features_;
  }
  std::span<const double> frequencies() const { return frequencies_.values; }

  /// `x` is [tokens, features] or [batch, heads, tokens, features].
  template <Dense X>
  [[nodiscard]] auto operator()(const X& x, const Positions& positions = {},
                                const detail::OptionalContext& context = {}) const {
    return detail::like(x, [&](auto& out, const auto& in) { apply_into(out, in, positions, context); });
  }

  /// `out` may be `x`.
  template <Dense Out, Dense X>
  void apply_into(Out&& out, const X& x, const Positions& positions = {},
                  const detail::OptionalContext& context = {}) const {
    rotate_into(out, x, positions, 1, *context);
  }

 private:
  friend detail::LayerAccess;

  template <class Out, class X>
  void rotate_into(Out& out, const X& x, const Positions& positions, double direction, Context& context) const {
    detail::check_types<X, Out>();
    detail::check_output_type<Out, X>();
    const detail::Input input(x);
    const detail::AnyView result = detail::output_view(out);
    if (input->extents[3] != features())
      detail::fail("Rope", {"x must have ", features_, " features per head, but is ", input->shape()});
    const bool in_place = result.data == input->data && result.strides == input->strides;
    detail::check_output("Rope", {"out", result}, input->extents, {{"x", in_place ? detail::AnyView() : *input}});
    const auto at = positions.checked(result.extents[0], result.extents[2]);
    detail::check_disjoint("Rope", {"out", result}, {{"the positions", at.first}});
    if (!in_place) detail::copy_elements(input.typed(), detail::output_view(out));
    rotate<detail::ScalarOf<X>>(result, {result.extents[0], result.extents[2]}, direction, context,
                                [&](Index b, Index token) {
                                  return at.first.read(0, 0, b, token) + (at.second ? static_cast<double>(token) : 0);
                                });
  }

  /// Turns the given tokens of [batch, heads, tokens, features] in place.
  template <class S, class Position>
  void rotate(const detail::AnyView& x, const detail::TokenSet& tokens, double direction, Context& context,
              const Position& position) const {
    constexpr Index per_task = 16;
    const Index count = x.size() == 0 ? 0 : tokens.size();
    const int workers =
        detail::workers_for(context, static_cast<double>(count * features_ * (200 + 16 * x.extents[1])));
    detail::parallel_for(
        "Rope", context, detail::ceil_div(count, per_task), workers, [&](Index task, Index /*worker*/) {
          tokens.for_each_run(task * per_task, detail::min(per_task, count - task * per_task),
                              [&](Index b, Index first, Index, Index length) {
                                for (Index token = first; token < first + length; ++token)
                                  rotate_token<S>(x, tokens.place(b), token, direction * position(b, token));
                              });
        });
  }

  template <class S>
  void rotate_token(const detail::AnyView& x, const detail::Placement& place, Index token, double position) const {
    using T = detail::Compute<S>;
    constexpr Index most = 64;  // pairs whose sines are kept at once, for all the heads
    const Index pairs = std::ssize(frequencies_.values);
    const Index step = x.strides[3] * (pairing_ == Pairing::interleaved ? 2 : 1);
    const Index apart = x.strides[3] * (pairing_ == Pairing::interleaved ? 1 : pairs);
    std::array<T, most> cosines;
    std::array<T, most> sines;
    for (Index first = 0; first < pairs; first += most) {
      const std::size_t count = detail::to_size(detail::min(most, pairs - first));
      for (std::size_t i = 0; i < count; ++i) {
        const double angle = position * frequencies_.values[detail::to_size(first) + i];
        cosines[i] = static_cast<T>(frequencies_.gain * std::cos(angle));
        sines[i] = static_cast<T>(frequencies_.gain * std::sin(angle));
      }
      for (Index head = 0; head < x.extents[1]; ++head) {
        S* features = place.block(x, head, token).as<S>();
        for (std::size_t i = 0; i < count; ++i) {
          S* pair = features + (first + static_cast<Index>(i)) * step;
          const auto a = static_cast<T>(pair[0]);
          const auto b = static_cast<T>(pair[apart]);
          pair[0] = static_cast<S>(a * cosines[i] - b * sines[i]);
          pair[apart] = static_cast<S>(b * cosines[i] + a * sines[i]);
        }
      }
    }
  }

  detail::MoveGuard guard_;
  Index features_;
  Pairing pairing_;
  detail::Frequencies frequencies_;
};

}  // namespace heed
