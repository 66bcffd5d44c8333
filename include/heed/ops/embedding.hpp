// The two ends of a model: from token ids and positions to rows, and from a sequence's rows to their mean.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "heed/ops/indexing.hpp"
#include "heed/ops/row_major.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {

/// Integers: a contiguous range, or a Dense array of [tokens] or [batch, tokens].
template <class Ids>
concept TokenIds = (Dense<Ids> && std::integral<typename Ids::Scalar> && rank_of<Ids> >= 1 && rank_of<Ids> <= 2) ||
                   (!Dense<Ids> && std::ranges::contiguous_range<Ids> &&
                    std::integral<std::ranges::range_value_t<Ids>>);

namespace detail {

/// A range or an Eigen vector of ids is one sequence; anything else keeps its rank.
template <class Ids>
inline constexpr int id_rank = axes_of<std::conditional_t<Dense<Ids>, Ids, View<int, 1>>>;

/// The extents of a row of this width for each id.
inline Extents<4> id_row_extents(const AnyView& ids, Index width) { return {1, ids.extents[2], ids.extents[3], width}; }

/// Token ids as [batch, tokens], each of which is in the vocabulary, or else is the `ignored` one.
template <class Ids>
class CheckedIds {
 public:
  CheckedIds(const char* function, const Ids& ids, Index vocabulary, std::optional<Index> ignored = {})
      : given_(index_input(ids)) {
    bool all_fit = true;
    for (Index b = 0; b < ids_.extents[2] && size() > 0; ++b) {
      const auto* row = given_.typed().data() + b * ids_.strides[2];
      for (Index t = 0, count = ids_.extents[3], stride = ids_.strides[3]; t < count; ++t)
        all_fit &= static_cast<std::uint64_t>(+row[t * stride]) < static_cast<std::uint64_t>(max(vocabulary, 0));
    }
    for (Index i = 0; !all_fit && i < size(); ++i) {
      const auto id = static_cast<double>(read(i));
      if (id >= 0 && id < static_cast<double>(vocabulary)) continue;
      if (!ignored) fail(function, {"token ", i, " has id ", id, ", but the table has ", vocabulary, " rows"});
      if (id != static_cast<double>(*ignored))
        fail(function, {"target ", i, " is ", id, ", but there are ", vocabulary, " classes, and only ", *ignored,
                        " is ignored"});
    }
  }

  Index size() const { return ids_.size(); }
  Index operator[](Index i) const { return static_cast<Index>(read(i)); }
  Extents<4> row_extents(Index width) const { return id_row_extents(ids_, width); }
  const AnyView& view() const { return ids_; }
  const auto& typed() const { return given_.typed(); }

  /// The row of token i, in an array that has `row_extents`.
  MatrixRef row(const AnyView& array, Index i) const {
    return array.block(0, sequence(i), i - sequence(i) * ids_.extents[3]);
  }

 private:
  Index sequence(Index i) const { return i < ids_.extents[3] ? 0 : i / ids_.extents[3]; }
  auto read(Index i) const {
    const Index offset = sequence(i) * ids_.strides[2] + (i - sequence(i) * ids_.extents[3]) * ids_.strides[3];
    return given_.typed().data()[offset];
  }

  IndexInput<Ids> given_;
  const AnyView& ids_ = *given_;
};

/// `embedding` between two floating types, by way of S.
template <class S, class Stored, class Ids>
void convert_rows(const AnyView& out, const View<Stored, 2>& table, const CheckedIds<Ids>& ids, Context& context) {
  const Converter<S>& converter = converter_for<S>("embedding", context);
  const Index bytes = out.size() * size_of<Stored>;
  if (table.stride(1) > 1 && out.size() >= least_bulk_copy && can_spare("embedding", context, bytes, 1)) {
    // A column-major table is taken from a column at a time, which stays in cache, and converted afterwards.
    const ScratchFrame memory = take_scratch("embedding", context, bytes);
    const auto [batch, tokens, width] = std::array{out.extents[1], out.extents[2], out.extents[3]};
    const View<std::remove_const_t<Stored>, 3> taken(Arena(memory.data()).take<std::remove_const_t<Stored>>(0),
                                                     {batch, tokens, width}, {tokens, 1, batch * tokens});
    TakeInputs("embedding", table, with_rank<2>(ids.typed()), 0, context).run(taken, context);
    return copy_floats<S>("embedding", taken, WideView(out), context);
  }
  const RowMajor<S> to("embedding", out, context);
  const auto copy = [&](Index i, Index /*worker*/) {
    converter.copy(AnyView(table).block(0, 0, ids[i]), ids.row(to.view(), i), 1, out.extents[3]);
  };
  parallel_for("embedding", context, ids.size(), workers_for(context, static_cast<double>(out.size())), copy,
               {.grain = 32});
  to.write();
}

}  // namespace detail

