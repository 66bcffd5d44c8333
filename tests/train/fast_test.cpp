// Layers and their gradients on a fast context.
#include "support/int16.hpp"

namespace heed::test {
namespace {

/// Up to a dozen rounded products lie on the way to a gradient, and their errors are independent.
constexpr double int16_chain_error = 4 * int16_product_error;

void expect_near_float(const Parameters<float>& found, const Parameters<float>& expected) {
  for (const auto& [name, gradient] : expected) {
    if (name.ends_with("k_proj.bias")) continue;  // It is 0, but for rounding.
    const double miss = (found.at(name).values - gradient.values).matrix().norm();
    EXPECT_LT(miss, int16_chain_error * static_cast<double>(gradient.values.matrix().norm())) << name;
  }
}

TransformerLayer<float> fast_block() {
  return TransformerLayer<float>::random({.width = 64, .hidden = 160, .gated = true},
                                         {.attention = {.heads = 1}, .activation = Activation::silu}, 1);
}

TEST(FastContext, RunsAndTrainsALayerWithTheSameBitsOnAnyThreads) {
  const auto block = fast_block();
  const auto x = randn<float>({3, 130, 64}, 1);
  const auto grad_out = randn<float>({3, 130, 64}, 2);
  const AttentionOptions options{.causal = true, .query_lengths = {130, 5, 100}};
  Context serial(Precision::fast());
  Context threaded(3, Precision::fast());
  const auto pass = forward(block, x, options, threaded);
  EXPECT_LT(relative_error(pass.output, block(x, options)), int16_chain_error);
  EXPECT_EQ(bool(equal(pass.output, block(x, options))), !has_int16());
  EXPECT_TRUE(equal(pass.output, block(x, options, serial)));
  const auto found = backward(block, grad_out, pass, threaded);
  const auto expected = backward(block, grad_out, x, options);
  EXPECT_LT(relative_error(found.x, expected.x), int16_chain_error);
  expect_near_float(found.parameters, expected.parameters);
  for (const auto& [name, gradient] : backward(block, grad_out, x, options, serial).parameters)
    EXPECT_TRUE(equal(gradient.values, found.parameters.at(name).values)) << name;
}

TEST(FastContext, YieldsToACallsOwnPrecision) {
  const auto block = fast_block();
  const auto x = randn<float>({200, 64}, 1);
  Context fast(Precision::fast());
  const AttentionOptions full{.precision = Precision::full()};
  EXPECT_TRUE(equal(attention(x, x, x, full, fast), attention(x, x, x)));
  EXPECT_TRUE(equal(attention(x, x, x, {}, fast), attention(x, x, x, {.precision = Precision::fast()})));
  EXPECT_TRUE(equal(block(x, full, fast), block(x)));
  EXPECT_TRUE(equal(backward(block, x, forward(block, x, full, fast), fast).x, backward(block, x, x).x));
  EXPECT_TRUE(fast.precision() == Precision::fast() && Precision() != Precision::full());
  EXPECT_TRUE(Context(std::move(fast)).precision() == Precision::fast());

  // Without a fast context the projections stay in float, so a sequence's bits still do not depend on its batch.
  const auto batch = x.reshape(10, 20, 64);
  const auto together = block(batch, {.precision = Precision::fast()});
  EXPECT_TRUE(equal(together[3], block(batch[3])));
}

template <class T>
LatentAttention<T> latent_layer(Index heads) {
  return {{.query = Linear<T>::random(64, heads * 72, 1),
           .down = Linear<T>::random(64, 108, 2),
           .norm = RmsNorm<float>(100),
           .up = randn<float>({heads * 128, 100}, 3) / 10,
           .output = Linear<T>::random(heads * 64, 64, 4)},
          {.heads = heads, .rope = Rope(8, Pairing::interleaved)}};
}

TEST(FastContext, GivesAQ16LayerTheSameBitsInAnyBatch) {
  Context fast(Precision::fast());
  const auto layer = latent_layer<Q16>(2);
  const auto x = randn<float>({8, 20, 64}, 1);
  const auto together = layer(x, {}, fast);
  EXPECT_TRUE(equal(together[3], layer(x[3], {}, fast)));
}

TEST(FastContext, ReachesEveryLayerOfAnyWidth) {
  Context fast(Precision::fast());
  const auto x = randn<float>({2, 150, 64}, 1);
  const auto check = [&](const auto& layer) {
    EXPECT_LT(relative_error(heed::apply(layer, x, fast), layer(x)), int16_chain_error);
    EXPECT_EQ(bool(equal(heed::apply(layer, x, fast), layer(x))), !has_int16());
    const auto found = backward(layer, layer(x), x, fast);
    const auto expected = backward(layer, layer(x), x);
    expect_near_float(found.parameters, expected.parameters);
    EXPECT_LT(relative_error(found.x, expected.x), int16_chain_error);
  };
  check(Conv1d<float>::random(64, 128, 3, {.padding = 1}, 1));
  check(Conv1d<float>::random(64, 130, 1, {}, 1));
  check(FeedForward<float>::random(64, 133, Activation::gelu, 1));  // Its stored weights have more rows than that.
  check(Conv1d<float>::random(64, 128, 3, {.groups = 2}, 1));
  check(latent_layer<float>(1));
  const auto latent = latent_layer<float>(2);
  check(latent);
  const AttentionOptions full{.precision = Precision::full()};
  EXPECT_TRUE(equal(backward(latent, x, forward(latent, x, full, fast), fast).x, backward(latent, x, x).x));
}

TEST(FastContext, AMaskedTokenReachesNoGradientWhateverItsSize) {
  Context fast(Precision::fast());
  const auto linear = Linear<float>::random(128, 128, 1);
  auto x = randn<float>({200, 128}, 1);
  auto grad_out = randn<float>({200, 128}, 2);
  grad_out[50] = 0;
  const auto gradients = [&] {
    const auto loss = [&](const auto& in) { return sum(matmul(constant(x, in), in) * grad_out); };
    return std::pair(backward(linear, grad_out, x, fast).parameters.at("weight").values,
                     value_and_grad(linear, loss, linear.weight(), {.unused = true}, fast).gradients.x);
  };
  const auto clean = gradients();
  for (const float garbage : {1e5F, 1e30F, nan}) {
    x[50] = garbage;
    EXPECT_TRUE(equal(gradients().first, clean.first)) << garbage;
    EXPECT_TRUE(equal(gradients().second, clean.second)) << garbage;
  }
}

}  // namespace
}  // namespace heed::test
