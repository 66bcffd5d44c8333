// The body that every whole model shares: embeddings, layers and norms.
#pragma once

#include <optional>
#include <vector>

#include "heed/models/model_cache.hpp"
#include "heed/nn/apply.hpp"
#include "heed/nn/embedding.hpp"
#include "heed/nn/transformer_layer.hpp"

namespace heed {

/// Token ids: a range, an array of [tokens] or [batch, tokens], or such a Var.
template <class Ids>
concept ModelIds = TokenIds<Ids> || AnyVar<Ids>;

/// From token ids to a row for each. The layers' weights are stored as T, and the table of tokens as `Table`.
///
/// A call's options are given to each layer. The rows of padding mean nothing.
///
/// Errors: an id outside the vocabulary; a position beyond the table of positions; a cache of another model.
///
/// Use: auto states = heed::load_encoder<float>(file)(std::vector{101, 2314, 102});
template <class T, class Table = T>
struct TransformerStack {
  /// The type of the rows: float, or double for a model of double.
  using Compute = ComputeType<T>;

  Embedding<Table> tokens;                             // a row for each id
  std::optional<Learnable<Compute, 2>> positions{};    // learned position embeddings, unless the layers have a Rope
  std::optional<Learnable<Compute, 2>> segments{};     // BERT's token type embeddings
  std::optional<Normalisation<Compute>> first_norm{};  // before the layers
  std::vector<TransformerLayer<T, AnyAttention<T>>> layers{};  // in their order
  std::optional<Normalisation<Compute>> final_norm{};          // after the layers
  double embedding_scale = 1;                                  // multiplies the tokens' rows
  std::optional<Index>
      padding_id{};      // as in RoBERTa: this token stands at the position of that number, and the others after it
  Index max_tokens = 0;  // the longest sequence that the model is meant for

  /// The rows of whole sequences, with no cache.
  template <ModelIds Ids = std::initializer_list<Index>>
  [[nodiscard]] auto operator()(const Ids& ids, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return on_vars(
        context,
        [&](const auto& in) { return run(embedded(in, detail::no_cache, options), detail::no_cache, options); }, ids);
  }

  template <ModelIds Ids = std::initializer_list<Index>>
  [[nodiscard]] auto operator()(const Ids& ids, Context& context) const {
    return (*this)(ids, {}, context);
  }

  /// The rows of a pair of texts. `segment_ids` are a tokenizer's `token_type_ids`.
  template <ModelIds Ids, ModelIds Segments>
  [[nodiscard]] auto operator()(const Ids& ids, const Segments& segment_ids, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    const auto call = [&](const auto& in) {
      return run(embedded(in, detail::no_cache, options, detail::lift(segment_ids, in)), detail::no_cache, options);
    };
    return on_vars(context, call, ids);
  }

  template <ModelIds Ids, ModelIds Segments>
  [[nodiscard]] auto operator()(const Ids& ids, const Segments& segment_ids, Context& context) const {
    return (*this)(ids, segment_ids, {}, context);
  }

  /// The rows of tokens that continue those in the cache. It appends them to the cache.
  template <ModelIds Ids = std::initializer_list<Index>, class Storage>
  [[nodiscard]] auto operator()(const Ids& ids, ModelCache<Storage, Compute>& cache,
                                const AttentionOptions& options = {}, const OptionalContext& context = {}) const {
    if (cache.layers.size() != layers.size())
      detail::fail(name, {"the cache has ", cache.layers.size(), " layers, but the model has ", layers.size()});
    return on_vars(
        context, [&](const auto& in) { return run(embedded(in, cache, options), cache, options); }, ids);
  }

  /// The input of the first layer: the sum of the embeddings, after any norm.
  template <ModelIds Ids>
  [[nodiscard]] auto embed(const Ids& ids, const AttentionOptions& options = {},
                           const OptionalContext& context = {}) const {
    return on_vars(
        context, [&](const auto& in) { return embedded(in, detail::no_cache, options); }, ids);
  }

  /// Visits the parameters, under the names of the fields above. See Module.
  static void members(auto& self, auto&& visit) {
    visit("", detail::Described{[&] { return self.settings(); },
                                [] {
                                  return detail::SettingMap{{"embedding_scale", 1.0}, {"padding_id", {}}};
                                }});
    visit("tokens", self.tokens), visit("positions.weight", self.positions), visit("segments.weight", self.segments);
    visit("first_norm", self.first_norm), visit("layers", self.layers), visit("final_norm", self.final_norm);
  }

 private:
  static constexpr const char* name = "TransformerStack";

