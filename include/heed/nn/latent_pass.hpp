// One call of a LatentAttention. A head's key is K c and its value V c, for a token's latent c, so there are two ways:
//
//   expanded:  make each head's keys and values, and attend as usual
//   absorbed:  attend over the latents with the queries K'q, as one wide K/V head, and multiply the results by V
//
// The first costs more for each key, and the second for each pair of a query and a key. A sequence chooses by its own
// lengths. The tokens lie end to end, without their padding.
#pragma once

#include <array>
#include <memory>

#include "heed/cache/page_pool.hpp"
#include "heed/nn/latent_parts.hpp"
#include "heed/nn/layer_pass.hpp"

namespace heed::detail {

template <class T>
class LatentPass {
  using S = ComputeType<T>;

 public:
  /// A sequence is expanded only if it has at most so many keys for each query, so that scratch follows the call's
  /// size.
  static constexpr Index most_keys_per_query = 8;

  /// `problem` is the absorbed form of the whole call. `cache` may be null.
  LatentPass(const LayerCall& call, const LatentParts<T>& parts, const Problem& problem, const Paging* cache)
      : call_(call),
        parts_(parts),
        problem_(problem),
        cache_(cache),
        lists_(call, bytes_for<Lists>(problem.batch)),
        list_(placed()),
        rows_(call, parts, tokens(list_.own).size(), tokens(list_.own, &Sequence::keys).size()) {}

  /// Makes the queries, and each new token's latent and rotary key.
  void project(const AnyView& x) const {
    const GemmOperand input{x, tokens(problem_.sequences.data())};
    const GemmOperand keys{x, tokens(problem_.sequences.data(), new_keys())};
    if (parts_.bottleneck) {
      PrivateAccess::of(parts_.bottleneck->down).run(call_, input, rows_.narrow);
      PrivateAccess::of(parts_.bottleneck->norm)
          .run(call_.function, rows_.narrow.view, rows_.narrow.view, call_.context);
    }
    PrivateAccess::of(parts_.query).run(call_, parts_.bottleneck ? rows_.narrow : input, rows_.q);
    PrivateAccess::of(parts_.down).run(call_, keys, rows_.fresh);
    const View<S, 2> latents = rows_.fresh.view.slice(1, 0, parts_.up.latent);
    PrivateAccess::of(parts_.norm).run(call_.function, latents, latents, call_.context);
    rotate(as_heads(rows_.fresh.view, 1), tokens(list_.own, &Sequence::keys), cache_ != nullptr);
  }

  void append_to(PendingAppend& append) const {
    const View<S, 4> fresh = as_heads(rows_.fresh.view, 1);
    append.write<S>(
        call_.function, fresh, fresh.slice(3, 0, 0), [&](Index b) { return list_.own[b].keys; }, problem_.tree,
        call_.context);
  }

  void attend(const AnyView& out) const {
    const AnyView keys = cache_ != nullptr ? cache_->keys.array : as_heads(rows_.fresh.view, 1);
    if (tokens(list_.absorbed).size() > 0) attend_absorbed(keys);
    if (tokens(list_.expanded).size() > 0) attend_expanded(keys);
    PrivateAccess::of(parts_.output).run(call_, rows_.attended, {out, tokens(problem_.sequences.data())});
    zero_padding(out, problem_.sequences);
  }

  /// Opens the frames of any call of up to this batch, and these queries and keys for each sequence.
  static void reserve(const LayerCall& call, const LatentParts<T>& parts, Index batch, Index queries, Index keys,
                      bool positions_in_cache, Precision precision) {
    const Index count = checked_size(call.function, Extents<2>(batch, queries));
    const Index drafts = min(queries, reserved_drafts);
    const Intermediate lists(call, CheckedProblem::scratch_bytes(batch, drafts) + bytes_for<Lists>(batch));
    const Rows rows(call, parts, count, count);
    for (const Linear<T>* linear : {&parts.query, &parts.down, &parts.output}) linear->reserve(call.context, count);
    if (parts.bottleneck) parts.bottleneck->down.reserve(call.context, count);
    const Index heads = parts.heads();
    const auto reserve_products = [&](const Shape& shape, Index tokens) {
      parts.up.reserve(call.function, tokens, call.context);
      reserve_forward<S>(call.function, shape, precision, call.context);
    };
    {
      const Absorbed absorbed(call, parts, count, positions_in_cache);
      reserve_products({batch, heads, 1, queries, keys, parts.key_width(), parts.up.latent}, count);
    }
    const Index held = batch * min(max(keys, queries), most_keys_per_query * queries);
    const Expanded expanded(call, parts, held);
    reserve_products({batch, heads, heads, queries, keys, parts.features(), parts.up.value_features}, held);
  }

