// The GGUF format, versions 2 and 3: typed metadata, a list of the tensors, and then their bytes.
#pragma once

#include <algorithm>
#include <string>
#include <tuple>
#include <vector>

#include "heed/io/stored_file.hpp"
#include "heed/options/number_list.hpp"

namespace heed::detail {

inline bool looks_like_gguf(const InputFile& file) { return file.head().starts_with("GGUF"); }

/// By their numbers, as the `gguf` package 0.19 has them. An empty name is a type that was withdrawn.
inline constexpr std::array<std::string_view, 42> ggml_type_names{
    "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
    "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
    "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0"};

class GgufParser {
 public:
  static constexpr Index max_entries = 1 << 20;  // of the metadata, and of the tensors
  static constexpr Index max_name_bytes = 65535;
  static constexpr Index max_axes = 4;
  static constexpr int max_nesting = 8;

  explicit GgufParser(const InputFile& file) : file_(file) {}

  StoredFile parse() {
    skip(4);
    check_version(number(4));
    const Index tensors = at_most(number(8), max_entries, "tensors");
    const Index keys = at_most(number(8), max_entries, "keys of metadata");
    for (Index i = 0; i < keys; ++i) {
      const std::string key = name();
      if (!contents_.metadata.emplace(key, value(key, number(4))).second)
        file_.refuse({"has the key ", quote(key), " twice"});
    }
    std::vector<Place> places;
    for (Index i = 0; i < tensors; ++i) places.push_back(tensor());
    locate(std::move(places));
    return std::move(contents_);
  }

 private:
  using Kind = StoredValue::Kind;
  using Place = std::tuple<Index, Index, std::string>;  // a tensor's offset in the data, its bytes and its name

  static constexpr std::uint64_t string_type = 8;
  static constexpr std::uint64_t list_type = 9;

  /// Passes over so many things of a size, which the file must still hold, and returns where they start.
  Index skip(std::uint64_t count, Index size = 1) {
    if (count > static_cast<std::uint64_t>((file_.size() - at_) / size)) file_.refuse_as_cut("more for its header");
    return std::exchange(at_, at_ + static_cast<Index>(count) * size);
  }

  /// The next bytes. They last until the next call.
  std::string_view take(std::uint64_t bytes) {
    const Index start = skip(bytes);
    if (at_ > buffered_from_ + std::ssize(buffer_))
      buffer_ = file_.read(buffered_from_ = start, max(at_ - start, min(InputFile::head_bytes, file_.size() - start)));
    return std::string_view(buffer_).substr(to_size(start - buffered_from_), to_size(at_ - start));
  }

  std::uint64_t number(std::uint64_t bytes) { return read_little_endian(take(bytes)); }
  std::string text(std::uint64_t bytes) { return std::string(take(bytes)); }

  std::string name() { return text(static_cast<std::uint64_t>(at_most(number(8), max_name_bytes, "bytes in a name"))); }

  Index at_most(std::uint64_t count, Index limit, const char* what) const {
    if (count > static_cast<std::uint64_t>(limit))
      file_.refuse({"has ", static_cast<double>(count), " ", what, "; the limit is ", limit});
    return static_cast<Index>(count);
  }

  void check_version(std::uint64_t version) const {
    if (version == 2 || version == 3) return;
    if (version != 0 && version % 65536 == 0)
      file_.refuse({"is a big-endian GGUF file; convert it with gguf-convert-endian"});
    file_.refuse({"is GGUF of version ", version, ", but only 2 and 3 are supported"});
  }

  StoredValue value(const std::string& key, std::uint64_t type, int depth = 0) {
    if (type == string_type) return {.kind = Kind::string, .string = text(number(8))};
    if (type != list_type) return {Kind::number, numbers(key, type, 1, false)};
    if (depth == max_nesting) file_.refuse({"has lists nested more than ", max_nesting, " deep in ", quote(key)});
    const std::uint64_t item_type = number(4);
    const std::uint64_t count = number(8);
    if (item_type == list_type) {
      for (std::uint64_t i = 0; i < count; ++i) value(key, list_type, depth + 1);
      return {Kind::lists};
    }
    if (item_type != string_type) return {Kind::numbers, numbers(key, item_type, count, true)};
    const Index start = at_;
    for (std::uint64_t i = 0; i < count; ++i) skip(number(8));
    return {Kind::strings, {.shape = {at_ - start}, .file = &file_, .offset = start}};
  }

