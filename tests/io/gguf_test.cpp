// GGUF and FP8, on the files of fixtures/make_gguf.py.
#include "support/support.hpp"

namespace heed::test {
namespace {

std::filesystem::path gguf_path(const std::string& name) { return source_path("tests/fixtures/gguf/" + name); }
Tensor<float, 2> from_gguf_package(const std::string& name) { return fixture("gguf/expected").read<float, 2>(name); }
const std::string first_part = "llama-00001-of-00002.gguf";

TEST(Gguf, ReadsEachTypeAsTheGgufPackageDoes) {
  const Checkpoint file(gguf_path("types.gguf"));
  for (const std::string type : {"F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "Q5_1",
                                 "Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS"}) {
    EXPECT_EQ(file.dtype(type + ".weight"), type);
    // A fused multiply-add may round a type that has an offset differently.
    EXPECT_TRUE(close(file.read<float, 2>(type + ".weight"), from_gguf_package(type), 0x1p-23)) << type;
    EXPECT_TRUE(close(load_linear<float>(file, type).weight(), from_gguf_package(type), 0x1p-23)) << type;
  }
  EXPECT_EQ(file.shape("IQ2_S.weight"), (std::vector<Index>{2, 512}));
  EXPECT_REFUSED((file.read<float, 2>("IQ2_S.weight")), "has the type 'IQ2_S'");
  EXPECT_REFUSED(load_linear<Q8>(file, "IQ2_S"), "has the type 'IQ2_S'");
}

TEST(Gguf, BlocksKeepTheirValues) {
  const Checkpoint file(gguf_path("types.gguf"));
  EXPECT_TRUE(equal(load_linear<Q4>(file, "Q4_0").weight(), from_gguf_package("Q4_0")));
  for (const char* type : {"Q4_0", "Q5_0", "Q8_0", "IQ4_NL"})
    EXPECT_TRUE(equal(load_linear<Q8>(file, type).weight(), from_gguf_package(type))) << type;
  EXPECT_TRUE(
      close(load_linear<Q16>(file, "Q8_0").weight(), from_gguf_package("Q8_0"), 2.2e-4));  // sqrt(384) / 46,300 / 2
  const auto x = randn<float>({8, 64}, 1);  // Saved as floats and loaded again, they multiply to the same bits.
  for (const char* type : {"Q4_0", "Q5_0", "IQ4_NL"})
    EXPECT_TRUE(equal(Linear<Q8>(from_gguf_package(type))(x), load_linear<Q8>(file, type)(x))) << type;
  EXPECT_TRUE(equal(load_linear<Q4>(file, "F16").weight(), Linear<Q4>(from_gguf_package("F16")).weight()));
  for (const std::string type : {"Q8_0", "Q4_1", "Q4_K", "IQ4_XS"}) {
    EXPECT_REFUSED(load_linear<Q4>(file, type),
                   "is " + type + ", which Q4 would round a second time, to a worse model; load it as Q8");
    EXPECT_TRUE(close(load_linear<Q8>(file, type).weight(), from_gguf_package(type), 1.0 / 128)) << type;
  }
}

TEST(Gguf, GivesItsMetadata) {
  const Checkpoint file(gguf_path("types.gguf"));
  EXPECT_EQ(file.metadata<int>("small"), -5);
  EXPECT_EQ(file.metadata<std::int64_t>("large"), std::int64_t{1} << 40);
  EXPECT_EQ(file.metadata<double>("fraction"), 0.25);
  EXPECT_TRUE(file.metadata<bool>("flag"));
  EXPECT_EQ(file.metadata<std::string>("text"), "café");
  EXPECT_EQ(file.metadata<std::vector<int>>("numbers"), (std::vector{1, -2, 3}));
  EXPECT_EQ(file.metadata<std::vector<std::string>>("words"), (std::vector<std::string>{"a", "", "bank"}));
  EXPECT_EQ(file.metadata_keys().size(), 10U);
  EXPECT_REFUSED(file.metadata<int>("large"), "holds only whole numbers from -2147483648 to 2147483647");
  EXPECT_REFUSED(file.metadata<int>("text"), "is a string, but a number was asked for");
  EXPECT_REFUSED(file.metadata<std::vector<int>>("nested"), "is a list of lists");
  EXPECT_REFUSED(file.metadata<int>("smal"), "the nearest names are 'small'");
}

TEST(Gguf, ALlamaLayerMatchesTransformersOnlyWithInterleavedPairs) {
  const Checkpoint file(gguf_path(first_part));
  const auto options = [](Pairing pairing, Index heads = 4) {
    return LayerOptions{.heads = heads, .rope = Rope(32 / heads, pairing, {.base = 100})};
  };
  const auto x = from_gguf_package("x");
  const auto layer = load_multi_head_attention<float>(file, "blk.0", options(Pairing::interleaved));
  EXPECT_TRUE(close(layer(x, {.causal = true}), from_gguf_package("out"), rounding<float>));
  const auto packed = load_multi_head_attention<Q4>(file, "blk.0", options(Pairing::interleaved));
  EXPECT_TRUE(equal(packed.key().weight(), layer.key().weight()));
  // Each of three products in turn rounds its inputs by up to 1 / 254.
  EXPECT_TRUE(close(packed(x, {.causal = true}), from_gguf_package("out"), 3.0 / 254));

  EXPECT_TRUE(equal(load_multi_head_attention<Q4>(file, "blk.0")(x), packed(x)));
  EXPECT_REFUSED(load_multi_head_attention<Q4>(file, "blk.0", options(Pairing::half_split)), "leave out .rope");
  EXPECT_REFUSED(load_multi_head_attention<Q4>(file, "blk.0", options(Pairing::interleaved, 2)), "has heads 4");
}

TEST(Gguf, FindsTheOtherPartsOfASplitModel) {
  const Folder folder;
  copy(gguf_path(first_part), folder.path());
  EXPECT_REFUSED(Checkpoint(folder.path()), "llama-00002-of-00002.gguf' does not exist");
  copy(gguf_path("llama-00002-of-00002.gguf"), folder.path());
  EXPECT_EQ(Checkpoint(folder.path()).names().size(), 11U);
  EXPECT_REFUSED(Checkpoint(folder / "llama-00002-of-00002.gguf"), "open the first");
}

std::string gguf_string(const std::string& text) { return detail::little_endian(text.size(), 8) + text; }

std::string gguf_header(std::uint64_t tensors, std::uint64_t keys, std::uint64_t version = 3) {
  return "GGUF" + detail::little_endian(version, 4) + detail::little_endian(tensors, 8) +
         detail::little_endian(keys, 8);
}

/// One row.
std::string gguf_tensor(const std::string& name, std::uint64_t columns, std::uint64_t type, std::uint64_t offset) {
  using detail::little_endian;
  return gguf_string(name) + little_endian(2, 4) + little_endian(columns, 8) + little_endian(1, 8) +
         little_endian(type, 4) + little_endian(offset, 8);
}

TEST(Gguf, RefusesDamageAndWhatIsPastItsLimits) {
  using detail::little_endian;
  const Folder folder;
  const auto open = [&](const std::string& bytes) { return Checkpoint(folder.write("a.gguf", bytes)); };
  const std::string whole = contents(gguf_path("types.gguf"));
  for (std::size_t size = 4; size < whole.size() - 64; size += size < 900 ? 7 : 301)
    EXPECT_REFUSED(open(whole.substr(0, size)), "is cut short");
  EXPECT_REFUSED(open("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_REFUSED(open("some other text"), "is not a GGUF file");
  EXPECT_REFUSED(open(gguf_header(0, 0, 4)), "version 4");
  EXPECT_REFUSED(open(gguf_header(0, 0, 3 << 24)), "big-endian");
  EXPECT_REFUSED(open(gguf_header(1 << 21, 0)), "tensors; the limit is 1048576");
  EXPECT_REFUSED(open(gguf_header(0, 1) + little_endian(1 << 16, 8)), "the limit is 65535");
  const std::string key = gguf_header(0, 1) + gguf_string("a");
  EXPECT_REFUSED(open(key + little_endian(13, 4)), "the unknown type 13");
  EXPECT_REFUSED(open(key + little_endian(9, 4) + little_endian(10, 4) + little_endian(1ULL << 61, 8)), "is cut short");
  std::string nested = key + little_endian(9, 4);
  for (int depth = 0; depth < 9; ++depth) nested += little_endian(9, 4) + little_endian(1, 8);
  EXPECT_REFUSED(open(nested), "nested more than 8 deep");

  const std::string data(200, '\xFF');
  const std::string two = gguf_header(2, 0) + gguf_tensor("a.weight", 32, 8, 0);
  EXPECT_REFUSED(open(two + gguf_tensor("b", 33, 8, 64) + data), "whole blocks of 32");
  EXPECT_REFUSED(open(two + gguf_tensor("b", 1, 0, 32) + data), "inside another tensor");
  EXPECT_REFUSED(open(two + gguf_tensor("b", 1, 0, 68) + data), "not a multiple of 32");
  EXPECT_REFUSED(open(two + gguf_tensor("a.weight", 1, 0, 64) + data), "'a.weight' twice");
  const Checkpoint future = open(two + gguf_tensor("b", 1, 999, 64) + data);
  EXPECT_EQ(future.dtype("b"), "ggml type 999");
  EXPECT_REFUSED(load_linear<Q8>(future, "a"), "'a.weight' has a scale of");
}

TEST(Gguf, IsNotTakenForSafetensorsWhenItsNinthByteIsABrace) {
  std::string bytes = gguf_header('{', 0);
  for (std::uint64_t i = 0; i < '{'; ++i) bytes += gguf_tensor(std::to_string(i), 8, 0, 32 * i);
  const Folder folder;
  EXPECT_EQ(Checkpoint(folder.write("a.gguf", bytes + std::string(4000, '\0'))).names().size(), 123U);
}

TEST(Gguf, AWeightOfOneRowMayLackThatAxisAndOneOfNoneIsRefused) {
  using detail::little_endian;
  const Folder folder;
  const auto with_shape = [&](const std::string& shape) {
    const std::string header =
        gguf_header(1, 0) + gguf_string("a.weight") + shape + little_endian(0, 4) + little_endian(0, 8);
    const Tensor<float, 1> values({2}, {1, 2});
    return Checkpoint(
        folder.write("a.gguf", header + std::string(-header.size() % 32, '\0') + detail::stored_bytes(values.view())));
  };
  EXPECT_TRUE(equal(load_linear<float>(with_shape(little_endian(1, 4) + little_endian(2, 8)), "a").weight(),
                    Tensor<float, 2>({1, 2}, {1, 2})));
  EXPECT_REFUSED(
      load_linear<Q8>(with_shape(little_endian(2, 4) + little_endian(0, 8) + little_endian(1 << 28, 8)), "a"),
      "so it has no weights");
}

TEST(Checkpoint, ReadsEveryFp8CodeAsPyTorchDoes) {
  const Checkpoint& file = fixture("gguf/expected");
  for (const std::string type : {"F8_E4M3", "F8_E5M2"}) {
    EXPECT_EQ(file.dtype(type), type);
    EXPECT_TRUE(equal(file.read<float, 1>(type), file.read<float, 1>(type + ".floats"))) << type;
  }
}

TEST(LoadLinear, ReadsALargeWeightInPiecesAndRefusesWhatItWouldNotUse) {
  const Folder folder;
  auto weight = Random(1).normal<float, 2>({300, 1100});
  const auto bias = Random(2).normal<float, 1>({300});
  const auto saved = [&](const char* other) {
    SafetensorsWriter().add("a.weight", weight).add("a.bias", bias).add(other, bias).write(folder / "a.safetensors");
    return Checkpoint(folder.path());
  };
  EXPECT_TRUE(equal(load_linear<float>(saved("b"), "a").weight(), weight));
  EXPECT_TRUE(equal(load_linear<Q4>(saved("b"), "a").weight(), Linear<Q4>(weight).weight()));
  EXPECT_TRUE(equal(load_linear<Q4>(saved("b"), "a").bias(), bias));
  EXPECT_REFUSED(load_linear<float>(saved("a.weight_scale"), "a"), "'a.weight_scale' lies under the prefix");
  weight(290, 7) = inf;
  EXPECT_REFUSED(load_linear<Q8>(saved("b"), "a"), "'a.weight' holds inf at [290, 7]");
}

}  // namespace
}  // namespace heed::test
