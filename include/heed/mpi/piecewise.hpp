// Attention over a sequence that comes in pieces, each with its own place in the whole.
#pragma once

#include <vector>

#include "heed/attention/state.hpp"
#include "heed/mpi/collective_check.hpp"

namespace heed::detail {

/// Consecutive tokens: where they stand in the sequence, and where they lie in an array.
struct Piece {
  Index position;
  Index first;
  Index count;
};

/// The pieces of a share in one of several rounds, as they lie in its rank's arrays.
inline std::vector<Piece> pieces_of(const mpi::Share& share, Index round, Index rounds) {
  std::vector<Piece> pieces;
  Index first = 0;
  for (const mpi::Stretch& stretch : share.stretches()) {
    // Starting from `first` spreads the remainders of many short stretches over the rounds.
    const auto edge = [&](Index n) {
      return stretch.size() / rounds * n + (stretch.size() % rounds * n + first % rounds) / rounds;
    };
    if (edge(round + 1) > edge(round))
      pieces.push_back({stretch.begin + edge(round), first + edge(round), edge(round + 1) - edge(round)});
    first += stretch.size();
  }
  return pieces;
}

inline AnyView tokens_of(AnyView array, Index first, Index count) {
  array.data = array.at(0, 0, first, 0);
  array.extents[2] = count;
  return array;
}

/// A state in one block of memory, as it travels.
template <class T>
struct FlatState {
  static Index size(const Extents<4>& output) { return output[0] * output[1] * output[2] * (output[3] + 2); }

  static StateViews at(T* memory, const Extents<4>& output, std::span<const double> sinks) {
    const Extents<4> rows(output[0], output[1], output[2], 1);
    const View<T, 4> maxima(memory, rows);
    return {View<T, 4>(memory + 2 * maxima.size(), output), maxima, View<T, 4>(memory + maxima.size(), rows), sinks};
  }
};

/// Makes a row-major state that of no keys.
template <class T>
void clear_state(const StateViews& state) {
  std::fill_n(typed<T>(state.output).data(), state.output.size(), T(0));
  std::fill_n(typed<T>(state.max).data(), state.max.size(), -infinity<T>);
  std::fill_n(typed<T>(state.sum).data(), state.sum.size(), T(0));
}

template <class T>
class Piecewise {
 public:
  /// So few that the state of one call stays small, and that MPI is looked after often.
  static constexpr Index max_queries = 512;

  /// Checks the call, and tells `collective` what every rank must agree on.
  Piecewise(CollectiveCheck& collective, const AnyView& q, const AnyView& k, const AnyView& v,
            const AttentionOptions& options, Context& context)
      : function_(collective.function()), q_(q), options_(options), context_(context) {
    refuse_unsupported();
    options_.align = Align::top_left();
    const CheckedProblem problem(function_, {q.extents, k.extents, v.extents}, options_, context);
    band_ = problem.band;
    for (Index head = 0; head < problem.sinks.size(); ++head) sinks_.push_back(problem.sink(head));
    collective.expect_same("the batch", problem.batch);
    collective.expect_same("the number of heads", problem.heads);
    collective.expect_same("the number of K/V heads", problem.kv_heads);
    collective.expect_same("the number of features", problem.features);
    collective.expect_same("the number of value features", problem.value_features);
    collective.expect_same("q's type", q.type);
    collective.expect_same("k's type", k.type);
    collective.expect_same("v's type", v.type);
    collective.expect_same("scale", problem.scale);
    collective.expect_same("causal", Index{options.causal});
    collective.expect_same("window",
                           View<const Index, 1>(std::array{band_.before, band_.after, band_.prefix}.data(), {3}));
    collective.expect_same("softcap", problem.softcap);
    collective.expect_same("alibi_slopes", problem.alibi_slopes);
    collective.expect_same("sinks", problem.sinks);
    collective.expect_same("whether precision is fast", Index{is_fast(problem.precision)});
    scratch_ = Buffer<T>(
        FlatState<T>::size({problem.batch, problem.heads, min(problem.queries, max_queries), problem.value_features}));
  }

  std::span<const double> sinks() const { return sinks_; }

  /// Merges into `total` what some of the queries find in some of the keys, and calls `between()` as it goes.
  template <class Between>
  void add(const StateViews& total, const Piece& queries, const AnyView& k, const AnyView& v, const Piece& keys,
           const Between& between) {
    if (total.output.size() == 0 || keys.count == 0) return;
    const Index kept = max(band_.prefix - keys.position, 0);
    const Index begin = max(keys.position - band_.after - queries.position, 0);
    const Index end =
        kept > 0 ? queries.count : min(keys.position + keys.count + band_.before - queries.position, queries.count);
    options_.window = options_.window.and_first(kept);
    const AnyView piece_k = tokens_of(k, keys.first, keys.count);
    const AnyView piece_v = tokens_of(v, keys.first, keys.count);
    for (Index i = begin; i < end; i += max_queries) {
      const auto rows = [&](const AnyView& array) {
        return tokens_of(array, queries.first + i, min(max_queries, end - i));
      };
      const StateViews so_far(rows(total.output), rows(total.max), rows(total.sum), sinks_);
      const StateViews found = FlatState<T>::at(scratch_.data(), so_far.output.extents, sinks_);
      options_.align = Align::offset(queries.position + i - keys.position);
      const CheckedProblem problem(function_, {rows(q_).extents, piece_k.extents, piece_v.extents}, options_, context_);
      run_forward<T, true>(problem, {rows(q_), {piece_k, {}}, {piece_v, {}}, found.output, found.max, found.sum},
                           context_);
      merge_states<T>(so_far, so_far, found, context_);
      between();
    }
  }

 private:
  void refuse_unsupported() const {
    const auto has_mask = [](const Keep& keep) {
      return PrivateAccess::of(keep).values.given() || PrivateAccess::of(keep).pattern.given();
    };
    const std::initializer_list<std::pair<const char*, bool>> unsupported{
        {"align", PrivateAccess::of(options_.align).offsets.given() || PrivateAccess::of(options_.align).bottom_right},
        {"query_lengths", options_.query_lengths.given()},
        {"key_lengths", options_.key_lengths.given()},
        {"keep", has_mask(options_.keep)},
        {"keep_keys", has_mask(options_.keep_keys)},
        {"selected_keys", PrivateAccess::of(options_.selected_keys).values.given()},
        {"bias", PrivateAccess::of(options_.bias).values.given()},
        {"mask_mod", PrivateAccess::of(options_.mask_mod).over_tile != nullptr},
        {"score_mod", PrivateAccess::of(options_.score_mod).function.given()},
        {"dropout", options_.dropout.rate != 0}};
    for (const auto& [name, given] : unsupported) {
      if (given)
        fail(function_,
             {name, " is not supported across ranks; scale, causal, window, softcap, alibi_slopes and sinks are"});
    }
  }

  const char* function_;
  AnyView q_;
  AttentionOptions options_;
  Context& context_;
  Band band_;
  std::vector<double> sinks_;
  Buffer<T> scratch_;
};

/// A row-major result of the compute type, as what a function returns for queries like Q.
template <class Q, class T>
ResultLike<Q> as_result(Tensor<T, 4>&& values) {
  if constexpr (std::is_same_v<ResultLike<Q>, Tensor<T, 4>>) {
    return std::move(values);
  } else {
    auto result = uninitialized<ResultLike<Q>>(values.extents());
    copy_elements(values.view(), with_rank<4>(view_with_axes<axes_of<Q>>(result)));
    return result;
  }
}

}  // namespace heed::detail
