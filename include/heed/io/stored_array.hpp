// An array as it lies in a file, whichever the format, and its conversion to a Tensor.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "heed/core/element.hpp"
#include "heed/core/tensor.hpp"
#include "heed/io/encodings.hpp"
#include "heed/io/input_file.hpp"

namespace heed::detail {

/// How each format names a type. NumPy has no bfloat16.
struct StoredType {
  Element element;
  std::string_view safetensors;
  std::string_view npy;
};

inline constexpr std::array<StoredType, 13> stored_types{{{Element::u8, "BOOL", "b1"},
                                                          {Element::u8, "U8", "u1"},
                                                          {Element::u16, "U16", "u2"},
                                                          {Element::u32, "U32", "u4"},
                                                          {Element::u64, "U64", "u8"},
                                                          {Element::i8, "I8", "i1"},
                                                          {Element::i16, "I16", "i2"},
                                                          {Element::i32, "I32", "i4"},
                                                          {Element::i64, "I64", "i8"},
                                                          {Element::f16, "F16", "f2"},
                                                          {Element::bf16, "BF16", "bf16"},
                                                          {Element::f32, "F32", "f4"},
                                                          {Element::f64, "F64", "f8"}}};

template <class T>
constexpr const StoredType& stored_type_of() {
  static_assert(Number<T> && sizeof(T) <= 8, "heed: files hold bool, integers, half, bfloat16, float and double");
  return *std::find_if(stored_types.begin() + (std::is_same_v<T, bool> ? 0 : 1), stored_types.end(),
                       [](const StoredType& type) { return type.element == element_of<T>; });
}

inline const StoredType* find_stored_type(std::string_view StoredType::*format, std::string_view name) {
  for (const StoredType& type : stored_types) {
    if (type.*format == name) return &type;
  }
  return nullptr;
}

struct StoredArray {
  std::string type_name{};
  const StoredType* type = nullptr;  // If this and `encoding` are both null, it cannot be read.
  std::vector<Index> shape{};
  const InputFile* file = nullptr;
  Index offset = 0;  // of its first byte in that file
  std::endian byte_order = std::endian::little;
  bool column_major = false;
  const Encoding* encoding = nullptr;

  bool is_readable() const { return type != nullptr || encoding != nullptr; }
  bool is_floating() const { return encoding != nullptr || (type != nullptr && detail::is_floating(type->element)); }

  /// Of so many elements, which must be whole blocks.
  Index bytes_of(Index count) const {
    return encoding != nullptr ? count / encoding->values * encoding->bytes : count * element_size(type->element);
  }

  /// Part of a row-major matrix.
  StoredArray rows(Index first, Index count) const {
    StoredArray part = *this;
    part.offset += bytes_of(first * shape[1]);
    part.shape[0] = count;
    return part;
  }

  void check_readable(const char* function, const std::string& label) const {
    if (is_readable()) return;
    fail(function, {label, " has the type ", quote(type_name), ", which heed cannot read; convert it to a float type"});
  }

  /// The size that the shape implies, refusing one that overflows. The array may still be too large to read whole.
  Index bytes() const {
    if (std::ssize(shape) > max_stored_axes)
      file->refuse({"has an array of ", shape.size(), " axes; the limit is ", max_stored_axes});
    double size = 1;
    for (const Index extent : shape) size *= static_cast<double>(max(extent, 1));
    if (size > 0x1p52) file->refuse({"has an array of shape ", std::span(shape), ", which no file could hold"});
    const auto bytes_each = static_cast<double>(bytes_of(Encoding::most_values)) / Encoding::most_values;
    if (size * bytes_each > static_cast<double>(most_bytes))
      file->refuse({"has an array of shape ", std::span(shape), ", which is more than this platform can address"});
    return bytes_of(checked_size(file->function, shape, (std::numeric_limits<Index>::max)()));
  }

  /// `label` names the array in messages.
  template <class T, int Rank>
  Tensor<T, Rank> read(const char* function, const std::string& label) const {
    static_assert(Number<T>, "heed: a file is read as bool, an integer or a floating type");
    check_readable(function, label);
    if (std::ssize(shape) != Rank)
      fail(function, {label, " is ", std::span(shape), ", but ", Rank, " axes were asked for"});
    Extents<Rank> extents;
    Extents<Rank> reversed;
    for (int axis = 0; axis < Rank; ++axis) {
      reversed[axis] = Rank - 1 - axis;
      extents[axis] = shape[to_size(column_major ? reversed[axis] : axis)];
    }
    auto tensor = uninitialized<Tensor<T, Rank>>(extents);
    read_elements(function, label, tensor.data(), tensor.size());
    if (column_major) return Tensor<T, Rank>(tensor.permute(reversed));
    return tensor;
  }

