// Every function that takes an array takes each kind of array, and gives that kind back.
//
// The argument is [[1, 2, 3], [4, 5, 6]], or for a vector its first row. Each expected value is worked out by hand or
// by the standard library, and is written for both rows.
#include "support/support.hpp"

namespace heed::test {
namespace kinds {

using Eigen::Dynamic;
using Grid = Tensor<float, 2>;

/// What a function gives for an argument: `Same` with as many axes, `Line` with one, and `Table` with two.
template <int Rank>
struct GivesTensors {
  template <class T>
  using Same = Tensor<T, Rank>;
  template <class T>
  using Line = Tensor<T, 1>;
  template <class T>
  using Table = Tensor<T, 2>;
  static constexpr bool is_vector = Rank == 1;
};

template <template <class, int, int, int, int, int> class Plain, int Rows, int Columns, int Order = Eigen::ColMajor>
struct GivesEigen {
  template <class T>
  using Same = Plain<T, Rows, Columns, Order, Rows, Columns>;
  template <class T>
  using Line = Plain<T, Dynamic, 1, Eigen::ColMajor, Dynamic, 1>;
  template <class T>
  using Table = Plain<T, Dynamic, Dynamic, Order, Dynamic, Dynamic>;
  static constexpr bool is_vector = Rows == 1 || Columns == 1;
};

struct Values23 {
  Eigen::MatrixXf m{{1, 2, 3}, {4, 5, 6}};
  Eigen::MatrixXf framed{{9, 9, 9, 9}, {9, 1, 2, 3}, {9, 4, 5, 6}};
  Eigen::MatrixXf columns = m.transpose();
  Grid stored_transposed{columns};
};

// clang-format off
struct OfTensor : GivesTensors<2> { static auto of(const Values23& v) { return Grid(v.m); } };
struct OfView : GivesTensors<2> { static auto of(const Values23& v) { return v.stored_transposed.transpose(); } };
struct OfTensorVector : GivesTensors<1> { static auto of(const Values23& v) { return Tensor(v.m.row(0)); } };
struct OfMatrix : GivesEigen<Eigen::Matrix, Dynamic, Dynamic> { static auto of(const Values23& v) { return v.m; } };
struct OfArray : GivesEigen<Eigen::Array, Dynamic, Dynamic> { static Eigen::ArrayXXf of(const Values23& v) { return v.m; } };
struct OfVector : GivesEigen<Eigen::Matrix, Dynamic, 1> { static Eigen::VectorXf of(const Values23& v) { return v.columns.col(0); } };
struct OfRow : GivesEigen<Eigen::Matrix, 1, Dynamic, Eigen::RowMajor> { static auto of(const Values23& v) { return v.m.row(0); } };
struct OfBlock : GivesEigen<Eigen::Matrix, Dynamic, Dynamic> { static auto of(const Values23& v) { return v.framed.block(1, 1, 2, 3); } };
struct OfExpression : GivesEigen<Eigen::Matrix, Dynamic, Dynamic, Eigen::RowMajor> { static auto of(const Values23& v) { return (v.columns * 0.5F + v.columns * 0.5F).transpose(); } };
struct OfVectorExpression : GivesEigen<Eigen::Array, Dynamic, 1> { static auto of(const Values23& v) { return (v.columns * Eigen::Vector2f::UnitX()).array(); } };
// clang-format on

template <class Kind>
class EachKind : public ::testing::Test {
 protected:
  static constexpr Index rows = Kind::is_vector ? 1 : 2;
  template <class T = float>
  using Same = typename Kind::template Same<T>;
  template <class T = float>
  using Table = typename Kind::template Table<T>;

  /// Whether `result` has the type `Expected`, and its rows' share of `both_rows`.
  template <class Expected = Same<>, class Result>
  static ::testing::AssertionResult is(const Result& result, std::vector<double> both_rows) {
    static_assert(std::is_same_v<Result, Expected>);
    both_rows.resize(both_rows.size() / 2 * rows);
    return close(result, both_rows, rounding<float>);
  }

