// Embeddings from the weights of a Linear, so that a model whose head is tied to its table of tokens stores one matrix.
#pragma once

#include "heed/layers/linear.hpp"
#include "heed/ops/embedding.hpp"

namespace heed {

/// The rows of `table.weight()` for ids of [tokens] or [batch, tokens]. `out` may be of any floating type.
template <Dense Out, class T, TokenIds Ids>
void embedding_into(Out&& out, const Linear<T>& table, const Ids& ids, const OptionalContext& context = {}) {
  static_assert(rank_of<Out> == detail::id_rank<Ids> + 1 && detail::is_supported_float<detail::ScalarOf<Out>>,
                "heed::embedding: the output must be of a floating type, and have one more axis than the ids");
  const detail::CheckedIds tokens("embedding", ids, table.outputs());
  detail::check_output("embedding", {"out", detail::output_view(out)}, tokens.row_extents(table.inputs()),
                       {{"the ids", tokens.view()}});
  const auto result = detail::with_rank<3>(detail::output_view(out));
  const auto stored = detail::PrivateAccess::of(table).stored_weight();
  const auto copy = [&](Index i, Index /*worker*/) {
    stored.read_row(tokens[i], result[i / result.extent(1)][i % result.extent(1)]);
  };
  detail::parallel_for("embedding", *context, tokens.size(),
                       detail::workers_for(*context, 8 * static_cast<double>(result.size())), copy, 8);
}

/// The same, as a Tensor of the table's compute type.
template <class T, TokenIds Ids>
[[nodiscard]] auto embedding(const Linear<T>& table, const Ids& ids, const OptionalContext& context = {}) {
  const detail::CheckedIds tokens("embedding", ids, table.outputs());
  auto out =
      detail::uninitialized<Tensor<ComputeType<T>, detail::id_rank<Ids> + 1>>(tokens.row_extents(table.inputs()));
  embedding_into(out, table, ids, context);
  return out;
}

}  // namespace heed
