// The GEMM driver under a micro-kernel that the library does not have, as a new number format would use it.
#include <heed/engine/dispatch.hpp>

#include "support/support.hpp"

namespace heed::test {
namespace {

using namespace detail;
using namespace detail::portable;

/// Whole numbers in 16 bits, multiplied two steps of the depth at a time and summed in 32, as `vpmaddwd` does.
struct PairKernel {
  using A = std::int16_t;
  using B = std::int16_t;
  using C = float;
  static constexpr int rows = 3;
  static constexpr int vectors = tile_vectors;
  static constexpr Index panel_depth = 256;
  static constexpr Index depth_step = 2;

  static void pack_a(const GemmOperand& a, const Region& region, A* to, Index stride) {
    pack(a, region, region.rows, round_up(region.columns, 2), [&](Index r, Index k) { return to + r * stride + k; });
  }

  static void pack_b(const GemmOperand& b, const Region& region, B* to, Index width) {
    pack(b, region, round_up(region.rows, 2), region.columns,
         [&](Index k, Index j) { return to + (k / 2 * width + j) * 2 + k % 2; });
  }

  template <int Rows, int Vectors>
  static void tile(const GemmArgs<PairKernel>& args, Vec<C> (*sums)[to_size(Vectors)]) {
    for (int i = 0; i < Rows * Vectors; ++i) {
      C vector[lanes<C>];
      for (Index lane = 0; lane < lanes<C>; ++lane) {
        std::int32_t sum = 0;
        for (Index k = 0; k < args.depth; k += 2) {
          const A* a = args.a + i / Vectors * args.a_row_stride + k;
          const B* b = args.b_vector(i % Vectors) + k * args.b_k_stride + 2 * lane;
          sum += a[0] * b[0] + a[1] * b[1];
        }
        vector[lane] = static_cast<C>(sum);
      }
      sums[i / Vectors][i % Vectors] = load(vector);
    }
  }

 private:
  template <class Address>
  static void pack(const GemmOperand& from, const Region& region, Index padded_rows, Index padded_columns,
                   const Address& address) {
    Tensor<float, 2> values({padded_rows, padded_columns});
    copy_in(from, region, values.data(), padded_columns);
    for_each_index(values.extents(), [&](const Extents<2>& at) {
      *address(at[0], at[1]) = static_cast<std::int16_t>(values(at[0], at[1]));
    });
  }
};

TEST(Gemm, DrivesAMicroKernelOfAnotherNumberFormat) {
  Random random(1);
  Context context(3);
  const auto whole_numbers = [&](Index rows, Index columns) {
    Tensor<float, 2> x({rows, columns});
    for (float& value : x) value = static_cast<float>(random.between(-9, 9));
    return x;
  };
  for (const auto& [rows, depth, columns] : {std::array<Index, 3>{1, 1, 1},
                                             {7, 257, 33},
                                             {150, 31, 270},
                                             {4, 8195, 3},
                                             {2, 0, 5},
                                             {7, 257, 32},
                                             {7, 257, 288},
                                             {2, 0, 32}}) {
    const auto a = whole_numbers(rows, depth);
    const auto b = whole_numbers(depth, columns);
    auto c = whole_numbers(rows, columns);
    Gemm<PairKernel>::run({"test", {a.view()}, {b.view()}, {c.view()}}, context);
    // Every sum is a whole number below 2^24, so float holds it exactly.
    Eigen::MatrixXf expected = Eigen::MatrixXf::Zero(rows, columns);
    if (depth > 0) expected = a.matrix().lazyProduct(b.matrix());
    EXPECT_TRUE(equal(c, expected)) << rows << " x " << depth;

    Gemm<PairKernel>::run({.function = "test", .a = {a.view()}, .b = {b.view()}, .c = {c.view()}, .accumulate = true},
                          context);
    EXPECT_TRUE(equal(c, Eigen::MatrixXf(2 * expected))) << "added, " << rows << " x " << depth;
    const auto bias = whole_numbers(1, round_up(columns, packed_multiple<float>));
    Gemm<PairKernel>::run({"test", {a.view()}, {b.view()}, {c.view()}, nullptr, bias.data(), true}, context);
    const Eigen::MatrixXf biased = (3 * expected).rowwise() + bias.matrix().row(0).head(columns);
    EXPECT_TRUE(equal(c, biased)) << "added with a bias, " << rows << " x " << depth;

    Tensor<std::int16_t, 4> strips({round_up(columns, packed_multiple<float>) / 16, ceil_div(depth, 2), 16, 2});
    for_each_index(b.extents(), [&](const Extents<2>& at) {
      strips(at[1] / 16, at[0] / 2, at[1] % 16, at[0] % 2) = static_cast<std::int16_t>(b(at[0], at[1]));
    });
    c = whole_numbers(rows, columns);
    Gemm<PairKernel>::run({"test", {a.view()}, {b.view()}, {c.view()}, strips.data()}, context);
    EXPECT_TRUE(equal(c, expected)) << "prepacked, " << rows << " x " << depth;
  }
}

}  // namespace
}  // namespace heed::test
