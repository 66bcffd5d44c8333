#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "heed/core/element.hpp"
#include "heed/core/error.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif
#ifdef HEED_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace heed::detail {

/// A cache line, whatever -march says: files built with different flags must free each other's memory.
inline constexpr Index cache_line = 64;

template <class T>
inline constexpr Index cache_line_elements = cache_line / size_of<T>;

/// A stride for rows of so many elements: an odd number of cache lines, so that the rows do not collide in L1.
template <class T>
constexpr Index odd_line_stride(Index elements) {
  return (ceil_div(elements, cache_line_elements<T>) | 1) * cache_line_elements<T>;
}

/// `used` + `count` x `size` bytes. With a 32-bit Index, arrays that each fit may together not.
inline Index add_bytes(Index used, Index count, Index size = 1) {
  if constexpr (sizeof(Index) < 8) {
    const std::int64_t bytes = used + std::int64_t{count} * size;
    if (bytes > most_bytes)
      fail("memory", {"a call needs ", bytes, " bytes at once, but this platform can address only ", most_bytes});
  }
  return used + count * size;
}

/// Asks Linux to map a large new block in pages of 2 MB, as NumPy does. Mapping it 4 KB at a time takes several times
/// as long as an element-wise function takes to fill it. A block under 32 MB is left alone: glibc keeps those for
/// reuse, already mapped, and the advice would outlive the block and round up whatever is put there next.
inline void ask_for_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index page = 2 << 20;
  const auto skipped = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(block) % page);
  if (bytes >= 16 * page)
    ::madvise(static_cast<std::byte*>(block) + skipped, to_size((bytes - skipped) & -page), MADV_HUGEPAGE);
#endif
}

/// Aligned elements, left uninitialised where the type allows.
///
/// They lie inside a plain block that is a cache line longer. glibc's aligned allocation is slow, and seldom reuses a
/// freed block of the same size, which would leave a third of a loaded model's memory as holes.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size) : memory_(allocate(size)), size_(size) {
    if constexpr (!Number<T>) std::uninitialized_default_construct_n(data(), size);  // An Eigen::half would be zeroed.
  }
  Buffer(const Buffer& other) : memory_(allocate(other.size_)), size_(other.size_) {
    if constexpr (Number<T>) {
      if (size_ > 0) std::memcpy(static_cast<void*>(data()), other.data(), to_size(size_) * sizeof(T));
    } else {
      std::uninitialized_copy_n(other.data(), size_, data());
    }
  }
  Buffer(Buffer&& other) noexcept : memory_(std::move(other.memory_)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { std::destroy_n(data(), size_); }

  T* data() { return static_cast<T*>(first_line(memory_.get())); }
  const T* data() const { return static_cast<const T*>(first_line(memory_.get())); }
  Index size() const { return size_; }

 private:
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory); }
  };

  static void* first_line(void* block) {
    return static_cast<std::byte*>(block) + -reinterpret_cast<std::uintptr_t>(block) % cache_line;
  }

  static void* allocate(Index size) {
    if (size == 0) return nullptr;
    const Index bytes = add_bytes(0, size, size_of<T>);
    void* block = ::operator new(to_size(bytes) + cache_line);
#ifdef HEED_ADDRESS_SANITIZER
    ASAN_POISON_MEMORY_REGION(block, to_size(bytes) + cache_line);  // so that it still reports a read past the end
    ASAN_UNPOISON_MEMORY_REGION(first_line(block), to_size(bytes));
#endif
    ask_for_huge_pages(block, bytes);
    return block;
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
