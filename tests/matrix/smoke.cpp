// A bit of everything, for each compiler and set of flags in run.sh. It needs no test framework.
#include <cstdio>
#include <cstdlib>
#include <string_view>

// With AVX-512, GCC 12 warns about its own intrinsics in any of Eigen's products, unless heed is included first.
#pragma GCC diagnostic push
#if !defined(__clang__) && defined(__AVX512F__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <unsupported/Eigen/CXX11/Tensor>
#pragma GCC diagnostic pop

#if __has_include(<mdspan>)
#include <mdspan>
#endif

#ifdef _WIN32
#include <windows.h>
#endif
#ifdef WITH_MACROS  // as <windows.h> has them
#define min(a, b) (((a) < (b)) ? (a) : (b))
#define max(a, b) (((a) > (b)) ? (a) : (b))
#define small char
#endif

namespace {

int failures = 0;

void expect(bool passed, const char* what) {
  if (!passed) std::printf("failed: %s\n", what);
  failures += passed ? 0 : 1;
}

/// The last step must fail, with this message.
[[noreturn]] void end_with(std::string_view message) {
  expect(message == "heed::attention: k has 48 features per head, but q has 64", message.data());
  std::fflush(stdout);
  std::_Exit(failures);
}

}  // namespace

#define HEED_ON_ERROR(message) end_with(message)
#include <heed/io.hpp>

namespace {

using heed::Index;
using Heads = heed::Tensor<float, 4>;

template <class T, int Rank>
heed::Tensor<T, Rank> wavy(const heed::Extents<Rank>& extents, double step) {
  heed::Tensor<T, Rank> x(extents);
  double angle = 0;
  for (T& value : x) value = static_cast<T>(static_cast<float>(std::sin(angle += step)));
  return x;
}

template <class A, class B>
bool agree(const A& a, const B& b, double tolerance = 1e-5) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [&](auto x, auto y) {
    return std::abs(static_cast<double>(x) - static_cast<double>(y)) <= tolerance;
  });
}

void check_attention(heed::Context& context) {
  for (const Index queries : {1, 70}) {
    const auto q = wavy<float, 4>({2, 4, queries, 40}, 0.7);
    const auto k = wavy<float, 4>({2, 2, 150, 40}, 1.3);
    const auto v = wavy<Eigen::half, 4>({2, 2, 150, 32}, 2.9);
    const heed::AttentionOptions options{.causal = true,
                                         .align = heed::Align::bottom_right(),
                                         .key_lengths = {150, 99},
                                         .softcap = 3,
                                         .alibi_slopes = heed::alibi_slopes(4),
                                         .mask_mod = [](heed::Site site) { return site.key % 7 != 3; }};
    const auto state = heed::attention_forward(q, k, v, options, context);
    expect(agree(state.output, heed::reference::attention(q, k, Heads(v), options)), "attention");
    expect(agree(heed::merge(state, state).output, state.output), "merge");
  }
  // Two equal scores weigh 1/2 each, and the NaN is hidden.
  const Heads zeros({1, 1, 3, 1});
  const Heads v({1, 1, 3, 1}, {1, 3, std::numeric_limits<float>::quiet_NaN()});
  const heed::AttentionOptions two{.mask_mod = [](heed::Site site) { return site.key < 2; }};
  const auto state = heed::attention_forward(zeros, zeros, v, two);
  expect(agree(state.output, std::array{2, 2, 2}), "a hidden NaN");
  expect(agree(heed::attention_backward(state.output, zeros, zeros, v, state, two).v, std::array{3, 3, 0}), "backward");
}

void check_tensors(heed::Context& context) {
  const auto x = heed::arange<float>(200).reshape(2, -1);
  expect(agree(heed::sum(heed::where(x > 98, x * 2, 0), -1, context), std::array{198, 29900}), "float arithmetic");
  expect(agree(heed::exp(heed::log_softmax(x, 0)), heed::softmax(x, 0)), "log_softmax");
  const auto ids = heed::arange<int>(200).reshape(-1, 2);
  expect(agree((heed::max)(ids * ids[1] - 1, 0), std::array{395, 596}) && heed::sum(ids < 70) == 70, "integers");
  expect(agree(heed::top_k(heed::concat(x[1], x[0], 0), 2).indices, std::array{99, 98}), "top_k");

  Eigen::Tensor<float, 2> column_major(100, 2);
  heed::view(column_major) = x.transpose(0, 1);
  expect(column_major(3, 1) == 103, "Eigen::Tensor");
  expect(heed::all_close(heed::view(Eigen::TensorMap<const Eigen::Tensor<float, 1>>(x.data(), 100)), x[0]),
         "TensorMap");
#ifdef __cpp_lib_mdspan
  expect(heed::all_close(heed::view(std::mdspan(x.data(), 2, 100)), x), "mdspan");
#endif
}

void check_layer_and_files(heed::Context& context) {
  const heed::LayerOptions options{.heads = 2, .rope = heed::Rope(16, heed::Pairing::half_split)};
  const auto layer = heed::MultiHeadAttention<float>::random(32, options, 1);
  const auto x = heed::gelu(wavy<float, 2>({20, 32}, 0.3));
  const auto whole = layer(x, {.causal = true}, context);

  const std::filesystem::path folder = u8"a földer 注意";
  create_directories(folder);
  heed::SafetensorsWriter writer;
  heed::add_parameters(writer, heed::parameters(layer, "layer."));
  for (int again = 0; again < 2; ++again) writer.write(folder / "model.safetensors");
  heed::write_npy(folder / "x.npy", x);
  const auto loaded = heed::load_multi_head_attention<float>(heed::Checkpoint(folder), "layer", options);
  const auto read = heed::read_npy<float, 2>(folder / "x.npy");

  auto cache = loaded.make_cache({.capacity = 20});
  expect(loaded(read.slice(0, 0, 19), cache, {.causal = true}).extent(0) == 19, "prefill");
  expect(agree(loaded(read.slice(0, 19, 20), cache), heed::Tensor(whole[19])), "a saved layer, step by step");
}

}  // namespace

int main() {
  heed::Context context(2);
  check_attention(context);
  check_tensors(context);
  check_layer_and_files(context);
  std::printf("%s ", heed::active_isa().data());
  const Heads q({1, 1, 1, 64});
  const Heads k({1, 1, 1, 48});
#if HEED_EXCEPTIONS
  try {
    (void)heed::attention(q, k, k);
  } catch (const heed::Error& error) {
    end_with(error.what());
  }
#else
  (void)heed::attention(q, k, k);
#endif
  return 1;
}