/// `embedding`, written to `out`, which may be of any floating type.
template <Viewable Out, Dense Table, TokenIds Ids>
void embedding_into(Out&& out, const Table& table, const Ids& ids, const OptionalContext& context = {}) {
  static_assert(rank_of<Table> == 2, "heed::embedding: the table must be a matrix");
  using T = detail::ScalarOf<Out>;
  const detail::Input rows(detail::with_axes<2>(table));
  const detail::CheckedIds tokens("embedding", ids, rows->extents[2]);
  const detail::AnyView result = detail::output_view<T, detail::id_rank<Ids> + 1>(out);
  detail::check_output("embedding", {"out", result}, tokens.row_extents(rows->extents[3]),
                       {{"the table", *rows}, {"the ids", tokens.view()}});
  if constexpr (!std::is_same_v<T, detail::ScalarOf<Table>> && !std::is_same_v<T, detail::ComputeOf<Table>>) {
    for (Index i = 0; i < tokens.size(); ++i)
      detail::check_in_range<T>("embedding", "the table holds", rows.typed()[tokens[i]]);
  }
  if constexpr (std::is_same_v<T, detail::ScalarOf<Table>> && detail::is_supported_float<T>) {
    detail::TakeInputs("embedding", rows.typed(), tokens.typed(), 0, *context).run(out, *context);
  } else if constexpr (detail::is_supported_float<detail::ScalarOf<Table>> &&
                       detail::is_supported_float<detail::ScalarOf<Out>>) {
    detail::convert_rows<detail::WidestOf<Table, Out>>(result, rows.typed(), tokens, *context);
  } else {
    const auto to = detail::with_rank<3>(view(out));
    for (Index i = 0; i < tokens.size(); ++i)
      detail::copy_elements(rows.typed()[tokens[i]], to[i / to.extent(1)][i % to.extent(1)]);
  }
}

/// The rows of `table`, [vocabulary, width], for ids of [tokens] or [batch, tokens]. A table of half or bfloat16 gives
/// float.
///
/// Errors: an id outside the vocabulary.
///
/// Use: auto vectors = heed::embedding(weight, ids);
template <Dense Table, TokenIds Ids>
[[nodiscard]] auto embedding(const Table& table, const Ids& ids, const OptionalContext& context = {}) {
  const detail::Input rows(detail::with_axes<2>(table));
  auto out = detail::uninitialized<detail::ResultLike<Table, detail::ComputeOf<Table>, detail::id_rank<Ids> + 1>>(
      detail::id_row_extents(*detail::index_input(ids), rows->extents[3]));
  const detail::AllocatingCall scope("embedding", *context);
  embedding_into(out, rows.typed(), ids, context);
  return out;
}