  /// The same for a result that has lost the last axis. An Eigen vector then gives a number.
  template <class T = float, class Result>
  static ::testing::AssertionResult is_reduced(const Result& result, const std::vector<double>& both_rows) {
    if constexpr (!Kind::is_vector) {
      return is<typename Kind::template Line<T>>(result, both_rows);
    } else if constexpr (TensorLike<Same<>>) {
      return is<Tensor<T, 0>>(result, both_rows);
    } else {
      static_assert(std::is_same_v<Result, T>);
      return close({static_cast<double>(result)}, {both_rows[0]}, rounding<float>);
    }
  }

  static std::vector<double> each(double (*f)(double)) { return {f(1), f(2), f(3), f(4), f(5), f(6)}; }
  static std::vector<double> twice(std::vector<double> row) {
    for (std::size_t i = 0, size = row.size(); i < size; ++i) row.push_back(row[i]);
    return row;
  }

  /// A place for an `_into` form to write: of the argument's kind, with rows of this width.
  template <class T = float>
  static Same<T> room(Index width = 3) {
    return detail::zeros_of<Same<T>>({1, 1, rows, width});
  }

  /// Whether a result, and what `write(out)` puts in an output, are both right.
  static ::testing::AssertionResult both_give(const std::vector<double>& both_rows, const auto& result,
                                              const auto& write) {
    auto out = room(std::ssize(both_rows) / 2);
    write(out);
    return is(result, both_rows) ? is(out, both_rows) : is(result, both_rows);
  }

