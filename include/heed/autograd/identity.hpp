// Which parameter this is, and how often it has been written. Gradients and the optimiser's state find a parameter by
// it, and a pass knows by it that it is stale.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "heed/core/move_guard.hpp"
#include "heed/core/view.hpp"

namespace heed::detail {

struct Identity : std::enable_shared_from_this<Identity> {
  std::uint64_t writes = 0;
  bool is_exposed = false;  // The user has had a reference to its values, through which no write is counted.
};

/// A hash of the first 1,024 of some contiguous values.
template <class S, int Rank>
std::size_t digest_of(const View<const S, Rank>& x) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(x.data()), to_size(min(x.size(), 1024)) * sizeof(S)});
}

/// A parameter at one moment. While a mark lasts, no later parameter gets the same address.
struct ParameterMark {
  explicit ParameterMark(Identity& of) : identity(&of), alive(of.weak_from_this()), writes(of.writes) {}

  bool is_current() const { return was_temporary || (!alive.expired() && identity->writes == writes); }

  const Identity* identity;
  std::weak_ptr<Identity> alive;
  std::uint64_t writes;
  std::optional<std::size_t> digest;  // of its values, if the tape has a copy of them
  bool was_temporary = false;         // It ended within the recorded call, and the copy serves in its place.
};

/// While it lasts, it lists the parameters that this thread uses, reads or copies without recording. A layer that is
/// called on a plain array cannot otherwise know of the tape that it misses.
class UnrecordedUses {
 public:
  explicit UnrecordedUses(std::set<const Identity*>& list) : outer_(std::exchange(current, &list)) {}
  UnrecordedUses(UnrecordedUses&&) = delete;
  ~UnrecordedUses() { current = outer_; }

  static void note(const std::same_as<Identity> auto* parameter) {
    if (current != nullptr) current->insert(parameter);
  }

 private:
  static inline thread_local std::set<const Identity*>* current = nullptr;
  std::set<const Identity*>* outer_;
};

/// The member that gives a parameter its identity. That follows the parameter when it moves, and a copy gets a new one.
class OwnIdentity {
 public:
  OwnIdentity() = default;
  OwnIdentity(const OwnIdentity& other) : guard_(other.guard_) { other.note_read(); }
  OwnIdentity(OwnIdentity&&) noexcept = default;
  OwnIdentity& operator=(OwnIdentity other) noexcept {
    identity_.swap(other.identity_);
    guard_ = other.guard_;
    return *this;
  }
  ~OwnIdentity() = default;

  /// `owner` is named if it was moved from. The count is not const, since a walk over members is.
  Identity* get(const char* owner) const {
    guard_.check(owner);
    return identity_.get();
  }

  /// The values are about to leave the parameter, as a plain array or as a copy.
  void note_read() const { UnrecordedUses::note(identity_.get()); }

 private:
  std::shared_ptr<Identity> identity_ = std::make_shared<Identity>();
  MoveGuard guard_;
};

}  // namespace heed::detail
