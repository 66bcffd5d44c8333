// Dropout on an array, as a plain loop.
#pragma once

#include "heed/kernels/rows/scalars.hpp"
#include "heed/options/dropout.hpp"

namespace heed::detail {

/// A map. Output: out. Inputs: x, and an array with no data whose offsets number the elements.
template <class T>
struct DropElements {
  DropoutRule rule;

  HEED_INLINE void operator()(const RowBlock& block) const {
    const auto [out, x, numbers, unused] = block.arrays;
    const std::uint64_t stream = split_mix(rule.seed, 0);
    const std::uint32_t threshold = rule.threshold;
    const auto gain = static_cast<ComputeType<T>>(rule.gain);
    for (Index r = 0; r < block.rows; ++r) {
      ChunkReader<T> reader(x, r);
      for (Index j = 0; j < block.columns; j += chunk_size) {
        const Index count = min(chunk_size, block.columns - j);
        const Index first = block.offsets[2] + r * numbers.row_stride + j * numbers.column_stride;
        const T* values = reader.read(j, count);
        T scaled[chunk_size];
        for (Index i = 0; i < chunk_size; ++i)
          scaled[i] = static_cast<T>(static_cast<ComputeType<T>>(values[i]) * gain);
        // It selects, since 0 x inf would be NaN. The numbers wrap around, so the mask repeats after 2^32 elements.
        for (std::uint32_t i = 0; i < chunk_size; ++i) {
          const std::uint32_t number =
              static_cast<std::uint32_t>(first) + i * static_cast<std::uint32_t>(numbers.column_stride);
          const bool kept = DropoutRule::draw(static_cast<std::uint32_t>(stream),
                                              static_cast<std::uint32_t>(stream >> 32), number) >= threshold;
          const T value = scaled[i];
          scaled[i] = kept ? value : T(0);
        }
        T* to = out.template as<T>() + r * out.row_stride + j * out.column_stride;
        if (count == chunk_size && out.column_stride == 1) {
          std::memcpy(static_cast<void*>(to), scaled, sizeof scaled);
        } else {
          for (Index i = 0; i < count; ++i) to[i * out.column_stride] = scaled[i];
        }
      }
    }
  }
};

}  // namespace heed::detail
