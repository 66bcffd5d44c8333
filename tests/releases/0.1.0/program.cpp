// Frozen: a program written against heed 0.1.0, which uses each of its public names. Never edit it to make it pass.
//
//   program FOLDER           checks, and reads the files in FOLDER
//   program FOLDER --write   writes those files; 0.1.0 made the ones in files/ in this way
#include <heed/heed.hpp>
#include <heed/io.hpp>
#include <iostream>
#include <sstream>

static_assert(HEED_VERSION_MAJOR * 10'000 + HEED_VERSION_MINOR * 100 + HEED_VERSION_PATCH >= 100);
#ifndef HEED_ON_ERROR
#error "HEED_ON_ERROR has a default"
#endif

namespace frozen {

using namespace heed;
using Eigen::MatrixXf;
using Heads = Tensor<float, 4>;
using Rows = Tensor<float, 2>;
using Vector = Tensor<float, 1>;
using List = std::vector<double>;

int failures = 0;

void record(bool passed, int line) {
  if (!passed) std::cout << "failed at line " << line << '\n';
  failures += passed ? 0 : 1;
}
#define CHECK(...) frozen::record((__VA_ARGS__), __LINE__)

template <Dense A>
List list(const A& array) {
  List values;
  for (const auto value : Tensor(array)) values.push_back(static_cast<double>(value));
  return values;
}

/// Every value here is below 100, so this is float's rounding over a few steps.
bool near(const List& a, const List& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](double x, double y) { return std::abs(x - y) < 2e-5; });
}
template <Dense A>
bool is(const A& array, const List& expected) {
  return near(list(array), expected);
}

// With Q = K = 0, an output is the mean of the values that its query sees.
const Heads zeros({1, 1, 3, 1});
const Heads values({1, 1, 3, 1}, {1, 2, 6});
const float ln3 = std::log(3.0F);

bool gives(const AttentionOptions& options, const List& expected) {
  return is(attention(zeros, zeros, values, options), expected);
}

void arrays() {
  static_assert(Dense<Rows> && Dense<View<float, 2>> && Dense<MatrixXf> && !Dense<int>);
  static_assert(std::is_same_v<Index, Eigen::Index> && std::is_same_v<Rows::Scalar, View<const float, 2>::Scalar>);
  static_assert(Rows::rank == 2 && View<float, 3>::rank == 3 && std::is_trivially_copyable_v<View<float, 2>>);
  Extents<2> extents(std::array{2, 4});
  extents[1] = 3;
  CHECK(extents == Extents<2>(2, 3) && extents.end() - extents.begin() == 2 && Extents<1>()[0] == 0);

  Rows x(extents, {0, 1, 2, 3, 4, 5});
  CHECK(x.size() == 6 && x.extent(1) == 3 && x.stride(0) == 3 && x.extents() == extents && x.strides()[1] == 1);
  CHECK(x(1, 2) == 5 && x.data() == x.begin() && x.end()[-1] == 5 && Rows().size() == 0 && is(Vector({2}), {0, 0}));
  CHECK(is(x[1], {3, 4, 5}) && is(x.slice(1, 0, 3, 2), {0, 2, 3, 5}) && is(x.permute(1, 0), {0, 3, 1, 4, 2, 5}));
  CHECK(x.reshape(3, 2)(2, 0) == 4 && x.matrix().sum() == 15 && is(Tensor<double, 2>(x), list(x.view())));

  View<float, 2> borrowed;
  borrowed = x;
  const View<const float, 2> read_only = borrowed;
  CHECK(read_only.data() == x.data() && read_only.size() == 6 && read_only.extent(0) == 2 && read_only.stride(0) == 3);
  CHECK(read_only.extents() == extents && read_only.strides() == x.strides() && read_only(Extents<2>(1, 0)) == 3);
  CHECK(is(read_only.permute({1, 0}).slice(0, 1, 2)[0], {1, 4}) && read_only.reshape(Extents<1>(6))(4) == 4);
  borrowed = View<float, 2>(x.data() + 5, {1, 2}, {0, -1});
  CHECK(is(borrowed, {5, 4}) && borrowed.matrix()(0, 0) == 5 && is(View<float, 1>(x.data(), {2}), {0, 1}));

  MatrixXf m{{1, 2, 3, 4}};
  view(m.rightCols(1))(0, 0) = 8;
  const auto heads = split_heads(m, 2);
  CHECK(heads(0, 1, 0, 1) == 8 && is(merge_heads(heads), {1, 2, 3, 8}) && merge_heads(Heads(heads)).extent(2) == 4);
  std::ostringstream text;
  text << x << x[0] << extents;
  CHECK(text.str() == "[[0 1 2]\n [3 4 5]][0 1 2][2, 3]");
  try {
    (void)x[2];
    CHECK(false);
  } catch (const Error& error) {
    CHECK(std::string_view(static_cast<const std::runtime_error&>(error).what()).starts_with("heed::"));
  }
}

