// Reference counting within one thread. Unlike a std::shared_ptr it takes no atomic instruction, and leaves the memory
// to the object.
#pragma once

#include <concepts>
#include <utility>

#include "heed/core/config.hpp"

namespace heed::detail {

struct Counted {
  Counted() = default;
  Counted(Counted&&) = delete;
  virtual ~Counted() = default;

  /// Destroys the object and frees its memory. The last Handle calls it.
  virtual void dispose() noexcept = 0;

  Index references = 0;
};

/// Shares the ownership of a T, which derives from Counted. It can be copied and destroyed where T is incomplete.
template <class T>
class Handle {
 public:
  Handle() = default;
  explicit Handle(Counted* object) : object_(object) {
    if (object != nullptr) ++object->references;
  }
  Handle(const Handle& other) : Handle(other.object_) {}
  Handle(Handle&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  HEED_INLINE ~Handle() {
    if (object_ != nullptr && --object_->references == 0) object_->dispose();
  }

  explicit operator bool() const { return object_ != nullptr; }
  T* get() const { return static_cast<T*>(object_); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }

 private:
  Counted* object_ = nullptr;
};

}  // namespace heed::detail
