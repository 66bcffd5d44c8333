// A seeded, random combination of shapes and options, for the property tests.
#pragma once

#include "support/support.hpp"

namespace heed::test {

struct RandomCall {
  Random random;
  Index batch = random.between(1, 3);
  Index kv_heads = random.between(1, 2);
  Index heads = kv_heads * random.one_of({1, 1, 2, 3, 4, 7});
  // Both sides of every panel, block and split boundary turn up, and few queries often meet many keys.
  Index queries = random.one_in(2) ? random.between(1, 9) : random.between(1, 70);
  Index keys = random.one_in(3) ? queries : random.between(1, queries < 10 && random.one_in(3) ? 1200 : 210);
  Index features = random.one_of({1, 3, 8, 16, 24, 32, 33});
  Index value_features = random.one_in(2) ? features : random.one_of({1, 2, 7, 8, 9, 16, 40, 64});
  AttentionOptions options;
  std::optional<Tensor<bool, 4>> pattern_mask;  // what `options.keep` was made from, if that is a Pattern

  /// A `long_rows` call is large enough for Precision::fast() to take most of its sequences.
  explicit RandomCall(Index seed, bool long_rows = false) : random(seed) {
    if (long_rows) {
      batch = random.between(1, 2);
      queries = random.between(130, 230) / (heads / kv_heads) + 1;
      keys = random.one_in(8) ? random.between(2048, 2200) : random.between(128, 330);
      features = random.one_of({32, 33, 40, 47, 64});
      value_features = random.one_of({features, features, 32, 49});
    }
    add_positions();
    add_masks();
    add_scores();
  }

  Extents<4> q_extents() const { return {batch, heads, queries, features}; }
  Extents<4> k_extents() const { return {batch, kv_heads, keys, features}; }
  Extents<4> v_extents() const { return {batch, kv_heads, keys, value_features}; }

  /// The options with a plain mask for a Pattern, so that a fault in Pattern cannot reach both sides of a comparison.
  AttentionOptions for_reference() const {
    AttentionOptions plain = options;
    if (pattern_mask) plain.keep = *pattern_mask;
    return plain;
  }

 private:
  Extents<4> broadcast() {
    const auto some = [&](Index extent) { return random.one_in(3) ? 1 : extent; };
    return {some(batch), some(heads), some(queries), some(keys)};
  }

  /// A mask that is `shown` at key 0 if the window keeps first keys, since hiding that one would be left padding.
  template <int Rank>
  Tensor<bool, Rank> mask_of(const Extents<Rank>& extents, Index percent, bool shown = true, int key_axis = -1) {
    auto mask = random.mask(extents, percent);
    if (keeps_first_keys()) mask.slice(key_axis, 0, 1) = shown;
    return mask;
  }
  bool keeps_first_keys() const { return detail::PrivateAccess::of(options.window).prefix > 0; }

  void add_positions() {
    const Index align = random.between(0, 3);
    options.align = align == 0   ? Align::top_left()
                    : align == 1 ? Align::offsets(random.list(batch, -5, keys))
                                 : Align::bottom_right();
    options.causal = random.one_in(3);
    if (random.one_in(4))
      options.window =
          Window::around(random.between(0, 130), random.between(0, 20)).and_first(random.one_of({0, 0, 3, 70}));
    if (random.one_in(4)) options.query_lengths = random.list(batch, 0, queries);
    if (random.one_in(4)) options.key_lengths = random.list(batch, 0, keys);
  }

  void add_masks() {
    const Index percent = random.one_of({5, 50, 95});
    switch (random.between(0, 11)) {
      case 0:
        options.keep = mask_of(broadcast(), percent);
        break;
      case 1:
        options.keep = Keep::where_false(Tensor<float, 4>(mask_of(broadcast(), percent, false)));
        break;
      case 2: {
        const auto mask = mask_of<2>({keys, queries}, percent, true, 0);
        options.keep = Eigen::Matrix<bool, Eigen::Dynamic, Eigen::Dynamic>(mask.matrix().transpose());
        break;
      }
      case 3: {
        const auto visible = [first = keeps_first_keys()](Site s) {
          return (s.query / 20 + s.key / 70 + s.head + s.batch) % 3 != 0 || (first && s.key == 0);
        };
        auto& mask = pattern_mask.emplace(Extents<4>(random.one_of({1, batch}), heads, queries, keys));
        detail::for_each_index(mask.extents(), [&](const Extents<4>& at) {
          mask(at[0], at[1], at[2], at[3]) = visible({at[0], at[1], at[2], at[3], 0});
        });
        options.keep = random.one_in(2) ? Pattern(mask) : Pattern(mask.extents(), visible);
        break;
      }
      default:
        break;
    }
    if (random.one_in(6)) options.keep_keys = Tensor<std::int64_t, 2>(mask_of<2>({batch, keys}, percent));
    if (random.one_in(6))
      options.mask_mod = [first = keeps_first_keys()](Site s) {
        return (s.position + 2 * s.key / 9 + s.head + s.batch) % 4 != 0 || (first && s.key == 0);
      };
  }

  void add_scores() {
    if (random.one_in(4)) options.scale = 0.05 * static_cast<double>(random.between(-4, 6));
    if (random.one_in(5)) options.softcap = static_cast<double>(random.one_of({1, 30}));
    if (random.one_in(6)) {  // Gentle enough that the bias stays below 20, as the tolerance assumes.
      std::vector<double> slopes = alibi_slopes(heads);
      for (double& slope : slopes) slope *= 16 / static_cast<double>(queries + keys + 5);
      options.alibi_slopes = std::move(slopes);
    }
    if (random.one_in(5)) options.sinks = random.normal<float, 1>({heads});
    if (random.one_in(6)) options.dropout = {0.3, static_cast<std::uint64_t>(random.between(0, 99))};
    if (random.one_in(6)) {
      options.score_mod = {[](auto x, Site s) {
                             return s.key % 7 == 3 ? -std::numeric_limits<decltype(x)>::infinity()
                                                   : x / 2 + std::sin(x) / 4;
                           },
                           [](auto x, Site) { return 0.5F + std::cos(x) / 4; }};
    }
    auto bias = random.normal<float>(broadcast());
    for (float& value : bias) value = random.one_in(9) ? -inf : value;
    if (keeps_first_keys()) bias.slice(3, 0, 1) = 0;
    switch (random.between(0, 11)) {  // clang-format off
      case 0: options.bias = std::move(bias); break;
      case 1: options.bias = Tensor<double, 4>(bias); break;
      case 2: options.bias = Tensor<Half, 4>(bias); break;
      case 3: options.bias = Bias::relative(random.normal<float, 2>({heads, 2 * random.between(0, 40) + 1})); break;
      case 4: options.bias = Bias::t5(random.normal<float, 2>({16, heads}), T5Buckets::encoder(50)); break;
      default: break;
    }  // clang-format on
  }
};

}  // namespace heed::test