struct Serial {
  int concurrency() const { return 2; }
  template <class Task>
  void run(int count, const Task& task) const {
    for (int i = 0; i < count; ++i) task(i);
  }
};

void contexts() {
  static_assert(Executor<Serial>);
  Serial executor;
  Context pool(2);
  Context moved(std::move(pool));
  CHECK(Context().threads() == 1 && moved.threads() == 2 && Context(executor).threads() == 2);
  reserve<float>(
      moved, AttentionShape{
                 .batch = 1, .heads = 1, .kv_heads = 1, .queries = 3, .keys = 3, .features = 1, .value_features = 1});
  Heads out(zeros.extents());
  attention_into(out, zeros, zeros, values, {}, moved);
  CHECK(is(out, {3, 3, 3}) && is(attention(zeros, zeros, values, {}, Context(2)), {3, 3, 3}));
  const auto isas = supported_isas();
  CHECK(std::find(isas.begin(), isas.end(), active_isa()) != isas.end());
}

void options() {
  CHECK(gives({.scale = 2, .causal = true, .align = Align::top_left()}, {1, 1.5, 3}));
  CHECK(gives({.causal = true, .align = Align::bottom_right(), .key_lengths = {2}}, {0, 1, 1.5}));
  CHECK(gives({.causal = true, .align = Align::offset(1)}, {1.5, 3, 3}));
  CHECK(gives({.causal = true, .align = Align::offsets({1})}, {1.5, 3, 3}));
  CHECK(gives({.window = Window::around(0, 1)}, {1.5, 4, 6}) &&
        gives({.window = Window::last(1).and_first(1)}, {1, 1.5, 3.5}));
  CHECK(gives({.query_lengths = Lengths{1}, .key_lengths = std::vector{2}}, {1.5, 0, 0}));
  CHECK(gives({.query_lengths = Lengths::packed({0, 2, 3}), .key_lengths = Lengths::packed({0, 2, 3})}, {1.5, 1.5, 6}));
  const Tensor<bool, 2> last({1, 3}, {false, false, true});
  CHECK(gives({.keep = Keep(last)}, {6, 6, 6}) && gives({.keep_keys = Keep::where_false(last)}, {1.5, 1.5, 1.5}));
  const MaskMod own_key = [](Site s) { return s.batch == 0 && s.head == 0 && s.key == s.query && s.position == s.key; };
  CHECK(gives({.mask_mod = own_key}, {1, 2, 6}) && gives({.keep = Pattern({1, 1, 3, 3}, own_key, 0)}, {1, 2, 6}));
  CHECK(gives({.keep = Pattern(MatrixXf::Identity(3, 3))}, {1, 2, 6}));
  const Rows favour_first({1, 3}, {ln3, 0, 0});
  CHECK(gives({.bias = Bias(favour_first), .softcap = 5}, {2.2, 2.2, 2.2}));
  CHECK(gives({.bias = Bias::relative(favour_first)}, {3, 2.2, 15.0 / 7}));
  const T5Buckets buckets = T5Buckets::decoder(9);
  CHECK(!buckets.bidirectional && buckets.max_distance == 9 && T5Buckets::encoder().bidirectional);
  CHECK(gives({.bias = Bias::t5(Rows({4, 1}, {0, ln3, 0, 0}), buckets)}, {3, 2.2, 2.6}));
  CHECK(gives({.alibi_slopes = PerHead{ln3}}, {21.0 / 13, 2.6, 61.0 / 13}) &&
        near(alibi_slopes(2), {0.0625, 0.00390625}));
  CHECK(gives({.sinks = {0}}, {2.25, 2.25, 2.25}));
  const auto tripled = [](auto score, Site s) { return s.key == 0 ? score + ln3 : score; };
  CHECK(gives({.score_mod = ScoreMod(tripled, [](auto, Site) { return 1.0F; })}, {2.2, 2.2, 2.2}));
  const AttentionOptions dropping{.dropout = Dropout{.rate = 0.5, .seed = 1}};
  CHECK(gives(dropping, list(reference::attention(zeros, zeros, values, dropping))));
  CHECK(
      gives({.align = Align(), .window = Window(), .keep = Keep(), .bias = Bias(), .mask_mod = MaskMod()}, {3, 3, 3}));
}