 private:
  /// Where each sequence lies. In the last three, a sequence that goes the other way has no queries.
  struct Lists {
    Sequence* own;            // its queries and its new keys, in Rows
    Sequence* absorbed_from;  // its queries in Rows
    Sequence* absorbed;       // its queries in Absorbed, and its keys in the cache or in Rows
    Sequence* expanded;       // its queries in Rows, and its keys in Expanded

    Lists(Arena& arena, Index batch) {
      for (Sequence** list : {&own, &absorbed_from, &absorbed, &expanded}) *list = arena.take<Sequence>(batch);
    }
  };

  struct Rows {
    Rows(const LayerCall& call, const LatentParts<T>& parts, Index queries, Index keys)
        : narrow(call, parts.bottleneck ? queries : 0, parts.query.inputs()),
          q(call, queries, parts.query.outputs()),
          fresh(call, keys, parts.key_width()),
          attended(call, queries, parts.output.inputs()) {}

    TokenRows<S> narrow;
    TokenRows<S> q;
    TokenRows<S> fresh;  // latents and rotary keys
    TokenRows<S> attended;
  };

  struct Absorbed {
    Absorbed(const LayerCall& call, const LatentParts<T>& parts, Index queries, bool positions_in_cache)
        : q(call, queries, parts.heads() * parts.key_width()),
          first_queries(call, positions_in_cache ? queries : 0, q.view.extent(1)),
          attended(call, queries, parts.heads() * parts.up.latent) {}

    TokenRows<S> q;
    TokenRows<S> first_queries;  // as Problem has them
    TokenRows<S> attended;
  };

  struct Expanded {
    Expanded(const LayerCall& call, const LatentParts<T>& parts, Index keys)
        : held(call, keys, parts.key_width()),
          k(call, parts.heads() * keys, parts.features()),
          v(call, parts.heads() * keys, parts.up.value_features) {}

    TokenRows<S> held;  // latents and rotary keys
    TokenRows<S> k;     // by head, and then by token
    TokenRows<S> v;
  };

  /// With a cache, the new keys are the queries' own tokens.
  Placement Sequence::*new_keys() const { return cache_ != nullptr ? &Sequence::queries : &Sequence::keys; }

  bool expands(const Sequence& sequence) const {
    const Index queries = sequence.queries.valid;
    const Index keys = sequence.keys.valid;
    const bool may_lack_keys = cache_ != nullptr && cache_->window.given && keys > queries;
    if (problem_.selection != nullptr || problem_.positions_in_cache || may_lack_keys ||
        keys > most_keys_per_query * queries)
      return false;
    // Multiply-adds for each head. Either way, one of the two sides goes through the up-projection.
    const UpProjection<T>& up = parts_.up;
    const auto narrow = static_cast<double>(up.features + up.value_features);
    const auto latent = static_cast<double>(up.latent);
    return static_cast<double>(keys - queries) * latent * narrow <
           static_cast<double>(queries) * static_cast<double>(min(keys, problem_.band.before)) * (2 * latent - narrow);
  }

  Lists placed() const {
    Arena arena(lists_.data());
    const Lists list(arena, problem_.batch);
    Index ends[4] = {};  // of the queries and the new keys in Rows, of the queries in Absorbed, and of Expanded
    const auto next = [&](int which, Index count) {
      return Placement{0, std::exchange(ends[which], ends[which] + count), count, count};
    };
    for (Index b = 0; b < problem_.batch; ++b) {
      const Sequence& sequence = problem_.sequence(b);
      const Placement queries = next(0, sequence.queries.valid);
      const Placement fresh = next(1, (sequence.*new_keys()).valid);
      const bool expanded = expands(sequence);
      std::construct_at(list.own + b, Sequence{queries, fresh});
      std::construct_at(list.absorbed_from + b, Sequence{expanded ? Placement() : queries, {}});
      std::construct_at(list.absorbed + b, Sequence{next(2, expanded ? 0 : queries.valid),
                                                    cache_ != nullptr ? sequence.keys : fresh, sequence.offset});
      std::construct_at(list.expanded + b, Sequence{expanded ? queries : Placement(),
                                                    next(3, expanded ? sequence.keys.valid : 0), sequence.offset});
    }
    for (Sequence* each : std::array{list.own, list.absorbed_from, list.absorbed, list.expanded}) {
      for (const auto side : {&Sequence::queries, &Sequence::keys}) count_tokens({each, to_size(problem_.batch)}, side);
    }
    return list;
  }

  TokenSet tokens(const Sequence* list, Placement Sequence::*side = &Sequence::queries) const {
    return {{list, to_size(problem_.batch)}, side};
  }

  /// Columns [begin, end) of each head, as an operand of the up-projection.
  static View<S, 4> part_of(const View<S, 4>& heads, Index begin, Index end) {
    return heads.slice(3, begin, end).permute(1, 0, 2, 3);
  }

