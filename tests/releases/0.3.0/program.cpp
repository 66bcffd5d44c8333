// Frozen: a program written against heed 0.3.0, which uses the names that it and 0.2.0 added. Never edit it to make it
// pass.
//
//   program RELEASES           checks, and reads the files that each of the two wrote, from their folders in RELEASES
//   program RELEASES --write   writes this release's files first; 0.3.0 made the ones in files/ in this way
#include <heed/heed.hpp>
#include <heed/models.hpp>
#include <iostream>

static_assert(HEED_VERSION_MAJOR > 0 || HEED_VERSION_MINOR >= 3);

namespace frozen {

using namespace heed;
using Line = Tensor<float, 1>;
using Grid = Tensor<float, 2>;
using Block = Tensor<float, 4>;

bool passed = true;

void expect(bool holds, int line = __builtin_LINE()) {
  if (!holds) std::cout << "failed at line " << line << '\n';
  passed = passed && holds;
}

/// The values are worked out by hand, and are all below 100.
template <Dense A>
void expect(const A& array, const std::vector<double>& values, int line = __builtin_LINE()) {
  const Tensor<double, rank_of<A>> found(array);
  expect(std::ranges::equal(found, values, [](double a, double b) { return std::abs(a - b) < 2e-5; }), line);
}

static_assert(TensorLike<Grid> && TensorPair<Grid, Line> && DenseOrNumber<float> && Viewable<Grid&>);
static_assert(ViewableRange<std::vector<int>&> && !ViewableEigenTensor<Grid&> && !MdspanLike<Grid>);
static_assert(Layer<Linear<float>> && EncoderMemory<Grid> && TokenIds<std::vector<int>> && NumberArray<Line>);
static_assert(IndexArray<Tensor<int, 2>> && MaskArray<Tensor<bool, 2>> && BiasArray<Grid> && !ScoreFunction<int>);
static_assert(std::is_same_v<ComputeType<Q4>, float>);
static_assert(std::is_same_v<TransformerLayer<Q8>::Compute, float>);

const Line signs({2}, {1, -1});
const Grid square({2, 2}, {1, 4, 9, -2});

void views() {
  Grid x = full<float>({2, 2}, 7);
  x[0] = signs;
  x[1] *= 2;
  expect(x, {1, -1, 14, 14});
  x.assign(signs.unsqueeze(1).broadcast({2, 2}));
  expect(x.reshape(1, -1).squeeze(0), {1, 1, -1, -1});
  expect(square.contiguous_matrix().sum() == 12 && square.extent(-1) == 2);
  expect(view(std::as_const(x)).slice(-1, 0, 1), {1, -1});
  const std::vector<int> range{3, 4};
  expect(view(range), {3, 4});
  expect(arange<int>(3), {0, 1, 2});
  arange_into(x[0]);
  full_into(x[1], 5);
  expect(x, {0, 1, 5, 5});
  randn_into(x, 1);
  expect(all_close(x, randn<float>({2, 2}, 1), 1e-9) && !all_close(x, square));
}

void elements(Context& context) {
  expect(-(square + signs) * 2 - 1 / signs, {-5, -5, -21, 7});
  expect(divide(subtract(square, 1), signs, context), {0, -3, 8, 3});
  expect(minimum(maximum(square, 0), 5), {1, 4, 5, 0});
  expect(where((square > 0) & ~(square == 4), clamp(square, 2, 8), 0), {2, 0, 8, 0});
  expect((square < 0) | ((square >= 4) & (square <= 4) & (square != 1)), {0, 1, 0, 1});
  expect(sqrt(relu(square)), {1, 2, 3, 0});
  expect(log(exp(abs(signs))) + tanh(signs) + sigmoid(signs * 0), {2.2615942, 0.7384058});
  expect(relu_backward(signs, signs), {1, 0});

  Grid out({11, 2});
  subtract_into(out[0], signs, 1, context);
  divide_into(out[1], signs, 2);
  maximum_into(out[2], signs, 0);
  minimum_into(out[3], signs, 0);
  clamp_into(out[4], signs, 0, 0.5);
  where_into(out[5], signs > 0, signs, 3);
  abs_into(out[6], signs);
  relu_into(out[7], signs);
  sqrt_into(out[7], out[7]);
  exp_into(out[8], signs);
  log_into(out[8], out[8]);
  tanh_into(out[9], out[9]);
  sigmoid_into(out[10], out[10]);
  expect(out, {0, -2, 0.5, -0.5, 1, 0, 0, -1, 0.5, 0, 1, 3, 1, 1, 1, 0, 1, -1, 0, 0, 0.5, 0.5});

  Tensor<bool, 2> masks({6, 2});
  equal_into(masks[0], signs, 1);
  not_equal_into(masks[1], signs, 1);
  less_into(masks[2], signs, 1);
  less_equal_into(masks[3], signs, 1);
  greater_into(masks[4], signs, 1);
  greater_equal_into(masks[5], signs, 1, context);
  expect(masks, {1, 0, 0, 1, 0, 1, 1, 1, 0, 0, 1, 0});
}

void axes(Context& context) {
  expect(sum(square) == 12 && mean(square) == 3 && max(square) == 9 && min(square) == -2 && argmax(square) == 2);
  expect(concat(sum(square, 0), mean(square, -1, context), 0), {10, 2, 2.5, 3.5});
  expect(concat(max(square, 0), min(square, Axis(1)), 0), {9, 4, 1, -2});
  expect(take(square, argmax(square, 0), 1), {4, 1, -2, 9});
  expect(exp(log_softmax(signs)) + softmax(signs, 0), {1.7615942, 0.2384058});
  auto [values, indices] = top_k(square, 1);
  expect(values, {4, 9});
  top_k_into(values.transpose(0, 1), indices.transpose(0, 1), square, 1, 0);
  expect(values, {9, 4});
  argmax_into(indices.squeeze(1), -square, 1);
  expect(indices, {0, 1});

  Grid out({7, 2});
  sum_into(out[0], square, 0, context);
  mean_into(out[1], square, 0);
  max_into(out[2], square, 1);
  min_into(out[3], square, 1);
  take_into(out[4], signs, std::vector{-1, 0}, 0);
  concat_into(out[5], signs.slice(0, 1, 2), signs.slice(0, 1, 2), 0);
  log_softmax_into(out[6], out[5]);
  expect(out, {10, 2, 5, 1, 4, 9, 1, -2, -1, 1, -1, -1, -0.6931472, -0.6931472});
}

// Queries and keys are 0, so an output is the mean of the values that it sees.
const Block blank({1, 1, 3, 1});
const Block stream({1, 1, 3, 1}, {1, 2, 6});

KvCache<Eigen::half> filled_cache() {
  KvCache<Eigen::half> cache(
      {.heads = 1, .features = 1, .window = Window::last(4).and_first(1), .positions_in_cache = true});
  cache.append(blank, stream);
  return cache;
}

void attention_options() {
  expect(attention(blank, blank, stream, {.causal = true, .precision = Precision::fast()}), {1, 1.5, 3});
  const Tensor<int, 2> chosen({3, 2}, {0, 2, 1, -1, 2, 1});
  expect(attention(blank, blank, stream, {.precision = Precision::full(), .selected_keys = chosen}), {3.5, 2, 4});
  auto cache = filled_cache();
  expect(attention(blank, cache, {.parents = {-1, 0, 0}}), {1, 1.5, 3.5});
  cache.keep_path(0, 0, {0, 2});
  expect(concat(cache.keys(0), cache.values(0), 1), {0, 0, 1, 6});

  const LongRopeScaling scaling{.factor = 2,
                                .original_context = 8,
                                .short_factors = {1},
                                .long_factors = {4},
                                .context = 9,
                                .attention_factor = 1};
  expect(Rope(2, Pairing::half_split, {.scaling = scaling}).frequencies()[0] == 0.25);
  const double quarter = std::acos(0.0);
  for (const AxisOrder order : {AxisOrder::sections, AxisOrder::in_turn}) {
    const Rope rope = Rope::with_frequencies(4, Pairing::interleaved, {quarter, quarter}).multi_axis({1, 1}, order);
    expect(rope(Grid({1, 4}, {1, 0, 1, 0}), Positions::per_axis(Tensor<int, 2>({2, 1}, {1, 2}))), {0, 1, -1, 0});
  }
}

void linear_rules(Context& context) {
  const Block ones = full<float>({1, 1, 3, 1}, 1);
  Block state({1, 1, 1, 1});
  expect(linear_attention(ones, ones, stream, state, LinearAttentionOptions{.scale = 2, .lengths = {2}}), {2, 6, 0});
  expect(state, {3});
  Block out(ones.extents());
  linear_attention_into(out, ones, ones, stream, state *= 0, {.log_decay = log(ones / 2)}, context);
  expect(out, {1, 2.5, 7.25});
  expect(reference::linear_attention(ones, ones, stream, state *= 0, {.beta = ones / 2}), {0.5, 1.25, 3.625});
}

const Grid identity({2, 2}, {1, 0, 0, 1});
const Grid tokens({2, 2}, {1, -1, -1, 1});  // A layer norm leaves these as they are.

MultiHeadAttention<float> averaging() {
  const Linear zero(Grid({2, 2}), Line({2}));
  const Linear same(identity, Line({2}));
  return {zero, zero, same, same, {.heads = 1}};
}

/// It gives [2, 0], whatever its input.
FeedForward<float> constant() {
  return {Linear(Grid({2, 2}), signs), Linear(identity * 2, Line({2})), Activation::relu};
}

TransformerLayer<float> encoder() {
  const LayerNorm<float> norm(2, 1e-12);
  return {averaging(), norm, constant(), norm, ResidualOptions{.norm_first = true, .dropout_everywhere = false}};
}

/// Its one feature is normed to 3, and gated by silu(x). Beta and the decay are both a half.
GatedDeltaNet<float> delta_net() {
  const Linear one(Grid({1, 1}, {1}));
  const Linear zero(Grid({1, 1}));
  return {DeltaNetWeights<float>{.qkv = Linear(Grid({3, 1}, {1, 1, 1})),
                                 .gate = one,
                                 .beta = zero,
                                 .decay = zero,
                                 .log_rate = Line({1}),
                                 .decay_bias = Line({1}),
                                 .convolution = Conv1d(Tensor<float, 3>({3, 1, 2}, {0, 1, 0, 1, 0, 1}), {.groups = 3}),
                                 .norm = RmsNorm(Line({1}, {3}), 1e-12),
                                 .output = one},
          DeltaNetOptions{.key_heads = 1}};
}

/// A token's value is twice the sign of its first feature.
LatentAttention<float> latent() {
  const RmsNorm<float> norm(1, 1e-12);
  return {{.bottleneck = LatentWeights<float>::Bottleneck{.down = Linear(Grid({1, 2})), .norm = norm},
           .query = Linear(Grid({3, 1})),
           .down = Linear(Grid({3, 2}, {1, 0, 0, 0, 0, 0})),
           .norm = norm,
           .up = Grid({2, 1}, {0, 2}),
           .output = Linear(Grid({2, 1}, {1, 3}))},
          {.heads = 1, .rope = Rope(2, Pairing::interleaved)}};
}

Conv1d<float> summing() { return {Tensor<float, 3>({1, 1, 2}, {1, 1}), Line({1}, {10}), {.causal = true}}; }

void small_layers(Context& context) {
  const Normalisation<float> norm = LayerNorm(signs, signs, 3);
  expect(norm(tokens), {1.5, -0.5, 0.5, -1.5});
  expect(norm.weight() + norm.bias(), {2, -2});
  expect(norm.width() == 2 && norm.epsilon() == 3 && norm.has_bias() && !norm.is_rms());
  expect(backward(RmsNorm(signs, 3), tokens, tokens).parameters.at("weight").values, {1, 1});

  const Embedding table(square);
  expect(table(std::vector{1}) + table.head()(identity.slice(0, 0, 1)), {10, 7});
  expect(all_close(table.weight(), square) && Embedding<float>::random(5, 2, 1).vocabulary() == 5 &&
         table.width() == 2);

  const Grid column({3, 1}, {1, 2, 6});
  expect(summing()(column, Lengths{2}, context), {11, 13, 0});
  const auto strided =
      Conv1d<float>::random(2, 4, 3, ConvolutionOptions{.stride = 2, .padding = 1, .groups = 2}, 1, false);
  expect(strided.inputs() == 2 && strided.outputs() == 4 && strided.taps() == 3 && !strided.has_bias());
  expect(strided.output_length(5) == 3 && strided.options().groups == 2);

  const Linear same(identity);
  const FeedForward<float> gated(same, same, same, Activation::relu);
  Grid out({2, 2});
  gated.reserve(context, 2);
  gated.apply_into(out, square, context);
  expect(out, {1, 16, 81, 0});
  expect(backward(gated, identity, forward(gated, square)).x, {2, 0, 0, 0});
  expect(gated.gate().has_value() && gated.up().inputs() == gated.down().outputs());
  expect(FeedForward<float>::random_gated(2, 3, Activation::silu, 1).activation() == Activation::silu);
  expect(!FeedForward<float>::random(2, 3, Activation::gelu_tanh, 1).gate());

  const Grid ones = full<float>({1, 32}, 1);
  expect(Linear<Q8>(ones * 127 / 128)(ones) + Linear<Q4>(ones)(ones), {63.75});

  MultiHeadAttention<float> layer = averaging();
  layer.set_gate(Linear(Grid({2, 2})));
  layer.set_sinks({0});
  expect(layer(square, {.causal = true}), {0.25, 1, 10.0 / 6, 2.0 / 6});
  expect(layer.gate().has_value() && layer.sinks()->size() == 1);
}

void whole_layers(Context& context) {
  const TransformerLayer<float> block = encoder();
  auto cache = block.make_cache<Eigen::half>({.capacity = 2});
  block.reserve(context, cache, 2);
  expect(block(tokens), {3, -1, 1, 1});
  expect(block(tokens, cache, {.causal = true}, context), {4, -2, 1, 1});
  expect(block.weights(tokens, {.causal = true}), {1, 0, 0.5, 0.5});
  const ForwardPass<Grid> pass = forward(block, tokens, {}, context);
  expect(backward(block, abs(tokens), pass).parameters.at("linear2.weight").values, {2, 0, 2, 0});
  expect(pass.output, {3, -1, 1, 1});

  const TransformerLayer<float> decoder(block.attention(), block.attention_norm(), averaging(),
                                        block.feed_forward_norm(), block.feed_forward(), block.feed_forward_norm(),
                                        block.options());
  const Grid memory({1, 2}, {3, 5});
  Grid out({2, 2});
  decoder.apply_into(out, tokens, decoder.project_kv<Eigen::half>(memory));
  expect(out, {6, 4, 4, 6});
  expect(decoder.cross_weights(tokens, memory), {1, 1});
  expect(backward(decoder, abs(tokens), tokens, memory).key, {2, 2});
  expect(decoder.has_cross_attention() && decoder.cross_attention().heads() == 1);

  const auto fresh = TransformerLayer<float>::random(
      TransformerShape{.width = 4, .hidden = 8, .gated = true, .cross_attention = true, .bias = false},
      {.attention = {.heads = 2}, .activation = Activation::gelu, .rms_norm = true, .dropout_everywhere = true}, 1);
  expect(fresh.width() == 4 && fresh.cross_attention_norm().is_rms());

  DeltaNetCache<float> recurrent = delta_net().make_cache();
  expect(delta_net()(full<float>({2, 1}, 2), recurrent), {5.2847825, 5.2847825});
  expect(recurrent.state, {1.1009964});
  expect(recurrent.recent, {2, 2, 2});
  auto latents = latent().make_cache({.capacity = 2});
  expect(latent()(tokens, latents, {.causal = true, .positions = 7}), {2, 6, 0, 0});
}

const AdamWOptions halves{
    .rate = 0.1, .beta1 = 0.5, .beta2 = 0.5, .epsilon = 1e-8, .weight_decay = 0.5, .decays_vectors = true};

void training() {
  const CrossEntropy<Grid> result =
      cross_entropy(Grid({2, 2}), std::vector{0, 9}, CrossEntropyOptions{.ignore = 9, .label_smoothing = 0.5});
  expect(result.gradient, {-0.25, 0.25, 0, 0});
  Grid out({2, 2});
  expect(std::abs(cross_entropy_into(out, Grid({2, 2}), std::vector{0, 1}) - result.loss) < 1e-6);
  dropout_into(out, square, {.rate = 0.5, .seed = 1});
  expect(out * (dropout(square, {.rate = 0.5, .seed = 1}) - square * 2), {0, 0, 0, 0});

  Linear layer(Grid({1, 2}, {1, 1}));
  auto gradients = backward(layer, Grid({1, 1}, {1}), Grid({1, 2}, {3, -4}));
  expect(clip_by_norm(1, gradients) == 5);
  AdamW optimiser(halves);
  optimiser.options().rate = 0.2;
  optimiser.step(layer, gradients.parameters, "layer.");
  expect(layer.weight(), {0.7, 1.1});
}

void read_files_of_0_2_0(const std::filesystem::path& folder) {
  const Checkpoint file(folder / "model.safetensors");
  for (const char* prefix : {"torch", "own"}) {
    const TransformerOptions options{.attention = {.heads = 1}, .norm_first = true, .epsilon = 1e-12};
    expect(load_transformer_layer<float>(file, prefix, options)(tokens), {3, -1, 1, 1});
  }
  expect(load_linear<float>(file, "own.linear2")(tokens), {2, -2, -2, 2});
  expect(load_feed_forward<float>(file, "own", Activation::relu)(tokens), {2, 0, 2, 0});
  expect(load_layer_norm<float>(file, "own.norm1", 3)(tokens), {0.5, -0.5, -0.5, 0.5});
  expect(load_rms_norm<float>(file, "rms", 3)(tokens), {0.5, 0.5, -0.5, -0.5});
  expect(load_embedding<float>(file, "table").weight(), {1, 4, 9, -2});
  expect(load_conv1d<float>(file, "convolution")(Grid({2, 1}, {1, 2})), {13});
  expect(load_gated_delta_net<float>(file, "delta", {.key_heads = 1}, 1e-12)(Grid({1, 1}, {2})), {5.2847825});
  expect(load_latent_attention<float>(file, "latent", latent().options())(tokens, {.causal = true}), {2, 6, 0, 0});

  Line weight = file.read<float, 1>("weight");
  load_adamw(file, halves).step(weight, Line({1}, {-1}), "weight");
  expect(weight, {0.85 * 0.95 + 0.1 / 3});

  expect(load_cache<Eigen::half>(file, "cache").values(0), {1, 2, 6});
  expect(load_cache<Eigen::half>(folder / "prompt.cache").values(0), {1, 2, 6});
  const std::string key = file.metadata_keys().at(0);
  expect(file.has_metadata(key) && file.metadata<std::string>(key) == "1");
}

/// x W' times a gain: 2 (x0 + x1) at first.
struct Scaled {
  Linear<float> projection{Grid({1, 2}, {1, 1})};
  Learnable<float, 1> gain = full<float>({1}, 2);