void states_and_weights() {
  const AttentionOptions causal{.causal = true};
  const Selection second{.heads = {0}, .queries = {1}};
  Heads row({1, 1, 1, 3});
  Heads all({1, 1, 3, 3});
  attention_weights_into(row, zeros, zeros, causal, second);
  attention_weights_into(all, zeros, zeros, causal);
  CHECK(is(row, {0.5, 0.5, 0}) && is(attention_weights(zeros, zeros, causal, second), list(row)));
  CHECK(is(attention_weights(zeros, zeros, causal), list(all)) &&
        is(reference::attention_weights(zeros, zeros, causal), list(all)));

  AttentionState<float> early = attention_forward(zeros, zeros.slice(2, 0, 2), values.slice(2, 0, 2));
  AttentionState<float, Heads> late;
  attention_forward_into(late, zeros, zeros.slice(2, 2, 3), values.slice(2, 2, 3));
  CHECK(is(merge(early, late).output, {3, 3, 3}));
  merge_into(early, early, late);
  const AttentionState<float>::PerQuery& sums = early.sum;
  CHECK(is(early.max, {0, 0, 0}) && is(sums, {3, 3, 3}) && early.sinks.empty() &&
        is(log_sum_exp(early), {ln3, ln3, ln3}));

  // Each weight is 1/4, and each output 2.25.
  Context context;
  const Rows no_bias({1, 3});
  const AttentionOptions options{.bias = no_bias, .sinks = {0}};
  const auto state = attention_forward(zeros, zeros, values, options);
  const AlsoGradients also{.bias = true, .sinks = true};
  AttentionGradients<float> g = attention_backward(values, zeros, zeros, values, state, options, also, context);
  CHECK(is(g.q, {0, 0, 0}) && is(g.k, {0, 0, 0}) && is(g.v, {2.25, 2.25, 2.25}));
  CHECK(is(g.bias, {-2.8125, -0.5625, 8.4375}) && is(g.sinks, {-5.0625}));
  attention_backward_into(g, zeros, zeros, zeros, values, state, options, context);
  CHECK(is(g.v, {0, 0, 0}));
  attention_backward_into(g, values, zeros, zeros, values, state, options, also);
  CHECK(is(attention_backward(values, zeros, zeros, values, state, options, context).v, list(g.v)));
}

