#include <unsupported/Eigen/CXX11/Tensor>

#include "support/support.hpp"

namespace heed::test {
namespace {

template <class A>
concept CanBeViewed = requires {
  view(std::declval<A>());
};
static_assert(CanBeViewed<std::vector<int>&> && CanBeViewed<std::span<int>>);
static_assert(!CanBeViewed<std::vector<int>> && !CanBeViewed<const std::vector<int>> &&
              !CanBeViewed<std::vector<bool>&>);
static_assert(CanBeViewed<Eigen::TensorMap<Eigen::Tensor<float, 3>>> && !CanBeViewed<Eigen::Tensor<float, 3>>);

TEST(ForeignViews, OfEigenTensorsInEitherOrder) {
  Eigen::Tensor<float, 3> columns(2, 3, 4);
  std::iota(columns.data(), columns.data() + 24, 0.0F);
  EXPECT_EQ(view(columns).extents(), Extents<3>(2, 3, 4));
  EXPECT_EQ(view(columns)(1, 2, 1), 11);
  view(columns)(0, 1, 3) = -1;
  EXPECT_EQ(columns(0, 1, 3), -1);
  const auto rows = view(Eigen::TensorMap<const Eigen::Tensor<float, 2, Eigen::RowMajor>>(columns.data(), 2, 3));
  static_assert(std::is_same_v<decltype(rows), const View<const float, 2>>);
  EXPECT_TRUE(equal(rows, Tensor<float, 2>({2, 3}, {0, 1, 2, 3, 4, 5})));
}

/// What heed needs of a std::mdspan, which C++20 lacks.
struct EveryOtherColumn {
  static constexpr std::size_t rank() { return 2; }
  static std::size_t extent(std::size_t /*axis*/) { return 2; }
  static std::size_t stride(std::size_t axis) { return axis == 0 ? 4 : 2; }
  const int* const& data_handle() const { return data; }

  const int* data;
};

TEST(ForeignViews, OfMdspansAndRanges) {
  std::vector numbers{0, 1, 2, 3, 4, 5, 6, 7};
  EXPECT_TRUE(equal(view(EveryOtherColumn{numbers.data()}), Tensor<int, 2>({2, 2}, {0, 2, 4, 6})));
  const int plain[] = {10, 20};
  view(std::span(numbers).first(4)).reshape(2, -1) += view(plain);
  EXPECT_TRUE(equal(view(numbers), {10, 21, 12, 23, 4, 5, 6, 7}));
}

}  // namespace
}  // namespace heed::test
