#include "support/support.hpp"

namespace heed::test {
namespace {

std::filesystem::path frozen_cache() { return source_path("tests/releases/cache_1.safetensors"); }

// The file is what make_cache.py writes from docs/files.md, without heed. Never make it again.
TEST(SavedCache, Version1Loads) {
  auto cache = load_cache<std::int8_t>(frozen_cache());
  EXPECT_EQ(cache.capacity(), 4);
  EXPECT_EQ(cache.length(0), 130);
  EXPECT_EQ(cache.length(1), 129);
  EXPECT_EQ(cache.free_tokens(), 5 * 64 - 3 * 64);
  EXPECT_TRUE(equal(cache.values(0), {0, 63, 63.5, 0, 0.5}));
  EXPECT_TRUE(equal(cache.keys(1), {0, 1000, 252, 1000, 254, 1000, 0, 1000}));
  EXPECT_TRUE(equal(attention(Heads({2, 1, 1, 2}), cache, {.window = Window::last(1).and_first(1)}), {0.25, 0}));
  const Folder folder;
  save_cache(folder / "again", cache);
  const auto sum_of = [](const auto& path) { return Checkpoint(path).template read<std::uint64_t, 1>("checksum")(0); };
  EXPECT_EQ(sum_of(folder / "again"), sum_of(frozen_cache()));
}

TEST(SavedCache, AnyChangedByteIsAnErrorOrChangesNothing) {
  const std::string whole = contents(frozen_cache());
  const auto keys = load_cache<std::int8_t>(frozen_cache()).keys();
  const Folder folder;
  Index refusals = 0;
  for (std::size_t at = 0; at < whole.size(); at += at < 800 ? 1 : 37) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    try {
      EXPECT_TRUE(equal(load_cache<std::int8_t>(folder.write("damaged", damaged)).keys(), keys));
      EXPECT_LT(at, 100) << "Only the metadata that is not the cache's may change.";
    } catch (const Error&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 800);
}

TEST(SavedCache, KeepsTheLargestCapacity) {
  const Folder folder;
  save_cache(folder / "cache",
             KvCache<float>({.heads = 1, .features = 1, .capacity = detail::most_elements, .pool_tokens = 64}));
  EXPECT_EQ(load_cache<float>(folder / "cache").capacity(), detail::most_elements);
}

TEST(SavedCache, SaysWhatKindOfFileItIsNot) {
  const Folder folder;
  std::string later = contents(frozen_cache());
  later[later.find("heed_cache_version") + 21] = '2';
  EXPECT_REFUSED(load_cache<std::int8_t>(folder.write("later", later)), "format version '2'");
  EXPECT_REFUSED(load_cache<float>(source_path("tests/fixtures/mixers.safetensors")), "is not a saved cache");
  EXPECT_REFUSED(load_cache<float>(frozen_cache()), "'keys' as 'I8', but F32 was asked for");
  EXPECT_REFUSED(load_cache<std::int8_t>(folder.write("cut", later.substr(0, 2000))), "cut");
}

TEST(SavedCache, StoresSharedPagesOnceAndNoRejectedToken) {
  KvCache<double> cache({.batch = 9, .heads = 1, .features = 1, .capacity = 200});
  cache.append(zeros(100), counting(100), Lengths::packed({0, 100, 100, 100, 100, 100, 100, 100, 100, 100}));
  cache.truncate(70);
  cache.reorder(std::vector(9, 0));
  const Folder folder;
  SafetensorsWriter writer;
  add_cache(writer, cache, "a");
  add_cache(writer, KvCache<Half>({.batch = 0, .heads = 2, .features = 3, .capacity = 1}), "b");
  writer.write(folder / "two");
  const Checkpoint file(folder / "two");
  EXPECT_TRUE(
      equal(file.read<double, 4>("a.values").reshape(-1), concat(arange<double>(70), Tensor<double, 1>({58}), 0)));
  EXPECT_EQ(load_cache<double>(file, "a").free_tokens(), cache.free_tokens());
  EXPECT_EQ(load_cache<Half>(file, "b").features(), 3);
}

}  // namespace
}  // namespace heed::test
