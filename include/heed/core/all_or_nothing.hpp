// Helps for operations that must change nothing if they fail.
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

class UndoableChange;

/// A cache's member, which knows the change to it that may yet be undone. A module's call holds such a change until its
/// end, and may move, copy or destroy the cache before then. So a move or a copy first makes the change final, and
/// destruction forgets it.
class ChangeLink {
 public:
  ChangeLink() = default;
  inline ChangeLink(const ChangeLink& other) noexcept;
  inline ChangeLink& operator=(const ChangeLink& other) noexcept;
  inline ~ChangeLink();

  bool is_pending() const { return change_ != nullptr; }

 private:
  friend UndoableChange;
  UndoableChange* change_ = nullptr;
};

/// A derived class undoes its change in its destructor, if that `is_pending`.
class UndoableChange {
 public:
  explicit UndoableChange(ChangeLink& link) : link_(&link) { link.change_ = this; }
  UndoableChange(UndoableChange&&) = delete;
  virtual ~UndoableChange() { forget(); }

  void commit() noexcept {
    if (is_pending()) finish();
    forget();
  }

  void forget() noexcept {
    if (is_pending()) std::exchange(link_, nullptr)->change_ = nullptr;
  }

 protected:
  bool is_pending() const { return link_ != nullptr; }
  virtual void finish() noexcept {}

 private:
  ChangeLink* link_;
};

ChangeLink::ChangeLink(const ChangeLink& other) noexcept {
  if (other.is_pending()) other.change_->commit();
}

ChangeLink& ChangeLink::operator=(const ChangeLink& other) noexcept {  // NOLINT(bugprone-unhandled-self-assignment)
  if (other.is_pending()) other.change_->commit();
  if (is_pending()) change_->forget();
  return *this;
}

ChangeLink::~ChangeLink() {
  if (is_pending()) change_->forget();
}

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
