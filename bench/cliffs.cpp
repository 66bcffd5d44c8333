// Calls that do the same work as a twin in another form, each as a time over the twin's.
#include "harness.hpp"

namespace bench {
namespace {

/// The backward pass over packed sequences, with a window of 16.
struct PackedBackward {
  std::vector<Index> offsets{0};
  Heads x;
  heed::AttentionOptions options{.window = heed::Window::last(16)};
  heed::AttentionState<float> state;
  heed::AttentionGradients<float> gradients;
  heed::Context context;

  PackedBackward(Index long_tokens, Index short_sequences, int threads) : context(threads) {
    if (long_tokens > 0) offsets.push_back(long_tokens);
    for (Index i = 0; i < short_sequences; ++i) offsets.push_back(offsets.back() + 4);
    x = normal({1, 1, offsets.back(), 16});
    options.query_lengths = options.key_lengths = heed::Lengths::packed(offsets);
    state = heed::attention_forward(x, x, x, options);
  }

  void operator()() { heed::attention_backward_into(gradients, x, x, x, x, state, options, context); }
};

template <class Number>
void keep_over_bool(benchmark::State& state) {
  Call call({.heads = state.range(0), .kv_heads = state.range(0), .queries = 1024, .keys = 1024});
  heed::Tensor<bool, 2> mask({1024, 1024});
  for (Index i = 0; i < mask.size(); ++i) mask.data()[i] = i % 1024 <= i / 1024;
  const heed::Tensor<Number, 2> numbers(mask);
  measure_against(
      state, [&] { call.run({.keep = mask}); }, [&] { call.run({.keep = numbers}); });
}

/// One key in 16 is hidden by `keep_keys`, and holds NaN.
void hidden_nan(benchmark::State& state, bool backward, heed::Precision precision) {
  const Heads q = normal({1, 4, state.range(0), 64});
  const Heads clean = normal({1, 4, 1024, 64});
  Heads dirty = clean;
  heed::Tensor<bool, 2> keep({1, 1024});
  for (Index key = 0; key < 1024; ++key) {
    keep(0, key) = key % 16 != 5;
    for (Index head = 0; head < 4 && !keep(0, key); ++head) dirty(0, head, key, 0) = std::nanf("");
  }
  const heed::AttentionOptions options{.keep_keys = keep, .precision = precision};
  auto saved = heed::attention_forward(q, clean, clean, options);
  heed::AttentionGradients<float> gradients;
  heed::Context context;
  const auto run = [&](const Heads& kv) {
    if (backward) return heed::attention_backward_into(gradients, q, q, kv, kv, saved, options, context);
    heed::attention_forward_into(saved, q, kv, kv, options, context);
  };
  measure_against(
      state, [&] { run(clean); }, [&] { run(dirty); });
}

[[maybe_unused]] const bool cliffs_registered = [] {
  for (auto* benchmark : {add_pair("cliffs/keep_over_bool/float", keep_over_bool<float>),
                          add_pair("cliffs/keep_over_bool/half", keep_over_bool<Eigen::half>),
                          add_pair("cliffs/keep_over_bool/int64", keep_over_bool<std::int64_t>)})
    benchmark->ArgName("heads")->Arg(1)->Arg(8);
  add_pair("cliffs/groups_over_rows", [](benchmark::State& state) {
    Call grouped({.heads = 32, .kv_heads = 4, .queries = 9, .keys = 2048});
    Call folded({.heads = 4, .kv_heads = 4, .queries = 72, .keys = 2048});
    measure_against(state, std::ref(folded), std::ref(grouped));
  });
  add_pair("cliffs/packed_backward_over_parts",
           [](benchmark::State& state) {
             const auto threads = static_cast<int>(state.range(0));
             PackedBackward together(32768, 16384, threads);
             PackedBackward one_long(32768, 0, threads);
             PackedBackward many_short(0, 16384, threads);
             measure_against(
                 state, [&] { one_long(), many_short(); }, std::ref(together));
           })
      ->ArgName("threads")
      ->Arg(1)
      ->Arg(2);
  const auto add_nan = [](const std::string& name, bool backward, heed::Precision precision) {
    add_pair("cliffs/hidden_nan/" + name, [=](benchmark::State& state) { hidden_nan(state, backward, precision); })
        ->ArgName("queries")
        ->Arg(1)
        ->Arg(1024);
  };
  add_nan("forward", false, heed::Precision::full());
  add_nan("fast", false, heed::Precision::fast());
  add_nan("backward", true, heed::Precision::full());
  return true;
}();

}  // namespace
}  // namespace bench