  Values23 values;
  decltype(Kind::of(values)) argument = Kind::of(values);
  const Tensor<float, 1> ones = full<float>({3}, 1);
  const Grid weight = Grid({2, 3}, {1, 0, 0, 1, 1, 1});  // x W' is [[1, 6], [4, 15]].
  const Grid identity = Grid({3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1});
  const std::vector<double> unchanged{1, 2, 3, 4, 5, 6};
  const std::vector<double> shares = twice({0.09003057, 0.24472847, 0.66524096});  // e^x / (e + e^2 + e^3)
  const std::vector<double> centred = twice({-std::sqrt(1.5), 0, std::sqrt(1.5)});
};

using Kinds = ::testing::Types<OfTensor, OfView, OfTensorVector, OfMatrix, OfArray, OfVector, OfRow, OfBlock,
                               OfExpression, OfVectorExpression>;
TYPED_TEST_SUITE(EachKind, Kinds, );

#define EXPECT_GIVES(call, ...) EXPECT_TRUE(this->is(call, __VA_ARGS__))

/// Checks `f(arguments...)` and `f_into(out, arguments...)`.
#define EXPECT_BOTH_GIVE(expected, f, ...) \
  EXPECT_TRUE(this->both_give(expected, heed::f(__VA_ARGS__), [&](auto& out) { heed::f##_into(out, __VA_ARGS__); }))

using List = std::vector<double>;

double logistic(double v) { return 1 / (1 + std::exp(-v)); }
double normal_share(double v) { return std::erfc(-v / std::sqrt(2)) / 2; }
double gelu_by_tanh(double v) { return v * logistic(std::sqrt(8 / std::numbers::pi) * (v + 0.044715 * v * v * v)); }

TYPED_TEST(EachKind, FunctionsOfOneElement) {
  const auto& x = this->argument;
  EXPECT_BOTH_GIVE(this->unchanged, abs, x);
  EXPECT_BOTH_GIVE(this->unchanged, relu, x);
  EXPECT_BOTH_GIVE(this->each([](double v) { return std::sqrt(v); }), sqrt, x);
  EXPECT_BOTH_GIVE(this->each([](double v) { return std::exp(v); }), exp, x);
  EXPECT_BOTH_GIVE(this->each([](double v) { return std::log(v); }), log, x);
  EXPECT_BOTH_GIVE(this->each([](double v) { return std::tanh(v); }), tanh, x);
  EXPECT_BOTH_GIVE(this->each(logistic), sigmoid, x);
  EXPECT_BOTH_GIVE(this->each([](double v) { return v * normal_share(v); }), gelu, x);
  EXPECT_BOTH_GIVE(this->each(gelu_by_tanh), gelu_tanh, x);
  EXPECT_BOTH_GIVE(this->each([](double v) { return v * logistic(v); }), silu, x);
  EXPECT_BOTH_GIVE(this->unchanged, dropout, x, {.rate = 0});
  EXPECT_BOTH_GIVE(List(6), dropout, x, {.rate = 1, .seed = 1});
}

TYPED_TEST(EachKind, FunctionsOfSeveralArrays) {
  const auto& x = this->argument;
  EXPECT_BOTH_GIVE((List{2, 3, 4, 5, 6, 7}), add, x, this->ones);
  EXPECT_BOTH_GIVE((List{6, 5, 4, 3, 2, 1}), subtract, 7, x);
  EXPECT_BOTH_GIVE((List{1, 4, 9, 16, 25, 36}), multiply, x, x);
  EXPECT_BOTH_GIVE((List{0.5, 1, 1.5, 2, 2.5, 3}), divide, x, 2);
  EXPECT_BOTH_GIVE((List{2, 2, 3, 4, 5, 6}), maximum, x, 2);
  EXPECT_BOTH_GIVE((List{1, 2, 2, 2, 2, 2}), minimum, 2, x);
  EXPECT_BOTH_GIVE((List{2, 2, 3, 4, 5, 5}), clamp, x, 2, 5);
  EXPECT_TRUE(all_close(x, x) && !all_close(x, this->ones));

  auto mask = this->template room<bool>();
  const auto is_mask = [&](const List& expected) { return this->template is<decltype(mask)>(mask, expected); };
  EXPECT_TRUE((equal_into(mask, x, 2), is_mask({0, 1, 0, 0, 0, 0})));
  EXPECT_TRUE((not_equal_into(mask, x, 2), is_mask({1, 0, 1, 1, 1, 1})));
  EXPECT_TRUE((less_into(mask, x, 2), is_mask({1, 0, 0, 0, 0, 0})));
  EXPECT_TRUE((less_equal_into(mask, x, 2), is_mask({1, 1, 0, 0, 0, 0})));
  EXPECT_TRUE((greater_equal_into(mask, x, 2), is_mask({0, 1, 1, 1, 1, 1})));
  EXPECT_TRUE((greater_into(mask, x, 2), is_mask({0, 0, 1, 1, 1, 1})));
  EXPECT_BOTH_GIVE((List{0, 0, 3, 4, 5, 6}), where, mask, x, 0);
  EXPECT_GIVES(where(mask, 1.0F, -1.0F), {-1, -1, 1, 1, 1, 1});

  using AsTensor = Tensor<float, TypeParam::is_vector ? 1 : 2>;
  EXPECT_TRUE(this->template is<AsTensor>(this->ones - x, {0, -1, -2, -3, -4, -5}));
  EXPECT_TRUE(this->template is<AsTensor>(Tensor(x), this->unchanged));
}

TYPED_TEST(EachKind, FunctionsAlongAnAxis) {
  const auto& x = this->argument;
  EXPECT_BOTH_GIVE(this->shares, softmax, x);
  EXPECT_BOTH_GIVE(this->shares, softmax, x, -1);
  EXPECT_BOTH_GIVE(this->twice({-2.40760596, -1.40760596, -0.40760596}), log_softmax, x);
  EXPECT_BOTH_GIVE((List{1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}), concat, x, x, -1);
  EXPECT_BOTH_GIVE((List{3, 1, 6, 4}), take, x, {2, 0}, -1);
  EXPECT_BOTH_GIVE((List{3, 1, 6, 4}), take, x, Eigen::Vector2i(2, 0), -1);

  EXPECT_TRUE(this->is_reduced(sum(x, -1), {6, 15}));
  EXPECT_TRUE(this->is_reduced(mean(x, -1), {2, 5}));
  EXPECT_TRUE(this->is_reduced(max(x, -1), {3, 6}));
  EXPECT_TRUE(this->is_reduced(min(x, -1), {1, 4}));
  EXPECT_TRUE(this->template is_reduced<std::int64_t>(argmax(x, -1), {2, 2}));
  const float last = TypeParam::is_vector ? 3 : 6;
  EXPECT_TRUE(equal({sum(x), mean(x), max(x), min(x)}, {last * (last + 1) / 2, (last + 1) / 2, last, 1}));
  EXPECT_EQ(argmax(x), static_cast<int>(last) - 1);

  Eigen::VectorXf totals(this->rows);
  const auto has = [&](const List& expected) { return this->template is<Eigen::VectorXf>(totals, expected); };
  EXPECT_TRUE((sum_into(totals, x, -1), has({6, 15})));
  EXPECT_TRUE((mean_into(totals, x, -1), has({2, 5})));
  EXPECT_TRUE((max_into(totals, x, -1), has({3, 6})));
  EXPECT_TRUE((min_into(totals, x, -1), has({1, 4})));
  Tensor<std::int64_t, 1> places({this->rows});
  argmax_into(places, x, -1);
  EXPECT_EQ(places(0), 2);

  auto [largest, indices] = top_k(x, 2);
  EXPECT_GIVES(largest, {3, 2, 6, 5});
  EXPECT_TRUE(this->template is<typename TestFixture::template Same<std::int64_t>>(indices, {2, 1, 2, 1}));
  const auto best = indices;
  EXPECT_BOTH_GIVE((List{3, 2, 6, 5}), take_along_axis, x, best, -1);
  EXPECT_GIVES(index_add(x, {0, 0}, largest, -1), {6, 2, 3, 15, 5, 6});
  const auto columns = nonzero(subtract(x, 2)).back();
  using Places = std::conditional_t<TypeParam::is_vector, typename TestFixture::template Same<std::int64_t>,
                                    typename TypeParam::template Line<std::int64_t>>;
  static_assert(std::is_same_v<decltype(columns), const Places>);
  EXPECT_TRUE(equal(columns, TypeParam::is_vector ? List{0, 2} : List{0, 2, 0, 1, 2}));
  top_k_into(largest, indices, subtract(0, x), 2);
  EXPECT_GIVES(largest, {-1, -2, -4, -5});
}

TYPED_TEST(EachKind, ProductsNormsAndTables) {
  const auto& x = this->argument;
  using Rows = typename TestFixture::template Table<>;
  EXPECT_BOTH_GIVE((List{1, 6, 4, 15}), matmul, x, this->weight.transpose());
  EXPECT_BOTH_GIVE(this->centred, layer_norm, x, this->ones, this->ones * 0, 0);
  const double first = std::sqrt(3.0 / 14);
  const double second = std::sqrt(3.0 / 77);
  EXPECT_BOTH_GIVE((List{first, 2 * first, 3 * first, 4 * second, 5 * second, 6 * second}), rms_norm, x, this->ones, 0);

  // The gradient is the softmax less the target, over the number of rows.
  const std::vector<int> targets(this->rows, 2);
  const auto [loss, gradient] = cross_entropy(x, targets);
  const double share = 1.0 / this->rows;
  EXPECT_NEAR(loss, 0.40760596, rounding<float>);
  EXPECT_GIVES(gradient, this->twice({0.09003057 * share, 0.24472847 * share, -0.33475904 * share}));
  auto written = this->room();
  EXPECT_EQ(cross_entropy_into(written, x, targets), loss);
  EXPECT_TRUE(equal(written, gradient));

  const Rows table = embedding_backward(x, std::vector<int>(this->rows, 1), 2);
  static_assert(std::is_same_v<decltype(embedding_backward(x, targets, 3)), Rows>);
  EXPECT_TRUE(equal(table, TypeParam::is_vector ? List{0, 0, 0, 1, 2, 3} : List{0, 0, 0, 5, 7, 9}));
  if constexpr (!TypeParam::is_vector) {  // These need two axes.
    EXPECT_BOTH_GIVE((List{4, 5, 6, 1, 2, 3}), embedding, x, std::vector{1, 0});
    using Line = typename TypeParam::template Line<float>;
    static_assert(std::is_same_v<decltype(masked_mean(x, Eigen::Vector2i(1, 1))), Line>);
    EXPECT_TRUE(equal(masked_mean(x, Eigen::Vector2i(1, 1)), {2.5, 3.5, 4.5}));
  }
}

TYPED_TEST(EachKind, Gradients) {
  const auto& x = this->argument;
  const auto g = divide(x, x);
  EXPECT_GIVES(relu_backward(x, x), this->unchanged);
  EXPECT_GIVES(gelu_backward(g, x), this->each([](double v) {
    return normal_share(v) + v * std::exp(-v * v / 2) / std::sqrt(2 * std::numbers::pi);
  }));
  EXPECT_GIVES(gelu_tanh_backward(g, x),
               this->each([](double v) { return (gelu_by_tanh(v + 1e-5) - gelu_by_tanh(v - 1e-5)) / 2e-5; }));
  EXPECT_GIVES(silu_backward(g, x), this->each([](double v) { return logistic(v) * (1 + v * logistic(-v)); }));
  // A shift changes no layer norm, and a scale no RMS norm.
  EXPECT_GIVES(layer_norm_backward(g, x, this->ones, 0).x, List(6));
  EXPECT_GIVES(rms_norm_backward(x, x, this->ones, 0).x, List(6));
  EXPECT_GIVES(backward(LayerNorm<float>(3, 0.0), g, x).x, List(6));
  EXPECT_GIVES(backward(Linear(this->identity * 2), x, x).x, {2, 4, 6, 8, 10, 12});
}

TYPED_TEST(EachKind, Attention) {
  const auto& q = this->argument;
  const Grid& k = this->identity;  // The scores are then q itself, and with these values the result is the weights.
  const AttentionOptions plain{.scale = 1};
  EXPECT_BOTH_GIVE(this->shares, attention, q, k, k, plain);
  EXPECT_BOTH_GIVE(this->shares, attention_weights, q, k, plain);
  EXPECT_GIVES(reference::attention(q, k, k, plain), this->shares);
  EXPECT_GIVES(reference::attention_weights(q, k, plain), this->shares);
  EXPECT_GIVES(attention(classic::dot(q, k), k), this->shares);
  EXPECT_GIVES(attention_weights(classic::general(q, k, k)), this->shares);
  EXPECT_GIVES(attention_weights(classic::location(q, k)), this->shares);
  EXPECT_GIVES(attention_weights(classic::with_temperature(q, k, 1 / std::sqrt(3))), this->shares);
  const List even(6, 1.0 / 3);
  EXPECT_GIVES(attention_weights(classic::cosine(q, k, 0.0)), even);
  EXPECT_GIVES(attention_weights(classic::additive(q, k, k, k, this->ones * 0)), even);
  EXPECT_GIVES(attention_weights(classic::concat(q, k, concat(k, k, 1), this->ones * 0)), even);

  const auto state = attention_forward(q, k, k, plain);
  EXPECT_GIVES(state.output, this->shares);
  EXPECT_GIVES(merge(state, state).output, this->shares);
  // The weights sum to 1, so the sum of this output has no gradient in q, and that in each value is its weight.
  const auto grads = attention_backward(divide(q, q), q, k, k, state, plain);
  EXPECT_GIVES(grads.q, List(6));
  static_assert(std::is_same_v<decltype(grads.v), typename TestFixture::template Table<>>);
  EXPECT_NEAR(grads.v(2, 0), 0.66524096 * this->rows, rounding<float>);

  KvCache<float> cache({.heads = 1, .features = 3, .capacity = 5});
  cache.append(k, k);
  EXPECT_BOTH_GIVE(this->shares, attention, q, cache, plain);
  EXPECT_GIVES(attention_weights(q, cache, plain), this->shares);
  EXPECT_GIVES(attention_forward(q, cache, plain).output, this->shares);
  cache.clear();
  cache.append(q, q);
  EXPECT_TRUE((this->template is<Tensor<float, 3>>(cache.values(), this->unchanged)));

  // Each token adds x x' to the state: 14 x for the first, and 32 times the first plus 77 times the second after it.
  const List recalled{14, 28, 42, 340, 449, 558};
  EXPECT_BOTH_GIVE(recalled, linear_attention, q, q, q, Grid({3, 3}), {.scale = 1});
  EXPECT_GIVES(reference::linear_attention(q, q, q, Grid({3, 3}), {.scale = 1}), recalled);

  // The first token stands at position 1, where its first pair turns by a quarter, and the second by a half.
  const Rope rope = Rope::with_frequencies(3, Pairing::interleaved, {std::numbers::pi / 2});
  EXPECT_GIVES(rope(q, 1), {-2, 1, 3, -4, -5, 6});
  EXPECT_GIVES(backward(rope, q, 1), {2, -1, 3, -4, -5, 6});
  EXPECT_TRUE((this->template is<Tensor<float, 3>>(merge_heads(Tensor(split_heads(q, 3))), this->unchanged)));
}

TYPED_TEST(EachKind, Layers) {
  const auto& x = this->argument;
  const auto gives = [&](const auto& layer, const List& expected, const auto&... arguments) {
    return this->both_give(expected, layer(x, arguments...),
                           [&](auto& out) { layer.apply_into(out, x, arguments...); });
  };
  const Linear same(this->identity);
  const Linear zero(this->identity * 0);
  EXPECT_TRUE(gives(Linear(this->weight), {1, 6, 4, 15}));
  EXPECT_TRUE(gives(LayerNorm<float>(3, 0.0), this->centred));
  const FeedForward<float> feed_forward(same, Linear(this->weight), Activation::relu);
  EXPECT_TRUE(gives(feed_forward, {1, 6, 4, 15}));
  const auto kept = forward(feed_forward, x);
  EXPECT_GIVES(kept.output, {1, 6, 4, 15});
  EXPECT_GIVES(backward(feed_forward, kept.output, kept).x, {7, 6, 6, 19, 15, 15});

  // It gives the mean of the tokens so far.
  const MultiHeadAttention<float> averaging(zero, zero, same, same, {.heads = 1});
  const AttentionOptions causal{.causal = true};
  const List means{1, 2, 3, 2.5, 3.5, 4.5};
  EXPECT_TRUE(gives(averaging, means, causal));
  EXPECT_TRUE(gives(averaging, List(6, 1.0 / 3), this->identity, this->identity));
  EXPECT_TRUE(gives(averaging, List(6, 1.0 / 3), averaging.project_kv(this->identity)));
  auto cache = averaging.make_cache({.capacity = 2});
  EXPECT_GIVES(averaging(x, cache, causal), means);
  EXPECT_EQ(averaging.weights(x, causal)(0, 0, 0, 0), 1);
  EXPECT_GIVES(forward(averaging, x, causal).output, means);
  const List shared = TypeParam::is_vector ? this->unchanged : List{3, 4.5, 6, 2, 2.5, 3};
  EXPECT_GIVES(backward(averaging, x, x, causal).x, shared);

  // Its attention adds the mean of normed tokens, which are all alike, and its feed-forward layer nothing.
  const LayerNorm<float> norm(3, 0.0);
  const TransformerLayer<float> block(averaging, norm, {zero, zero, Activation::relu}, norm, {.norm_first = true});
  List sums = this->unchanged;
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += this->centred[i];
  EXPECT_TRUE(gives(block, sums));
  EXPECT_GIVES(backward(block, divide(x, x), forward(block, x)).x, List(6, 1));

  if constexpr (!TypeParam::is_vector) {  // It runs along the tokens.
    const Conv1d<float> summing(full<float>({1, 3, 2}, 1), {.causal = true});
    EXPECT_TRUE(gives(summing, {6, 21}));
    EXPECT_GIVES(backward(summing, summing(x), x).x, {27, 27, 27, 21, 21, 21});
  }
}

#undef EXPECT_GIVES
#undef EXPECT_BOTH_GIVE

}  // namespace kinds
}  // namespace heed::test
