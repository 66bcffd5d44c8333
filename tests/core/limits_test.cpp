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
  EXPECT_REFUSED(npy_shape(folder / "large.npy"), "this platform can address only");
}

TEST(Limits, On32BitsAFileSaysWhatIsTooLarge) {
  if (sizeof(Index) > 4) GTEST_SKIP() << "An Index has 64 bits here";
  const Folder folder;
  const auto write = [&](const std::string& entries) {
    const std::string header = R"({"small":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"large":)" + entries + "}";
    return folder.write("model.safetensors", safetensors(header, "\7"));
  };
  EXPECT_REFUSED(Checkpoint(write(R"({"dtype":"F32","shape":[1],"data_offsets":[2147483643,2147483647]})")),
                 "is cut short");
  EXPECT_REFUSED(Checkpoint(write(R"({"dtype":"X","shape":[8589934592],"data_offsets":[1,1]})")),
                 "8589934592 in shape of 'large'");
  EXPECT_REFUSED(Checkpoint(write(R"({"dtype":"F64","shape":[65536,65536],"data_offsets":[1,1]})")),
                 "[65536, 65536], which is more than this platform");

  const auto path = write(R"({"dtype":"U8","shape":[134217728],"data_offsets":[1,134217729]})");
  std::filesystem::resize_file(path, file_size(path) + 134217728);
  const Checkpoint file(path);
  EXPECT_TRUE(equal(file.read<float, 1>("small"), {7}));
  EXPECT_REFUSED((file.read<float, 1>("large")), "more than memory can address");

  const std::string header = "{'descr':'<f4','fortran_order':False,'shape':(4294967297,)}";
  const std::string start = std::string("\x93NUMPY\1") + '\0' + static_cast<char>(header.size()) + '\0';
  EXPECT_REFUSED(npy_shape(folder.write("long.npy", start + header)), "more than this platform can address");
}

TEST(Limits, On32BitsAPatternMayHaveMoreSitesThanAnArray) {
  if (sizeof(Index) > 4) GTEST_SKIP() << "An Index has 64 bits here";
  constexpr Index tokens = 12'000;
  const Pattern first({1, 1, tokens, tokens}, [](Site site) { return site.key == 0; });
  const auto ones = repeated({1, 1, tokens, 1});
  EXPECT_EQ(attention(ones, ones, arange<float>(tokens).reshape(1, 1, -1, 1) + 5, {.keep = first})(0, 0, 11'999, 0), 5);
}

}  // namespace
}  // namespace heed::test
