// The checks of an attention call. They are compiled wherever the kernels are.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>

#include "heed/problem/describe.hpp"
#include "heed/problem/visibility.hpp"

namespace heed::detail {

HEED_SEPARABLE CheckedProblem::CheckedProblem(const char* name, const QkvExtents& arguments,
                                              const AttentionOptions& options, Context& context) {
  function = name;
  precision = precision_of(options.precision, context);
  check_heads(arguments);
  place_sequences(arguments, options, context);
  check_learned(options, arguments.is_recorded);
  describe_scores(options);
  describe_band(options, arguments.cache);
  describe_masks(options, arguments.cache != nullptr);
  describe_bias(options, arguments.cache != nullptr);
  align(arguments, options);
  if (band.prefix > 0 && (has_masks() || bias.given())) refuse_left_padding(arguments.cache != nullptr);
  const bool is_dry = ContextAccess::scratch(context).is_dry;  // Its Vars hold no values, and it appends nothing.
  describe_positions(arguments, options, is_dry);
  const auto& indices = PrivateAccess::of(options.selected_keys);
  selected_keys = indices.values.view();
  selection = indices.kernels;
  if (selection != nullptr && !is_dry) selection->check(*this, context);
}

inline void CheckedProblem::check_heads(const QkvExtents& arguments) {
  const auto& [q, k, v, cache, rotary_axes, has_beams, is_recorded] = arguments;
  heads = q[1];
  kv_heads = k[1];
  features = q[3];
  value_features = v[3];
  const char* source = cache != nullptr ? "the cache" : "k";
  if (k[3] != features) fail(function, {source, " has ", k[3], " features per head, but q has ", features});
  if (v[0] != k[0]) fail(function, {"v has a batch of ", v[0], ", but k has ", k[0]});
  if (v[1] != k[1]) fail(function, {"v has ", v[1], " heads, but k has ", k[1]});
  if (v[2] != k[2]) fail(function, {"v has ", v[2], " tokens, but k has ", k[2]});
  // The kernels hold a few thousand rows for each thread, and some for each head.
  checked_size(function, Extents<2>(2048 + 32 * min(heads, most_elements / 32), features + value_features));
  if (heads != kv_heads && (kv_heads == 0 || heads == 0 || heads % kv_heads != 0)) {
    fail(function, {"q has ", heads, " heads, which is not a multiple of the ", kv_heads, " of ", source,
                    "; the axes are [batch, heads, tokens, features]"});
  }
}

/// Fills one member of every sequence, and returns the extent of the masks on that axis.
inline Index CheckedProblem::place(const SequenceLayout& layout, Placement Sequence::*side) {
  for (Index b = 0; b < batch; ++b) placed_[b].*side = layout.place(b / (batch / layout.sequences()));
  count_tokens({placed_, to_size(batch)}, side);
  return layout.longest();
}

inline void CheckedProblem::place_sequences(const QkvExtents& arguments, const AttentionOptions& options,
                                            Context& context) {
  const Paging* cache = arguments.cache;
  if (cache != nullptr && options.key_lengths.given()) {
    fail(function, {"key_lengths cannot be given with a cache, which knows its own"});
  }
  const SequenceLayout query_layout(function, "query_lengths", options.query_lengths, arguments.q[0], arguments.q[2]);
  const SequenceLayout key_layout(function, "key_lengths", options.key_lengths, arguments.k[0], arguments.k[2]);
  batch = query_layout.sequences();
  const Index key_batch = cache != nullptr ? std::ssize(cache->tables) : key_layout.sequences();
  const bool shared = arguments.has_beams && key_batch > 0 && batch % key_batch == 0;
  if (key_batch != batch && !shared) {
    const bool packed =
        PrivateAccess::of(options.query_lengths).packed != PrivateAccess::of(options.key_lengths).packed;
    fail(function, {cache != nullptr ? "the cache" : "k", " has a batch of ", key_batch, ", but q has ", batch,
                    packed && cache == nullptr ? "; if both are packed, give both their offsets" : "",
                    arguments.has_beams ? "; each sequence of a memory must serve equally many" : ""});
  }
  const AnyView parents = read_list(function, "parents", options.parents, query_layout.longest(), "new tokens");
  if (parents.given() && cache == nullptr) fail(function, {"parents needs a cache, whose last tokens are the tree"});
  scratch_.emplace(function, ContextAccess::scratch(context), scratch_bytes(batch, parents.size()));
  Arena arena(scratch_->data());
  placed_ = arena.take<Sequence>(batch);
  std::uninitialized_default_construct_n(placed_, batch);
  sequences = {placed_, to_size(batch)};
  queries = place(query_layout, &Sequence::queries);
  if (cache == nullptr) {
    max_keys = keys = place(key_layout, &Sequence::keys);
    return;
  }
  for (Index b = 0; b < batch; ++b) {
    const Index count = placed_[b].queries.valid;
    const Index length = (placed_[b].keys = cache->place(b, cache->appending ? count : 0)).valid;
    if (count > length) {
      fail(function, {"sequence ", b, " has ", count, " queries, but only ", length,
                      " tokens in the cache; append their keys and values first"});
    }
    keys = max(keys, length);
  }
  count_tokens({placed_, to_size(batch)}, &Sequence::keys);
  max_keys = cache->max_keys;
  describe_tree(cache, parents, arena);
}

inline void CheckedProblem::describe_tree(const Paging* cache, const AnyView& parents, Arena& arena) {
  const std::span<TreeNode> nodes(arena.take<TreeNode>(parents.size()), to_size(parents.size()));
  build_tree(function, parents, nodes);
  tree = nodes;
  for (Index b = 0; !cache->appending && !cache->has_pending_append && b < batch; ++b) {
    const Index drafts = placed_[b].keys.table->unsettled;
    const Index count = placed_[b].queries.valid;
    const auto is_parent = [](const TreeNode& node, Index parent) { return node.parent == parent; };
    if (drafts == 0 || count == 0) continue;
    if (tree.empty() || count != drafts ||
        !std::equal(tree.begin(), tree.begin() + count, cache->parents.begin(), is_parent))
      fail(function,
           {"sequence ", b, " ends in a tree of ", drafts, " drafts; give those as queries, with their parents"});
  }
}

inline void CheckedProblem::describe_positions(const QkvExtents& arguments, const AttentionOptions& options,
                                               bool is_dry) {
  positions_in_cache = arguments.cache != nullptr && arguments.cache->positions_in_cache;
  for (Index b = 0; arguments.cache != nullptr && arguments.rotary_axes > 0 && !options.positions && b < batch; ++b) {
    if (sequence(b).keys.table->own_positions >= 0 && sequence(b).queries.valid > 0 && !is_dry)
      fail(function, {"sequence ", b,
                      " was given positions that differ from its count of tokens, so each later step needs them too"});
  }
  if (!options.positions) return;
  if (arguments.rotary_axes == 0) fail(function, {"positions are for a layer's Rope, and here there is none"});
  if (positions_in_cache) fail(function, {"positions cannot be given with a cache that has positions_in_cache"});
  const PositionParts& given = PrivateAccess::of(*options.positions);
  has_rotary_starts = !given.table.given();
  rotary_positions =
      given.checked(function, has_rotary_starts ? batch : arguments.q[0], arguments.q[2], arguments.rotary_axes);
}

/// No gradient of a Var among the options may be lost.
inline void CheckedProblem::check_learned(const AttentionOptions& options, bool is_recorded) const {
  const auto is_learned = [](const NumberList& list) { return PrivateAccess::of(list).array.has_gradient(); };
  if (is_learned(options.alibi_slopes))
    fail(function, {"alibi_slopes have no derivative; pass heed::detach(slopes), or learn a relative bias"});
  if (!is_recorded && (is_learned(options.sinks) || PrivateAccess::of(options.bias).values.has_gradient()))
    fail(function,
         {"the bias or the sinks have a gradient, but the queries are a plain array; write heed::constant(array, x)"});
}

inline void CheckedProblem::describe_scores(const AttentionOptions& options) {
  scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(max(features, 1))));
  if (!std::isfinite(static_cast<float>(scale))) fail(function, {"scale must be finite, but is ", scale});
  softcap = options.softcap.value_or(0);
  if (options.softcap && !(softcap > 0 && std::isnormal(static_cast<float>(softcap)))) {
    fail(function, {"softcap must be positive and finite, but is ", softcap});
  }
  alibi_slopes = read_list(function, "alibi_slopes", options.alibi_slopes, heads, "query heads");
  sinks = read_list(function, "sinks", options.sinks, heads, "query heads");
  for (Index head = 0; head < alibi_slopes.size(); ++head) {
    const double slope = alibi_slopes.read(0, 0, 0, head);
    if (!std::isfinite(slope)) fail(function, {"alibi_slopes[", head, "] must be finite, but is ", slope});
  }
  for (Index head = 0; head < sinks.size(); ++head) {
    if (!(sink(head) < infinity<double>))
      fail(function, {"sinks[", head, "] must be finite or -inf, but is ", sink(head)});
  }
  const auto& hooks = PrivateAccess::of(options.score_mod);
  hooks.function.check();
  hooks.derivative.check();
  if (hooks.function.given()) score_mod = &hooks.function;
  if (hooks.derivative.given()) score_mod_derivative = &hooks.derivative;
  dropout = DropoutRule::checked(function, options.dropout);
}

