// The memory of a cache's pages, and how tokens get into it.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "heed/core/tensor.hpp"
#include "heed/engine/engine.hpp"

namespace heed::detail {

/// A page holds several planes end to end, each as [heads, tokens, width]. The pool grows by slabs, so no page moves.
class PageMemory {
 public:
  /// Only int8 has the last three.
  enum Plane : std::uint8_t { keys, values, key_scales, value_scales, key_outliers };

  PageMemory(Element type, Index heads, Index features, Index value_features)
      : heads_(heads),
        layouts_{{{type, features},
                  {type, value_features},
                  {Element::f32, 1},
                  {Element::f32, 1},
                  {Element::u32, outliers_per_key}}} {
    for (std::size_t plane = 0; plane < planes(); ++plane) {
      layouts_[plane].offset = page_bytes_;
      page_bytes_ += checked_size(
          "KvCache", Extents<4>(heads, page_tokens, layouts_[plane].width, element_size(layouts_[plane].type)));
    }
  }

  PageMemory(const PageMemory& other)
      : heads_(other.heads_), layouts_(other.layouts_), page_bytes_(other.page_bytes_), slabs_(other.slabs_) {
    for (Buffer<std::byte>& slab : slabs_) add_addresses(slab);
  }
  PageMemory(PageMemory&&) noexcept = default;
  PageMemory& operator=(const PageMemory&) = delete;
  PageMemory& operator=(PageMemory&&) noexcept = default;
  ~PageMemory() = default;

  Element type() const { return layouts_[keys].type; }
  std::size_t planes() const { return type() == Element::i8 ? 5 : 2; }
  Index pages() const { return std::ssize(addresses_); }
  Index bytes() const { return pages() * page_bytes_; }
  const std::vector<std::byte*>& addresses() const { return addresses_; }
  Extents<4> extents(std::size_t plane, Index count = 1) const {
    return {count, heads_, page_tokens, layouts_[plane].width};
  }

  /// One plane of one page. It is not given if the storage has no such plane.
  AnyView view(std::size_t plane, Index page = 0) const {
    if (plane >= planes()) return {};
    const Layout& layout = layouts_[plane];
    AnyView array;
    array.data = addresses_.empty() ? nullptr : addresses_[to_size(page)] + layout.offset;
    array.type = layout.type;
    array.rank = 4;
    array.extents = extents(plane, pages());
    array.strides = {0, page_tokens * layout.width, layout.width, 1};
    return array;
  }

  KvArray key_array() const { return {view(keys), view(key_scales), view(key_outliers)}; }
  KvArray value_array() const { return {view(values), view(value_scales)}; }

  /// A failure changes nothing.
  void grow(Index count) {
    Buffer<std::byte> slab(checked_size("KvCache", Extents<2>(count, page_stride()), most_bytes));
    make_room(addresses_, count);
    make_room(slabs_, 1);
    add_addresses(slabs_.emplace_back(std::move(slab)));
  }

  /// Frees the slabs that were added since there were so many pages.
  void shrink(Index count) noexcept {
    for (; pages() > count; slabs_.pop_back())
      addresses_.resize(to_size(pages() - slabs_.back().size() / page_stride()));
  }

  void clear(Index page) { std::memset(addresses_[to_size(page)], 0, to_size(page_stride())); }

  /// Readies a page that was free. Decode may read a vector past a page's last row, so zeros follow it.
  void start(Index page) { std::memset(addresses_[to_size(page)] + page_bytes_, 0, cache_line); }

  /// Copies `count` tokens, in every plane and head. The two places may overlap.
  void copy_tokens(Index from_page, Index from_slot, Index to_page, Index to_slot, Index count) noexcept {
    for (std::size_t plane = 0; plane < planes(); ++plane) {
      const AnyView from = view(plane, from_page);
      const AnyView to = view(plane, to_page);
      for (Index head = 0; head < heads_; ++head)
        std::memmove(to.at(0, head, to_slot, 0), from.at(0, head, from_slot, 0), to_size(count * row_bytes(plane)));
    }
  }

  Index row_bytes(std::size_t plane) const { return layouts_[plane].width * element_size(layouts_[plane].type); }

 private:
  struct Layout {
    Element type;
    Index width;
    Index offset = 0;  // in bytes, within a page
  };

