// libFuzzer's entry for saved caches. Random bytes would never get past the checksum, so they fill in the numbers of a
// file whose checksum is right. Only heed::Error may come out, and a cache that loads must be fit to use.
#include <fuzzer/FuzzedDataProvider.h>
#include <unistd.h>

#include <heed/io.hpp>

namespace fuzz {

using heed::Index;
using heed::Tensor;
using heed::detail::Numbers;

/// They are small, since a file may ask for a pool of any size. They are 0 once the bytes run out, and seldom -1.
Numbers numbers(FuzzedDataProvider& bytes, Index count, int largest) {
  Numbers result({count});
  for (std::int64_t& number : result) number = (bytes.ConsumeIntegralInRange(0, largest) + 1) % (largest + 1) - 1;
  return result;
}

void write_file(const std::filesystem::path& path, FuzzedDataProvider& bytes) {
  heed::SafetensorsWriter writer;
  heed::detail::Checksum checksum;
  const auto add = [&](const char* name, const auto& array) {
    checksum.add(array.extents(), heed::detail::stored_bytes(heed::view(array)));
    writer.add(name, array);
  };
  const Index batch = bytes.ConsumeIntegralInRange(1, 3);
  const Index pages = bytes.ConsumeIntegralInRange(0, 6);
  add("options", numbers(bytes, 7, 500));
  add("lengths", numbers(bytes, batch, 1000));
  add("oldest", numbers(bytes, batch, 1000));
  add("tables", numbers(bytes, bytes.ConsumeIntegralInRange(0, 12), 6));
  for (const char* name : {"keys", "values"}) add(name, Tensor<float, 4>({pages, 1, 64, 1}));
  writer.add("checksum", Tensor<std::uint64_t, 1>({1}, {checksum.value}));
  writer.add_metadata(heed::detail::cache_version_key, heed::detail::cache_version).write(path);
}

void change(heed::KvCache<float>& cache, FuzzedDataProvider& bytes) {
  const auto sequence = [&] { return bytes.ConsumeIntegralInRange<Index>(0, cache.batch() - 1); };
  const Index from = sequence();
  const Index count = bytes.ConsumeIntegralInRange(0, 200);
  const Tensor<float, 4> tokens({cache.batch(), 1, count, 1});
  switch (bytes.ConsumeIntegralInRange(0, 2)) {
    case 0:
      return cache.append(tokens, tokens);
    case 1:
      return cache.truncate_sequence(from, cache.length(from) - count);
    default:
      return cache.fork(from, sequence());
  }
}

/// Whether the work was done, and not refused.
template <class Work>
bool succeeds(const Work& work) {
  try {
    work();
    return true;
  } catch (const heed::Error&) {
    return false;
  }
}

}  // namespace fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto path = std::filesystem::temp_directory_path() / ("heed-fuzz-" + std::to_string(getpid()));
  FuzzedDataProvider bytes(data, size);
  fuzz::write_file(path, bytes);
  std::optional<heed::KvCache<float>> cache;
  if (fuzz::succeeds([&] { cache = heed::load_cache<float>(path); })) {
    for (int step = 0; step < 8; ++step) fuzz::succeeds([&] { fuzz::change(*cache, bytes); });
    heed::save_cache(path, *cache);
    const auto again = heed::load_cache<float>(path);  // What heed wrote may not be refused.
    for (heed::Index b = 0; b < again.batch(); ++b) {
      if (again.keys(b).extents() != cache->keys(b).extents()) std::abort();
    }
  }
  std::filesystem::remove(path);
  return 0;
}