/// A cache grows under a mask made once, so with one the mask may have more keys than there are yet.
inline void CheckedProblem::check_broadcast(const char* name, const AnyView& mask, bool cached) const {
  check_mask_rank(function, name, mask);
  if (option_broadcasts_to(mask, {batch, heads, queries, cached ? max(keys, mask.extents[3]) : keys})) return;
  fail(function, {name, " is ", mask.shape(), ", which does not broadcast to [batch, heads, queries, keys] = ",
                  Extents<4>(batch, heads, queries, keys)});
}

inline void CheckedProblem::describe_band(const AttentionOptions& options, const Paging* cache) {
  band = PrivateAccess::of(options.window);
  if (cache != nullptr && cache->window.given) apply_cache_window(cache->window);
  if (options.causal || !tree.empty()) band = {band.before, 0, band.prefix, true};
}

inline void CheckedProblem::apply_cache_window(const Band& kept) {
  if (!band.given) band = kept;
  if (band.before > kept.before || band.prefix > kept.prefix) {
    fail(function, {"the window needs the last ", band.before + 1, " and the first ", band.prefix,
                    " tokens, but the cache keeps the last ", kept.before + 1, " and the first ", kept.prefix});
  }
  for (const Sequence& sequence : sequences) {
    const Index oldest = sequence.keys.table->oldest;
    const Index needed = sequence.keys.valid - sequence.queries.valid - band.before;
    if (sequence.queries.valid > 0 && oldest > kept.prefix && needed < oldest) {
      fail(function, {"the first of ", sequence.queries.valid, " queries sees back to token ", max(needed, 0),
                      ", but the rolling cache has dropped those before ", oldest});
    }
  }
}

