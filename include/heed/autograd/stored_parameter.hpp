#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "heed/autograd/identity.hpp"
#include "heed/core/tensor.hpp"
#include "heed/engine/copies.hpp"

namespace heed::detail {

/// The extents of a parameter, as PyTorch has them.
struct ParameterShape {
  template <int Rank>
  ParameterShape(const Extents<Rank>& given) : rank(Rank) {
    static_assert(Rank <= max_rank, "heed: a parameter has at most 6 axes");
    std::copy(given.begin(), given.end(), extents.begin());
  }

  std::vector<Index> list() const { return {extents.begin(), extents.begin() + rank}; }
  bool is(const std::vector<Index>& other) const {
    return std::equal(other.begin(), other.end(), extents.begin(), extents.begin() + rank);
  }

  std::array<Index, max_rank> extents{};
  int rank;
};

/// A parameter of a module, where it lies, seen as a matrix. The walk over a module's members gives one for each name,
/// or another type with the same members, such as StoredBlocks. It stays valid when the module moves.
template <class S>
struct StoredParameter {
  using Value = S;
  using Packed = Tensor<S, 3>;  // a transposed weight, as the prepacked B of a GemmProblem
  static constexpr bool has_gradient = true;

  View<const S, 3> strips;  // [strip, row within the strip, column]. Only a packed weight has several strips.
  Index rows;               // without the padding of the last strip
  ParameterShape shape;
  Identity* identity;

  /// Of elements in row-major order. A vector is one row.
  template <int Rank>
  static StoredParameter plain(const View<const S, Rank>& x, Identity* identity) {
    const Index rows = Rank < 2 ? 1 : x.extent(0);
    return {{x.data(), {1, rows, x.size() / max(rows, 1)}}, rows, x.extents(), identity};
  }

  /// For a weight of [outputs, inputs]. The caller must write the first `written` rows. The rest are zeros.
  static Packed allocate(const Extents<2>& shape, Index written) {
    constexpr Index strip = strip_width<ComputeType<S>>;
    const Index strips = round_up(shape[0], packed_multiple<ComputeType<S>>) / strip;
    auto packed = uninitialized<Packed>({strips, shape[1], strip});
    std::fill(packed.begin() + written / strip * shape[1] * strip, packed.end(), S(0));
    return packed;
  }

  static StoredParameter weight(const Packed& x, const Extents<2>& shape, Identity* identity) {
    return {x.permute(0, 2, 1), shape[0], shape, identity};
  }

  Index columns() const { return strips.extent(2); }

  template <class To>
  void read_into(const View<To, 2>& matrix) const {
    for_each_strip(matrix, 0, [](const auto& strip, const auto& part) { copy_elements(strip, part); });
  }

  template <class To>
  void read_row(Index row, const View<To, 1>& to) const {
    copy_each(strips[row / strips.extent(1)][row % strips.extent(1)], to);
  }

  MatrixRef row_at(Index row) const { return AnyView(strips).block(0, row / strips.extent(1), row % strips.extent(1)); }

  /// Refuses what `write` cannot store.
  template <class From>
  void check(const char* function, std::string_view name, const View<From, 2>& matrix, Index /*first*/,
             Context& /*context*/) const {
    check_in_range<S>(function, join({name, " holds"}), matrix);
  }

  /// Only for a layer that is not const. `matrix` has the rows from `first` on, which is a multiple of 32.
  template <class From>
  void write(const char* /*function*/, const View<From, 2>& matrix, Index first, Context& /*context*/) const {
    for_each_strip(matrix, first, [](const auto& strip, const auto& part) {
      copy_elements(part, View<S, 2>(const_cast<S*>(strip.data()), strip.extents(), strip.strides()));
    });
  }

 private:
  /// Both are passed transposed, so that a packed strip is visited in the order of its memory.
  template <class Matrix, class Visit>
  void for_each_strip(const Matrix& matrix, Index first, const Visit& visit) const {
    for (Index row = 0, height = strips.extent(1); row < matrix.extent(0); row += height) {
      const Index count = min(height, matrix.extent(0) - row);
      visit(strips[(first + row) / height].slice(0, 0, count).permute(1, 0),
            matrix.slice(0, row, row + count).permute(1, 0));
    }
  }
};

/// A copy of a stored parameter, as [rows, columns].
template <class Stored>
auto matrix_of(const Stored& stored) {
  auto matrix = uninitialized<Tensor<typename Stored::Value, 2>>({stored.rows, stored.columns()});
  stored.read_into(matrix.view());
  return matrix;
}

}  // namespace heed::detail
