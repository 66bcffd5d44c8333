// A KvCache in a safetensors file. docs/files.md describes the format.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "heed/cache/kv_cache.hpp"
#include "heed/core/foreign_views.hpp"
#include "heed/io/checkpoint.hpp"
#include "heed/io/safetensors.hpp"

namespace heed {
namespace detail {

inline constexpr const char* cache_version = "1";
inline constexpr const char* cache_version_key = "heed_cache_version";

/// Calls `visit(plane, name, E())` for each plane of a page, whose elements have the type E.
template <class Storage, class Visit>
void for_each_plane(const Visit& visit) {
  visit(PageMemory::keys, "keys", Storage());
  visit(PageMemory::values, "values", Storage());
  if constexpr (std::is_same_v<Storage, std::int8_t>) {
    visit(PageMemory::key_scales, "key_scales", float());
    visit(PageMemory::value_scales, "value_scales", float());
    visit(PageMemory::key_outliers, "key_outliers", std::uint32_t());
  }
}

/// Detects damage, and not tampering. Each step is a bijection, so a change within one word always shows.
struct Checksum {
  std::uint64_t value = 0;

  void add(std::span<const Index> shape, std::string_view bytes) {
    for (const Index extent : shape) value = split_mix(value ^ static_cast<std::uint64_t>(extent), 0);
    for (std::size_t at = 0; at < bytes.size(); at += 8)
      value = split_mix(value ^ read_little_endian(bytes.substr(at, 8)), 0);
  }
};

using Numbers = Tensor<std::int64_t, 1>;

/// The pages that some sequence holds, numbered in the order in which the tables first name them.
struct PagesInUse {
  explicit PagesInUse(const PageAllocator& allocator) {
    std::vector<std::int64_t> numbers(to_size(allocator.memory.pages()), -1);
    for (const PageTable& table : allocator.tables.all()) {
      for (const std::int32_t& page : allocator.tables.pages(table)) {
        std::int64_t& number = numbers[to_size(page)];
        if (number < 0) number = std::ssize(pages), pages.push_back({page, 0});
        const bool last = &page == &allocator.tables.pages(table).back();
        Index& tokens = pages[static_cast<std::size_t>(number)].tokens;
        tokens = max(tokens, last ? (table.length - 1) % page_tokens + 1 : page_tokens);
        tables.push_back(number);
      }
    }
  }

  /// The slots that no sequence holds are zeros, since they may have tokens that were rejected, or another's.
  template <class E>
  Tensor<E, 4> plane(const PageMemory& memory, std::size_t which) const {
    Tensor<E, 4> all(memory.extents(which, std::ssize(pages)));
    for_each_index(Extents<2>(all.extent(0), all.extent(1)), [&](const Extents<2>& at) {
      const Page& page = pages[to_size(at[0])];
      std::copy_n(memory.view(which, page.id).block(0, at[1], 0).template as<const E>(), page.tokens * all.extent(3),
                  all[at[0]][at[1]].data());
    });
    return all;
  }

  struct Page {
    Index id;
    Index tokens;
  };
  std::vector<Page> pages;
  std::vector<std::int64_t> tables;  // of all the sequences, end to end
};

/// Reads and checks a saved cache's tensors, in the order of its checksum.
class CacheReader {
 public:
  CacheReader(const Checkpoint& checkpoint, const std::string& prefix) : checkpoint_(checkpoint), prefix_(prefix) {
    const std::string key = prefix + cache_version_key;
    if (!checkpoint.has_metadata(key)) refuse({"is not a saved cache: its metadata has no ", quote(key)});
    if (const auto version = checkpoint.metadata<std::string>(key); version != cache_version)
      refuse({"has format version ", quote(version), ", but this heed reads only ", cache_version, "; update heed"});
  }

  template <class E, int Rank>
  Tensor<E, Rank> read(const char* name) {
    const std::string full = prefix_ + name;
    if (!checkpoint_.contains(full)) refuse({"is damaged: it has no ", quote(full)});
    const StoredArray& array = PrivateAccess::of(checkpoint_).arrays.at(full);
    if (array.type != &stored_type_of<E>()) {
      refuse({"has ", quote(full), " as ", quote(array.type_name), ", but ", stored_type_of<E>().safetensors,
              " was asked for; load a cache with the storage type that it had"});
    }
    auto tensor = array.read<E, Rank>("load_cache", quote(full));
    checksum_.add(array.shape, stored_bytes(view(std::as_const(tensor))));
    return tensor;
  }

  void check_sum() {
    const std::uint64_t found = checksum_.value;
    const auto stored = read<std::uint64_t, 1>("checksum");
    expect(stored.size() == 1 && stored(0) == found, "its checksum does not match");
  }

  void expect(bool holds, const char* what) const {
    if (!holds) refuse({"is damaged: ", what});
  }