void textbook_and_classic() {
  const reference::Matrix<float> x{{0}, {1}};
  const MatrixXf one = MatrixXf::Ones(1, 1);
  CHECK(is(reference::project(x, one * 2, Eigen::VectorXf::Ones(1)), {1, 3}));
  const MatrixXf scores = reference::causal_mask(reference::scaled_dot_product(x * ln3, x), 0);
  CHECK(scores(0, 1) == reference::hidden<float>() && is(reference::softmax(scores), {1, 0, 0.25, 0.75}));
  const reference::Projections<float> w{.query = one * ln3,
                                        .key = one,
                                        .value = one,
                                        .output = one,
                                        .query_bias = {},
                                        .key_bias = {},
                                        .value_bias = {},
                                        .output_bias = one};
  CHECK(is(reference::multi_head_attention(x, x, w, 1, true), {1, 1.75}));

  // Each of these scores the two keys 0 and ln 3.
  const MatrixXf q = one * ln3;
  const auto odds_of_three = [&](const classic::Scoring<MatrixXf>& scoring) {
    return is(attention_weights(scoring), {0.25, 0.75}) && is(attention(scoring, x, {}), {0.75});
  };
  const MatrixXf a = q / std::tanh(1.0F);
  CHECK(odds_of_three(classic::dot(q, x)) && odds_of_three(classic::general(one, x, q)));
  CHECK(odds_of_three(classic::additive(q, x, one * 0, one, a)) &&
        odds_of_three(classic::concat(q, x, x.transpose(), a)));
  CHECK(odds_of_three(classic::location(q, x)) && odds_of_three(classic::with_temperature(one, x, 1 / ln3)));
  CHECK(odds_of_three(classic::cosine(q, x, ln3)) && odds_of_three(classic::cosine(q, x, {ln3})));
}

void operations() {
  Context context;
  const Vector x({2}, {-1, 1});
  const Vector ones({2}, {1, 1});
  Vector out({2});
  const auto both = [&](const Vector& returned, const List& expected) {
    return is(returned, expected) && is(out, expected);
  };
  softmax_into(out, x, context);
  CHECK(both(softmax(x, {}), {0.1192029, 0.8807971}));
  layer_norm_into(out, x, ones, ones, 3, context);
  CHECK(both(layer_norm(x, ones, ones, 3, context), {0.5, 1.5}));
  rms_norm_into(out, x, ones, 3, context);
  CHECK(both(rms_norm(x, ones, 3, context), {-0.5, 0.5}));
  gelu_into(out, x, context);
  CHECK(both(gelu(x, context), {-0.1586553, 0.8413447}));
  gelu_tanh_into(out, x, context);
  CHECK(both(gelu_tanh(x, context), {-0.158808, 0.841192}));
  silu_into(out, x, context);
  CHECK(both(silu(x, context), {-0.2689414, 0.7310586}));
  add_into(out, x, ones, context);
  CHECK(both(add(x, ones, context), {0, 2}));
  multiply_into(out, x, x, context);
  CHECK(both(multiply(x, x, context), {1, 1}));

  const Rows table({2, 2}, {1, 2, 3, 5});
  Rows row({1, 2});
  matmul_into(row, x.reshape(1, 2), table);
  CHECK(is(row, {2, 3}) && is(matmul(table, table), {7, 12, 18, 31}));
  embedding_into(row, table, std::vector{1});
  CHECK(is(row, {3, 5}) && is(embedding(table, std::array{1, 0}), {3, 5, 1, 2}));
  masked_mean_into(row, table.reshape(1, 2, 2), ones.reshape(1, 2));
  CHECK(is(row, {2, 3.5}) && is(masked_mean(table.reshape(1, 2, 2), Tensor<int, 2>({1, 2}, {0, 1})), {3, 5}));
  CHECK(is(sinusoidal_positions<float>(1, 2, 1, 100), {std::sin(1.0), std::cos(1.0)}));

  const Vector at_zero({2});
  CHECK(is(gelu_backward(x, at_zero, context), {-0.5, 0.5}) && is(gelu_tanh_backward(x, at_zero), {-0.5, 0.5}));
  CHECK(is(silu_backward(x, at_zero), {-0.5, 0.5}) &&
        is(embedding_backward(table, std::vector{1, 1}, 2), {0, 0, 4, 7}));
  const NormGradients<Vector> norm = layer_norm_backward(ones, x, ones, 3);
  CHECK(is(norm.x, {0, 0}) && is(norm.weight, {-0.5, 0.5}) && is(norm.bias, {1, 1}));
  CHECK(is(rms_norm_backward(ones, x, ones, 3).x, {0.5, 0.5}));

  // With `using namespace heed`, these still mean Eigen's.
  const Eigen::ArrayXf array = Eigen::ArrayXf::Zero(2);
  CHECK(is(exp(array) + abs(array) * 2, {1, 1}));
}

