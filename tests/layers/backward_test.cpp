#include "support/layer_cases.hpp"

namespace heed::test {
namespace {

/// The gradient that autograd gave for one of heed's parameters, whatever the model calls it and however it stores it.
Tensor<float, 2> recorded_gradient(const LayerCase& model, const std::string& name) {
  const std::size_t slot = std::string("qkvo").find(name[0]);
  const std::string kind = name.substr(name.rfind('.') + 1);
  const auto read = [&](const std::string& stored) {
    if (fixture("layers").shape(model.name + ".grad." + stored).size() == 2) return model.read<2>("grad." + stored);
    const auto vector = model.read<1>("grad." + stored);
    return Tensor<float, 2>(vector.reshape(vector.size(), 1));
  };
  const auto has = [&](const std::string& stored) {
    return fixture("layers").contains(model.name + ".grad." + stored);
  };
  if (has(name)) return read(name);
  const std::array<std::string, 4> bert{"self.query.", "self.key.", "self.value.", "output.dense."};
  for (const std::string& module : {bert.at(slot), name.substr(0, 1) + ".", name.substr(0, 1) + "_proj."}) {
    if (has(module + kind)) return read(module + kind);
  }
  const bool gpt2 = model.name == "gpt2";
  Tensor<float, 2> fused = read((!gpt2 ? "in_proj_" : slot == 3 ? "c_proj." : "c_attn.") + kind);
  if (gpt2 && kind == "weight") fused = Tensor<float, 2>(fused.permute(1, 0));
  const auto first = static_cast<Index>(slot % 3 * 8);
  return Tensor<float, 2>(fused.slice(0, first, first + 8));
}

TEST(LayerBackward, EveryFamilyMatchesAutograd) {
  for (const LayerCase& model : layer_cases()) {
    const auto layer = model.load();
    const auto found = backward(layer, model.read("grad_out"), model.read("x"), {.causal = model.causal});
    EXPECT_TRUE(close(found.x, model.read("grad.x"), rounding<float>)) << model.name;
    EXPECT_EQ(found.parameters.size(), parameters(layer).size());
    for (const auto& [name, gradient] : found.parameters) {
      if (model.name == "t5_encoder" && name.starts_with("relative")) continue;  // That table belongs to another block.
      const auto expected = recorded_gradient(model, name);
      EXPECT_TRUE(close(std::vector<double>(gradient.values.begin(), gradient.values.end()), expected, rounding<float>))
          << model.name << ' ' << name;
    }
  }
}

TEST(LayerBackward, CrossAttentionMatchesAutograd) {
  const LayerCase model{"torch_cross", "attn", {.heads = 2}};
  const auto found = backward(model.load(), model.read("grad_out"), model.read("x"), model.read("keys"),
                              model.read("values"), {.keep_keys = Keep::where_false(model.read<2>("hidden"))});
  EXPECT_TRUE(close(found.x, model.read("grad.x"), rounding<float>));
  EXPECT_TRUE(close(found.key, model.read("grad.keys"), rounding<float>));
  EXPECT_TRUE(close(found.value, model.read("grad.values"), rounding<float>));
  EXPECT_TRUE(
      close(found.parameters.at("k_proj.weight").view<2>(), model.read<2>("grad.k_proj_weight"), rounding<float>));
}

TEST(LayerBackward, MatchesFiniteDifferencesWithPaddingAndDropout) {
  Random random(1);
  const Rope rope(4, Pairing::interleaved, {.scaling = YarnScaling{.factor = 4, .original_context = 64}});
  auto layer = MultiHeadAttention<double>::random(8,
                                                  {.heads = 2,
                                                   .kv_heads = 1,
                                                   .rope = rope,
                                                   .qk_norm = QkNorm::rms_one_plus(1e-3),
                                                   .t5_buckets = T5Buckets::encoder()},
                                                  1);
  auto x = random.normal<double, 3>({2, 6, 8});
  const auto grad_out = random.normal<double, 3>({2, 6, 8});
  x(0, 5, 0) = nan;
  const AttentionOptions options{.query_lengths = {4, 6}, .key_lengths = {4, 6}, .dropout = {0.2, 7}};
  const auto found = backward(layer, grad_out, x, options);
  const auto centre = parameters(layer);
  const auto slope = [&](const std::function<void(double)>& move) {
    std::array<double, 3> losses{};
    for (const std::size_t side : {0U, 2U, 1U}) {
      move(1e-5 * (static_cast<double>(side) - 1));
      const auto out = layer(x, options);
      losses[side] = std::inner_product(out.begin(), out.end(), grad_out.begin(), 0.0);
    }
    return (losses[2] - losses[0]) / 2e-5;
  };
  for (const auto& entry : centre) {
    for (Index i = 0; i < entry.second.values.size(); ++i) {
      ASSERT_NEAR(found.parameters.at(entry.first).values[i], slope([&](double step) {
                    auto moved = centre;
                    moved[entry.first].values[i] += step;
                    set_parameters(layer, moved);
                  }),
                  1e-7)
          << entry.first;
    }
  }
  for (Index i = 0; i < x.size(); ++i)
    ASSERT_NEAR(found.x.data()[i], slope([&, was = x.data()[i]](double step) { x.data()[i] = was + step; }), 1e-7);
}

TEST(LayerBackward, AHiddenNanReachesNoParameter) {
  const auto layer = MultiHeadAttention<float>::random(8, {.heads = 2, .qk_norm = QkNorm::rms(1e-6)}, 1);
  const auto x = Random(1).normal<float, 2>({3, 8});
  auto memory = x;
  const AttentionOptions options{.keep_keys = Eigen::RowVector3i(1, 0, 1)};
  const auto clean = backward(layer, x, x, memory, memory, options);
  memory(1, 4) = nan;
  const auto dirty = backward(layer, x, x, memory, memory, options);
  EXPECT_TRUE(equal(dirty.key, clean.key));
  for (const auto& [name, gradient] : clean.parameters)
    EXPECT_TRUE(equal(dirty.parameters.at(name).values, gradient.values)) << name;
}

TEST(LayerBackward, LinearAndRopeByHand) {
  const Linear linear(Eigen::MatrixXf{{1, 2, 3}, {4, 5, 6}}, Eigen::Vector2f(10, 20));
  const auto found = backward(linear, Eigen::Matrix2f{{1, 0}, {1, -1}}, Eigen::MatrixXf{{1, 0, -1}, {2, 2, 2}});
  EXPECT_TRUE(equal(found.x, {1, 2, 3, -3, -3, -3}));
  EXPECT_TRUE(equal(found.parameters.at("weight").values, {3, 2, 1, -2, -2, -2}));
  EXPECT_TRUE(equal(found.parameters.at("bias").values, {2, -1}));
  EXPECT_TRUE(close(backward(Rope(2, Pairing::half_split), Eigen::RowVector2f(1, 0), 1), {0.540302, -0.841471},
                    1e-6));  // cos 1, -sin 1
}

TEST(Parameters, AreCheckedBeforeAnyIsSet) {
  auto layer = MultiHeadAttention<float>::random(4, {.heads = 2}, 1);
  const auto before = layer.query().weight();
  auto values = parameters(layer, "a.");
  values["a.q_proj.weight"].values.setZero();
  values["a.extra"] = {};
  EXPECT_REFUSED(set_parameters(layer, values, "a."), "the layer has no 'a.extra'");
  values["a.v_proj.bias"].shape = {2, 2};
  EXPECT_REFUSED(set_parameters(layer, values, "a."), "'a.v_proj.bias' must be [4], but is [2, 2]");
  EXPECT_TRUE(equal(layer.query().weight(), before));
}

/// With more than 576 tokens the weight is packed ahead of dx, and with as many outputs the input is, ahead of dW.
template <class T>
void expect_large_gradients(Index inputs) {
  SCOPED_TRACE(inputs);
  using S = ComputeType<T>;
  Random random(1);
  Context context(2);
  const auto values = random.normal<T, 2>({610, inputs});
  const Linear<T> linear(values);
  const auto x = random.normal<S, 3>({2, 305, inputs});
  const auto grad_out = random.normal<S, 3>({2, 305, 610});
  const auto found = backward(linear, grad_out, x, context);
  const Eigen::MatrixXd g = grad_out.reshape(610, 610).matrix().template cast<double>();
  const Eigen::MatrixXd weight = values.matrix().template cast<double>();
  const Eigen::MatrixXd rows = x.reshape(610, inputs).matrix().template cast<double>();
  EXPECT_TRUE(close(found.x.reshape(610, inputs), Eigen::MatrixXd(g * weight), rounding<S>));
  const View<const S, 2> dw(found.parameters.at("weight").values.data(), {610, inputs});
  EXPECT_TRUE(close(dw, Eigen::MatrixXd(g.transpose() * rows), rounding<S>));

  // Half of the tokens, or of the outputs, are too few to pack ahead for, and give the same bits.
  EXPECT_TRUE(equal(found.x[1], backward(linear, grad_out[1], x[1]).x));
  const auto fewer = backward(Linear<T>(values.slice(0, 0, 305)), grad_out.slice(2, 0, 305), x);
  EXPECT_TRUE(equal(dw.slice(0, 0, 305), View<const S, 2>(fewer.parameters.at("weight").values.data(), {305, inputs})));
}

TEST(LinearBackward, ManyTokensAndOutputsGiveTheSameProducts) {
  for (const Index inputs : {32, 288, 290}) expect_large_gradients<float>(inputs);
  expect_large_gradients<double>(272);
  expect_large_gradients<Eigen::half>(288);
}

}  // namespace
}  // namespace heed::test