  /// A file from a 64-bit platform may be sound, and still count further than a 32-bit one can.
  Index tokens(std::int64_t count, Index most = most_elements) const {
    if (count > most) refuse({"counts ", count, " tokens, but this platform only ", most});
    return to_index(count);
  }

 private:
  [[noreturn]] void refuse(std::initializer_list<MessagePart> parts) const {
    fail("load_cache", {quote_path(PrivateAccess::of(checkpoint_).paths.front()), " ", join(parts)});
  }

  const Checkpoint& checkpoint_;
  std::string prefix_;
  Checksum checksum_;
};

inline CacheOptions stored_options(const CacheReader& reader, const Numbers& n) {
  reader.expect(n.size() == 7 && std::all_of(n.begin(), n.end(),
                                             [](std::int64_t x) { return x >= 0 && x <= std::int64_t{1} << 57; }),
                "its options are out of range");
  return {.capacity = reader.tokens(n(0)),
          .window = n(2) != 0 ? Window::around(to_index(n(3)), to_index(n(4))).and_first(to_index(n(5))) : Window(),
          .pool_tokens = n(1) != 0 ? std::optional(reader.tokens(n(1))) : std::nullopt,
          .positions_in_cache = n(6) != 0};
}

/// Gives the sequences of a new cache their tables. `pages` has the cache's page for each of the file's.
inline void restore_tables(const CacheReader& reader, PageAllocator& allocator, const Numbers& lengths,
                           const Numbers& oldest, const Numbers& entries, std::span<const std::int32_t> pages) {
  const Band& window = allocator.window;
  std::vector<Index> places(pages.size(), -1);  // Sequences share a page only for the same tokens.
  Index used = 0;
  allocator.tables.reserve(entries.size());
  for (Index b = 0; b < lengths.size(); ++b) {
    PageTable& table = allocator.tables[b];
    table.length = reader.tokens(lengths(b), largest_position);
    table.oldest = to_index(oldest(b));
    reader.expect(table.length >= 0 && (window.given || table.length <= allocator.capacity) && table.oldest >= 0 &&
                      table.oldest <= (window.given ? table.length : 0) &&
                      (table.oldest <= window.prefix || table.oldest <= table.length - window.before),
                  "a sequence's length is out of range");
    table.dropped_pages = PageAllocator::pages_before(table, table.oldest);
    const Index size = ceil_div(table.length, page_tokens) - table.dropped_pages;
    reader.expect(size <= entries.size() - used, "its tables have too few pages");
    allocator.tables.make_room(b, b + 1, [size](Index /*b*/) { return size; });
    for (Index i = 0; i < size; ++i) {
      const Index page = to_index(entries(used++));
      const Index place = i < table.kept_pages ? i : i + table.dropped_pages;
      reader.expect(
          page >= 0 && page < std::ssize(pages) && (places[to_size(page)] < 0 || places[to_size(page)] == place),
          "a table names a wrong page");
      places[to_size(page)] = place;
      allocator.add_page(table, pages[to_size(page)]);
    }
  }
  reader.expect(used == entries.size() && std::find(places.begin(), places.end(), -1) == places.end(),
                "it has pages that no sequence holds");
}

}  // namespace detail

/// Adds a cache under a prefix, so that one file can hold those of a whole model. Shared pages are stored once.
///
/// Errors: a cache that ends in a tree of drafts.
///
/// Use: heed::add_cache(writer, cache, "layers.0");
template <class Storage>
void add_cache(SafetensorsWriter& writer, const KvCache<Storage>& cache, const std::string& prefix = "") {
  const detail::PagePool& pool = detail::PrivateAccess::of(cache);
  const detail::PageAllocator& allocator = pool.allocator;
  const detail::Band& window = allocator.window;
  detail::Numbers lengths({cache.batch()});
  detail::Numbers oldest({cache.batch()});
  detail::Numbers own_positions({cache.batch()});
  for (Index b = 0; b < cache.batch(); ++b) {
    pool.check_settled("save_cache", b);
    lengths(b) = allocator.tables[b].length;
    oldest(b) = allocator.tables[b].oldest;
    own_positions(b) = allocator.tables[b].own_positions;
  }
  const detail::PagesInUse used(allocator);
  const std::string start = detail::with_dot(prefix);
  const auto undo = detail::all_or_none_added(writer);
  detail::Checksum checksum;
  const auto add = [&](const char* name, const auto& array) {
    checksum.add(array.extents(), detail::stored_bytes(view(array)));
    writer.add(start + name, array);
  };
  add("options", detail::Numbers({7}, {allocator.capacity, pool.fixed_pages * detail::page_tokens, window.given ? 1 : 0,
                                       window.given ? window.before : 0, window.given ? window.after : 0, window.prefix,
                                       pool.positions_in_cache ? 1 : 0}));
  add("lengths", lengths);
  add("oldest", oldest);
  add("tables", view(used.tables));
  detail::for_each_plane<Storage>(
      [&]<class E>(std::size_t plane, const char* name, E) { add(name, used.plane<E>(allocator.memory, plane)); });
  writer.add(start + "checksum", Tensor<std::uint64_t, 1>({1}, {checksum.value}));
  if (std::ranges::any_of(own_positions, [](auto token) { return token >= 0; }))
    writer.add(start + "own_positions", own_positions);
  writer.add_metadata(start + detail::cache_version_key, detail::cache_version);
}

/// Writes one cache as a file of its own. A failure leaves the old file whole.
///
/// Use: heed::save_cache("prompt.cache", cache);
template <class Storage>
void save_cache(const std::filesystem::path& path, const KvCache<Storage>& cache) {
  SafetensorsWriter writer;
  add_cache(writer, cache);
  writer.write(path);
}

/// Reads a cache that `add_cache` wrote, with its options and capacity. `Storage` must be the type that it was saved
/// in.
///
/// Errors: a damaged or foreign file, or one of a later version.
///
/// Use: cache = heed::load_cache<float>("prompt.cache");
template <class Storage>
[[nodiscard]] KvCache<Storage> load_cache(const Checkpoint& checkpoint, const std::string& prefix = "") {
  using detail::PageMemory;
  detail::CacheReader reader(checkpoint, detail::with_dot(prefix));
  const auto numbers = reader.read<std::int64_t, 1>("options");
  const auto lengths = reader.read<std::int64_t, 1>("lengths");
  const auto oldest = reader.read<std::int64_t, 1>("oldest");
  const auto entries = reader.read<std::int64_t, 1>("tables");
  std::array<Tensor<Storage, 4>, 2> rows;
  std::array<Tensor<float, 4>, 2> scales;
  Tensor<std::uint32_t, 4> outliers;
  const auto stored = [&]<class E>(std::size_t plane, E) -> Tensor<E, 4>& {
    if constexpr (std::is_same_v<E, Storage>) {
      return rows[plane];
    } else if constexpr (std::is_same_v<E, float>) {
      return scales[plane - PageMemory::key_scales];
    } else {
      return outliers;
    }
  };
  detail::for_each_plane<Storage>(
      [&]<class E>(std::size_t plane, const char* name, E) { stored(plane, E()) = reader.read<E, 4>(name); });
  reader.check_sum();

  CacheOptions options = detail::stored_options(reader, numbers);
  options.batch = lengths.size();
  options.heads = rows[0].extent(1);
  options.features = rows[0].extent(3);
  options.value_features = rows[1].extent(3);
  const Index count = rows[0].extent(0);
  reader.expect(oldest.size() == options.batch && count <= entries.size() &&
                    count * detail::page_tokens <= options.pool_tokens.value_or(detail::largest_position),
                "its sizes disagree");
  const auto is_a_feature = [&](std::uint32_t word) {
    return static_cast<Index>(word & detail::KeyOutliers::feature_bits) < options.features;
  };
  reader.expect(std::all_of(outliers.begin(), outliers.end(), is_a_feature), "an outlier is past its key's end");

  KvCache<Storage> cache(options);
  detail::PageAllocator& allocator = detail::PrivateAccess::of(cache).allocator;
  allocator.grow(count);
  std::vector<std::int32_t> pages(detail::to_size(count));
  for (std::int32_t& page : pages) page = allocator.take();
  detail::restore_tables(reader, allocator, lengths, oldest, entries, pages);
  if (checkpoint.contains(detail::with_dot(prefix) + "own_positions")) {
    const auto own = reader.read<std::int64_t, 1>("own_positions");
    reader.expect(own.size() == options.batch, "its sizes disagree");
    for (Index b = 0; b < own.size(); ++b) allocator.tables[b].own_positions = detail::to_index(own(b));
  }
  detail::for_each_plane<Storage>([&]<class E>(std::size_t plane, const char* /*name*/, E) {
    const Tensor<E, 4>& all = stored(plane, E());
    reader.expect(all.extents() == allocator.memory.extents(plane, count), "its sizes disagree");
    for (Index i = 0; i < count; ++i) {
      const detail::AnyView page = allocator.memory.view(plane, pages[detail::to_size(i)]);
      std::copy_n(all[i].data(), all[i].size(), page.block(0, 0, 0).template as<E>());
    }
  });
  return cache;
}

/// Reads a cache that `save_cache` wrote.
template <class Storage>
[[nodiscard]] KvCache<Storage> load_cache(const std::filesystem::path& path) {
  return load_cache<Storage>(Checkpoint(path));
}

}  // namespace heed
