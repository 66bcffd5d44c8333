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
struct AssignedWhole : Parts {
  AssignedWhole() = default;
  AssignedWhole(Parts&& parts) : Parts(std::move(parts)) {}
  AssignedWhole(const AssignedWhole&) = default;
  AssignedWhole(AssignedWhole&&) = default;  // NOLINT(performance-noexcept-move-constructor): as the parts' is
  AssignedWhole& operator=(AssignedWhole&&) = default;  // NOLINT(performance-noexcept-move-constructor)
  AssignedWhole& operator=(const AssignedWhole& other) {
    if (this != &other) *this = AssignedWhole(other);
    return *this;
  }
  ~AssignedWhole() = default;
};

}  // namespace heed::detail
