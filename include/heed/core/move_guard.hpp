// Makes the use of a moved-from object an error, where it would otherwise crash or pass for an empty one.
#pragma once

#include <memory>
#include <utility>

#include "heed/core/error.hpp"

namespace heed::detail {

/// A member that remembers whether its owner was moved from. Assigning to the owner makes it usable again.
class MoveGuard {
 public:
  MoveGuard() = default;
  MoveGuard(const MoveGuard&) = default;
  MoveGuard(MoveGuard&& other) noexcept { *this = std::move(other); }
  MoveGuard& operator=(const MoveGuard&) = default;
  MoveGuard& operator=(MoveGuard&& other) noexcept {
    moved_ = other.moved_;
    other.moved_ = true;
    return *this;
  }
  ~MoveGuard() = default;

  void check(const char* type) const {
    if (moved_) fail(type, {"it was moved from, and is empty; use the object that it was moved to"});
  }

 private:
  bool moved_ = false;
};

/// A shared pointer, for the contents of an option. One that was set stays `given` after a move, and is then an error
/// to read, so that a mask cannot silently turn into no mask.
template <class T>
class GuardedPointer {
 public:
  GuardedPointer() = default;
  template <class U>
  GuardedPointer(std::shared_ptr<U> pointer) : given_(true), pointer_(std::move(pointer)) {}

  GuardedPointer(const GuardedPointer&) = default;
  GuardedPointer(GuardedPointer&&) noexcept = default;
  GuardedPointer& operator=(const GuardedPointer&) = default;
  GuardedPointer& operator=(GuardedPointer&&) noexcept = default;
  HEED_NOINLINE ~GuardedPointer() = default;  // Options hold a dozen, and every call's site would inline them all.

  /// Points to an object without owning it.
  static GuardedPointer borrow(T* object) { return std::shared_ptr<T>(std::shared_ptr<T>(), object); }

  bool given() const { return given_; }
  bool owns() const { return pointer_.use_count() > 0; }

  /// Null if it was never set.
  T* get() const {
    if (given_ && pointer_ == nullptr) fail("options", {"an option or a Pattern was moved from, and is empty"});
    return pointer_.get();
  }

 private:
  bool given_ = false;
  std::shared_ptr<T> pointer_;
};

}  // namespace heed::detail