inline void CheckedProblem::describe_masks(const AttentionOptions& options, bool cached) {
  PrivateAccess::of(options.mask_mod).function.check();
  if (PrivateAccess::of(options.mask_mod).over_tile != nullptr) mask_mod = &options.mask_mod;

  const auto& mask = PrivateAccess::of(options.keep);
  keep = {mask.values.view(), mask.inverted};
  if (keep.values.given()) check_broadcast("keep", keep.values, cached);
  keep.refuse_additive(function, "keep");
  pattern = mask.pattern.get();
  if (pattern != nullptr) {
    const Extents<4>& scanned = pattern->extents();
    if ((scanned[0] != 1 && scanned[0] != batch) || (scanned[1] != 1 && scanned[1] != heads) || scanned[2] != queries ||
        (cached ? scanned[3] < keys : scanned[3] != keys)) {
      fail(function, {"the pattern in keep is ", scanned, ", but [batch, heads, queries, keys] is ",
                      Extents<4>(batch, heads, queries, keys), "; only its batch and heads broadcast"});
    }
  }

  const auto& key_mask = PrivateAccess::of(options.keep_keys);
  if (key_mask.pattern.given()) fail(function, {"keep_keys must be [batch, keys], but is a Pattern; pass it as keep"});
  keep_keys = {key_mask.values.view(), key_mask.inverted};
  AnyView& rows = keep_keys.values;
  if (!rows.given()) return;
  if (rows.rank > 2 || (rows.extents[2] != 1 && rows.extents[2] != batch) ||
      (cached ? rows.extents[3] < keys : rows.extents[3] != keys)) {
    fail(function, {"keep_keys must be [batch, keys] = ", Extents<2>(batch, keys), ", but is ", rows.shape()});
  }
  std::swap(rows.extents[0], rows.extents[2]);
  std::swap(rows.strides[0], rows.strides[2]);
  keep_keys.refuse_additive(function, "keep_keys");
}

