#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "heed/autograd/stored_parameter.hpp"

namespace heed::detail {

/// A quantised weight, where it lies. StoredParameter says what each member does.
template <class Format>
struct StoredBlocks {
  using Value = float;
  using Layout = WeightFormat<Format>;
  using Element = typename Layout::Element;
  using Packed = Buffer<Element>;
  static constexpr bool has_gradient = false;

  Element* strips;
  Index rows;
  Index inputs;
  ParameterShape shape;
  Identity* identity;

  static Packed allocate(const Extents<2>& shape, Index /*written*/) {
    checked_size("Linear", shape);
    Packed packed(checked_size("Linear", Extents<2>(ceil_div(shape[0], block_columns), Layout::strip_size(shape[1]))));
    std::fill_n(packed.data(), packed.size(), Element{});
    return packed;
  }

  static StoredBlocks weight(const Packed& x, const Extents<2>& shape, Identity* identity) {
    return {const_cast<Element*>(x.data()), shape[0], shape[1], shape, identity};
  }

  Index columns() const { return inputs; }

  /// The strip that holds a row's weights.
  Element* strip_of(Index row) const { return strips + row / block_columns * Layout::strip_size(inputs); }

  void read_into(const View<float, 2>& matrix) const {
    for (Index row = 0; row < rows; ++row) read_row(row, matrix[row]);
  }

  template <class To>
  void read_row(Index row, const View<To, 1>& to) const {
    float values[block_terms];
    for (Index k = 0; k < inputs; k += block_terms) {
      const Index count = min(block_terms, inputs - k);
      Layout::read(strip_of(row), row % block_columns, k, count, values);
      copy_elements(View<const float, 1>(values, {count}), to.slice(0, k, k + count));
    }
  }

  /// Names the first weight that is not finite, or is too large for the format.
  template <class From>
  void check(const char* function, std::string_view name, const View<From, 2>& matrix, Index first,
             Context& context) const {
    with_floats(matrix, [&](const AnyView& values) {
      const Converter<float>& converter = converter_for<float>(function, context);
      std::vector<char> fits(to_size(ceil_div(values.extents[2], block_columns)));
      parallel_for(function, context, std::ssize(fits), workers_for(context, static_cast<double>(values.size())),
                   [&](Index strip, Index /*worker*/) { fits[to_size(strip)] = strip_fits(values, strip, converter); });
      const Index strip = std::find(fits.begin(), fits.end(), 0) - fits.begin();
      for (Index at = strip * block_columns * inputs; at < values.size(); ++at) {
        if (is_storable(values.read<float>(0, 0, at / inputs, at % inputs))) continue;
        fail(function, {name, " holds ", values.read(0, 0, at / inputs, at % inputs), " at ",
                        Extents<2>(first + at / inputs, at % inputs), ", but Q", Layout::bits,
                        " takes only finite weights of up to ", double{Layout::largest_weight}});
      }
    });
  }

  template <class From>
  void write(const char* function, const View<From, 2>& matrix, Index first, Context& context) const {
    if (matrix.size() == 0) return;
    with_floats(matrix, [&](const AnyView& values) {
      run_quantise<Format>({function, values, strip_of(first)}, context);
      keep_exact_blocks(values, first);
    });
  }

 private:
  static bool is_storable(float weight) { return std::abs(weight) <= Layout::largest_weight; }

  /// Weights are saved as floats, and must come back as they were. The first block that the format cannot hold exactly
  /// shows that these are no such weights.
  void keep_exact_blocks(const AnyView& values, Index first) const {
    for (Index row = 0; row < values.extents[2]; ++row) {
      for (Index k = 0; k < inputs; k += Layout::block_size) {
        const auto weight = [&](Index i) { return values.read<float>(0, 0, row, k + i); };
        if (!Layout::keep_if_exact(strip_of(first + row), row % block_columns, k, min(Layout::block_size, inputs - k),
                                   weight))
          return;
      }
    }
  }

  bool strip_fits(const AnyView& values, Index strip, const Converter<float>& converter) const {
    const Index row = strip * block_columns;
    float tile[block_columns * block_terms] = {};
    int misfits = 0;
    for (Index k = 0; k < inputs; k += block_terms) {
      converter.copy(values.block(0, 0, row, k), rows_of(tile, block_terms),
                     min(block_columns, values.extents[2] - row), min(block_terms, inputs - k));
      for (const float weight : tile) misfits |= is_storable(weight) ? 0 : 1;
    }
    return misfits == 0;
  }

  /// The kernels read only floating types, so any other is copied first.
  template <class From, class Use>
  static void with_floats(const View<From, 2>& matrix, const Use& use) {
    if constexpr (is_supported_float<std::remove_const_t<From>>) {
      use(matrix);
    } else {
      const Tensor<double, 2> copy(matrix);
      use(copy.view());
    }
  }
};

}  // namespace heed::detail
