// The files that 0.1.0 wrote still open. Those of later releases are read by the last one's program.
#include "support/support.hpp"

namespace heed::test {
namespace {

std::filesystem::path first_release() { return source_path("tests/releases/0.1.0/files"); }

TEST(Release, ArraysOfEachTypeStillOpen) {
  const Checkpoint file(first_release());
  const Tensor<float, 2> stored({1, 3}, {1, 0, 1});
  for (const std::string type : {"F32", "F64", "F16", "BF16", "I8", "I64", "BOOL"}) {
    EXPECT_EQ(file.dtype(type), type);
    EXPECT_TRUE(equal(file.read<float, 2>(type), stored)) << type;
    EXPECT_TRUE(equal(read_npy<float, 2>(first_release() / (type + ".npy")), stored)) << type;
  }
  EXPECT_EQ(file.names().size(), 21U);
  EXPECT_EQ((file.read<float, 2>("empty").extents()), Extents<2>(0, 3));
  EXPECT_EQ((file.read<float, 0>("scalar")()), 2.5F);
  EXPECT_EQ(file.metadata<std::string>("made by"), "heed 0.1.0");
}

TEST(Release, LayersStillLoadByTheirPrefixes) {
  const Checkpoint file(first_release());
  for (const char* prefix : {"torch", "own.", "torch_without_dot", "own_without_dot"}) {
    // It gives twice the mean of the tokens.
    const auto layer = load_multi_head_attention<float>(file, prefix, {.heads = 1});
    EXPECT_TRUE(equal(layer(Tensor<float, 2>({2, 1}, {1, 2})), {3, 3})) << prefix;
  }
}

}  // namespace
}  // namespace heed::test
