#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "heed/core/error.hpp"

namespace heed::detail {

/// A cache line, whatever -march says: files built with different flags must free each other's memory.
inline constexpr Index cache_line = 64;

template <class T>
inline constexpr Index cache_line_elements = cache_line / size_of<T>;

/// `used` + `count` x `size` bytes. With a 32-bit Index, arrays that each fit may together not.
inline Index add_bytes(Index used, Index count, Index size = 1) {
  if constexpr (sizeof(Index) < 8) {
    const std::int64_t bytes = used + std::int64_t{count} * size;
    if (bytes > most_bytes)
      fail("memory", {"a call needs ", bytes, " bytes at once, but this platform can address only ", most_bytes});
  }
  return used + count * size;
}

/// Aligned elements, left uninitialised where the type allows.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size) : memory_(allocate(size)), size_(size) {
    std::uninitialized_default_construct_n(data(), size);
  }
  Buffer(const Buffer& other) : memory_(allocate(other.size_)), size_(other.size_) {
    std::uninitialized_copy_n(other.data(), size_, data());
  }
  Buffer(Buffer&& other) noexcept : memory_(std::move(other.memory_)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { std::destroy_n(data(), size_); }

  T* data() { return static_cast<T*>(memory_.get()); }
  const T* data() const { return static_cast<const T*>(memory_.get()); }
  Index size() const { return size_; }

 private:
  struct Free {
    void operator()(void* memory) const { ::operator delete (memory, std::align_val_t{cache_line}); }
  };

  static void* allocate(Index size) {
    return size == 0 ? nullptr : ::operator new (to_size(add_bytes(0, size, size_of<T>)), std::align_val_t{cache_line});
  }

  std::unique_ptr<void, Free> memory_;
  Index size_ = 0;
};

/// For memory that is only taken ahead of need. If there is none, the call that needs it tries again, and can report
/// it.
template <class Allocate>
void unless_out_of_memory(const Allocate& allocate) noexcept {
#if HEED_EXCEPTIONS
  try {
    allocate();
  } catch (const std::bad_alloc&) {
  }
#else
  allocate();
#endif
}

/// Cuts aligned arrays from one block. Without a block it only counts, so one layout gives both size and addresses.
class Arena {
 public:
  explicit Arena(std::byte* block = nullptr) : block_(block) {}

  template <class T>
  T* take(Index count) {
    const Index start = std::exchange(used_, round_up(add_bytes(used_, count, size_of<T>), cache_line));
    return block_ == nullptr ? nullptr : static_cast<T*>(static_cast<void*>(block_ + start));
  }

  Index used() const { return used_; }

 private:
  std::byte* block_;
  Index used_ = 0;
};

/// The bytes that `Layout(arena, arguments...)` takes from its arena.
template <class Layout, class... Arguments>
Index bytes_for(const Arguments&... arguments) {
  Arena counter;
  [[maybe_unused]] const Layout layout(counter, arguments...);
  return counter.used();
}

}  // namespace heed::detail