void rotations() {
  const double quarter = std::acos(0.0);
  const Rope rope = Rope::with_frequencies(2, Pairing::interleaved, {quarter});
  const Rows x({2, 2}, {1, 0, 1, 0});
  Rows out({2, 2});
  rope.apply_into(out, x, Positions(1));
  CHECK(is(rope(x), {1, 0, 0, 1}) && is(out, {0, 1, -1, 0}) && is(rope(x, Positions::starts({1})), list(out)));
  CHECK(is(backward(rope, out, Positions::per_token(std::vector{1, 2})), list(x)));
  CHECK(rope.features() == 2 && Rope::none(2).frequencies().empty());
  const auto slowest = [](const RopeScaling& scaling) {
    return Rope(6, Pairing::half_split, RopeOptions{.base = 100, .width = 4, .scaling = scaling}).frequencies()[1];
  };
  const Llama3Scaling llama{.factor = 2, .original_context = 8, .low_frequency_factor = 1, .high_frequency_factor = 4};
  const YarnScaling yarn{
      .factor = 2, .original_context = 8, .beta_fast = 32, .beta_slow = 1, .attention_factor = 1, .truncate = true};
  CHECK(
      near({slowest({}), slowest(LinearScaling{.factor = 2}), slowest(llama), slowest(yarn)}, {0.1, 0.05, 0.05, 0.05}));
}

void caches() {
  KvCache<Eigen::half> cache(CacheOptions{
      .batch = 2, .heads = 1, .features = 1, .capacity = 64, .value_features = 1, .window = {}, .pool_tokens = 256});
  Context context;
  reserve<float>(context, cache, 1, 3);
  cache.reserve(3);
  cache.append(zeros, values, Lengths::packed({0, 3, 3}));
  CHECK(cache.batch() == 2 && cache.heads() == 1 && cache.features() == 1 && cache.value_features() == 1);
  CHECK(cache.capacity() == 64 && cache.length() == 3 && cache.length(1) == 0 && cache.free_tokens() == 192 &&
        cache.bytes() >= 1024);
  cache.fork(0, 1);
  cache.truncate_sequence(1, 2);
  cache.reorder({1, 0});
  const Heads q({2, 1, 1, 1});
  Heads out(q.extents());
  AttentionState<float> state;
  attention_into(out, q, cache, {}, context);
  attention_forward_into(state, q, cache);
  CHECK(is(out, {1.5, 3}) && is(attention(q, cache), {1.5, 3}) && is(state.sum, {2, 3}) &&
        is(attention_forward(q, cache).sum, {2, 3}));
  cache.truncate(2);
  CHECK(is(attention_weights(q, cache), {0.5, 0.5, 0.5, 0.5}) &&
        attention_weights(q, cache, {}, {.heads = {0}}).size() == 4);
  cache.clear_sequence(0);
  CHECK(cache.length(0) == 0 && cache.length(1) == 2);
  cache.clear();
  CHECK(cache.length(1) == 0);

  KvCache<std::int8_t> rolling({.heads = 1, .features = 1, .window = Window::last(2)});
  rolling.append(zeros, values);
  CHECK(is(attention(zeros.slice(2, 0, 1), rolling), {4}));
}

