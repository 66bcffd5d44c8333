// The safetensors format: the length of a JSON header, the header, and then each tensor's bytes.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "heed/core/all_or_nothing.hpp"
#include "heed/core/move_guard.hpp"
#include "heed/io/json.hpp"
#include "heed/io/output_file.hpp"
#include "heed/io/stored_file.hpp"

namespace heed {
namespace detail {

/// Where each tensor starts and ends in the data, and its name.
using ByteRanges = std::vector<std::tuple<Index, Index, std::string_view>>;

inline StoredArray parse_entry(const InputFile& file, Index data_start, const std::string& name, const Json& entry,
                               ByteRanges& ranges) {
  if (!member(entry, "dtype").is_string()) file.refuse({"gives no dtype for ", quote(name)});
  StoredArray array{.file = &file};
  array.type_name = member(entry, "dtype").get<std::string>();
  array.type = find_stored_type(&StoredType::safetensors, array.type_name);
  array.encoding = find_encoding(fp8_encodings, array.type_name);
  array.shape = whole_numbers(file, quote(name), entry, "shape");
  const std::vector<Index> offsets = whole_numbers(file, quote(name), entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    file.refuse(
        {"gives ", quote(name), " the data_offsets ", std::span(offsets), ", which are not a start and an end"});
  if (array.is_readable() && offsets[1] - offsets[0] != array.bytes()) {
    file.refuse({"gives ", quote(name), " ", offsets[1] - offsets[0], " bytes, but ", array.type_name, " ",
                 std::span<const Index>(array.shape), " takes ", array.bytes()});
  }
  if (offsets[1] > file.size() - data_start)
    file.refuse_as_cut(join({"at least ", std::int64_t{data_start} + offsets[1], " for ", quote(name)}));
  array.offset = data_start + offsets[0];
  ranges.emplace_back(offsets[0], offsets[1], name);
  return array;
}

/// The format has each byte of the data belong to exactly one tensor, so that a file can hide nothing.
inline void check_coverage(const InputFile& file, ByteRanges ranges, Index data_bytes) {
  std::sort(ranges.begin(), ranges.end());
  Index covered = 0;
  for (const auto& [begin, end, name] : ranges) {
    if (begin < covered)
      file.refuse({"has ", quote(name), " start at byte ", begin, " of its data, inside another tensor"});
    if (begin > covered) file.refuse({"has a gap of ", begin - covered, " bytes before ", quote(name)});
    covered = end;
  }
  if (covered < data_bytes) file.refuse({"has ", data_bytes - covered, " bytes after its last tensor"});
}

inline std::map<std::string, StoredValue> parse_metadata(const InputFile& file, const Json& metadata) {
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (!metadata.is_null() && !(metadata.is_object() && std::all_of(metadata.begin(), metadata.end(), is_string)))
    file.refuse({"has __metadata__ that is not a map of strings"});
  std::map<std::string, StoredValue> values;
  for (auto entry = metadata.begin(); entry != metadata.end(); ++entry)
    values.emplace(entry.key(), StoredValue{.kind = StoredValue::Kind::string, .string = entry->get<std::string>()});
  return values;
}

/// A header's length can begin with any bytes, but its text begins with a brace.
inline bool looks_like_safetensors(const InputFile& file) {
  return file.size() > 8 && file.head()[8] == '{' && file.head().substr(5, 3) == std::string_view("\0\0\0", 3);
}

inline StoredFile parse_safetensors(const InputFile& file) {
  if (!looks_like_safetensors(file)) {
    file.refuse_impostors("safetensors");
    if (file.size() <= 8) file.refuse_as_cut("more");
    file.refuse({file.head().starts_with("\x93NUMPY") ? "is a .npy file; read it with read_npy"
                                                      : "is not a safetensors file, a shard index or GGUF"});
  }
  const auto length = to_index(read_little_endian(file.head().substr(0, 8)));
  if (length > max_json_bytes) file.refuse({"has a header of ", length, " bytes; the limit is ", max_json_bytes});
  if (8 + length > file.size()) file.refuse_as_cut(join({"over ", 8 + length}));
  const Json header = parse_object(file, 8, length, RepeatedKeys::refuse);
  StoredFile contents{{}, parse_metadata(file, member(header, "__metadata__"))};
  ByteRanges ranges;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() != "__metadata__")
      contents.arrays.emplace(entry.key(), parse_entry(file, 8 + length, entry.key(), entry.value(), ranges));
  }
  check_coverage(file, std::move(ranges), file.size() - 8 - length);
  return contents;
}

}  // namespace detail

