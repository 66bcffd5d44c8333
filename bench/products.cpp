// The other products of the GEMM driver, each as a time over that of a Linear of the same sizes.
#include "harness.hpp"

namespace bench {
namespace {

struct Product {
  heed::Tensor<float, 2> x;
  heed::Tensor<float, 2> weight;  // [outputs, inputs]
  heed::Tensor<float, 2> out;
  heed::Linear<float> linear;
  heed::Context context;

  explicit Product(const benchmark::State& state)
      : x(normal<float, 2>({state.range(0), state.range(1)})),
        weight(normal<float, 2>({state.range(1), state.range(1)})),
        out(x),
        linear(weight, weight[0]),
        context(state.range(2)) {}

  void forward() { linear.apply_into(out, x, context); }
};

template <class Body>
void add_product(const std::string& name, const std::vector<std::int64_t>& rows, Body body) {
  const auto against_linear = [body](benchmark::State& state) {
    Product product(state);
    measure_against(
        state, [&] { product.forward(); }, [&] { body(product); });
  };
  add_pair("products/" + name, against_linear, 100)
      ->ArgNames({"rows", "width", "threads"})
      ->ArgsProduct({rows, {768, 1024}, {1, 2}});
}

[[maybe_unused]] const bool products_registered = [] {
  add_product("matmul", {1, 16, 64, 512}, [](Product& p) { heed::matmul_into(p.out, p.x, p.weight, p.context); });
  add_product("matmul_transposed", {1, 16, 64, 512},
              [](Product& p) { heed::matmul_into(p.out, p.x, p.weight.permute(1, 0), p.context); });
  add_product("backward", {16, 256},
              [](Product& p) { benchmark::DoNotOptimize(heed::backward(p.linear, p.out, p.x, p.context).x.data()); });
  return true;
}();

}  // namespace
}  // namespace bench
