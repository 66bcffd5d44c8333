// Two helps for operations that must change nothing if they fail.
#pragma once

#include <exception>
#include <utility>

namespace heed::detail {

/// Calls a function if an exception ends its scope, like std::experimental::scope_fail.
template <class Undo>
class OnFailure {
 public:
  explicit OnFailure(Undo undo) : undo_(std::move(undo)) {}
  OnFailure(OnFailure&&) = delete;
  ~OnFailure() {
    if (std::uncaught_exceptions() > exceptions_) undo_();
  }

 private:
  Undo undo_;
  int exceptions_ = std::uncaught_exceptions();
};

/// `Parts`, with an assignment that copies all its members before it replaces any.
template <class Parts>
struct StrongCopyAssign : Parts {
  StrongCopyAssign() = default;
  StrongCopyAssign(Parts&& parts) : Parts(std::move(parts)) {}
  StrongCopyAssign(const StrongCopyAssign&) = default;
  StrongCopyAssign(StrongCopyAssign&&) = default;  // NOLINT(performance-noexcept-move-constructor): as the parts' is
  StrongCopyAssign& operator=(StrongCopyAssign&&) = default;  // NOLINT(performance-noexcept-move-constructor)
  StrongCopyAssign& operator=(const StrongCopyAssign& other) {
    if (this != &other) *this = StrongCopyAssign(other);
    return *this;
  }
  ~StrongCopyAssign() = default;
};

}  // namespace heed::detail