/// Collects copies of named arrays, and writes them as one safetensors file.
///
/// Errors: a name that was added before; a file that cannot be written.
///
/// Use: heed::SafetensorsWriter().add("x", x).write("x.safetensors");
class SafetensorsWriter {
 public:
  /// Copies an array, in its own element type.
  template <Dense A>
  SafetensorsWriter& add(const std::string& name, const A& array) {
    check_text(name);
    if (name == "__metadata__" || private_.entries.contains(name))
      detail::fail("SafetensorsWriter", {"the name ", detail::quote(name), " is taken"});
    const auto& values = detail::evaluated(array);
    const View<const detail::ScalarOf<A>, detail::axes_of<A>> x = detail::view_with_axes<detail::axes_of<A>>(values);
    private_.entries.emplace(name, Entry{std::ssize(private_.entries),
                                         &detail::stored_type_of<detail::ScalarOf<A>>(),
                                         {x.extents().begin(), x.extents().end()},
                                         detail::stored_bytes(x)});
    return *this;
  }

  /// Adds a string to the header.
  SafetensorsWriter& add_metadata(const std::string& key, const std::string& value) {
    check_text(key);
    check_text(value);
    private_.metadata.insert_or_assign(key, std::string(value));
    return *this;
  }

  /// Writes the file. A failure leaves any old file whole.
  void write(const std::filesystem::path& path) const {
    private_.guard.check("SafetensorsWriter");
    // Widest type first, so that each tensor is aligned with no gap before it; then in the order added.
    std::map<std::pair<Index, Index>, const std::string*> order;
    for (const auto& [name, entry] : private_.entries)
      order[{-detail::element_size(entry.type->element), entry.number}] = &name;
    detail::Json header = {{"__metadata__", private_.metadata}};
    std::map<std::string_view, std::string_view> carried;  // the metadata that came with tensors
    std::vector<std::string_view> parts(2);
    std::size_t offset = 0;
    for (const auto& [place, name] : order) {
      const Entry& entry = private_.entries.at(*name);
      header[*name] = {{"dtype", std::string(entry.type->safetensors)},
                       {"shape", entry.shape},
                       {"data_offsets", {offset, offset + entry.bytes.size()}}};
      for (const auto& [key, value] : entry.metadata) {
        if (carried.try_emplace(key, value).first->second != value)
          detail::fail("SafetensorsWriter::write", {"two layers have one prefix, and differ in ", detail::quote(key),
                                                    "; give each a name of its own"});
        header["__metadata__"][key] = value;
      }
      offset += entry.bytes.size();
      parts.emplace_back(entry.bytes);
    }
    std::string text = header.dump();
    text.resize(detail::to_size(detail::round_up(std::ssize(text), 8)), ' ');
    if (std::ssize(text) > detail::max_json_bytes) {
      detail::fail("SafetensorsWriter::write", {"the names and metadata take ", text.size(),
                                                " bytes; the format's limit is ", detail::max_json_bytes});
    }
    const std::string length = detail::little_endian(text.size(), 8);
    parts[0] = length;
    parts[1] = text;
    detail::OutputFile("SafetensorsWriter::write", path).write(parts);
  }

 private:
  friend detail::PrivateAccess;

  struct Entry {
    Index number;  // how many were added before it
    const detail::StoredType* type;
    std::vector<Index> shape;
    std::string bytes;
    std::map<std::string, std::string> metadata{};  // that comes and goes with it
  };

  void check_text(const std::string& text) const {
    private_.guard.check("SafetensorsWriter");
    const detail::Json json = text;
    using Handler = detail::Json::error_handler_t;
    if (json.dump(-1, ' ', false, Handler::ignore) != json.dump(-1, ' ', false, Handler::replace)) {
      detail::fail("SafetensorsWriter", {detail::quote(text), " is not valid UTF-8"});
    }
  }

  struct Contents {
    detail::MoveGuard guard;
    std::map<std::string, Entry> entries;
    std::map<std::string, std::string> metadata{{"format", "pt"}};  // transformers asks for this
  };
  detail::StrongCopyAssign<Contents> private_{Contents()};
};

namespace detail {

inline std::string with_dot(const std::string& prefix) {
  return prefix.empty() || prefix.ends_with('.') ? prefix : prefix + '.';
}

/// If an exception ends the result's scope, the arrays that were added in it are taken out again.
inline auto all_or_none_added(SafetensorsWriter& writer) {
  auto& entries = PrivateAccess::of(writer).entries;
  return OnFailure([&entries, count = std::ssize(entries)] {
    std::erase_if(entries, [count](const auto& entry) { return entry.second.number >= count; });
  });
}

}  // namespace detail
}  // namespace heed
