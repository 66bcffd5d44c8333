#pragma once

#include "heed/ops/embedding.hpp"

namespace heed {

/// As in PyTorch's `cross_entropy`.
struct CrossEntropyOptions {
  Index ignore = -100;         // A row with this target counts for nothing, whatever its logits hold.
  double label_smoothing = 0;  // This share of each target is spread evenly over all the classes.
};

/// What `cross_entropy` gives.
template <class Gradient>
struct CrossEntropy {
  typename Gradient::Scalar loss;  // the mean over the targets that count, or 0 if none does
  Gradient gradient;               // of the logits, in their compute type
};

/// `logits` are [rows, classes] with targets of [rows], or [batch, tokens, classes] with targets of [batch, tokens].
/// A vector is one row. Returns the loss.
template <Viewable Out, Dense X, TokenIds Ids>
auto cross_entropy_into(Out&& gradient, const X& logits, const Ids& targets, const CrossEntropyOptions& options = {},
                        const OptionalContext& context = {}) {
  detail::check_floating<X>();
  static_assert(std::max(rank_of<X>, 2) == detail::id_rank<Ids> + 1,
                "heed::cross_entropy: the logits need one more axis than the targets");
  using S = detail::KernelType<detail::ScalarOf<X>>;
  const char* function = "cross_entropy";
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1))
    detail::fail(function, {"label_smoothing must be from 0 to 1, but is ", smoothing});
  const auto result = detail::output_view<S, detail::axes_of<X>, detail::max_rank>(gradient);
  const detail::Input input(logits);
  const Index classes = input->extents[3];
  const detail::CheckedIds ids(function, targets, classes, options.ignore);
  if (input->extents != ids.row_extents(classes))
    detail::fail(function, {"the logits are ", input->shape(), ", but the targets are ", ids.view().shape()});
  const detail::AnyView rows = detail::output_view<S, detail::axes_of<X>>(gradient);
  detail::check_output(function, {"the gradient", rows}, input->extents,
                       {{"the logits", *input}, {"the targets", ids.view()}});

  const detail::ScratchFrame scratch = detail::take_scratch(function, *context, ids.size() * detail::size_of<S>);
  const View<S, 4> means(detail::Arena(scratch.data()).take<S>(ids.size()), ids.row_extents(1));
  const int last = detail::max_rank - 1;
  detail::run_lines<S>({function, {result, input.typed()}, last}, detail::Softmax{.logarithm = true}, *context);
  if (smoothing > 0)
    detail::run_lines<S>({function, {means, result}, last}, detail::Reduce<detail::Add>{static_cast<double>(classes)},
                         *context);
  const auto at_target = [&](Index i) -> S& { return *ids.row(rows, i).from(0, ids[i]).template as<S>(); };
  double loss = 0;
  double counted = 0;
  for (Index i = 0; i < ids.size(); ++i) {
    if (ids[i] == options.ignore) continue;
    if (smoothing < 1) loss -= (1 - smoothing) * at_target(i);
    if (smoothing > 0) loss -= smoothing * means.data()[i];
    ++counted;
  }

  // The gradient is (the softmax - the smoothed target) / counted.
  const double share = counted == 0 ? 0 : 1 / counted;
  const S terms[] = {static_cast<S>(share),
                     static_cast<S>(smoothing == 0 ? 0 : -share * smoothing / static_cast<double>(classes))};
  detail::run_map<S, detail::ExpTimesPlus>(
      {function, {result, result, View<const S, 0>(terms, {}), View<const S, 0>(terms + 1, {})}}, *context);
  const auto& converter = detail::converter_for<S>(function, *context);
  for (Index i = 0; i < ids.size(); ++i) {
    if (ids[i] == options.ignore) converter.fill(ids.row(rows, i), 1, classes, 0);
    if (ids[i] != options.ignore) at_target(i) -= static_cast<S>((1 - smoothing) * share);
  }
  return static_cast<S>(loss * share);
}

/// The mean of -log softmax(logits)[target], and its gradient; see `cross_entropy_into` for the shapes.
///
/// Errors: a target that is neither a class nor `ignore`.
///
/// Use: auto [loss, gradient] = heed::cross_entropy(x, ids);
template <Dense X, TokenIds Ids>
[[nodiscard]] auto cross_entropy(const X& logits, const Ids& targets, const CrossEntropyOptions& options = {},
                                 const OptionalContext& context = {}) {
  using Gradient = detail::ResultLike<X, detail::ComputeOf<X>>;
  const detail::Input input(logits);
  CrossEntropy<Gradient> result{0, detail::uninitialized<Gradient>(input->extents)};
  result.loss = cross_entropy_into(result.gradient, input.typed(), targets, options, context);
  return result;
}

}  // namespace heed
