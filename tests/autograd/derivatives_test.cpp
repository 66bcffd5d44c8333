#include "support/modules.hpp"

namespace heed::test {
namespace {

using Matrix = Var<double, 2, Mode::recording>;

/// One of many operations on two matrices of [4, 4], with a result of the same extents and of modest size.
template <class X>
X random_operation(Random& random, const X& a, const X& b) {
  const auto axis = static_cast<int>(random.between(0, 1));
  const std::vector<Index> indices = random.list(4, -4, 3);
  const auto spread = [&](const auto& line) { return line.unsqueeze(axis).broadcast({4, 4}); };
  const Index first = random.between(0, 3);
  const auto keep = random.mask<2>({4, 4}, 60);
  // A row that is NaN, and stays so through the operations on rows, until a mask hides it.
  Tensor<double, 2> poison({4, 1});
  poison(first, 0) = nan;
  const auto masked = [&](const X& rows) { return where(poison == poison, rows, a); };
  switch (random.between(0, 39)) {  // clang-format off
    case 0: return a + b;
    case 1: return a - b[first];
    case 2: return tanh(a * b.slice(1, first, first + 1));
    case 3: return a / (1 + b * b);
    case 4: return 2 / (1 + exp(-a));
    case 5: return a.transpose();
    case 6: return spread(a[first]);
    case 7: return a.transpose().reshape(2, 8).reshape(4, 4);
    case 8: return a.reshape(2, 2, 4).permute(1, 0, 2).reshape(4, -1);
    case 9: return concat(a.slice(axis, 0, first), b.slice(axis, first, 4), axis);
    case 10: return concat(a.slice(axis, 0, 4, 2), a.slice(axis, 1, 4, 2), axis);
    case 11: return tanh(matmul(a, b) / 2);
    case 12: return spread(tanh(matmul(a, b[first])));
    case 13: return softmax(a, axis);
    case 14: return log_softmax(a, axis) / 2;
    case 15: return b + spread(sum(a, axis)) / 4;
    case 16: return a - mean(b);
    case 17: return a - spread(max(b, axis));
    case 18: return a + min(b);
    case 19: return maximum(a, b);
    case 20: return minimum(a, 0.25) + clamp(b, -0.3, 1 + a * a);
    case 21: return where(keep, a, b);
    case 22: return relu(a + 0.1) - abs(b - 0.1);
    case 23: return gelu(a) + silu(b);
    case 24: return gelu_tanh(a) * sigmoid(b);
    case 25: return sqrt(1 + a * a) - log(1 + b * b);
    case 26: return take(a, indices, axis);
    case 27: return index_add(a / 2, indices, b / 2, axis);
    case 28: return take_along_axis(a, view(indices).broadcast({4, 4}), axis);
    case 29: return concat(top_k(a + randn<double>({4, 4}, 5), 3, axis).values, b.slice(axis, 0, 1), axis);
    case 30: return tanh(layer_norm(a, b[0], b.transpose()[1], 0.1));
    case 31: return tanh(rms_norm(a, b[first], 0.1));
    case 32: return dropout(a, {.rate = 0.25, .seed = 3});
    case 33: return Rope(4, Pairing::half_split)(a, first);
    case 34: return attention(a, b, a, {.keep = keep});
    case 35: return merge_heads(attention(split_heads(a, 2), split_heads(b, 1).slice(3, 0, 2), split_heads(a, 1).slice(3, 2, 4), {.causal = true}))[0];
    case 36: return masked(tanh(matmul(gelu(a + poison), b)));
    case 37: return masked(softmax(rms_norm(b + poison, a[0], 0.1)) * exp(tanh(b + poison)) / (2 + sigmoid(a + poison)));
    case 38: return masked(attention(b + poison, a + poison, b + poison, {.keep_keys = (poison == poison).transpose()}));
    default: return a + masked_mean(b + poison, (poison == poison).reshape(4));
  }  // clang-format on
}

TEST(Derivatives, OfRandomChainsMatchDifferences) {
  for (const Index seed : seeds_between(0, 300)) {
    Random values(seed);
    Pair<2, 1> module{values.normal<double, 2>({4, 4}), values.normal<double, 1>({4})};
    const auto loss = [&](const auto& x) {
      Random random(seed);
      std::vector pool{x, module.a.like(x), module.b.like(x).broadcast({4, 4})};
      const auto any = [&] { return pool[static_cast<std::size_t>(random.between(0, std::ssize(pool) - 1))]; };
      for (int i = 0; i < 8; ++i) {
        const auto other = any();
        pool.push_back(random_operation(random, i == 0 || random.one_in(3) ? any() : pool.back(), other));
        if (i > 0 && random.one_in(2)) pool.erase(pool.end() - 2);
      }
      return weighted_sum(pool.back() + any()) + sum(pool[1] * pool[2]);
    };
    const auto x = values.normal<double, 2>({4, 4});
    ASSERT_TRUE(agrees(check_gradients(module, loss, x))) << "seed " << seed;
    Context context(3);
    EXPECT_EQ(value_and_grad(module, loss, x, context).loss, apply(loss, x)()) << "seed " << seed;
  }
}

TEST(Derivatives, OfAttentionReachALearnedBiasAndSinks) {
  Random random(1);
  const auto x = random.normal<double, 4>({2, 2, 5, 3});
  const auto check = [&](auto module, const auto& bias_of) {
    const auto loss = [&](const auto& q) {
      return weighted_sum(
          attention(q, q.slice(1, 0, 1), tanh(q.slice(1, 1, 2)),
                    {.window = Window::around(3, 1),
                     .query_lengths = {5, 3},
                     .key_lengths = {5, 3},
                     .bias = bias_of(module.a.like(q) * 2),
                     .softcap = 3,
                     .alibi_slopes = {0.5, 0.25},
                     .sinks = module.b.like(q),
                     .mask_mod = [](Site s) { return s.key != 1; },
                     .score_mod = {[](auto s, Site) { return s * s; }, [](auto s, Site) { return 2 * s; }},
                     .dropout = {0.2, 1}}));
    };
    EXPECT_TRUE(agrees(check_gradients(module, loss, x)));
  };
  const auto sinks = random.normal<double, 1>({2});
  check(Pair<2, 1>{random.normal<double, 2>({5, 5}) / 4, sinks}, [](auto a) { return a.transpose(); });
  check(Pair<2, 1>{random.normal<double, 2>({1, 5}) / 4, sinks}, [](auto a) { return a.broadcast({2, 1, 5, 5}); });
  check(Pair<2, 1>{random.normal<double, 2>({2, 3}) / 4, sinks}, [](auto a) { return Bias::relative(a); });
  check(Pair<2, 1>{random.normal<double, 2>({8, 2}) / 4, sinks},
        [](auto a) { return Bias::t5(a, T5Buckets::encoder()); });
}

TEST(Derivatives, OfAnInputThatFusedOperationsUseSeveralTimes) {
  Random random(4);
  Pair<2, 1> module{random.normal<double, 2>({4, 4}), random.normal<double, 1>({4})};
  const auto keep = Tensor<bool, 1>({4}, {true, false, true, true});
  const auto loss = [&](const auto& in) {
    const auto pooled = masked_mean(in, keep) * masked_mean(in.transpose(), keep) * module.b.like(in);
    const auto products = matmul(matmul(in, module.a.like(in)), in.transpose());
    return sum(pooled) + sum(tanh(products)) + sum(tanh(attention(in.slice(0, 1, 3), in, in)));
  };
  const auto x = random.normal<double, 2>({4, 4});
  EXPECT_TRUE(agrees(check_gradients(module, loss, x)));
  EXPECT_TRUE(agrees(check_gradients(module, loss, Eigen::MatrixXd(x.matrix()))));
}

TEST(Derivatives, OfBatchedProductsTablesAndTheLoss) {
  Random random(2);
  Pair<2, 3> module{random.normal<double, 2>({5, 3}), random.normal<double, 3>({2, 3, 3})};
  const Tensor<int, 2> ids({2, 3}, {4, 0, 4, 1, 1, 2});
  const auto loss = [&](const auto& in) {
    const auto table = module.a.like(in);
    const auto rows = matmul(embedding(table, in), module.b.like(in));
    return 3 * cross_entropy(matmul(rows, table.transpose()), in, {.ignore = 2, .label_smoothing = 0.1}) +
           sum(matmul(table[0], rows));
  };
  EXPECT_TRUE(agrees(check_gradients(module, loss, ids)));
}

TEST(Derivatives, ACustomOneIsUsedAndAWrongOneIsFound) {
  Pair<1> module{Tensor<double, 1>({2}, {1, 2}), Tensor<double, 1>({2}, {3, 4})};
  const auto check = [&](double factor) {
    const auto product = custom([](auto a, auto b) { return a * b; },
                                [factor](auto g, auto a, auto b) { return std::tuple(g * b, g * a * factor); });
    EXPECT_TRUE(equal(product(module.a.value(), module.b.value()), {3, 8}));
    return check_gradients(
        module, [&](const auto& x) { return sum(product(module.a.like(x) * x, module.b.like(x))); },
        full<double>({2}, 1));
  };
  EXPECT_TRUE(agrees(check(1)));
  const GradientCheck wrong = check(2);
  EXPECT_EQ(wrong.name, "b");
  EXPECT_NEAR(wrong.error, 2.0 / 3, 1e-6);  // 4 in place of 2
  EXPECT_TRUE(equal(module.b.value(), {3, 4}));
  const auto misshapen = custom([](auto a) { return a * 2; }, [](auto g, auto) { return Tensor(g.slice(0, 0, 1)); });
  EXPECT_REFUSED(value_and_grad(
                     NoParameters(), [&](const auto& x) { return sum(misshapen(x)); }, module.a.value()),
                 "its gradient is [1]");
}

/// At this length, recursion would overflow the stack, and a cost of the length squared would run past CTest's limit.
TEST(Tape, ALongChainNeedsNoDeepStack) {
  const auto loss = [](const Var<double, 1, Mode::recording>& x) {
    auto y = x;
    for (int i = 0; i < 100'000; ++i) y = i % 2 == 0 ? y * 1 : y + x;
    return sum(y);
  };
  const auto [value, grads] = value_and_grad(NoParameters(), loss, full<double>({3}, 2));
  EXPECT_EQ(value, 6 * 50'001);
  EXPECT_TRUE(equal(grads.x, {50'001, 50'001, 50'001}));
}

TEST(Tape, OwnsItsConstantsAndDetachStopsAGradient) {
  const auto loss = [](const auto& x) {
    Tensor<double, 2> factor({1, 2}, {3, 5});
    const auto y = x * factor + x * detach(x);
    factor.assign(0);
    return sum(y);
  };
  const Eigen::MatrixXd x{{1, 2}, {3, 4}};
  const Eigen::MatrixXd dx = value_and_grad(NoParameters(), loss, x).gradients.x;
  EXPECT_TRUE(equal(dx, Eigen::MatrixXd{{4, 7}, {6, 9}}));
}

TEST(Var, NeverChangesAndCannotOutliveItsCall) {
  const Tensor<double, 2> x({1, 2}, {1, -2});
  const auto twice = [](const auto& in) {
    const auto y = in * 1;
    auto z = y;
    z += y.slice(1, 0, 1);
    return concat(relu(y), z + y, 0);
  };
  EXPECT_TRUE(equal(apply(twice, x), {1, 0, 3, -3}));
  Context context;
  Var<double, 2, Mode::running> escaped;
  (void)apply([&](const auto& in) { return escaped = in * 2; }, x, context);
  EXPECT_TRUE(equal(apply(twice, x, context), {1, 0, 3, -3}));
  EXPECT_REFUSED(escaped + 1, "the call that made it has ended");
  EXPECT_REFUSED(detach(Matrix()), "it is empty");
  EXPECT_REFUSED(apply(
                     [&](const auto& outer) {
                       return constant(apply([&](const auto& inner) { return inner + outer; }, x), outer);
                     },
                     x),
                 "different calls");
}

TEST(Var, KeepsTheValuesOfALearnableThatEndsBeforeIt) {
  const auto ends = [](const auto& x) {
    const Learnable<double, 1> local = full<double>({64}, 3);
    return local.like(x);
  };
  const auto is_replaced = [](const auto& x) {
    Learnable<double, 1> local = full<double>({64}, 3);
    const auto gain = local.like(x);
    const Learnable<double, 1> other = full<double>({64}, 4);
    local = other;
    local = full<double>({64}, 5);
    return gain * local.like(x);
  };
  const auto both = [&](const auto& x) {
    const auto three = ends(x), fifteen = is_replaced(x);
    const auto sevens = full<double>({64}, 7);  // An allocator would give this the memory that was freed last.
    return three + fifteen + sevens * x;
  };
  EXPECT_TRUE(equal(apply(both, full<double>({64}, 1)), full<double>({64}, 25)));
}

TEST(Var, KeepsItsValueIfACompoundAssignmentFails) {
  const auto doubled = [](const auto& in) {
    auto y = in * 2;
    EXPECT_REFUSED(y += full<float>({3}, 1), "do not broadcast");
    return y;
  };
  EXPECT_TRUE(equal(heed::apply(doubled, full<float>({2}, 1)), {2, 2}));
}

TEST(Indexing, ForAMixtureOfExperts) {
  const Tensor<int, 2> x({2, 3}, {0, 5, 0, 7, 0, 9});
  const auto [rows, columns] = nonzero(x);
  EXPECT_TRUE(equal(rows, {0, 1, 1}));
  EXPECT_TRUE(equal(columns, {1, 0, 2}));
  EXPECT_TRUE(equal(nonzero(Eigen::Vector3f(0, nan, 1))[0], {1, 2}));
  EXPECT_TRUE(equal(take_along_axis(x, Tensor<int, 2>({2, 2}, {1, 1, -1, 0}), 1), {5, 5, 9, 7}));
  EXPECT_TRUE(equal(take_along_axis(x, Tensor<int, 2>({1, 1}, {1}), 0), {7, 0, 9}));
  EXPECT_TRUE(equal(index_add(x, {2, 2}, Tensor<int, 2>({2, 2}, {1, 2, 3, 4}), 1), {0, 5, 3, 7, 0, 16}));
  const Eigen::MatrixXf added = index_add(Eigen::MatrixXf::Zero(2, 2), {1}, Eigen::MatrixXf{{1, 2}}, 0);
  EXPECT_TRUE(equal(added, {0, 0, 1, 2}));
  EXPECT_REFUSED(take_along_axis(x, Tensor<int, 2>({3, 1}), 1), "do not broadcast");
  EXPECT_REFUSED(take_along_axis(x, Tensor<int, 2>({1, 1}, {3}), 1), "index 3 is outside axis 1");
  EXPECT_REFUSED(index_add(x, {0}, x, 0), "the values must be [1, 3], but are [2, 3]");
}

}  // namespace
}  // namespace heed::test
