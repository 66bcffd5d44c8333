#pragma once

#include <bit>
#include <cstring>
#include <functional>
#include <optional>
#include <string_view>

#include "heed/core/tensor.hpp"
#include "heed/engine/copies.hpp"

namespace heed::detail::bench {

/// An array between two margins of a signalling NaN, which no arithmetic makes or leaves as it is. So a stray read
/// spoils the result, and a stray write is seen, where either would otherwise go unnoticed or crash.
class GuardedArray {
 public:
  explicit GuardedArray(const Extents<4>& extents)
      : margin_(checked_size("bench", extents) > 0 ? 16384 : 0),
        memory_(uninitialized<Tensor<float, 1>>(Extents<1>(checked_size("bench", extents) + 2 * margin_))),
        view(memory_.data() + margin_, extents) {
    for (float& element : memory_) std::memcpy(&element, &guard, sizeof guard);
  }

  /// Arithmetic on a NaN keeps its payload, and sets its quiet bit.
  static bool comes_from_guard(float value) { return (std::bit_cast<std::uint32_t>(value) & ~0x400000U) == guard; }

  std::size_t checksum() const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(memory_.data()), to_size(memory_.size() * size_of<float>)});
  }

  /// The offset from the first element of a margin's element that was written, if there is one.
  std::optional<Index> stray_write() const {
    for (Index i = 0; i < margin_; ++i) {
      for (const Index offset : {view.size() + i, -1 - i}) {
        if (load_unaligned<std::uint32_t>(reinterpret_cast<const std::byte*>(view.data() + offset)) != guard)
          return offset;
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr std::uint32_t guard = 0x7FA0FFEE;
  Index margin_;
  Tensor<float, 1> memory_;

 public:
  const View<float, 4> view;
};

}  // namespace heed::detail::bench