  /// Reads a piece at a time, so that the stored bytes stay in the CPU's cache and take no more memory than that.
  template <class T>
  void read_elements(const char* function, const std::string& label, T* to, Index count) const {
    if (type != nullptr && type->element == element_of<T> && type != &stored_type_of<bool>() &&
        !std::is_same_v<T, bool> && byte_order == std::endian::native)
      return file->read(offset, bytes_of(count), to);
    constexpr Index piece = Index{128} * Encoding::most_values;
    Buffer<std::byte> stored(bytes_of(min(piece, count)));
    for (Index done = 0; done < count; done += piece) {
      file->read(offset + bytes_of(done), bytes_of(min(piece, count - done)), stored.data());
      convert(function, label, stored.data(), to + done, min(piece, count - done));
    }
  }

 private:
  template <class T>
  void convert(const char* function, const std::string& label, const std::byte* data, T* to, Index count) const {
    if (encoding != nullptr) {
      float values[Encoding::most_values];
      for (Index done = 0; done < count; done += encoding->values) {
        encoding->decode(data + bytes_of(done), values);
        for (Index i = 0; i < encoding->values; ++i) to[done + i] = converted<T>(function, label, values[i]);
      }
      return;
    }
    const bool swapped = byte_order != std::endian::native;
    const bool boolean = type == &stored_type_of<bool>();  // Any byte but 0 is true, and counts as 1.
    visit_element(type->element, [&]<class From>(From) {
      Index i = 0;
      for (; !swapped && !boolean && i + 16 <= count; i += 16) {  // Runs of a fixed length vectorise.
        From run[16];
        std::memcpy(static_cast<void*>(run), data + i * size_of<From>, sizeof run);
        for (int j = 0; j < 16; ++j) to[i + j] = converted<T>(function, label, run[j]);
      }
      for (; i < count; ++i) {
        auto bytes = load_unaligned<std::array<std::byte, sizeof(From)>>(data + i * size_of<From>);
        if (swapped) std::reverse(bytes.begin(), bytes.end());
        if (boolean && bytes[0] != std::byte{0}) bytes[0] = std::byte{1};
        to[i] = converted<T>(function, label, load_unaligned<From>(bytes.data()));
      }
    });
  }

  template <class T, class From>
  HEED_INLINE static T converted(const char* function, const std::string& label, From stored) {
    const auto value = static_cast<Widened<From>>(stored);
    if constexpr (std::is_same_v<T, bool>) {  // An additive mask would come out as its own opposite.
      if (static_cast<double>(value) >= 0) return value != 0;
      fail(function, {label, " holds ", static_cast<double>(value),
                      ", which a mask cannot: true or positive is set, and 0 is not"});
    } else {
      if (!can_hold<T>(stored)) refuse_value<T>(function, label + " holds", static_cast<double>(value));
      if constexpr (std::is_same_v<T, From>) return stored;
      return static_cast<T>(static_cast<Widened<T>>(value));
    }
  }
};

/// An array's elements as both formats store them: row-major and little-endian.
template <class T, int Rank>
std::string stored_bytes(const View<const T, Rank>& x) {
  const Tensor<T, Rank> rows(x);
  std::string bytes(to_size(rows.size()) * sizeof(T), '\0');
  std::copy_n(reinterpret_cast<const char*>(rows.data()), bytes.size(), bytes.begin());
  for (auto at = bytes.begin(); std::endian::native == std::endian::big && at != bytes.end(); at += sizeof(T))
    std::reverse(at, at + sizeof(T));
  return bytes;
}

inline std::uint64_t read_little_endian(std::string_view bytes) {
  if (std::endian::native == std::endian::little && bytes.size() == 8)
    return load_unaligned<std::uint64_t>(reinterpret_cast<const std::byte*>(bytes.data()));
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  return value;
}

inline std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i) & 0xFF);
  return text;
}

}  // namespace heed::detail
