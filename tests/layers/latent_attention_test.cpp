#include "support/modern.hpp"

namespace heed::test {
namespace {

TEST(LatentAttention, MatchesTransformersWithAndWithoutABottleneck) {
  expect_as_transformers(deepseek_v2(), "deepseek_v2");
  const Rope yarn(4, Pairing::interleaved,
                  {.base = 100, .scaling = YarnScaling{.factor = 40, .original_context = 16, .attention_factor = 1}});
  const double scale = std::pow(1 + std::log(40) / 10, 2) / std::sqrt(10);
  expect_as_transformers(
      load_latent_attention<float>(fixture("modern"), "deepseek_v3", {.heads = 3, .scale = scale, .rope = yarn}),
      "deepseek_v3");
}

TEST(LatentAttention, ScalesByAHeadsFeaturesAndNotTheLatents) {
  // The two tokens have the latents sqrt(14) e0 and sqrt(14) e1. Their keys are e0 and 0, and their values 1 and 0.
  Tensor<float, 2> query({4, 2});
  Tensor<float, 2> down({16, 2});
  Tensor<float, 2> up({3, 14});
  query(0, 0) = query(0, 1) = 2;
  down(0, 0) = down(1, 1) = 1;
  up(0, 0) = up(2, 0) = 1 / std::sqrt(14.0F);
  const LatentAttention<float> layer({.query = Linear(query),
                                      .down = Linear(down),
                                      .norm = RmsNorm<float>(14, 1e-12),
                                      .up = up,
                                      .output = Linear(full<float>({1, 1}, 1))},
                                     {.heads = 1, .rope = Rope(2, Pairing::interleaved)});
  const Tensor<float, 2> x({2, 2}, {1, 0, 0, 1});
  EXPECT_TRUE(close(layer(x), {0.731059, 0.731059}, 1e-6));
  auto cache = layer.make_cache({.capacity = 20});
  (void)layer(x.slice(0, 0, 1), cache);
  EXPECT_TRUE(close(layer(x.slice(0, 1, 2), cache), {0.731059}, 1e-6));
  // A selection is always absorbed.
  EXPECT_TRUE(close(layer(x, {.selected_keys = Tensor<Index, 2>({1, 2}, {0, 1})}), {0.731059, 0.731059}, 1e-6));
}

/// A latent layer, and the MultiHeadAttention whose projections have the up-projection multiplied in. The latent's norm
/// is made linear by an epsilon that dwarfs the latent.
struct LatentTwins {
  static constexpr Index heads = 4;
  static constexpr Index width = 12;
  static constexpr Index latent = 48;
  static constexpr Index plain = 6;
  static constexpr Index rotary = 4;
  static constexpr Index values = 10;

  Tensor<double, 2> query = randn<double>({heads * (plain + rotary), width}, 1) / 3;
  Tensor<double, 2> down = randn<double>({latent + rotary, width}, 2) / 3;
  Tensor<double, 2> up = randn<double>({heads * (plain + values), latent}, 3) / 7;
  Tensor<double, 2> output = randn<double>({width, heads* values}, 4) / 6;

  template <class T>
  LatentAttention<T> layer(Window window = {}) const {
    using S = ComputeType<T>;
    return {{.query = Linear<T>(query),
             .down = Linear<T>(down),
             .norm = RmsNorm<T>(full<S>({latent}, 1e10), 1e20),
             .up = Tensor<S, 2>(up),
             .output = Linear<T>(output)},
            {.heads = heads, .rope = Rope(rotary, Pairing::interleaved), .window = window}};
  }