  detail::SettingMap settings() const {
    detail::SettingMap all{
        {"layers", std::ssize(layers)}, {"embedding_scale", embedding_scale}, {"max_tokens", max_tokens}};
    if (padding_id) all["padding_id"] = *padding_id;
    return all;
  }

  template <class Call, class Ids>
  static auto on_vars(const OptionalContext& context, const Call& call, const Ids& ids) {
    if constexpr (AnyVar<Ids>) {
      return call(ids);
    } else {
      return heed::apply(call, ids, context);
    }
  }

  template <AnyVar Ids, class... Segments>
  auto embedded(const Ids& ids, const auto& cache, const AttentionOptions& options,
                const Segments&... segment_ids) const {
    auto x = tokens(ids);
    if (embedding_scale != 1) x = std::move(x) * embedding_scale;
    if constexpr (sizeof...(Segments) > 0) {
      if (!segments || ((segment_ids.extents() != ids.extents()) || ...))
        detail::fail(name, {"segments need a model that has a table of them, and the ids' shape, ", ids.extents()});
      x = std::move(x) + heed::embedding(segments->like(ids), segment_ids...);
    } else if (segments) {
      x = std::move(x) + segments->like(ids).slice(0, 0, 1);
    }
    if (positions) x = std::move(x) + heed::embedding(positions->like(ids), positions_of(ids, cache, options));
    return first_norm ? (*first_norm)(std::move(x)) : x;
  }

  template <AnyVar X>
  X run(X x, auto& cache, const AttentionOptions& options) const {
    std::optional<AttentionOptions> own;  // With dropout, each layer draws its own masks.
    if (options.dropout.seed) own = options;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (own) own->dropout.seed = detail::split_mix(*options.dropout.seed, static_cast<Index>(i));
      if constexpr (requires { cache.layers; }) {
        x = layers[i](x, cache.layers[i], own ? *own : options);
      } else {
        x = layers[i](x, own ? *own : options);
      }
    }
    return final_norm ? (*final_norm)(std::move(x)) : x;
  }

  /// Padding at the start of a sequence would move its tokens to other rows of the table of positions.
  static void refuse_left_padding(const Keep& keep_keys) {
    const auto& mask = detail::PrivateAccess::of(keep_keys);
    const detail::AnyView rows = mask.values.view();
    const auto is_kept = [&](Index b, Index key) { return (rows.read(0, 0, b, key) != 0) != mask.inverted; };
    for (Index b = 0; rows.given() && b < rows.extents[2]; ++b) {
      for (Index key = 1; key < rows.extents[3] && !is_kept(b, 0); ++key) {
        if (is_kept(b, key))
          detail::fail(name, {"the model learned its positions, so pad on the right, or pack the batch"});
      }
    }
  }

  /// Each token's row in the table of positions.
  template <AnyVar Ids>
  auto positions_of(const Ids& ids, const auto& cache, const AttentionOptions& options) const {
    if (!padding_id) refuse_left_padding(options.keep_keys);
    auto all = detail::fresh<Index, Ids::rank, Ids::mode>(detail::workspace_of(ids), ids.extents());
    const auto at = detail::with_rank<2>(detail::writable(all));
    at.assign(0);
    const bool keys_say = !options.query_lengths.given() && detail::PrivateAccess::of(options.key_lengths).packed;
    const detail::SequenceLayout layout(name, "query_lengths", keys_say ? options.key_lengths : options.query_lengths,
                                        at.extent(0), at.extent(1));
    const detail::AnyView parents = detail::read_list(name, "parents", options.parents);
    for (Index b = 0; b < layout.sequences(); ++b) {
      const detail::Placement place = layout.place(b);
      Index first = padding_id ? *padding_id + 1 : 0;
      if constexpr (requires { cache.layers; }) first += cache.length(b);
      for (Index i = 0, next = first; i < place.valid; ++i) {
        if (parents.given() && i < parents.size()) {
          const Index parent = detail::whole_number(name, "parents", parents, i, -1, i - 1);
          next = parent < 0 ? first : at(place.batch, place.start + parent) + 1;
        }
        const auto id = static_cast<Index>(detail::with_rank<2>(detail::values(ids))(place.batch, place.start + i));
        if (id != padding_id && next >= positions->value().extent(0))
          detail::fail(name, {"a sequence has more tokens than the ", max_tokens, " that the model has positions for"});
        at(place.batch, place.start + i) = id == padding_id ? id : next++;
      }
    }
    return all;
  }
};

namespace detail {

template <class T>
using EncoderTable = std::conditional_t<is_quantised<T>, float, T>;

}  // namespace detail

/// BERT, RoBERTa or DistilBERT. With quantised layers, the token embedding stays in float.
template <class T>
using Encoder = TransformerStack<T, detail::EncoderTable<T>>;

}  // namespace heed
