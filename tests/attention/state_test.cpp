#include "support/option_cases.hpp"

namespace heed::test {
namespace {

TEST(State, MergingPiecesGivesTheWholeAndCountsASinkOnce) {
  const auto q = option_data("q");
  const auto k = option_data("k");
  const auto v = option_data("v");
  const auto piece = [&](Index begin, Index end, const AttentionOptions& options) {
    return attention_forward(q, k.slice(2, begin, end), v.slice(2, begin, end), options);
  };
  const auto whole = merge(merge(piece(0, 2, {}), piece(5, 7, {})), piece(2, 5, {}));
  EXPECT_TRUE(close(whole.output, option_data("plain.out"), rounding<double>));
  EXPECT_TRUE(close(log_sum_exp(whole), option_data<3>("log_sum_exp"), rounding<double>));

  const AttentionOptions sinks{.sinks = option_data<1>("sinks")};
  auto total = piece(0, 2, {});
  merge_into(total, total, piece(2, 5, sinks));
  merge_into(total, piece(5, 7, sinks), total);
  EXPECT_TRUE(close(total.output, option_data("sinks.out"), rounding<double>));
  EXPECT_REFUSED(merge(total, piece(0, 0, {.sinks = {1, 2, 3, 4}})), "different sinks");
}

TEST(State, AnEmptyRowIsTheIdentity) {
  const Heads x = Random(1).normal({1, 2, 20, 3});
  const auto state = attention_forward(x, x, x);
  const auto empty = attention_forward(x, x, x, {.key_lengths = {0}});
  EXPECT_EQ(empty.max(0, 1, 7), -inf);
  EXPECT_EQ(empty.sum(0, 1, 7), 0);
  for (const auto& merged : {merge(state, empty), merge(empty, state)}) {
    EXPECT_TRUE(equal(merged.output, state.output));
    EXPECT_TRUE(equal(merged.max, state.max));
    EXPECT_TRUE(equal(merged.sum, state.sum));
  }
  EXPECT_TRUE(equal(merge(empty, empty).output, Heads(x.extents())));
  EXPECT_EQ(log_sum_exp(empty)(0, 0, 0), -inf);
}

TEST(State, KeepsItsWeightsUnderAHugeBias) {
  const auto piece = [](const Eigen::VectorXf& v) {
    return attention_forward(Eigen::MatrixXf::Zero(1, 1), v * 0, v, {.bias = Eigen::MatrixXf::Constant(1, 1, -1e9F)});
  };
  const auto merged = merge(piece(Eigen::Vector3f(1, 1, 1)), piece(Eigen::VectorXf::Constant(1, 5)));
  EXPECT_EQ(merged.output(0, 0), 2);  // (1 + 1 + 1 + 5) / 4; a log-sum-exp would weigh the pieces equally, and give 3
  EXPECT_EQ(merged.sum(0), 4);
  EXPECT_EQ(merged.max(0), -1e9F);
}

TEST(State, HasTheComputeTypeAndIsChecked) {
  const Tensor<Half, 4> x({1, 1, 2, 1});
  AttentionState<float> state = attention_forward(x, x, x);
  EXPECT_REFUSED(merge(state, attention_forward(zeros(3), zeros(1), zeros(1))), "the second is [1, 1, 3, 1]");
  EXPECT_REFUSED(attention_forward_into(state, state.output, x, x), "the state shares elements with q");
  state.sum = {};
  EXPECT_REFUSED(log_sum_exp(state), "0 of sum");
}

TEST(State, OfPaddingIsEmptyWhateverItHeldBefore) {
  auto state = attention_forward(zeros(2), zeros(2), counting(2));
  attention_forward_into(state, zeros(2), zeros(2), counting(2), {.query_lengths = {1}});
  EXPECT_TRUE(equal(state.max, {0, -inf}));
  EXPECT_TRUE(equal(state.sum, {2, 0}));
}

TEST(State, BackwardRefusesOtherOptionsThanTheForwardCallHad) {
  const Heads x = Random(1).normal({1, 1, 3, 2});
  const Tensor<float, 2> first({1, 3}, {1, 1, 0});
  const Tensor<float, 2> second({1, 3}, {1, 0, 1});
  const auto same = [](auto score, Site) { return score; };
  const auto one = [](auto, Site) { return 1.0F; };
  const Tensor<int, 1> chosen({1});
  const std::vector<std::pair<const char*, AttentionOptions>> calls{
      {"scale", {.scale = 2}},
      {"causal or window", {.causal = true}},
      {"causal or window", {.window = Window::last(2)}},
      {"align", {.align = Align::offset(1)}},
      {"query_lengths or key_lengths", {.key_lengths = {2}}},
      {"keep", {.keep = first}},
      {"keep", {.keep = second}},
      {"keep", {.keep = Keep::where_false(first)}},
      {"keep_keys", {.keep_keys = first * second}},
      {"keep", {.keep = Pattern({1, 1, 3, 3}, [](Site s) { return s.key == s.query; })}},
      {"keep", {.keep = Pattern({1, 1, 3, 3}, [](Site s) { return s.key != s.query; })}},
      {"mask_mod", {.mask_mod = [](Site s) { return s.key == 1; }}},
      {"another bias", {.bias = first}},
      {"another bias", {.bias = second}},
      {"relative bias", {.bias = Bias::relative(first)}},
      {"softcap", {.softcap = 1}},
      {"alibi_slopes", {.alibi_slopes = {1}}},
      {"mask_mod", {.mask_mod = [](Site s) { return s.key > 0; }}},
      {"score_mod", {.score_mod = {same, one}}},
      {"dropout", {.dropout = {.rate = 0.5, .seed = 1}}},
      {"dropout", {.dropout = {.rate = 0.5, .seed = 2}}},
      {"selected_keys", {.selected_keys = chosen}}};
  for (const auto& call : calls) {
    const auto state = attention_forward(x, x, x, call.second);
    EXPECT_REFUSED(attention_backward(x, x, x, x, state), call.first);
    for (const auto& other : calls) {
      const auto run = [&] { (void)attention_backward(x, x, x, x, state, other.second); };
      EXPECT_EQ(static_cast<bool>(refuses(run, "pass the same options to both")), &other != &call)
          << call.first << ", " << other.first;
    }
  }
}

TEST(State, AMergedOneRemembersWhatItsPiecesAgreeOn) {
  const Heads x = Random(1).normal({1, 1, 2, 2});
  const auto piece = [&](Index key) {
    const auto own = x.slice(2, key, key + 1);
    return attention_forward(x, own, own, {.causal = true, .align = Align::offset(-key)});
  };
  const auto both = merge(piece(0), piece(1));
  const auto whole = attention_backward(x, x, x, x, attention_forward(x, x, x, {.causal = true}), {.causal = true});
  EXPECT_TRUE(close(attention_backward(x, x, x, x, both, {.causal = true}).q, whole.q, rounding<float>));
  EXPECT_REFUSED(attention_backward(x, x, x, x, both), "causal or window");
  EXPECT_REFUSED(attention_backward(x, x, x, x, both, {.causal = true, .softcap = 1}), "softcap");
}

TEST(State, BackwardKnowsThatTheForwardCallWasFast) {
  const Heads x = Random(1).normal({1, 1, 128, 64});
  const AttentionOptions fast{.precision = Precision::fast()};
  const auto state = attention_forward(x, x, x, fast);
  EXPECT_TRUE(equal(attention_backward(x, x, x, x, state).q, attention_backward(x, x, x, x, state, fast).q));
}

}  // namespace
}  // namespace heed::test