  template <class T>
  static void make_room(std::vector<T>& list, Index more) {
    if (list.size() + to_size(more) > list.capacity()) list.reserve(list.size() + to_size(max(std::ssize(list), more)));
  }

  Index page_stride() const { return page_bytes_ + cache_line; }

  void add_addresses(Buffer<std::byte>& slab) {
    for (Index at = 0; at < slab.size(); at += page_stride()) addresses_.push_back(slab.data() + at);
  }

  Index heads_;
  std::array<Layout, 5> layouts_;
  Index page_bytes_ = 0;
  std::vector<Buffer<std::byte>> slabs_;
  std::vector<std::byte*> addresses_;
};

/// Rounds some tokens of one head to int8, from `token` on in the sequence `to`. They must lie in one page.
template <class T>
void quantise_tokens(const Converter<T>& converter, const MatrixRef& from, Index count, const KvArray& pages,
                     const Placement& to, Index head, Index token) {
  const MatrixRef rows = to.block(pages.array, head, token);
  auto* scales = to.block(pages.scales, head, token).as<float>();
  auto* outliers = pages.outliers.given() ? to.block(pages.outliers, head, token).as<KeyOutliers>() : nullptr;
  for (Index i = 0; i < count; ++i) {
    scales[i] = converter.quantise(from.from(i, 0), pages.array.extents[3], rows.from(i, 0).as<std::int8_t>(),
                                   outliers == nullptr ? nullptr : outliers + i);
  }
}

/// Stores some heads of one sequence of `source` as the last tokens of the sequence `to`. It gives up, and returns
/// false, at a finite magnitude of `limit` or more.
template <class T>
bool write_tokens(const Converter<T>& converter, const AnyView& source, const Placement& place, Index first_head,
                  Index heads, const KvArray& pages, const Placement& to, double limit) {
  const Index features = source.extents[3];
  const bool tokens_adjoin = source.strides[2] == features * source.strides[3];
  for (Index done = 0, count = 0; done < place.valid; done += count) {
    const Index token = to.valid - place.valid + done;
    count = min(place.valid - done, to.evenly_spaced(token));
    if (!pages.scales.given() && (tokens_adjoin || count == 1)) {  // One copy does, with a row for each head.
      MatrixRef from = place.block(source, first_head, done);
      MatrixRef rows = to.block(pages.array, first_head, token);
      from.row_stride = source.strides[1];
      rows.row_stride = pages.array.strides[1];
      if (!converter.copy_below(from, rows, heads, count * features, limit)) return false;
      continue;
    }
    for (Index head = first_head; head < first_head + heads; ++head) {
      const MatrixRef from = place.block(source, head, done);
      if (pages.scales.given()) {
        if (limit < infinity<double> && converter.has_finite_from(from, count, features, limit)) return false;
        quantise_tokens(converter, from, count, pages, to, head, token);
      } else if (!converter.copy_below(from, to.block(pages.array, head, token), count, features, limit)) {
        return false;
      }
    }
  }
  return true;
}

/// The tokens that a sequence holds, as [heads, tokens, features].
template <class Storage>
Tensor<float, 3> read_tokens(const KvArray& pages, const Placement& place) {
  const Index first = min(place.cache->window.prefix, place.valid);
  const Index dropped = max(place.table->oldest - first, 0);
  const Index features = pages.array.extents[3];
  auto out = uninitialized<Tensor<float, 3>>({pages.array.extents[1], place.valid - dropped, features});
  for_each_index(Extents<2>(out.extent(0), out.extent(1)), [&](const Extents<2>& at) {
    const auto row = [&](const AnyView& plane) {
      return place.block(plane, at[0], at[1] + (at[1] < first ? 0 : dropped));
    };
    const Storage* from = row(pages.array).template as<const Storage>();
    const float scale = pages.scales.given() ? *row(pages.scales).template as<const float>() : 1;
    float* to = out[at[0]][at[1]].data();
    check_in_range<float>("KvCache", "a token holds", View<const Storage, 1>(from, {features}));
    for (Index f = 0; f < features; ++f) to[f] = static_cast<float>(from[f]) * scale;
    if (pages.outliers.given()) row(pages.outliers).template as<const KeyOutliers>()->add_to(to);
  });
  return out;
}

}  // namespace heed::detail
