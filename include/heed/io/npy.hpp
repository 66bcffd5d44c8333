// NumPy's .npy: a magic string, a version, a Python dict of the type, order and shape, and then the elements.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "heed/core/tensor.hpp"
#include "heed/io/json.hpp"
#include "heed/io/output_file.hpp"
#include "heed/io/stored_array.hpp"

namespace heed {
namespace detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr Index max_npy_header_bytes = 1 << 20;

/// A header is a Python literal, which differs from JSON only in how it is spelt.
inline std::string python_to_json(std::string_view python) {
  std::string json;
  bool in_string = false;
  for (const char letter : python) {
    const std::size_t mark = std::string_view("'()TF").find(letter);
    in_string = in_string != (letter == '\'' || letter == '"');
    const char next = mark == std::string_view::npos || (in_string && mark > 0) ? letter : "\"[]tf"[mark];
    if (!in_string && (next == ']' || next == '}') && json.ends_with(',')) json.pop_back();
    if (in_string || (next != ' ' && next != 'L')) json += next;  // Python 2 put an L after a long integer.
  }
  return json;
}

inline StoredArray parse_npy_header(const InputFile& file, std::string_view text) {
  Json header;
  if (!parse_json(python_to_json(text), RepeatedKeys::take_last, header).empty())
    file.refuse({"has a damaged header, ", quote(text.substr(0, 100))});
  const Json& type = member(header, "descr");
  const Json& order = member(header, "fortran_order");
  if (type.is_array()) file.refuse({"holds a structured array; save each field as a plain one"});
  if (header.size() != 3 || !type.is_string() || !order.is_boolean())
    file.refuse({"has a damaged header: it must have just descr, fortran_order and shape"});
  StoredArray array{.type_name = type.get<std::string>(),
                    .shape = whole_numbers(file, "its array", header, "shape"),
                    .file = &file,
                    .column_major = order.get<bool>()};
  std::string_view name = array.type_name;
  array.byte_order = name.starts_with('>')   ? std::endian::big
                     : name.starts_with('<') ? std::endian::little
                                             : std::endian::native;
  if (name.find_first_of("<>|=") == 0) name.remove_prefix(1);
  array.type = find_stored_type(&StoredType::npy, name);
  return array;
}

inline StoredArray parse_npy(const InputFile& file) {
  if (!file.head().starts_with(npy_magic)) {
    file.refuse_impostors("a .npy file");
    file.refuse({"is not a .npy file; write one with numpy.save"});
  }
  if (file.size() < 12) file.refuse_as_cut("more");
  const auto version = int{static_cast<unsigned char>(file.head()[6])};
  if (version < 1 || version > 3) file.refuse({"is of .npy version ", version, ", but only 1 to 3 are known"});
  const Index start = version == 1 ? 10 : 12;
  const auto length = to_index(read_little_endian(file.head().substr(8, to_size(start - 8))));
  if (length > max_npy_header_bytes)
    file.refuse({"has a header of ", length, " bytes; the limit is ", max_npy_header_bytes});
  if (start + length > file.size()) file.refuse_as_cut(join({"over ", start + length}));
  StoredArray array = parse_npy_header(file, file.read(start, length));
  array.offset = start + length;
  if (array.type != nullptr && start + length + array.bytes() > file.size())
    file.refuse_as_cut(start + length + array.bytes());
  return array;
}

}  // namespace detail

/// Reads an array of any numeric type, byte order and storage order, converting its values to T.
///
/// Errors: another rank; a damaged file; a value that T cannot hold.
///
/// Use: auto y = heed::read_npy<float, 2>("x.npy");
template <class T, int Rank>
[[nodiscard]] Tensor<T, Rank> read_npy(const std::filesystem::path& path) {
  const detail::InputFile file("read_npy", path);
  return detail::parse_npy(file).read<T, Rank>("read_npy", file.name);
}

/// The extents of the array in a .npy file, without reading it.
///
/// Use: const auto rank = heed::npy_shape("x.npy").size();
[[nodiscard]] inline std::vector<Index> npy_shape(const std::filesystem::path& path) {
  return detail::parse_npy(detail::InputFile("npy_shape", path)).shape;
}

/// Writes a .npy file. NumPy has no bfloat16, so that is written as float, which holds it exactly. A failure leaves the
/// old file whole.
///
/// Use: heed::write_npy("x.npy", x);
template <Dense A>
void write_npy(const std::filesystem::path& path, const A& array) {
  if constexpr (std::is_same_v<detail::ScalarOf<A>, Eigen::bfloat16>) {
    write_npy(path, Tensor<float, detail::axes_of<A>>(array));
  } else {
    using T = detail::ScalarOf<A>;
    const auto& values = detail::evaluated(array);
    const View<const T, detail::axes_of<A>> x = detail::view_with_axes<detail::axes_of<A>>(values);
    std::string header = detail::join({"{'descr': '", sizeof(T) == 1 ? "|" : "<", detail::stored_type_of<T>().npy,
                                       "', 'fortran_order': False, 'shape': ("});
    for (const Index extent : x.extents()) header += detail::join({extent, ", "});
    header += "), }";
    header.resize(detail::to_size(detail::round_up(std::ssize(header) + 11, 64) - 11), ' ');
    header += '\n';
    const std::string version{1, 0};
    detail::OutputFile("write_npy", path)
        .write({detail::npy_magic, version, detail::little_endian(header.size(), 2), header, detail::stored_bytes(x)});
  }
}

}  // namespace heed
