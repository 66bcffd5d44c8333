// Tiny GGUF models against llama.cpp, from tests/fixtures/make_gguf_models.py.
#include <heed/models.hpp>

#include "support/support.hpp"

namespace heed::test {
namespace {

std::filesystem::path gguf_model(const std::string& name) {
  return source_path("tests/fixtures/gguf/models/" + name + ".gguf");
}

TEST(GgufModels, MatchLlamaCpp) {
  const Checkpoint& expected = fixture("gguf/models/expected");
  const auto ids = expected.read<int, 1>("ids");
  for (const std::string& name :
       detail::words_of("llama qwen2 qwen3 gemma gemma2 gemma3 phi3 smollm3 granite gpt2 gptneox")) {
    const auto model = load_decoder<float>(Checkpoint(gguf_model(name)), {.context = 64});
    // ggml looks GELU up in a table of halves.
    const bool has_gelu = model.body.layers[0].feed_forward().activation() != Activation::silu;
    EXPECT_TRUE(close(model(ids), expected.read<float, 2>(name), has_gelu ? 0x1p-10 : 2e-5)) << name;
  }
}

TEST(GgufModels, LayersTakeTheirSettingsFromTheFile) {
  const Checkpoint gemma(gguf_model("gemma3"));
  const auto local = load_multi_head_attention<float>(gemma, "blk.0").options();
  const auto global = load_transformer_layer<float>(gemma, "blk.5").attention().options();
  EXPECT_TRUE(close(Rope(*local.rope).frequencies(), {1, 0.01}, 1e-12));
  EXPECT_TRUE(close(Rope(*global.rope).frequencies(), {1 / 3.0, 1 / std::sqrt(50.0) / 3}, 1e-12));
  const auto with = [](const char* name, Pairing pairing) {
    return load_multi_head_attention<float>(Checkpoint(gguf_model(name)), "blk.0",
                                            {.rope = Rope(4, pairing, {.base = 50})});
  };
  EXPECT_REFUSED(with("llama", Pairing::interleaved), "rope.frequencies");
  EXPECT_REFUSED(with("granite", Pairing::half_split), "rope.pairing");
  EXPECT_NO_THROW(with("granite", Pairing::interleaved));
}

TEST(GgufModels, RefuseAnArchitectureOrAKeyThatIsNotKnown) {
  const Folder folder;
  const auto edited = [&](const std::string& from, const std::string& to) {
    std::string bytes = contents(gguf_model("qwen3"));
    for (std::size_t at = 0; (at = bytes.find(from, at)) != std::string::npos;) bytes.replace(at, to.size(), to);
    return Checkpoint(folder.write("a.gguf", bytes));
  };
  EXPECT_REFUSED(load_decoder<float>(edited("qwen3", "olmo2")), "is 'olmo2', but heed does not know");
  EXPECT_TRUE(equal(load_decoder<float>(edited("qwen3", "olmo2"), {.family = Family::qwen3})({1, 2}),
                    load_decoder<float>(Checkpoint(gguf_model("qwen3")))({1, 2})));
  EXPECT_REFUSED(load_decoder<float>(edited("feed_forward_length", "attention.clamp_kqv")),
                 "'attention.clamp_kqv', which heed cannot follow");
  EXPECT_REFUSED(load_decoder<float>(edited("attention.layer_norm_rms_epsilon", "attention.sliding_window_pattern")),
                 "sliding_window_pattern");
  std::string gemma = contents(gguf_model("gemma3"));  // Its heads, which follow their key and its type, become 0.
  gemma[gemma.find("attention.head_count") + 24] = 0;
  EXPECT_REFUSED(load_decoder<float>(Checkpoint(folder.write("a.gguf", gemma))), "attention.head_count in");
}

}  // namespace
}  // namespace heed::test