/// Q and K are 0, so a token gets twice the mean of the tokens that it sees.
MultiHeadAttention<float> doubling_layer() {
  const Rows zero({1, 1});
  return MultiHeadAttention(zero, zero, Rows({1, 1}, {1}), Rows({1, 1}, {2}), {.heads = 1});
}

void linears() {
  static_assert(std::is_same_v<Linear<Eigen::bfloat16>::Compute, float>);
  Linear linear(Rows({1, 2}), Vector({1}));
  linear.set_weight(Rows({1, 2}, {2, 3}));
  linear.set_bias(Vector({1}, {1}));
  const Rows x({1, 2}, {1, 10});
  Rows out({1, 1});
  Context context;
  linear.reserve(context, 1);
  linear.apply_into(out, x, context);
  CHECK(is(linear(x), {33}) && is(out, {33}) && is(linear.weight(), {2, 3}) && is(linear.bias(), {1}) &&
        is(Linear(x)(x), {101}));
  CHECK(linear.inputs() == 2 && linear.outputs() == 1 && linear.has_bias() &&
        !Linear<float>::random(2, 1, 7, false).has_bias());
  const LayerGradients<Rows> g = backward(linear, Rows({1, 1}, {2}), x, context);
  CHECK(is(g.x, {4, 6}) && is(g.parameters.at("weight").values, {2, 20}) && is(g.parameters.at("bias").view<1>(), {2}));
  Parameters<float> named = parameters(linear, "fc_");
  named.at("fc_bias") = Parameter<float>(Vector({1}, {5}));
  set_parameters(linear, named, "fc_");
  CHECK(is(linear(x), {37}) && named.at("fc_weight").shape == std::vector<Index>{1, 2} &&
        Parameter<float>().shape.empty());
}

void layers() {
  static_assert(std::is_same_v<MultiHeadAttention<Eigen::half>::Compute, float>);
  MultiHeadAttention<float> layer = doubling_layer();
  const Rows x({3, 1}, {1, 2, 6});
  const AttentionOptions causal{.causal = true};
  const ProjectedKv<float> memory = layer.project_kv(x);
  Context context;
  KvCache<float> cache = layer.make_cache({.capacity = 6});
  layer.reserve(context, 1, 3, 3);
  layer.reserve(context, cache, 3);
  CHECK(is(layer(x, causal), {2, 3, 6}) && is(layer(x, x, x), {6, 6, 6}) && is(layer(x, memory), {6, 6, 6}));
  CHECK(is(layer(x, cache, causal, context), {2, 3, 6}) && is(memory.k, {0, 0, 0}) && is(memory.v, {1, 2, 6}));
  Rows out({4, 3});
  layer.apply_into(out[0].reshape(3, 1), x, causal, context);
  layer.apply_into(out[1].reshape(3, 1), x, x, x, causal);
  layer.apply_into(out[2].reshape(3, 1), x, memory);
  layer.apply_into(out[3].reshape(3, 1), x, cache);
  CHECK(is(out, {2, 3, 6, 2, 3, 6, 6, 6, 6, 6, 6, 6}) &&
        layer.make_cache<Eigen::bfloat16>({.capacity = 1}).heads() == 1);
  CHECK(is(layer.weights(x, causal, {.queries = {1}}), {0.5, 0.5, 0}) &&
        layer.weights(x, causal, context)(0, 0, 0, 0) == 1);
  CHECK(layer.weights(x, x).size() == 9 && layer.weights(x, x, causal, context)(0, 0, 0, 0) == 1);
  CHECK(is(backward(layer, x, x).x, {6, 6, 6}) &&
        is(backward(layer, x, x, {}, context).parameters.at("out_proj.weight").values, {27}));
  const auto cross = backward(layer, x, x, x, x, {.sinks = {0}}, {.sinks = true}, context);
  CHECK(is(cross.key, {0, 0, 0}) && is(cross.value, {4.5, 4.5, 4.5}) && is(cross.sinks, {-10.125}) &&
        cross.bias.size() == 0);
  CHECK(is(backward(layer, x, x, x, x, {}, context).value, {6, 6, 6}));
  layer.output() = layer.value();
  set_parameters(layer, parameters(layer));
  CHECK(is(MultiHeadAttention<float>(layer.query(), layer.key(), layer.value(), layer.output(), layer.options())(x),
           {3, 3, 3}));

  const LayerOptions every{.heads = 2,
                           .kv_heads = 1,
                           .scale = 1,
                           .rope = Rope::none(2),
                           .qk_norm = QkNorm::rms_one_plus(1e-6),
                           .window = Window::last(2),
                           .softcap = 9,
                           .t5_buckets = T5Buckets::encoder()};
  auto large = MultiHeadAttention<float>::random(4, every, 1, true);
  large.set_relative_bias(Rows({8, 2}));
  CHECK(large.heads() == 2 && large.kv_heads() == 1 && large.features() == 2 && large.value_features() == 2);
  CHECK(is(large.query_norm(), {0, 0}) && is(large.key_norm(), {0, 0}) && parameters(large, "a.").size() == 11);
  CHECK(QkNorm::rms(2).epsilon == 2 && QkNorm::rms(2).weight_offset == 0);
}

