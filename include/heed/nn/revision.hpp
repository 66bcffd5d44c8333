// Which layer a parameter belongs to, and how often that has been written.
#pragma once

#include <cstdint>
#include <memory>

namespace heed::detail {

/// A member of a layer. It follows the layer when that moves, and a copy gets one of its own.
class Revision {
 public:
  /// A layer at one moment. While a mark lasts, no later layer can be taken for the same one.
  struct Mark {
    std::weak_ptr<const std::uint64_t> layer{};
    std::uint64_t writes = 0;

    bool is_of_same_layer(const Mark& other) const {
      return !layer.owner_before(other.layer) && !other.layer.owner_before(layer);
    }
    bool operator==(const Mark& other) const { return is_of_same_layer(other) && writes == other.writes; }
  };

  Revision() = default;
  Revision(const Revision& /*other*/) {}
  Revision(Revision&&) noexcept = default;
  Revision& operator=(Revision other) noexcept {
    writes_.swap(other.writes_);
    return *this;
  }
  ~Revision() = default;

  Mark mark() const { return {writes_, *writes_}; }

  /// It is const, as are the visitors of `for_each_parameter` that write.
  void count_write() const { ++*writes_; }

 private:
  std::shared_ptr<std::uint64_t> writes_ = std::make_shared<std::uint64_t>(0);
};

}  // namespace heed::detail