  View<S, 4> rotary_part(const View<S, 4>& heads) const {
    return heads.slice(3, heads.extent(3) - parts_.rotary(), heads.extent(3));
  }

  void rotate(const View<S, 4>& heads, const TokenSet& which, bool as_queries, Index last = largest_position) const {
    const AnyView part = rotary_part(heads);
    rotate_tokens<S>(*parts_.options.rope, problem_, {part, part, which, as_queries, 1, last}, call_.context);
  }

  /// Both are [1, heads, tokens, width].
  void copy(const AnyView& from, const AnyView& to) const {
    const Converter<S>& converter = converter_for<S>(call_.function, call_.context);
    for (Index head = 0; head < to.extents[1]; ++head)
      converter.copy(from.block(0, head, 0), to.block(0, head, 0), to.extents[2], to.extents[3]);
  }

  static View<S, 4> tokens_at(const View<S, 4>& heads, const Placement& place) {
    return heads.slice(2, place.start, place.start + place.valid);
  }

  void attend_absorbed(const AnyView& keys) const {
    const UpProjection<T>& up = parts_.up;
    const TokenSet own = tokens(list_.absorbed);
    const TokenSet in_rows = tokens(list_.absorbed_from);
    const bool has_first_queries = problem_.needs_first_queries(rotary_axes(parts_.options));
    const Absorbed memory(call_, parts_, own.size(), has_first_queries);
    const View<S, 4> q = as_heads(rows_.q.view, up.heads);
    const View<S, 4> wide = as_heads(memory.q.view, up.heads);
    const View<S, 4> attended = as_heads(memory.attended.view, up.heads);
    up.absorb_into_queries(call_.function, {part_of(q, 0, up.features), in_rows}, {part_of(wide, 0, up.latent)},
                           call_.context);
    for (Index b = 0; b < problem_.batch; ++b)
      copy(tokens_at(rotary_part(q), in_rows.place(b)), tokens_at(rotary_part(wide), own.place(b)));

    Problem problem = problem_;
    problem.sequences = {list_.absorbed, to_size(problem.batch)};
    if (has_first_queries) {
      const View<S, 4> first = as_heads(memory.first_queries.view, up.heads);
      copy(wide, first);
      rotate(first, own, true, problem.last_position());
      problem.first_queries = first;
    }
    rotate(wide, own, true);
    AnyView latents = keys;
    latents.extents[3] = up.latent;
    run_forward<S, true>(problem, {wide, {keys}, {latents}, attended, {}, {}}, call_.context);
    up.make_values(call_.function, {part_of(attended, 0, up.latent)},
                   {part_of(as_heads(rows_.attended.view, up.heads), 0, up.value_features), in_rows}, call_.context);
  }

  void attend_expanded(const AnyView& keys) const {
    const UpProjection<T>& up = parts_.up;
    const TokenSet held = tokens(list_.expanded, &Sequence::keys);
    const Expanded memory(call_, parts_, held.size());
    const Converter<S>& converter = converter_for<S>(call_.function, call_.context);
    for (Index b = 0; b < problem_.batch; ++b) {
      const Placement& from = list_.absorbed[b].keys;
      const Placement to = held.place(b);
      for (Index token = 0; token < to.valid; token += from.evenly_spaced(token)) {
        converter.copy(from.block(keys, 0, token), to.block(as_heads(memory.held.view, 1), 0, token),
                       min(from.evenly_spaced(token), to.valid - token), parts_.key_width());
      }
    }
    const View<S, 4> shared(memory.held.view.data(), {1, up.heads, held.size(), parts_.key_width()},
                            {0, 0, parts_.key_width(), 1});
    const View<S, 4> k = memory.k.view.reshape(1, up.heads, held.size(), parts_.features());
    const View<S, 4> v = memory.v.view.reshape(1, up.heads, held.size(), up.value_features);
    up.make_keys(call_.function, {part_of(shared, 0, up.latent)}, {part_of(k, 0, up.features)}, call_.context);
    up.make_values(call_.function, {part_of(shared, 0, up.latent)}, {part_of(v, 0, up.value_features)}, call_.context);
    copy(rotary_part(shared), rotary_part(k));
    const View<S, 4> q = as_heads(rows_.q.view, up.heads);
    rotate(q, tokens(list_.expanded), true);

    Problem problem = problem_;
    problem.sequences = {list_.expanded, to_size(problem.batch)};
    problem.kv_heads = up.heads;
    problem.features = parts_.features();
    problem.value_features = up.value_features;
    run_forward<S, true>(problem, {q, {k}, {v}, as_heads(rows_.attended.view, up.heads), {}, {}}, call_.context);
  }

  LayerCall call_;
  const LatentParts<T>& parts_;
  const Problem& problem_;
  const Paging* cache_;
  Intermediate lists_;
  Lists list_;
  Rows rows_;
};

}  // namespace heed::detail