  static void members(auto& self, auto&& visit) { visit("projection", self.projection), visit("gain", self.gain); }
  auto operator()(const TensorLike auto& x) const { return projection(x) * gain.like(x); }
};

void modules(Context& context) {
  static_assert(Module<Scaled> && AnyArray<Grid> && !AnyVar<Grid>);
  Scaled scaled;
  expect(heed::apply(scaled, square, context), {10, 14});
  Grid out({2, 1});
  reserve(context, scaled, square);
  apply_into(out, scaled, square, context);
  expect(out, {10, 14});

  const auto squared = custom([](auto a) { return a * a; }, [](auto g, auto a) { return g * a * 2; });
  const auto loss = [&](const auto& in) { return sum(squared(scaled(in) - constant(Grid({2, 1}, {9, 14}), in))); };
  const auto [value, grads] = value_and_grad(scaled, loss, square, context);
  expect(value == 1);
  expect(grads.x, {4, 4, 0, 0});
  expect(grads.parameters.at("projection.weight").view<2>(), {4, 16});
  expect(grads.parameters.at("gain").view<1>(), {10});
  expect(check_gradients(scaled, loss, square).error < 0.05);
  expect(backward(scaled, Grid({2, 1}, {1, 0}), forward(scaled, square, context), context).x, {2, 2, 0, 0});
  expect(detach(square), {1, 4, 9, -2});
}

void new_functions(Context& context) {
  const auto [rows, columns] = nonzero(square > 3);
  expect(rows, {0, 1}), expect(columns, {1, 0});
  expect(take_along_axis(square, Tensor<int, 2>({2, 1}, {1, 0}), 1), {4, 9});
  expect(index_add(signs, std::vector{0, 0}, Line({2}, {2, 3}), 0), {6, -1});
  expect(Grid(square.transpose(), context), {1, 9, 4, -2});
  expect(Tensor(softmax(Eigen::Vector2f(3, 3))), {0.5, 0.5});
  Context fast(2, Precision::fast());
  expect(matmul(square, signs, fast), {-3, 11});
  expect(all_close(Linear<Q16>(square)(signs, fast), Line({2}, {-3, 11}), 1e-3));
  expect(family_named("llama") == Family::llama);
}

/// With no layer and a tied head, the logits of a token are its row's dot products with all the rows.
Decoder<float> bare_decoder() { return {.body = {.tokens = Embedding(square), .max_tokens = 8}}; }

/// It gives the causal mean of the values, whatever the positions, since its scores are 0.
MultiHeadAttention<float> running_mean() {
  const Grid zeros({2, 2});
  return {zeros, zeros, identity, identity, {.heads = 1, .rope = Rope(2, Pairing::half_split), .causal = true}};
}

void write_files(const std::filesystem::path& folder) {
  Scaled scaled;
  set_parameters(scaled.projection, parameters(Linear(Grid({1, 2}, {3, 0}))));
  save(folder / "module.safetensors", scaled);
  save(folder / "layer.safetensors", running_mean(), "layer");
  save(folder / "decoder.safetensors", bare_decoder());

  Linear<Eigen::half> layer(Grid({1, 1}, {1}));
  AdamW optimiser(halves);
  optimiser.step(layer, backward(layer, Grid({1, 1}, {1}), Grid({1, 1}, {1})).parameters, "half");
  auto cache = running_mean().make_cache({.capacity = 4});
  (void)running_mean()(square, cache, {.positions = 7});
  SafetensorsWriter writer;
  add_parameters(writer, parameters(layer, "half."));
  add_optimiser(writer, optimiser);
  add_cache(writer, cache, "cache");
  writer.write(folder / "state.safetensors");
}

void read_files(const std::filesystem::path& folder) {
  Scaled scaled;
  load(scaled, Checkpoint(folder / "module.safetensors"));
  expect(scaled(square), {6, 54});
  const auto mean = load_multi_head_attention<float>(Checkpoint(folder / "layer.safetensors"), "layer");
  expect(mean(square), {1, 4, 5, 1});
  expect(load_decoder<float>(Checkpoint(folder / "decoder.safetensors"))(std::vector{0}), {17, 1});

  const Checkpoint state(folder / "state.safetensors");
  auto layer = load_linear<Eigen::half>(state, "half");
  load_adamw(state, halves).step(layer, backward(layer, Grid({1, 1}, {-1}), Grid({1, 1}, {1})).parameters, "half");
  expect(layer.weight(), {1722.0 / 2048});  // the half that is nearest to 0.85 x 0.95 + 0.1 / 3
  auto cache = load_cache<float>(state, "cache");
  expect(mean(Grid({1, 2}, {2, 1}), cache, {.positions = 9}), {4, 1});
}

}  // namespace frozen

int main(int argc, char** argv) {
  using namespace frozen;
  if (argc < 2) return 2;
  const std::filesystem::path releases = argv[1];
  if (argc > 2) write_files(releases / "0.3.0/files");
  Context context;
  for (const auto check : {views, attention_options, training}) check();
  for (const auto check : {elements, axes, linear_rules, small_layers, whole_layers, modules, new_functions})
    check(context);
  read_files_of_0_2_0(releases / "0.2.0/files");
  read_files(releases / "0.3.0/files");
  return passed ? 0 : 1;
}
