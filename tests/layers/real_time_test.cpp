// After `reserve`, or one call of the same sizes, a call allocates nothing and takes no lock.
#include "support/real_time.hpp"
#include "../../examples/modules/small_gpt.hpp"
#include "support/modern.hpp"

#if defined(__linux__) && defined(__GLIBC__)
namespace heed::test {
namespace {

TEST(RealTime, TheCounterSeesEigenTensorsAndLocks) {
  std::mutex mutex;
  EXPECT_GE(allocations_in([] { EXPECT_EQ(zeros(9).size(), 9); }), 1);
  EXPECT_GE(allocations_in([] {
              EXPECT_EQ(attention(Eigen::MatrixXf(0, 1), Eigen::MatrixXf::Zero(9, 1), Eigen::MatrixXf(9, 0)).size(), 0);
            }),
            2);
  EXPECT_EQ(allocations_in([&] { const std::lock_guard lock(mutex); }), 1);
}

TEST(RealTime, ReserveCoversEverySmallerCall) {
  Random random(1);
  const Heads q = random.normal({2, 4, 50, 16});
  const Heads k = random.normal({2, 2, 3000, 16});
  Heads out(q.extents());
  const Eigen::MatrixXf bias = Eigen::MatrixXf::Zero(50, 3000);
  Context context;
  reserve<float>(context, {.batch = 2, .heads = 4, .kv_heads = 2, .queries = 50, .keys = 3000, .features = 16});
  EXPECT_EQ(allocations_in([&] {
              for (const Index queries : {1, 8, 16, 50}) {
                const auto part = bias.topRows(queries);
                attention_into(out.slice(2, 0, queries), q.slice(2, 0, queries), k, k,
                               {.key_lengths = {3000, queries},
                                .bias = part,
                                .sinks = {1, 2, 3, 4},
                                .mask_mod = [queries](Site s) { return s.key != queries; }},
                               context);
              }
            }),
            0);
}

TEST(RealTime, ReserveCoversEitherPrecision) {
  const auto layer = MultiHeadAttention<float>::random(64, {.heads = 2}, 1);
  auto x = Random(1).normal<float, 2>({200, 64});
  x(199, 0) = nan;  // Its row is done again in float.
  Tensor<float, 2> out(x.extents());
  auto cache = layer.make_cache<Half>({.capacity = 400});
  Context plain;
  Context whole;
  Context cached;
  reserve<float>(plain, {.queries = 200, .keys = 200, .features = 64}, Precision::fast());
  layer.reserve(whole, 1, 200, Precision::fast());
  layer.reserve(cached, cache, 200, Precision::fast());
  for (const Precision precision : {Precision::fast(), Precision::full()}) {
    const AttentionOptions options{.causal = true, .precision = precision};
    EXPECT_EQ(allocations_in([&] {
                attention_into(out, x, x, x, options, plain);
                layer.apply_into(out, x, options, whole);
                layer.apply_into(out, x, cache, options, cached);
              }),
              0);
  }
}

TEST(RealTime, ReserveCoversEverySmallerCallOnAFastContext) {
  const auto x = Random(1).normal<float, 2>({300, 128});
  Tensor<float, 2> out(x.extents());
  const auto check = [&](const auto& layer, auto... sizes) {
    Context context(Precision::fast());
    layer.reserve(context, sizes...);
    EXPECT_EQ(allocations_in([&] {
                for (const Index n : {1, 31, 64, 288, 300})
                  layer.apply_into(out.slice(0, 0, n), x.slice(0, 0, n), context);
              }),
              0);
  };
  check(Linear<float>::random(128, 128, 1), 300);
  check(FeedForward<Half>::random_gated(128, 200, Activation::gelu, 1), 300);
  check(FeedForward<Q16>::random(128, 500, Activation::gelu, 1), 300);

  const auto wide = Random(2).normal<float, 2>({300, 512});
  auto result = wide;
  const auto attention = MultiHeadAttention<float>::random(512, {.heads = 8}, 1);
  Context context(Precision::fast());
  attention.reserve(context, 1, 300);
  EXPECT_EQ(allocations_in([&] { attention.apply_into(result, wide, {}, context); }), 0);

  auto b = Random(3).normal<float, 2>({128, 128});
  Context once(Precision::fast());
  matmul_into(out, x, b, once);
  b(0, 0) = nan;
  EXPECT_EQ(allocations_in([&] { matmul_into(out, x, b, once); }), 0);
}

TEST(RealTime, ReserveCoversQuantisedLayers) {
  const auto layer = MultiHeadAttention<Q4>::random(72, {.heads = 2}, 1);
  const auto x = Random(1).normal<float, 2>({50, 72});
  const std::vector<int> ids(50, 3);
  Tensor<float, 2> out(x.extents());
  Context context;
  layer.reserve(context, 1, 50);
  EXPECT_EQ(allocations_in([&] {
              for (const Index n : {1, 7, 50}) layer.apply_into(out.slice(0, 0, n), x.slice(0, 0, n), {}, context);
              embedding_into(out, layer.query(), ids, context);
            }),
            0);
}

TEST(RealTime, OneCallOfASizeIsEnough) {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(40, 24);
  Eigen::Matrix<float, 40, 8> out;
  Eigen::MatrixXf weights(40, 40);
  Context context;
  auto state = attention_forward(x, x, x);
  const auto call = [&] {
    attention_into(out, x.leftCols(8), x.middleCols<8>(8), x.rightCols(8), {.causal = true}, context);
    attention_weights_into(weights, x, x, {}, context);
    attention_forward_into(state, x, x, x, {}, context);
    merge_into(state, state, state);
    rms_norm_into(out, x.leftCols(8), x.row(0).head(8), 1e-6, context);
    gelu_into(out, out, context);
    matmul_into(weights, x, x.transpose(), context);
  };
  call();
  EXPECT_EQ(allocations_in(call), 0);
}

TEST(RealTime, ACallOfTheSameSizesMayHaveOtherStrides) {
  const Tensor<float, 2> by_rows({4, 4096});
  const Eigen::MatrixXf by_columns = by_rows.matrix();
  Tensor<float, 2> out(by_rows.extents());
  Context context;
  softmax_into(out, by_rows, context);
  EXPECT_EQ(allocations_in([&] { softmax_into(out, by_columns, context); }), 0);

  const auto x = randn<float>({100, 200}, 1);
  const Eigen::MatrixXf columns = x.matrix();
  const auto square = randn<float>({200, 200}, 2);
  const auto keep = full<bool>({100}, true);
  const auto depthwise = Conv1d<float>::random(200, 200, 3, {.groups = 200, .causal = true}, 1);
  Tensor<float, 2> row_result = x;
  Eigen::MatrixXf column_result = columns;
  Tensor<float, 1> mean({200});
  const auto expect_no_allocation = [&](const auto& call) {
    Context own;
    call(row_result, x, own);
    EXPECT_EQ(allocations_in([&] { call(column_result, columns, own); }), 0);
  };
  expect_no_allocation([&](auto& to, const auto& from, Context& own) { rms_norm_into(to, from, x[0], 1e-6, own); });
  expect_no_allocation([&](auto& to, const auto& from, Context& own) { matmul_into(to, from, square, own); });
  expect_no_allocation([&](auto& to, const auto& from, Context& own) { depthwise.apply_into(to, from, own); });
  expect_no_allocation([&](auto&, const auto& from, Context& own) { masked_mean_into(mean, from, keep, own); });
}

TEST(RealTime, AWholeLayerAllocatesNothingAfterReserve) {
  const auto layer =
      TransformerLayer<float>::random({.width = 32, .hidden = 300, .gated = true, .cross_attention = true},
                                      {.attention = {.heads = 2}, .norm_first = true, .dropout_everywhere = true}, 1);
  auto x = randn<float>({2, 40, 32}, 1);
  const auto memory = randn<float>({2, 90, 32}, 2);
  const auto projected = layer.project_kv(memory);
  auto cache = layer.make_cache({.batch = 2, .capacity = 80});
  Context context;  // A pool would take a lock, whenever it had to wake a worker.
  layer.reserve(context, 2, 40, 90);
  EXPECT_EQ(allocations_in([&] { layer.apply_into(x, x, memory, {.dropout = {.rate = 0.1, .seed = 1}}, {}, context); }),
            0);
  layer.reserve(context, cache, 40, 90);
  EXPECT_EQ(allocations_in([&] { layer.apply_into(x, x, cache, projected, {.causal = true}, {}, context); }), 0);

  const auto convolution = Conv1d<float>::random(32, 32, 3, {.padding = 1}, 1);
  auto out = x;
  const std::vector ids{1, 2};
  const auto steps = [&] {
    convolution.apply_into(out, x, {40, 7}, context);
    layer.feed_forward().apply_into(out, x, context);
    layer.attention_norm().apply_into(out, x, context);
    cross_entropy_into(out[0].slice(0, 0, 2), x[0].slice(0, 0, 2), ids, {}, context);
  };
  steps();
  EXPECT_EQ(allocations_in(steps), 0);
}

TEST(RealTime, TensorFunctionsThatNeedScratchTakeItOnce) {
  const auto x = randn<float>({2, 5000}, 1);
  Tensor<float, 2> out(x.extents());
  Tensor<std::int64_t, 2> indices(x.extents());
  Context context;
  softmax_into(out, x, context);
  EXPECT_EQ(allocations_in([&] { softmax_into(out, x.reshape(5000, 2).transpose(0, 1), context); }), 0);
  const auto steps = [&] {
    top_k_into(out, indices, x, 5000, context);
    out(0, 0) = sum(x, context);
  };
  steps();
  EXPECT_EQ(allocations_in(steps), 0);
}

TEST(RealTime, ALayerRunsInsideAnotherCallsScratchToAnyDepth) {
  const auto layer = MultiHeadAttention<float>::random(16, {.heads = 2}, 1);
  const auto x = Random(1).normal<float, 2>({40, 16});
  Tensor<float, 2> out(x.extents());
  Context context;
  int damaged = 0;
  const std::function<void(int)> nest = [&](int depth) {
    const Index bytes = Index{1000} * depth;
    const detail::ScratchFrame frame = detail::take_scratch("test", context, bytes);
    std::fill_n(frame.data(), bytes, static_cast<std::byte>(depth));
    layer.apply_into(out, x, {}, context);
    if (depth < 9) nest(depth + 1);
    damaged += std::count(frame.data(), frame.data() + bytes, static_cast<std::byte>(depth)) == bytes ? 0 : 1;
  };
  nest(1);
  EXPECT_EQ(allocations_in([&] { nest(1); }), 0);
  EXPECT_EQ(damaged, 0);
  EXPECT_TRUE(equal(out, layer(x)));
}

TEST(RealTime, ReserveCoversTreesForksAndPositionsInACache) {
  const auto layer = TransformerLayer<float>::random(
      {.width = 16, .hidden = 8}, {.attention = {.heads = 2, .rope = Rope(8, Pairing::half_split)}}, 1);
  auto x = randn<float>({3, 40, 16}, 1);
  const std::vector<Index> parents(40, -1);
  for (const CacheOptions& options :
       {CacheOptions{.batch = 3, .pool_tokens = 9000},
        CacheOptions{.batch = 3, .window = Window::last(64).and_first(4), .positions_in_cache = true}}) {
    auto cache = layer.make_cache(options);
    Context context;
    layer.reserve(context, cache, 40);
    const auto steps = [&] {
      for (Index i = 0; i < 60; ++i) {
        layer.apply_into(x, x, cache, {.causal = true}, context);
        layer.apply_into(x, x, cache, {.parents = parents}, context);
        for (Index b = 0; b < 3; ++b) cache.keep_path(b, cache.length(b) - 40, {7});
        i % 2 == 0 ? cache.fork(i % 3, 1) : cache.reorder({2, 0, 0});
      }
    };
    EXPECT_EQ(allocations_in(steps), 0);
  }
}

TEST(RealTime, ReserveCoversATreeWhereAProjectionNeedsMostScratch) {
  const auto block = TransformerLayer<float>::random({.width = 32, .hidden = 900}, {.attention = {.heads = 2}}, 1);
  const auto x = randn<float>({16, 32}, 1);
  auto out = x;
  const std::vector<Index> parents(16, -1);
  const auto check = [&](const auto& layer) {
    auto cache = layer.make_cache({.capacity = 99});
    Context context;
    layer.reserve(context, cache, 16);
    EXPECT_EQ(allocations_in([&] { layer.apply_into(out, x, cache, {.parents = parents}, context); }), 0);
  };
  check(block);
  check(block.attention());
}

TEST(RealTime, ARecurrentLayerAllocatesNothingAfterOneCall) {
  const auto layer = load_gated_delta_net<float>(fixture("modern"), "qwen3_5", {.key_heads = 2});
  const auto x = randn<float>({2, 20, 8}, 1);
  auto out = x;
  auto cache = layer.make_cache(2);
  Context context;
  layer.apply_into(out, x, cache, {}, context);
  EXPECT_EQ(allocations_in([&] { layer.apply_into(out, x, cache, {20, 3}, context); }), 0);
}

TEST(RealTime, ReserveCoversALatentLayerEitherWay) {
  const auto layer = deepseek_v2();
  const auto x = randn<float>({2, 300, 8}, 1);
  auto out = x;
  auto cache = layer.make_cache({.batch = 2, .capacity = 3000});
  Context context;
  layer.reserve(context, cache, 300);
  EXPECT_EQ(allocations_in([&] {
              for (Index step = 0; step < 10; ++step)
                layer.apply_into(out, x, cache, {.causal = true, .query_lengths = {300, 1}}, context);
              layer.apply_into(out, x, {}, context);
            }),
            0);
}

TEST(RealTime, AGateSinksAndASelectionAllocateNothing) {
  auto layer = MultiHeadAttention<float>::random(8, {.heads = 2}, 1);
  layer.set_gate(Linear<float>::random(8, 8, 2));
  layer.set_sinks({1, 2});
  const auto x = randn<float>({40, 8}, 1);
  auto out = x;
  Context context;
  layer.reserve(context, 1, 40);
  EXPECT_EQ(allocations_in([&] { layer.apply_into(out, x, {}, context); }), 0);
  const Tensor<Index, 2> indices({1, 3}, {9, 2, 30});
  const auto select = [&] { layer.apply_into(out, x, {.selected_keys = indices}, context); };
  select();
  EXPECT_EQ(allocations_in(select), 0);
}

TEST(RealTime, ReserveCoversAModuleOfTheUsersOwn) {
  const SmallGpt model{7, 16, 2, 40};
  Tensor<int, 2> ids({2, 40});
  for (Index i = 0; i < ids.size(); ++i) ids.data()[i] = static_cast<int>(i % 7);
  Tensor<float, 3> out({2, 40, 7});
  const auto expected = model(ids);
  Context context;
  reserve(context, model, ids);
  EXPECT_EQ(allocations_in([&] {
              for (Index n = 1; n <= 40; ++n) apply_into(out.slice(1, 0, n), model, ids.slice(1, 0, n), context);
            }),
            0);
  EXPECT_TRUE(equal(out, expected));
}

TEST(RealTime, SmallResultsThatLastDoNotEachHoldALargeBuffer) {
  const auto x = full<float>({64, 16384}, 1);
  const auto keeps_sums = [](const auto& in) {
    std::vector<decltype(sum(in, 0))> kept;
    for (int i = 0; i < 12; ++i) {
      const auto column_sums = sum(in * 2, 0);
      kept.insert(kept.end(), {column_sums, column_sums * 2});
    }
    return kept.back();
  };
  // One product is alive at a time, one more buffer may be lent to a sum, and the sums come to 3/8 of one.
  EXPECT_LT(heap::peak_during([&] { (void)apply(keeps_sums, x); }), 3 * x.size() * Index{sizeof(float)});
}

TEST(RealTime, ReserveCoversEveryPaddingAndNarrowInputs) {
  const auto block = TransformerLayer<float>::random({.width = 16, .hidden = 40}, {.attention = {.heads = 2}}, 1);
  auto x = randn<Half>({2, 30, 16}, 1);
  Context context;
  block.reserve(context, 2, 30);
  EXPECT_EQ(allocations_in([&] {
              for (Index n = 0; n <= 30; ++n)
                block.apply_into(x, x, {.query_lengths = {30, n}, .key_lengths = {n, n}}, context);
            }),
            0);
}

TEST(RealTime, AFailedAllocationLeavesTheScratchAsItWas) {
  const Heads x = zeros(9);
  Heads out(x.extents());
  Context context;
  attention_into(out, x, x, x, {}, context);
  EXPECT_THROW(detail::take_scratch("test", context, Index{1} << 60), std::bad_alloc);
  EXPECT_EQ(allocations_in([&] { attention_into(out, x, x, x, {}, context); }), 0);
}

}  // namespace
}  // namespace heed::test
#else
TEST(RealTime, NeedsGlibc) { GTEST_SKIP() << "Counting allocations and system calls needs Linux with glibc"; }
#endif