  /// Here the rotary features come first.
  MultiHeadAttention<double> twin(Window window = {}) const {
    const auto whole = matmul(up, down.slice(0, 0, latent)).reshape(heads, plain + values, width);
    const auto q = query.reshape(heads, plain + rotary, width);
    const auto shared = down.slice(0, latent, latent + rotary).unsqueeze(0).broadcast(Extents<3>(heads, rotary, width));
    return {concat(q.slice(1, plain, plain + rotary), q.slice(1, 0, plain), 1).reshape(-1, width),
            concat(shared, whole.slice(1, 0, plain), 1).reshape(-1, width),
            Tensor<double, 3>(whole.slice(1, plain, plain + values)).reshape(-1, width),
            output,
            {.heads = heads, .rope = Rope(plain + rotary, Pairing::interleaved, {.width = rotary}), .window = window}};
  }
};

TEST(LatentAttention, HonoursOptionsOnEveryKindOfCache) {
  const LatentTwins twins;
  const Window window = Window::last(70).and_first(3);
  Context context(2);
  for (const CacheOptions& kind :
       {CacheOptions{.batch = 2, .capacity = 400}, CacheOptions{.batch = 2, .pool_tokens = 900},
        CacheOptions{.batch = 2, .window = window},
        CacheOptions{.batch = 2, .window = window, .positions_in_cache = true}}) {
    const auto layer = twins.layer<double>();
    const auto twin = twins.twin();
    auto cache = layer.make_cache(kind);
    auto twin_cache = twin.make_cache(kind);
    const auto step = [&](Index tokens, AttentionOptions options) {
      const auto x = randn<double>({2, tokens, LatentTwins::width}, static_cast<std::uint64_t>(cache.length()));
      options.causal = true;
      return close(layer(x, cache, options, context), twin(x, twin_cache, options), 1e-12);
    };
    EXPECT_TRUE(step(100, {.query_lengths = {100, 0}}));
    EXPECT_TRUE(
        step(90, {.query_lengths = {1, 90}, .softcap = 2, .alibi_slopes = {0.1, 0.2, 0, 0.05}}));  // one each way
    EXPECT_TRUE(
        step(80, {.sinks = {1, 0, -1, 2}, .mask_mod = [](Site s) { return (s.key + s.head + s.batch) % 3 != 0; }}));
    EXPECT_TRUE(step(2, {.selected_keys = Tensor<Index, 2>({2, 3}, {1, 169, 150, -1, 171, 0})}));
    EXPECT_TRUE(step(4, {.parents = {-1, 0, 0, 1}}));
  }
  const auto x = randn<double>({2, 9, LatentTwins::width}, 1);
  const AttentionOptions options{.align = Align::top_left(),
                                 .query_lengths = {4, 9},
                                 .key_lengths = {7, 2},
                                 .positions = Positions::starts({5, 50})};
  EXPECT_TRUE(close(twins.layer<double>(window)(x, options), twins.twin(window)(x, options), 1e-12));
}

TEST(LatentAttention, TakesNarrowWeightsAndCaches) {
  const LatentTwins twins;
  const auto x = randn<float>({31, LatentTwins::width}, 1);
  const auto expected = twins.twin()(Tensor<double, 2>(x), {.causal = true});
  const auto run = [&](const auto& layer) {
    auto cache = layer.template make_cache<Half>({.capacity = 64});
    const auto prompt = layer(x.slice(0, 0, 30), cache, {.causal = true});
    return concat(prompt, layer(x.slice(0, 30, 31), cache), 0);
  };
  // Five products in a row each add a rounding or two of their type.
  EXPECT_TRUE(close(run(twins.layer<Half>()), expected, 10 * 0x1p-11));
  EXPECT_TRUE(close(run(twins.layer<Q8>()), expected, 10 * 0x1p-8));
}

TEST(LatentAttention, ASequenceHasTheSameBitsBesideOneThatGoesTheOtherWay) {
  const auto layer = deepseek_v2();
  const auto x = modern("x");
  auto both = layer.make_cache({.batch = 2, .capacity = 64});
  auto alone = layer.make_cache({.capacity = 64});
  (void)layer(x, both, {.causal = true, .query_lengths = {36, 0}});
  (void)layer(x[0].slice(0, 0, 36), alone, {.causal = true});
  const auto packed = layer(concat(x[0].slice(0, 36, 37), x[1], 0), both,
                            {.causal = true, .query_lengths = Lengths::packed({0, 1, 38})}, Context(3));
  EXPECT_TRUE(equal(packed, concat(layer(x[0].slice(0, 36, 37), alone), layer(x[1], {.causal = true}), 0)));
}

TEST(LatentAttention, ItsCacheHoldsEachTokenOnceAndIsSavedWithIt) {
  const auto layer = deepseek_v2();
  auto cache = layer.make_cache({.capacity = 64});
  EXPECT_EQ(cache.bytes(), 64 * (18 + 4) * 4);
  const auto x = modern("x");
  (void)layer(x[0], cache, {.causal = true});
  EXPECT_EQ(cache.keys().extents(), Extents<3>(1, 37, 22));
  EXPECT_EQ(cache.values().extents(), Extents<3>(1, 37, 0));

  const Folder folder;
  SafetensorsWriter writer;
  add_parameters(writer, parameters(layer, "layer."));
  add_cache(writer, cache, "cache");
  writer.write(folder / "both");
  const Checkpoint file(folder / "both");
  EXPECT_TRUE(equal(file.read<float, 2>("layer.kv_b_proj.weight"),
                    fixture("modern").read<float, 2>("deepseek_v2.kv_b_proj.weight")));
  auto loaded = load_cache<float>(file, "cache");
  const auto token = x[1].slice(0, 0, 1);
  EXPECT_TRUE(equal(load_latent_attention<float>(file, "layer", layer.options())(token, loaded), layer(token, cache)));

  auto silenced = layer;
  Parameters<float> values = parameters(layer);
  values.at("kv_b_proj.weight").values = 0;
  set_parameters(silenced, values);
  EXPECT_TRUE(equal(silenced(token, cache), Tensor<float, 2>({1, 8})));
}

TEST(LatentAttention, SaysWhatDoesNotFit) {
  const auto load = [](const LayerOptions& options) {
    return load_latent_attention<float>(fixture("modern"), "deepseek_v2", options);
  };
  const Rope rope(4, Pairing::interleaved);
  EXPECT_REFUSED(load({.rope = rope}), "give {.heads = n}");
  EXPECT_REFUSED(load({.heads = 2}), "give .rope = Rope(4, Pairing::interleaved");
  EXPECT_REFUSED(load({.heads = 3, .rope = rope}), "are not 3 heads with 4 rotary features");
  EXPECT_REFUSED(load({.heads = 2, .kv_heads = 2, .rope = rope}), "takes no kv_heads");
  auto layer = deepseek_v2();
  KvCache<float> other({.heads = 1, .features = 22, .capacity = 9});
  EXPECT_REFUSED(layer(modern("x"), other),
                 "[1, 22, 22], but the layer makes [1, 22, 0], since a latent serves as both");
  auto small = layer.make_cache({.batch = 2, .capacity = 9});
  EXPECT_REFUSED(layer(modern("x"), small), "the capacity is 9");
  EXPECT_EQ(small.length(), 0);
  EXPECT_REFUSED(layer(Tensor<float, 2>({1, 7})), "x must have 8 features");
}

}  // namespace
}  // namespace heed::test
