// Sizes that an Index cannot count. Most of them can be reached only on a 32-bit platform.
#include "support/support.hpp"

namespace heed::test {
namespace {

/// Takes no memory, whatever its extents.
View<const float, 4> repeated(const Extents<4>& extents) {
  static const float one = 1;
  return {&one, extents, {}};
}

TEST(Limits, ScratchForFeaturesThatFitAloneIsRefused) {
  const auto wide = repeated({1, 1, 1, detail::most_elements / 2});
  EXPECT_REFUSED(attention(wide, wide, zeros(1)), "more than memory can address");
}

TEST(Limits, On32BitsASizeThatDoesNotFitIsAClearError) {
  if (sizeof(Index) > 4) GTEST_SKIP() << "An Index has 64 bits here";
  EXPECT_REFUSED((Tensor<float, 1>({(std::int64_t{1} << 32) + 5})), "more than memory can address");
  EXPECT_REFUSED((Tensor<float, 2>({65536, 65536})), "more than memory can address");
  EXPECT_REFUSED(attention_weights(repeated({1, 1, 70000, 1}), repeated({1, 1, 70000, 1})), "more than memory");
  EXPECT_REFUSED(KvCache<float>({.heads = 8, .features = 128, .capacity = 1 << 20}), "more than memory can address");
  EXPECT_REFUSED(Rope(2, Pairing::half_split)(Tensor<float, 2>({1, 2}), 1 << 28), "to 134217728");

  // Each of Q, K, V and the heads' output fits, but not all four.
  const auto layer = MultiHeadAttention<float>::random(8, {.heads = 1}, 1);
  Context context;
  EXPECT_REFUSED(layer.reserve(context, 1, 16'000'000), "this platform can address only");
  EXPECT_EQ(layer(Tensor<float, 2>({3, 8}), {}, context).size(), 24);

  const Folder folder;
  std::filesystem::resize_file(folder.write("large.npy", ""), (std::uintmax_t{1} << 30) + 1);
  EXPECT_REFUSED(npy_shape(folder / "large.npy"), "this platform can map only");
}

}  // namespace
}  // namespace heed::test
