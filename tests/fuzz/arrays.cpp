// libFuzzer's entry for the library's parsers. FORMAT is npy, safetensors, gguf or index. Only heed::Error may come
// out.
#include <heed/io.hpp>

namespace fuzz {

using namespace heed::detail;

template <class T>
void read(const StoredArray& array) {
  if (array.shape.empty()) (void)array.read<T, 0>("fuzz", "it");
  if (array.shape.size() == 1) (void)array.read<T, 1>("fuzz", "it");
  if (array.shape.size() > 1) (void)array.read<T, 3>("fuzz", "it");
}

void read_as_each_kind(const StoredArray& array) {
  if (array.shape.size() == 2) (void)array.read<Eigen::half, 2>("fuzz", "it");
  read<float>(array);
  read<bool>(array);
  read<int>(array);
}

void npy(const InputFile& file) { read_as_each_kind(parse_npy(file)); }

void safetensors(const InputFile& file) {
  for (const auto& [name, array] : parse_safetensors(file).arrays) read_as_each_kind(array);
}

void gguf(const InputFile& file) {
  const StoredFile contents = parse_gguf(file);
  for (const auto& [key, value] : contents.metadata) {
    if (value.kind == StoredValue::Kind::strings) (void)value.read<std::vector<std::string>>("fuzz", key);
    if (value.kind == StoredValue::Kind::numbers) (void)value.read<std::vector<double>>("fuzz", key);
  }
  for (const auto& [name, array] : contents.arrays) {
    if (array.is_readable()) read_as_each_kind(array);
  }
}

void index(const InputFile& file) {
  for (const auto& [shard, names] : parse_shard_index(file)) {
    const std::filesystem::path path =
        (std::filesystem::path("/folder") / path_from_utf8(shard) / "").lexically_normal();
    if (!path.native().starts_with("/folder/")) std::abort();
  }
}

}  // namespace fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    fuzz::FORMAT({"fuzz", "it", std::string(data, size)});
  } catch (const heed::Error&) {
  }
  return 0;
}