inline void CheckedProblem::describe_bias(const AttentionOptions& options, bool cached) {
  const auto& given = PrivateAccess::of(options.bias);
  AnyView values = given.values.view();
  if (!given.relative) {
    if (values.given()) check_broadcast("bias", values, cached);
    bias = values;
    return;
  }
  const std::vector<Index>* buckets = given.buckets.get();
  const bool bucketed = buckets != nullptr;
  const Index table_heads = values.extents[bucketed ? 3 : 2];
  if (values.rank > 2 || (table_heads != 1 && table_heads != heads) ||
      (bucketed ? values.extents[2] != given.bucket_count : values.extents[3] % 2 == 0)) {
    fail(function, {"the relative bias must be ", bucketed ? "[buckets, heads]" : "[heads, 2 x reach + 1]", " with ",
                    heads, " heads, but is ", values.shape()});
  }
  if (bucketed) values = values.transposed();
  relative = {values, bucketed ? buckets->data() : nullptr, (bucketed ? std::ssize(*buckets) : values.extents[3]) / 2};
}

/// A window's first keys count from key 0. If a mask hides that one as padding, it would take a real token's place.
HEED_COLD inline void CheckedProblem::refuse_left_padding(bool cached) const {
  constexpr double additive_mask = -1e4;  // A bias this low is how transformers hides a key.
  for (Index b = 0; b < batch; ++b) {
    const auto is_seen = [&](Index key) {
      for (Index i = 0; i < sequence(b).queries.valid * heads; ++i) {
        const Index query = i / heads;
        if ((TileMask(*this, tile(b, i % heads, query, 1).with_keys(key, key + 1)).bits(key) & 1) != 0 &&
            !(bias.given() && bias.read(b, i % heads, query, key) <= additive_mask))
          return true;
      }
      return false;
    };
    Index last = sequence(b).keys.valid - 1;
    // A mask for one later query alone may be a sparse pattern that just leaves key 0 out.
    const bool may_be_sparse = !keep_keys.values.given() && sequence(b).queries.valid == 1 && sequence(b).offset > 0;
    if (last <= (cached ? -1 : band.before) || may_be_sparse || is_seen(0)) continue;
    while (last > 0 && !is_seen(last)) --last;
    if (last == 0) continue;  // The whole sequence is padding.
    fail(function, {"sequence ", b, " starts with a masked key, which would count among the window's first ",
                    band.prefix, "; pad on the right and give query_lengths, or pack the batch"});
  }
}

/// The name of something in the call that depends on where the queries stand, if there is one.
inline const char* CheckedProblem::positional_option(const QkvExtents& arguments,
                                                     const AttentionOptions& options) const {
  if (options.causal) return "causal";
  if (band.given) return "window";
  if (alibi_slopes.given()) return "alibi_slopes";
  if (relative.table.given()) return "a relative bias";
  return arguments.rotary_axes > 0 ? "the rotary embedding" : nullptr;
}

inline void CheckedProblem::align(const QkvExtents& arguments, const AttentionOptions& options) {
  const auto& given = PrivateAccess::of(options.align);
  const bool cached = arguments.cache != nullptr;
  if (cached && given.offsets.given()) {
    fail(function, {"align cannot be given with a cache: the queries are its last tokens"});
  }
  const AnyView offsets = read_list(function, "align", given.offsets, given.shared ? 1 : batch, "sequences");
  const bool padded_self_attention = arguments.q[2] == arguments.k[2] && !options.query_lengths.given() &&
                                     !PrivateAccess::of(options.key_lengths).packed;
  for (Index b = 0; b < batch; ++b) {
    Sequence& sequence = placed_[b];
    const Index surplus = sequence.keys.valid - sequence.queries.valid;
    if (offsets.given()) {
      sequence.offset = whole_number(function, "align", offsets, b, -largest_position, largest_position);
    } else if (given.bottom_right || cached) {
      sequence.offset = surplus;
    } else if (surplus != 0 && !padded_self_attention && positional_option(arguments, options) != nullptr) {
      const char* advice =
          " keys: Align::bottom_right() if the queries are the last tokens, as in decoding, or Align::top_left() if "
          "they are the first, as with PyTorch's is_causal";
      fail(function, {positional_option(arguments, options), " needs align, because sequence ", b, " has ",
                      sequence.queries.valid, " queries and ", sequence.keys.valid, advice});
    }
  }
}

}  // namespace heed::detail
