// For Emscripten's stack. The kernels with the largest frames run with less and less of it left, until heed
// refuses. None may overflow it first.
#include <cstdio>
#include <heed/heed.hpp>

namespace {

void run_deepest_kernels() {
  const auto x = heed::randn<double>({64, 64}, 1);
  const heed::Tensor<Eigen::half, 2> halves(x);
  (void)heed::max(halves, 0);
  (void)heed::sum(x.slice(1, 0, 64, 2), 0);
  (void)heed::softmax(halves, 0);
  (void)heed::log_softmax(x.slice(1, 0, 64, 2), 0);
  (void)heed::softmax(x.slice(1, 0, 32, 2));
  (void)heed::gelu_backward(x.transpose(), x);
  (void)heed::layer_norm_backward(x.transpose(), x, x[0], 0);
  auto block = heed::TransformerLayer<double>::random({.width = 64, .hidden = 64}, {.attention = {.heads = 2}}, 1);
  heed::AdamW().step(block, heed::backward(block, x, x).parameters, "");
  std::puts("deepest kernels ran");
}

}  // namespace

int main() {
  while (true) {
    run_deepest_kernels();
    static_cast<volatile char*>(__builtin_alloca(1024))[0] = 0;
  }
}
