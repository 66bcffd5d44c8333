// Prints tensors as NumPy does: nested brackets, aligned columns, and only the corners of a large one.
#pragma once

#include <ostream>
#include <sstream>
#include <string>

#include "heed/core/tensor.hpp"

namespace heed {
namespace detail {

class Printer {
 public:
  Printer(const std::ostream& format, Index size) : abridged_(size > 1000) {
    cell_.imbue(std::locale::classic());
    cell_.flags(format.flags() | std::ios::boolalpha);
    cell_.precision(format.precision());
  }

  template <class T, int Rank>
  std::string print(const View<T, Rank>& x) {
    if (x.size() == 0) return "[]";
    write(x, 0);  // The first pass finds the widest element.
    text_.clear();
    write(x, 0);
    return text_;
  }

 private:
  static constexpr Index corner = 3;

  template <class T, int Rank>
  void write(const View<T, Rank>& x, Index depth) {
    if constexpr (Rank == 0) {
      write_element(x());
    } else {
      const std::string separator = Rank == 1 ? " " : std::string(Rank - 1, '\n').append(to_size(depth + 1), ' ');
      text_ += '[';
      for (Index i = 0; i < x.extent(0); ++i) {
        if (i > 0) text_ += separator;
        if (abridged_ && i == corner && x.extent(0) > 2 * corner) {
          text_ += "..." + separator;
          i = x.extent(0) - corner;
        }
        write(x[i], depth + 1);
      }
      text_ += ']';
    }
  }

  template <class T>
  void write_element(const T& value) {
    cell_.str("");
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      cell_ << +value;  // A byte is a number, not a character.
    } else {
      cell_ << value;
    }
    const std::string cell = cell_.str();
    width_ = max(width_, std::ssize(cell));
    text_.append(to_size(width_) - cell.size(), ' ').append(cell);
  }

  bool abridged_;
  Index width_ = 0;
  std::ostringstream cell_;
  std::string text_;
};

}  // namespace detail

/// Prints an array as NumPy does. The stream's precision and format flags apply to the elements.
std::ostream& operator<<(std::ostream& out, const detail::TensorOrView auto& x) {
  return out << detail::Printer(out, x.size()).print(view(x));
}

template <int Rank>
std::ostream& operator<<(std::ostream& out, const Extents<Rank>& extents) {
  return out << detail::join({extents});
}

}  // namespace heed
