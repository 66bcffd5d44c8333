// GGUF and FP8, on the files of fixtures/make_gguf.py.
#include "support/support.hpp"

namespace heed::test {
namespace {

std::filesystem::path gguf_path(const std::string& name) { return source_path("tests/fixtures/gguf/" + name); }
Tensor<float, 2> from_gguf_package(const std::string& name) { return fixture("gguf/expected").read<float, 2>(name); }
const std::string first_part = "llama-00001-of-00002.gguf";

TEST(Gguf, ReadsEachTypeAsTheGgufPackageDoes) {
  const Checkpoint file(gguf_path("types.gguf"));
  for (const std::string type : {"F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K"}) {
    EXPECT_EQ(file.dtype(type + ".weight"), type);
    // A fused multiply-add may round a type that has an offset differently.
    EXPECT_TRUE(close(file.read<float, 2>(type + ".weight"), from_gguf_package(type), 0x1p-23)) << type;
    EXPECT_TRUE(close(load_linear<float>(file, type).weight(), from_gguf_package(type), 0x1p-23)) << type;
  }
  EXPECT_EQ(file.shape("Q2_K.weight"), (std::vector<Index>{2, 512}));
  EXPECT_REFUSED((file.read<float, 2>("Q2_K.weight")), "has the type 'Q2_K'");
  EXPECT_REFUSED(load_linear<Q8>(file, "Q2_K"), "has the type 'Q2_K'");
}

TEST(Gguf, BlocksKeepTheirValues) {
  const Checkpoint file(gguf_path("types.gguf"));
  EXPECT_TRUE(equal(load_linear<Q4>(file, "Q4_0").weight(), from_gguf_package("Q4_0")));
  for (const char* type : {"Q4_0", "Q5_0", "Q8_0"})
    EXPECT_TRUE(equal(load_linear<Q8>(file, type).weight(), from_gguf_package(type))) << type;
  EXPECT_TRUE(
      close(load_linear<Q16>(file, "Q8_0").weight(), from_gguf_package("Q8_0"), 2.2e-4));  // sqrt(384) / 46,300 / 2
  for (const char* type : {"Q8_0", "Q6_K", "F16"})
    EXPECT_TRUE(equal(load_linear<Q4>(file, type).weight(), Linear<Q4>(from_gguf_package(type)).weight())) << type;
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

  const char* advice = "give .rope = Rope(8, Pairing::interleaved, {.base = 100})";
  EXPECT_REFUSED(load_multi_head_attention<Q4>(file, "blk.0", options(Pairing::half_split)), advice);
  EXPECT_REFUSED(load_multi_head_attention<Q4>(file, "blk.0", {.heads = 4}), advice);
  EXPECT_REFUSED(load_multi_head_attention<Q4>(file, "blk.0", options(Pairing::interleaved, 2)), "with 4 heads");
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

/// A GGUF file of float tensors, with 2 heads of 8 features in its block 0.
class SmallModel {
 public:
  explicit SmallModel(const std::string& architecture) {
    add_text("general.architecture", architecture);
    Random random(1);
    for (const char* name : {"q", "k", "v", "output"})
      add_tensor(detail::join({"blk.0.attn_", name, ".weight"}), random.normal<float, 2>({16, 16}));
  }

  void add_text(const std::string& key, const std::string& text) { add_key(key, 8, gguf_string(text)); }
  void add_number(const std::string& key, float x) {
    add_key(key, 6, detail::little_endian(std::bit_cast<std::uint32_t>(x), 4));
  }

  template <int Rank>
  void add_tensor(const std::string& name, const Tensor<float, Rank>& x) {
    table_ += gguf_string(name) + detail::little_endian(Rank, 4);
    for (int axis = Rank; axis-- > 0;) table_ += detail::little_endian(detail::to_size(x.extent(axis)), 8);
    table_ += detail::little_endian(0, 4) + detail::little_endian(data_.size(), 8);
    data_ += padded(detail::stored_bytes(x.view()));
    ++tensors_;
  }

  Checkpoint open() const {
    return Checkpoint(folder_.write("a.gguf", padded(gguf_header(tensors_, keys_) + metadata_ + table_) + data_));
  }
  auto load(LayerOptions options) const {
    options.heads = 2;
    return load_multi_head_attention<float>(open(), "blk.0", options);
  }

 private:
  static std::string padded(const std::string& bytes) { return bytes + std::string(-bytes.size() % 32, '\0'); }

  void add_key(const std::string& key, std::uint64_t type, const std::string& value) {
    metadata_ += gguf_string(key) + detail::little_endian(type, 4) + value;
    ++keys_;
  }

  Folder folder_;
  std::string metadata_, table_, data_;
  std::uint64_t keys_ = 0, tensors_ = 0;
};

TEST(Gguf, AQwenLayerIsItsTwinFromHuggingFace) {
  SmallModel model("qwen3");
  model.add_tensor("blk.0.attn_q_norm.weight", Random(2).normal<float, 1>({8}));
  model.add_tensor("blk.0.attn_k_norm.weight", Random(3).normal<float, 1>({8}));
  SafetensorsWriter twin;
  const Folder folder;
  for (const std::string name : {"q", "k", "v", "output"}) {
    twin.add("a." + name.substr(0, 1) + "_proj.weight", model.open().read<float, 2>("blk.0.attn_" + name + ".weight"));
  }
  for (const std::string name : {"q_norm.weight", "k_norm.weight"})
    twin.add("a." + name, model.open().read<float, 1>("blk.0.attn_" + name));
  twin.write(folder / "a.safetensors");
  const LayerOptions options{.heads = 2, .rope = Rope(8, Pairing::half_split), .qk_norm = QkNorm::rms(1e-6)};
  const auto x = Random(4).normal<float, 2>({5, 16});
  EXPECT_TRUE(
      equal(model.load(options)(x), load_multi_head_attention<float>(Checkpoint(folder.path()), "a", options)(x)));
  EXPECT_REFUSED(model.load({.rope = options.rope}), "needs .qk_norm");
  EXPECT_REFUSED(model.load({.rope = Rope(8, Pairing::interleaved)}),
                 "half a head on; give .rope = Rope(8, Pairing::half_split");
}

TEST(Gguf, RefusesOptionsThatTheFileContradicts) {
  const auto rope = [](const RopeOptions& options) {
    return LayerOptions{.rope = Rope(8, Pairing::interleaved, options)};
  };
  SmallModel llama("llama");
  llama.add_number("llama.rope.freq_base", 5e5F);
  llama.add_number("llama.rope.dimension_count", 6);
  EXPECT_NO_THROW(llama.load(rope({.base = 5e5, .width = 6})));
  EXPECT_REFUSED(llama.load(rope({.base = 5e5})), "rotates 6 features, and not 8");
  EXPECT_REFUSED(llama.load(rope({.width = 6})), "rotary base is 500000");
  llama.add_text("llama.rope.scaling.type", "linear");
  EXPECT_REFUSED(llama.load(rope({.base = 5e5, .width = 6})), "the rotary scaling 'linear'");
  EXPECT_NO_THROW(llama.load(rope({.base = 5e5, .width = 6, .scaling = LinearScaling{2}})));
  llama.add_tensor("rope_freqs.weight", Random(2).normal<float, 1>({3}));
  EXPECT_REFUSED(llama.load(rope({.base = 5e5, .width = 6})), "'rope_freqs.weight'");

  SmallModel gemma("gemma3");
  gemma.add_number("gemma3.rope.freq_base", 1e6F);  // of its global layers only
  gemma.add_number("gemma3.attn_logit_softcapping", 50);
  const Rope local(8, Pairing::half_split);
  EXPECT_NO_THROW(gemma.load({.rope = local, .softcap = 50}));
  EXPECT_REFUSED(gemma.load({.rope = local}), "give .softcap = 50");
  EXPECT_REFUSED(gemma.load({.rope = local, .qk_norm = QkNorm::rms_one_plus(1e-6), .softcap = 50}),
                 "already have the 1");
  gemma.add_tensor("empty.weight", Tensor<float, 2>({Index{1} << 28, 0}));
  EXPECT_REFUSED(load_linear<Q8>(gemma.open(), "empty"), "so it has no weights");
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
