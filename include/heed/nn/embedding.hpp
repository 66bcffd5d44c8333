// Embeddings from the weights of a Linear, so that a model whose head is tied to its table of tokens stores one matrix.
#pragma once

#include "heed/nn/linear.hpp"
#include "heed/ops/creation.hpp"
#include "heed/ops/embedding.hpp"

namespace heed {

namespace detail {

template <class Out, class T, class Ids>
void copy_table_rows(const Out& out, const Linear<T>& table, const Ids& ids, Context& context) {
  using To = ScalarOf<Out>;
  static_assert(is_supported_float<To>, "heed::embedding: the output must be of a floating type");
  const CheckedIds tokens("embedding", ids, table.outputs());
  check_output("embedding", {"out", output_view<To, id_rank<Ids> + 1>(out)}, tokens.row_extents(table.inputs()),
               {{"the ids", tokens.view()}});
  const auto result = with_rank<3>(out);
  const auto stored = PrivateAccess::of(table).stored_weight();
  if constexpr (sizeof(To) < sizeof(ComputeType<T>) && !std::is_same_v<To, T>) {
    const ScratchRows<ComputeType<T>> row({"embedding", context}, 1, table.inputs());
    for (Index i = 0; i < tokens.size(); ++i) {
      stored.read_row(tokens[i], row.view[0]);
      check_in_range<To>("embedding", "the table holds", row.view);
    }
  }
  const auto& converter = converter_for<ComputeType<T>>("embedding", context);
  const auto copy = [&](Index i, Index /*worker*/) {
    if constexpr (is_16_bit_float<T> && std::is_same_v<To, float>) {
      converter.copy(stored.row_at(tokens[i]), tokens.row(result, i), 1, table.inputs());
    } else {
      stored.read_row(tokens[i], result[i / result.extent(1)][i % result.extent(1)]);
    }
  };
  parallel_for("embedding", context, tokens.size(), workers_for(context, 8 * static_cast<double>(result.size())), copy,
               {.grain = 8});
}

}  // namespace detail

/// The rows of `table.weight()` for ids of [tokens] or [batch, tokens]. `out` may be of any floating type.
template <Viewable Out, class T, TokenIds Ids>
void embedding_into(Out&& out, const Linear<T>& table, const Ids& ids, const OptionalContext& context = {}) {
  detail::PrivateAccess::of(table).note_unrecorded_use();
  detail::copy_table_rows(view(out), table, ids, *context);
}

/// The rows of a Linear's weight, which serves as the table, as a Tensor of its compute type.
template <class T, TokenIds Ids>
[[nodiscard]] auto embedding(const Linear<T>& table, const Ids& ids, const OptionalContext& context = {}) {
  auto out = detail::uninitialized<Tensor<ComputeType<T>, detail::id_rank<Ids> + 1>>(
      detail::id_row_extents(*detail::index_input(ids), table.inputs()));
  embedding_into(out, table, ids, context);
  return out;
}

template <class T, AnyVar Ids>
[[nodiscard]] auto embedding(const Linear<T>& table, const Ids& ids) {
  using S = ComputeType<T>;
  detail::Workspace& workspace = detail::workspace_of(ids);
  const auto& numbers = detail::values(ids);
  auto rows = detail::fresh<S, Ids::rank + 1, Ids::mode>(workspace, detail::id_row_extents(numbers, table.inputs()));
  const detail::DryRun dry(workspace.context(), detail::result_is_unread(ids));
  detail::copy_table_rows(detail::writable(rows), table, numbers, workspace.context());
  if constexpr (detail::records<Ids>) {
    const detail::Identity* weight =
        workspace.tape->parameters.emplace_back(*detail::PrivateAccess::of(table).stored_weight().identity).identity;
    detail::record_step(
        rows, [ids, weight, shape = detail::PrivateAccess::of(table).shape](detail::Backprop& back, auto g) {
          detail::assign_gradient<S>(back, weight, shape, [&](const View<S, 2>& sums) {
            detail::sum_by_id<S>(sums, detail::values(g), detail::CheckedIds("backward", detail::values(ids), shape[0]),
                                 back.context);
          });
        });
  } else {
    detail::PrivateAccess::of(table).note_unrecorded_use();
  }
  return rows;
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
  explicit Embedding(const Dense auto& weight, const OptionalContext& context = {}) : private_(weight, context) {}

  /// Takes over a Linear's weights, for a tied head. `head()` then gives that Linear.
  explicit Embedding(Linear<T>&& table) : private_(without_bias(std::move(table))) {}

  // clang-format off
  // A copy would look tied to the Linear, and not follow its training.
  Embedding(const Linear<T>&) = delete;  // write Embedding(std::move(head)), or Embedding(head.weight())
  template <std::integral I, class... Rest>
  Embedding(I, const Rest&...) = delete;  // write Embedding<T>::random(vocabulary, width, seed)
  // clang-format on

  /// A table of standard normal numbers, as PyTorch initialises one.
  static Embedding random(Index vocabulary, Index width, std::uint64_t seed) {
    return Embedding(randn<Compute>({vocabulary, width}, seed));
  }

  /// The number of ids.
  Index vocabulary() const { return head().outputs(); }
  /// The width of a row.
  Index width() const { return head().inputs(); }

  /// A copy of the table, [vocabulary, width].
  auto weight() const { return head().weight(); }

  /// The table as a projection from rows to logits, for a model whose head is tied to it.
  const Linear<T>& head() const { return private_; }

  /// Looks up the rows for `ids`, which are a range, [tokens] or [batch, tokens].
  template <TokenIds Ids = std::initializer_list<Index>>
  [[nodiscard]] auto operator()(const Ids& ids, const OptionalContext& context = {}) const {
    return heed::embedding(head(), ids, context);
  }

  [[nodiscard]] auto operator()(const AnyVar auto& ids) const { return heed::embedding(head(), ids); }

  template <Viewable Out, TokenIds Ids = std::initializer_list<Index>>
  void apply_into(Out&& out, const Ids& ids, const OptionalContext& context = {}) const {
    heed::embedding_into(out, head(), ids, context);
  }

  /// Visits the parameter `weight`. See Module.
  static void members(auto& self, auto&& visit) { visit("", self.private_); }

 private:
  friend detail::PrivateAccess;

  static Linear<T>&& without_bias(Linear<T>&& table) {
    if (table.has_bias()) detail::fail("Embedding", {"a table has no bias, but this Linear has one"});
    return std::move(table);
  }

  Linear<T> private_;
};

template <Dense W, class... Rest>
Embedding(const W&, Rest&&...) -> Embedding<typename W::Scalar>;

}  // namespace heed
