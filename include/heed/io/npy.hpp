// NumPy's .npy: a magic string, a version, a Python dict of the type, order and shape, and then the elements.
#pragma once

#include <charconv>
#include <filesystem>
#include <string>
#include <vector>

#include "heed/io/output_file.hpp"
#include "heed/io/stored_array.hpp"
#include "heed/problem/arguments.hpp"

namespace heed {
namespace detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr Index max_npy_header_bytes = 1 << 20;

/// Reads the little of Python's syntax that a header uses.
class NpyHeader {
 public:
  NpyHeader(const FileBytes& file, std::string_view text) : file_(file), rest_(text) {}

  StoredArray parse() {
    StoredArray array;
    unsigned found = 0;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        type(array);
      } else if (key == "fortran_order") {
        array.column_major = accept("True");
        if (!array.column_major) expect("False");
      } else if (key == "shape") {
        array.shape = shape();
      } else {
        file_.refuse({"has the unknown key ", quote(key), " in its header"});
      }
      found |= key == "descr" ? 1U : key == "shape" ? 2U : 4U;
      if (!accept(",") && !rest_.starts_with('}')) expect("}");
    }
    if (rest_.find_first_not_of(" \t\r\n") != std::string_view::npos) complain("its end");
    if (found != 7) file_.refuse({"lacks one of descr, fortran_order and shape in its header"});
    return array;
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min<std::size_t>(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  [[noreturn]] void complain(std::string_view expected) const {
    file_.refuse({"has a damaged header: expected ", expected, " at ", quote(rest_.substr(0, 20))});
  }

  void expect(std::string_view token) {
    if (!accept(token)) complain(token);
  }

  std::string_view string() {
    const char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) complain("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void type(StoredArray& array) {
    if (accept("[")) file_.refuse({"holds a structured array; save each field as a plain one"});
    std::string_view name = string();
    array.type_name = name;
    array.byte_order = name.starts_with('>')   ? std::endian::big
                       : name.starts_with('<') ? std::endian::little
                                               : std::endian::native;
    if (name.find_first_of("<>|=") == 0) name.remove_prefix(1);
    array.type = find_stored_type(&StoredType::npy, name);
  }

  std::vector<Index> shape() {
    std::vector<Index> extents;
    expect("(");
    while (!accept(")")) {
      Index extent = -1;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error == std::errc::result_out_of_range)
        file_.refuse({"has an extent of more than this platform can address"});
      if (extent < 0) complain("an extent");
      if (std::ssize(extents) == max_stored_axes) file_.refuse({"has more than ", max_stored_axes, " axes"});
      rest_.remove_prefix(to_size(end - rest_.data()));
      extents.push_back(extent);
      accept("L");  // as Python 2 wrote it
      if (!accept(",") && !rest_.starts_with(')')) expect(")");
    }
    return extents;
  }

  const FileBytes& file_;
  std::string_view rest_;
};

inline StoredArray parse_npy(const FileBytes& file) {
  if (!file.text().starts_with(npy_magic)) {
    file.refuse_impostors("a .npy file");
    file.refuse({"is not a .npy file; write one with numpy.save"});
  }
  if (file.size() < 12) file.refuse_as_cut("more");
  const auto version = static_cast<int>(file.bytes[6]);
  if (version < 1 || version > 3) file.refuse({"is of .npy version ", version, ", but only 1 to 3 are known"});
  const Index start = version == 1 ? 10 : 12;
  const auto length = to_index(read_little_endian(file.bytes.subspan(8, to_size(start - 8))));
  if (length > max_npy_header_bytes)
    file.refuse({"has a header of ", length, " bytes; the limit is ", max_npy_header_bytes});
  if (start + length > file.size()) file.refuse_as_cut(join({"over ", start + length}));
  StoredArray array = NpyHeader(file, file.text().substr(to_size(start), to_size(length))).parse();
  array.data = file.bytes.data() + start + length;
  if (array.type != nullptr && start + length + array.bytes(file) > file.size())
    file.refuse_as_cut(start + length + array.bytes(file));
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
  const detail::MappedFile file("read_npy", path);
  return detail::parse_npy(file).read<T, Rank>("read_npy", file.name);
}

/// The extents of the array in a .npy file, without reading it.
///
/// Use: const auto rank = heed::npy_shape("x.npy").size();
[[nodiscard]] inline std::vector<Index> npy_shape(const std::filesystem::path& path) {
  return detail::parse_npy(detail::MappedFile("npy_shape", path)).shape;
}

/// Writes a .npy file. NumPy has no bfloat16, so that is written as float, which holds it exactly. A failure leaves the
/// old file whole.
///
/// Use: heed::write_npy("x.npy", x);
template <Dense A>
void write_npy(const std::filesystem::path& path, const A& array) {
  if constexpr (std::is_same_v<detail::ScalarOf<A>, Eigen::bfloat16>) {
    write_npy(path, Tensor<float, rank_of<A>>(array));
  } else {
    using T = detail::ScalarOf<A>;
    const auto& values = detail::evaluated(array);
    const detail::ConstViewOf<A> x = view(values);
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