/// [tokens, width]: column 2i is sin(position / base^(2i / width)) and column 2i + 1 its cosine, from position `first`.
///
/// Use: x += heed::sinusoidal_positions(x.extent(0), x.extent(1));
template <class T = float>
[[nodiscard]] Tensor<T, 2> sinusoidal_positions(Index tokens, Index width, Index first = 0, double base = 10000) {
  if (!(base > 0 && std::isfinite(base)))
    detail::fail("sinusoidal_positions", {"the base must be positive and finite, but is ", base});
  detail::checked_size("sinusoidal_positions", Extents<2>(tokens, width));
  using S = detail::KernelType<T>;
  // A rotary embedding turns the pair (0, 1) to (sin, cos) at minus its position.
  const Index pairs = detail::ceil_div(width, 2);
  std::vector<double> frequencies(detail::to_size(pairs));
  Tensor<S, 1> start({2 * pairs});
  for (Index i = 0; i < pairs; ++i) {
    frequencies[detail::to_size(i)] = std::pow(base, -2 * static_cast<double>(i) / static_cast<double>(width));
    start(2 * i + 1) = 1;
  }
  const auto position = [first](Index /*sequence*/, Index token, Index /*axis*/) {
    return -(static_cast<double>(first) + static_cast<double>(token));
  };
  auto table = detail::uninitialized<Tensor<T, 2>>({tokens, 2 * pairs});
  detail::run_rows<S>({"sinusoidal_positions", {table.view()}, {start.view()}},
                      detail::Rotation{frequencies, 1, 1, true, position, true}, *OptionalContext());
  return width % 2 == 0 ? std::move(table) : Tensor(table.slice(1, 0, width));
}

template <Viewable Out, Dense X, MaskArray Mask>
void masked_mean_into(Out&& out, const X& x, const Mask& keep, const OptionalContext& context = {}) {
  static_assert((rank_of<X> == 2 || rank_of<X> == 3) && rank_of<Mask> <= 2,
                "heed::masked_mean: expected x of [batch, tokens, width] and keep of [batch, tokens], or one sequence");
  detail::check_floating<X>();
  const detail::Input input(detail::with_axes<2>(x));
  const detail::Input mask(detail::with_axes<rank_of<X> - 1>(keep));
  const detail::AnyView result = detail::output_view<detail::ScalarOf<X>, rank_of<X> - 1>(out);
  const Index batch = input->extents[1];
  const Index tokens = input->extents[2];
  if (mask->extents != Extents<4>(1, 1, batch, tokens)) {
    detail::fail("masked_mean", {"keep must be ", Extents<2>(batch, tokens), ", but is ", mask->shape()});
  }
  detail::DenseMask{*mask}.refuse_additive("masked_mean", "keep");
  detail::check_output("masked_mean", {"out", result}, {1, 1, batch, input->extents[3]},
                       {{"x", *input}, {"keep", *mask}});
  const auto add_kept = [&](Index b, detail::SumProblem::Add add) {
    const auto* kept = mask.typed().data() + b * mask->strides[2];
    const Index stride = mask->strides[3];
    if constexpr (std::is_same_v<detail::ScalarOf<Mask>, bool>) {
      if (stride == 1) return add(input->block(0, b, 0), tokens, kept);
    }
    bool flags[256];
    for (Index first = 0; first < tokens; first += std::ssize(flags)) {
      const Index count = detail::min(std::ssize(flags), tokens - first);
      for (Index i = 0; i < count; ++i) flags[i] = kept[(first + i) * stride] != detail::ScalarOf<Mask>(0);
      add(input->block(0, b, first), count, flags);
    }
  };
  detail::run_sums<detail::ComputeOf<X>>({"masked_mean", batch, batch * tokens, input->extents[3],
                                          result.block(0, 0, 0), add_kept, true, input->strides[3] > 1},
                                         *context);
}

/// The mean of the tokens of [batch, tokens, width] where `keep`, [batch, tokens], is nonzero, as [batch, width].
/// The others reach no result, and a sequence with none gives zeros. A matrix is one sequence, and gives a vector.
///
/// Use: auto sentences = heed::masked_mean(rows, mask);
template <Dense X, MaskArray Mask>
[[nodiscard]] auto masked_mean(const X& x, const Mask& keep, const OptionalContext& context = {}) requires Dense<Mask> {
  const detail::Input input(detail::with_axes<2>(x));
  auto out = detail::zeros_of<detail::ResultLike<detail::InputType<X, 2>, detail::ScalarOf<X>, rank_of<X> - 1>>(
      {1, 1, input->extents[1], input->extents[3]});
  masked_mean_into(out, input.typed(), keep, context);
  return out;
}

}  // namespace heed
