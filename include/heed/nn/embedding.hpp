// Embeddings from the weights of a Linear, so that a model whose head is tied to its table of tokens stores one matrix.
#pragma once

#include "heed/nn/linear.hpp"
#include "heed/ops/creation.hpp"
#include "heed/ops/embedding.hpp"

namespace heed {

/// The rows of `table.weight()` for ids of [tokens] or [batch, tokens]. `out` may be of any floating type.
template <Viewable Out, class T, TokenIds Ids>
void embedding_into(Out&& out, const Linear<T>& table, const Ids& ids, const OptionalContext& context = {}) {
  static_assert(detail::is_supported_float<detail::ScalarOf<Out>>,
                "heed::embedding: the output must be of a floating type");
  using To = detail::ScalarOf<Out>;
  const detail::CheckedIds tokens("embedding", ids, table.outputs());
  detail::check_output("embedding", {"out", detail::output_view<To, detail::id_rank<Ids> + 1>(out)},
                       tokens.row_extents(table.inputs()), {{"the ids", tokens.view()}});
  const auto result = detail::with_rank<3>(view(out));
  const auto stored = detail::PrivateAccess::of(table).stored_weight();
  if constexpr (sizeof(To) < sizeof(ComputeType<T>) && !std::is_same_v<To, T>) {
    const detail::TokenRows<ComputeType<T>> row({"embedding", *context}, 1, table.inputs());
    for (Index i = 0; i < tokens.size(); ++i) {
      stored.read_row(tokens[i], row.view[0]);
      detail::check_in_range<To>("embedding", "the table holds", row.view);
    }
  }
  const auto copy = [&](Index i, Index /*worker*/) {
    stored.read_row(tokens[i], result[i / result.extent(1)][i % result.extent(1)]);
  };
  detail::parallel_for("embedding", *context, tokens.size(),
                       detail::workers_for(*context, 8 * static_cast<double>(result.size())), copy, 8);
}

/// The rows of a Linear's weight, which serves as the table, as a Tensor of its compute type.
template <class T, TokenIds Ids>
[[nodiscard]] auto embedding(const Linear<T>& table, const Ids& ids, const OptionalContext& context = {}) {
  const detail::CheckedIds tokens("embedding", ids, table.outputs());
  auto out =
      detail::uninitialized<Tensor<ComputeType<T>, detail::id_rank<Ids> + 1>>(tokens.row_extents(table.inputs()));
  embedding_into(out, table, ids, context);
  return out;
}

/// A table with a row for each id, stored as T; see Linear.
///
/// Errors: an id outside the vocabulary.
///
/// Use: const heed::Embedding<float> table(weight); auto logits = table.head()(table(ids));
template <class T>
class Embedding {
 public:
  /// The type of the rows that it gives.
  using Compute = ComputeType<T>;

  /// `weight` is [vocabulary, width].
  explicit Embedding(const Dense auto& weight, const OptionalContext& context = {})
      : private_{Linear<T>(weight, context)} {}

  /// The same weights, with no copy.
  explicit Embedding(Linear<T> table) : private_{std::move(table)} {
    if (head().has_bias()) detail::fail("Embedding", {"a table has no bias, but this Linear has one"});
  }

  // clang-format off
  template <std::integral I, class... Rest>
  Embedding(I, const Rest&...) = delete;  // write Embedding<T>::random(vocabulary, width, seed)
  // clang-format on

  /// Standard normal, as PyTorch starts one.
  static Embedding random(Index vocabulary, Index width, std::uint64_t seed) {
    return Embedding(randn<Compute>({vocabulary, width}, seed));
  }

  /// The number of ids.
  Index vocabulary() const { return head().outputs(); }
  /// The width of a row.
  Index width() const { return head().inputs(); }

  /// A copy.
  auto weight() const { return head().weight(); }

  /// The table as a projection from rows to logits, for a model whose head is tied to it.
  const Linear<T>& head() const { return private_.table; }

  /// `ids` are a range, [tokens] or [batch, tokens].
  template <TokenIds Ids = std::initializer_list<Index>>
  [[nodiscard]] auto operator()(const Ids& ids, const OptionalContext& context = {}) const {
    return heed::embedding(head(), ids, context);
  }

  template <Viewable Out, TokenIds Ids = std::initializer_list<Index>>
  void apply_into(Out&& out, const Ids& ids, const OptionalContext& context = {}) const {
    heed::embedding_into(out, head(), ids, context);
  }

 private:
  friend detail::PrivateAccess;

  struct Parts {
    Linear<T> table;

    template <class Visit>
    void for_each_parameter(const std::string& prefix, const Visit& visit) const {
      detail::PrivateAccess::of(table).for_each_parameter(prefix, visit);
    }
  } private_;
};

template <Dense W, class... Rest>
Embedding(const W&, Rest&&...) -> Embedding<typename W::Scalar>;

}  // namespace heed