template <class Visit>
void for_each_stored_type(const Visit& visit) {
  visit(float{}, "F32");
  visit(double{}, "F64");
  visit(Eigen::half{}, "F16");
  visit(Eigen::bfloat16{}, "BF16");
  visit(std::int8_t{}, "I8");
  visit(std::int64_t{}, "I64");
  visit(bool{}, "BOOL");
}

void write_files(const std::filesystem::path& folder) {
  SafetensorsWriter writer;
  for_each_stored_type([&]<class T>(T, const std::string& name) {
    const Tensor<T, 2> x(Rows({1, 3}, {1, 0, 1}));
    writer.add(name, x);
    write_npy(folder / (name + ".npy"), x);
  });
  writer.add("empty", Rows({0, 3})).add("scalar", Tensor<float, 0>({}, {2.5F})).add_metadata("made by", "heed 0.1.0");
  add_as_torch_attention(writer, doubling_layer(), "torch.");
  add_as_torch_attention(writer, doubling_layer(), "torch_without_dot");
  add_parameters(writer, parameters(doubling_layer(), "own."));
  add_parameters(writer, parameters(doubling_layer(), "own_without_dot"));
  writer.write(folder / "model.safetensors");
}

void read_files(const std::filesystem::path& folder) {
  const Checkpoint file(folder);
  for_each_stored_type([&]<class T>(T, const std::string& name) {
    CHECK(file.contains(name) && file.dtype(name) == name && file.shape(name) == npy_shape(folder / (name + ".npy")));
    CHECK(is(file.read<T, 2>(name), {1, 0, 1}) && is(read_npy<float, 2>(folder / (name + ".npy")), {1, 0, 1}));
  });
  CHECK(file.names().size() == 21 && file.read<float, 2>("empty").extent(1) == 3 &&
        file.read<float, 0>("scalar")() == 2.5F);
  for (const char* prefix : {"torch", "own."})
    CHECK(is(load_multi_head_attention<float>(file, prefix, {.heads = 1})(Rows({2, 1}, {1, 2})), {3, 3}));
  CHECK(is(file.read<float, 2>("torch_without_dotin_proj_weight"), {0, 0, 1}));
  CHECK(is(file.read<float, 2>("own_without_dotout_proj.weight"), {2}));
}

}  // namespace frozen

int main(int argc, char** argv) {
  using namespace frozen;
  if (argc < 2) return 2;
  if (argc > 2) write_files(argv[1]);
  for (const auto check : {arrays, contexts, options, states_and_weights, textbook_and_classic, operations, rotations,
                           caches, linears, layers})
    check();
  read_files(argv[1]);
  return failures == 0 ? 0 : 1;
}
