// Conv1d and its gradients against the definition, at sizes that reach each of its ways.
#include "support/support.hpp"

namespace heed::test {
namespace {

/// The result, and the gradients of x and of the weight for a gradient `g`, of one sequence after another.
struct Convolved {
  Tensor<double, 3> y;
  Tensor<double, 3> dx;
  Tensor<double, 3> dw;
};

Convolved convolve_by_definition(const Conv1d<float>& layer, const Tensor<float, 3>& w, const Tensor<float, 3>& x,
                                 const Tensor<float, 3>& g, const std::vector<Index>& lengths) {
  const ConvolutionOptions& options = layer.options();
  Convolved found{Tensor<double, 3>(g.extents()), Tensor<double, 3>(x.extents()), Tensor<double, 3>(w.extents())};
  detail::for_each_index(g.extents(), [&](const Extents<3>& at) {
    const Index length = lengths[detail::to_size(at[0])];
    if (at[1] >= layer.output_length(length)) return;
    for (Index tap = 0; tap < layer.taps(); ++tap) {
      const Index token = at[1] * options.stride + tap - (options.causal ? layer.taps() - 1 : options.padding);
      for (Index i = 0; token >= 0 && token < length && i < w.extent(1); ++i) {
        const Index channel = at[2] / (layer.outputs() / options.groups) * w.extent(1) + i;
        found.y(at) += double{w(at[2], i, tap)} * double{x(at[0], token, channel)};
        found.dx(at[0], token, channel) += double{w(at[2], i, tap)} * double{g(at)};
        found.dw(at[2], i, tap) += double{x(at[0], token, channel)} * double{g(at)};
      }
    }
  });
  return found;
}

TEST(Conv1d, MatchesItsDefinitionForAnyGroupsStridesAndLayout) {
  Random random(1);
  Context context(3);
  for (int trial = 0; trial < 60; ++trial) {
    const bool is_depthwise = trial % 3 == 0;
    const bool causal = random.one_in(3);
    const Index groups = is_depthwise ? random.one_of({2, 19, 40}) : random.one_of({1, 1, 3});
    const ConvolutionOptions options{random.one_of({1, 1, 2, 3, 7}), causal ? 0 : random.between(0, 5), groups, causal};
    const auto w = random.normal<float, 3>({groups * (is_depthwise ? 1 : random.one_of({1, 4, 11})),
                                            is_depthwise ? 1 : random.one_of({1, 2, 7}), random.one_of({1, 3, 4, 9})});
    const Conv1d<float> layer(w, options);
    const Index tokens = random.one_of({9, 40, 75});
    const std::vector<Index> lengths{tokens, random.between(0, tokens)};
    const auto x = random.normal<float, 3>({2, tokens, layer.inputs()});
    const auto g = random.normal<float, 3>({2, layer.output_length(tokens), layer.outputs()});
    const Convolved expected = convolve_by_definition(layer, w, x, g, lengths);
    const auto y = layer(x, Lengths(lengths));
    const auto grads = backward(layer, g, x, Lengths(lengths));
    EXPECT_TRUE(close(y, expected.y, rounding<float>)) << trial;
    EXPECT_TRUE(close(grads.x, expected.dx, rounding<float>)) << trial;
    EXPECT_TRUE(close(grads.parameters.at("weight").view<3>(), expected.dw, rounding<float>)) << trial;

    const Scrambled out(y, random);
    out.view.assign(nan);
    layer.apply_into(out.view, Scrambled(x, random).view, Lengths(lengths), context);
    const auto again = backward(layer, Scrambled(g, random).view, x, Lengths(lengths), context);
    EXPECT_TRUE(equal(out.view, y) && equal(again.x, grads.x)) << trial;
    EXPECT_TRUE(equal(again.parameters.at("weight").values, grads.parameters.at("weight").values)) << trial;
  }
}

TEST(Conv1d, ALongSequenceIsTakenInSteps) {
  Random random(2);
  for (const Index groups : {1, 2}) {
    const auto w = random.normal<float, 3>({2, 128 / groups, 33});  // Its patches are held for 248 tokens at a time.
    const Conv1d<float> layer(w, {.padding = 16, .groups = groups});
    const auto x = random.normal<float, 3>({1, 300, 128});
    const auto g = random.normal<float, 3>({1, 300, 2});
    const Convolved expected = convolve_by_definition(layer, w, x, g, {300});
    const auto grads = backward(layer, g, x);
    EXPECT_TRUE(close(layer(x), expected.y, rounding<float>));
    EXPECT_TRUE(close(grads.x, expected.dx, rounding<float>));
    EXPECT_TRUE(close(grads.parameters.at("weight").view<3>(), expected.dw, rounding<float>));
  }
}

TEST(Conv1d, ATokenWithNoGradientMayHoldNan) {
  for (const Index groups : {1, 2}) {
    const Conv1d<float> layer(full<float>({2, 2 / groups, 1}, 1), {.groups = groups});
    const Tensor<float, 2> x({2, 2}, {nan, nan, 3, 3});
    const auto grads = backward(layer, Tensor<float, 2>({2, 2}, {0, 0, 2, 2}), x);
    EXPECT_TRUE((grads.parameters.at("weight").values == 6).all());
  }
}

}  // namespace
}  // namespace heed::test
