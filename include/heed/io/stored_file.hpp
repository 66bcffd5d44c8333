// What a file of named tensors holds, whichever the format.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "heed/io/stored_array.hpp"

namespace heed::detail {

template <class T>
inline constexpr bool is_std_vector = false;
template <class T>
inline constexpr bool is_std_vector<std::vector<T>> = true;

/// A value of a file's metadata. A list stays in the file until it is asked for, since a vocabulary is long.
struct StoredValue {
  enum class Kind { number, numbers, string, strings, lists };

  Kind kind;
  StoredArray numbers{};  // For a list of strings, these are its bytes: each string after its length, in 8 bytes.
  std::string string{};

  template <class T>
  T read(const char* function, const std::string& label) const {
    const auto expect = [&](Kind wanted) {
      constexpr std::array names{"a number", "a list of numbers", "a string", "a list of strings", "a list of lists"};
      if (kind == wanted) return;
      fail(function, {label, " is ", names[static_cast<std::size_t>(kind)], ", but ",
                      names[static_cast<std::size_t>(wanted)], " was asked for"});
    };
    if constexpr (std::is_same_v<T, std::string>) {
      expect(Kind::string);
      return string;
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      expect(Kind::strings);
      T list;
      const std::string bytes = numbers.file->read(numbers.offset, numbers.shape[0]);
      for (std::string_view rest = bytes; !rest.empty(); rest.remove_prefix(8 + list.back().size()))
        list.emplace_back(rest.substr(8, static_cast<std::size_t>(read_little_endian(rest.substr(0, 8)))));
      return list;
    } else if constexpr (is_std_vector<T>) {
      expect(Kind::numbers);
      const auto list = numbers.read<typename T::value_type, 1>(function, label);
      return T(list.begin(), list.end());
    } else {
      expect(Kind::number);
      return *numbers.read<T, 0>(function, label).data();
    }
  }
};

struct StoredFile {
  std::map<std::string, StoredArray> arrays;
  std::map<std::string, StoredValue> metadata;
};

}  // namespace heed::detail