  StoredArray numbers(const std::string& key, std::uint64_t type, std::uint64_t count, bool is_list) {
    constexpr std::array<std::string_view, 13> names{"U8",   "I8", "U16", "I16", "U32", "I32", "F32",
                                                     "BOOL", "",   "",    "U64", "I64", "F64"};
    if (type >= names.size()) file_.refuse({"gives ", quote(key), " the unknown type ", type});
    StoredArray array{.file = &file_};
    array.type = find_stored_type(&StoredType::safetensors, names[static_cast<std::size_t>(type)]);
    array.offset = skip(count, array.bytes_of(1));
    if (is_list) array.shape = {static_cast<Index>(count)};
    return array;
  }

  Place tensor() {
    const std::string label = name();
    StoredArray array{.file = &file_};
    array.shape.resize(to_size(at_most(number(4), max_axes, "axes in a tensor")));
    for (Index& extent : array.shape) extent = at_most(number(8), largest_position, "elements along an axis");
    std::reverse(array.shape.begin(), array.shape.end());  // The file gives the last axis first.
    const auto type = static_cast<std::size_t>(number(4));
    const bool known = type < ggml_type_names.size() && !ggml_type_names[type].empty();
    array.type_name = known ? ggml_type_names[type] : join({"ggml type ", type});
    array.encoding = find_encoding(ggml_encodings, array.type_name);
    if (array.type_name == "F32" || array.type_name == "F16" || array.type_name == "BF16")
      array.type = find_stored_type(&StoredType::safetensors, array.type_name);
    if (array.encoding != nullptr && (array.shape.empty() || array.shape.back() % array.encoding->values != 0)) {
      file_.refuse({"gives ", quote(label), " the shape ", std::span<const Index>(array.shape), ", but a row of ",
                    array.type_name, " is whole blocks of ", array.encoding->values});
    }
    const Index bytes = array.is_readable() ? array.bytes() : 0;
    if (!contents_.arrays.emplace(label, std::move(array)).second)
      file_.refuse({"has the tensor ", quote(label), " twice"});
    return {at_most(number(8), most_bytes, "bytes before a tensor"), bytes, label};
  }

  Index alignment() const {
    const auto found = contents_.metadata.find("general.alignment");
    if (found == contents_.metadata.end()) return 32;
    const auto bytes = found->second.read<std::uint32_t>(file_.function, "general.alignment in " + file_.name);
    if (!std::has_single_bit(bytes)) file_.refuse({"has an alignment of ", bytes, ", which is not a power of two"});
    return at_most(bytes, most_bytes, "bytes of alignment");
  }

  void locate(std::vector<Place> places) {
    const Index step = alignment();
    const Index start = round_up(at_, step);
    std::sort(places.begin(), places.end());
    Index covered = 0;
    for (const auto& [offset, bytes, label] : places) {
      if (offset % step != 0)
        file_.refuse({"has ", quote(label), " at byte ", offset, " of its data, which is not a multiple of ", step});
      if (offset < covered)
        file_.refuse({"has ", quote(label), " start at byte ", offset, " of its data, inside another tensor"});
      covered = offset + bytes;
      if (covered > file_.size() - start)
        file_.refuse_as_cut(join({"at least ", std::int64_t{start} + covered, " for ", quote(label)}));
      contents_.arrays.at(label).offset = start + offset;
    }
  }

  const InputFile& file_;
  Index at_ = 0;
  std::string buffer_;
  Index buffered_from_ = 0;
  StoredFile contents_;
};

inline StoredFile parse_gguf(const InputFile& file) {
  if (!looks_like_gguf(file)) {
    file.refuse_impostors("GGUF");
    file.refuse({"is not a GGUF file"});
  }
  return GgufParser(file).parse();
}

}  // namespace heed::detail
