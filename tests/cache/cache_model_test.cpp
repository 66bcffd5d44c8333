// Random operations on every kind of cache, against a plain list of tokens for each sequence.
#include "support/failures.hpp"
#include "support/support.hpp"

namespace heed::test {
namespace {

/// A layer of one head whose projections do nothing, so a token's value is the token, and its key the token rotated.
constexpr Index token_width = 6;
constexpr double turn_rate = 0.1;
using Token = std::array<float, token_width>;
using Tokens = std::vector<Token>;

/// Causal attention of the last token of a list, by the definition.
std::vector<double> attend_last(const Tokens& list, const CacheOptions& options) {
  const detail::Band& band = detail::PrivateAccess::of(options.window);
  const Index last = std::ssize(list) - 1;
  const Token& q = list.back();
  std::vector<double> out(token_width);
  double total = 0;
  for (Index j = 0; j <= last; ++j) {
    if (j >= band.prefix && j < last - band.before) j = last - band.before;
    const Token& k = list[detail::to_size(j)];
    const bool nearer = options.positions_in_cache && j < band.prefix;
    const double angle =
        turn_rate * static_cast<double>(j - (nearer ? std::min(last, band.prefix + band.before) : last));
    double score = std::cos(angle) * (q[0] * k[0] + q[1] * k[1]) + std::sin(angle) * (q[1] * k[0] - q[0] * k[1]);
    for (std::size_t f = 2; f < token_width; ++f) score += q[f] * k[f];
    const double weight = std::exp(score / std::sqrt(6.0));
    for (std::size_t f = 0; f < token_width; ++f) out[f] += weight * k[f];
    total += weight;
  }
  for (double& value : out) value /= total;
  return out;
}

template <class Storage>
class CacheWalk {
 public:
  CacheWalk(Index seed, CacheOptions options) : random_(seed), options_(options), cache_(make_cache()) {}

  void step() {
    const Index b = random_.between(0, batch - 1);
    const Index choice = random_.between(0, 199);
    if (choice < 70) append();
    if (choice >= 70 && choice < 110) tree();
    if (choice >= 110 && choice < 130) fork(random_.between(0, batch - 1), b);
    if (choice >= 130 && choice < 145) reorder();
    if (choice >= 145 && choice < 185) truncate(b, detail::max(0, length(b) - random_.one_of({1, 2, 9, 70})));
    if (choice >= 185 && choice < 195) truncate(b, 0);
    if (choice >= 195 && choice < 198) attempt([&] { cache_ = KvCache<Storage>(cache_); });
    if (choice == 198) clear();
    if (choice == 199) save_and_load();
    check(b);
  }

  Index failures = 0;

 private:
  static constexpr Index batch = 3;

  /// The storage's rounding of a value. A key's is no larger, and moves a score by a few times as much.
  static constexpr double unit = std::is_integral_v<Storage> ? 1.0 / 254 : rounding<Storage>;

  KvCache<Storage> make_cache() {
    options_.batch = batch;
    return layer_.template make_cache<Storage>(options_);
  }

  Tokens& list(Index b) { return lists_[detail::to_size(b)]; }
  Index length(Index b) { return std::ssize(list(b)); }
  const detail::Band& band() const { return detail::PrivateAccess::of(options_.window); }

  /// Runs an operation, now and then after an attempt in which an allocation fails. Returns false if it was refused.
  bool attempt(const std::function<void()>& operation) {
    const Index bytes = cache_.bytes();
    const Index free = cache_.free_tokens();
    try {
      if (!fails_at(random_.one_in(4) ? random_.between(1, 6) : 1 << 30, operation)) return true;
    } catch (const Error& error) {
      refusal_ = error.what();
    }
    failures += refusal_.empty() ? 1 : 0;
    EXPECT_EQ(cache_.bytes(), bytes);
    // A rolling cache that is short of pages drops old tokens first.
    EXPECT_TRUE(cache_.free_tokens() == free || (band().given && cache_.free_tokens() > free));
    for (Index b = 0; b < batch; ++b) check(b);
    return false;
  }

  /// Runs the layer, and checks each new token's result against its own list. Empty if nothing was appended.
  std::vector<std::vector<Tokens>> run_layer(const std::vector<Index>& counts, const std::vector<Index>& parents) {
    const auto x = random_.normal<float, 3>({batch, std::ssize(parents), token_width});
    AttentionOptions options{.causal = true, .query_lengths = counts};
    if (is_tree_) options.parents = parents;
    Tensor<float, 3> out;
    refusal_.clear();
    if (!attempt([&] { out = layer_(x, cache_, options); })) {
      bool full = false;
      for (Index b = 0; b < batch; ++b) full = full || length(b) + counts[detail::to_size(b)] > cache_.capacity();
      const auto says = [&](const char* words) { return refusal_.find(words) != std::string::npos; };
      EXPECT_TRUE(refusal_.empty() || (says("the capacity is") && full) || (says("exhausted") && options_.pool_tokens))
          << refusal_;
      return {};
    }
    std::vector<std::vector<Tokens>> paths(batch);  // for each sequence and new token, the new tokens up to that one
    for (Index b = 0; b < batch; ++b) {
      std::vector<Tokens>& own = paths[detail::to_size(b)];
      const Index count = counts[detail::to_size(b)];
      for (Index i = 0; i < count; ++i) {
        const Index parent = parents[detail::to_size(i)];
        own.push_back(parent < 0 ? Tokens() : own[detail::to_size(parent)]);
        std::copy_n(&x(b, i, 0), token_width, own.back().emplace_back().begin());
      }
      if (count == 0 || !random_.one_in(2)) continue;
      const Index i = random_.between(0, count - 1);
      Tokens all = list(b);
      all.insert(all.end(), own[detail::to_size(i)].begin(), own[detail::to_size(i)].end());
      EXPECT_TRUE(close(out[b][i], attend_last(all, options_), 8 * unit));
    }
    return paths;
  }

  void append() {
    std::vector<Index> chain(detail::to_size(random_.one_in(30) ? 130 : random_.one_of({1, 1, 3, 20})));
    std::iota(chain.begin(), chain.end(), -1);
    is_tree_ = false;
    const auto paths = run_layer(random_.list(batch, 0, std::ssize(chain)), chain);
    for (Index b = 0; b < std::ssize(paths); ++b) {
      const std::vector<Tokens>& own = paths[detail::to_size(b)];
      if (!own.empty()) list(b).insert(list(b).end(), own.back().begin(), own.back().end());
    }
  }

  void tree() {
    std::vector<Index> parents;
    for (Index i = 0, size = random_.one_of({1, 4, 9, 35}); i < size; ++i)
      parents.push_back(random_.between(random_.one_in(2) ? -1 : i - 1, i - 1));
    is_tree_ = true;
    const auto paths = run_layer(random_.list(batch, 0, std::ssize(parents)), parents);
    for (Index b = 0; b < std::ssize(paths); ++b) {
      const std::vector<Tokens>& own = paths[detail::to_size(b)];
      const Index leaf = random_.between(-1, std::ssize(own) - 1);
      std::vector<Index> path;
      for (Index node = leaf; node >= 0; node = parents[detail::to_size(node)]) path.insert(path.begin(), node);
      leaf < 0 ? cache_.truncate_sequence(b, length(b)) : cache_.keep_path(b, length(b), path);
      if (leaf >= 0)
        list(b).insert(list(b).end(), own[detail::to_size(leaf)].begin(), own[detail::to_size(leaf)].end());
    }
  }

  void fork(Index from, Index to) {
    refusal_.clear();
    if (attempt([&] { cache_.fork(from, to); })) list(to) = Tokens(list(from));
    EXPECT_EQ(refusal_, "");
  }

  void reorder() {
    const std::vector<Index> sources = random_.list(batch, 0, batch - 1);
    refusal_.clear();
    if (attempt([&] { cache_.reorder(sources); })) lists_ = {list(sources[0]), list(sources[1]), list(sources[2])};
    EXPECT_EQ(refusal_, "");
  }

  /// It must work just if the next token's window is still there.
  void truncate(Index b, Index kept) {
    const Index dropped = length(b) - cache_.values(b).extent(1);
    const bool possible = dropped == 0 || kept <= band().prefix || kept - band().before >= band().prefix + dropped;
    EXPECT_EQ(attempt([&] { cache_.truncate_sequence(b, kept); }), possible);
    if (possible) list(b).resize(detail::to_size(kept));
  }

  void clear() {
    cache_.clear();
    lists_ = {};
    const Index token_bytes = 2 * token_width * detail::size_of<Storage> + (std::is_integral_v<Storage> ? 24 : 0);
    EXPECT_EQ(cache_.free_tokens() * token_bytes, cache_.bytes());
  }

  void save_and_load() {
    save_cache(folder_ / "cache", cache_);
    const KvCache<Storage> old = std::exchange(cache_, load_cache<Storage>(folder_ / "cache"));
    for (Index b = 0; b < batch; ++b) EXPECT_TRUE(equal(cache_.keys(b), old.keys(b)));
    EXPECT_TRUE(!options_.pool_tokens || cache_.free_tokens() == old.free_tokens());
  }

  /// The cache holds the list's first and last tokens: at least those that the next one will see.
  void check(Index b) {
    ASSERT_EQ(cache_.length(b), length(b));
    const Tensor<float, 3> values = cache_.values(b);
    const Index held = values.extent(1);
    ASSERT_GE(held, std::min(length(b), band().prefix + band().before));
    for (Index i = 0; i < held; ++i) {
      const Token& token = list(b)[detail::to_size(i < band().prefix ? i : length(b) - held + i)];
      const float* found = values.data() + i * token_width;
      // No draw from N(0, 1) here is beyond 8.
      if (std::abs(found[0] - token[0]) > 8 * unit || std::abs(found[5] - token[5]) > 8 * unit) FAIL() << "token " << i;
    }
  }

  const Eigen::MatrixXf same_ = Eigen::MatrixXf::Identity(token_width, token_width);
  const MultiHeadAttention<float> layer_{
      same_,
      same_,
      same_,
      same_,
      {.heads = 1, .rope = Rope::with_frequencies(token_width, Pairing::interleaved, {turn_rate})}};
  Random random_;
  CacheOptions options_;
  KvCache<Storage> cache_;
  std::array<Tokens, batch> lists_;
  Folder folder_;
  std::string refusal_;
  bool is_tree_ = false;
};

template <class Storage>
void walk_each_kind(Index seed) {
  // The bookkeeping is the same on every back end, so only one takes all 100,000 steps.
  const Index steps = can_fail_allocations && active_isa() == "portable" ? 5000 : 300;
  for (const CacheOptions& options :
       {CacheOptions{.capacity = 300}, CacheOptions{.pool_tokens = 640},
        CacheOptions{.capacity = 80, .window = Window::last(30)},
        CacheOptions{.window = Window::last(70).and_first(4), .positions_in_cache = true},
        CacheOptions{.capacity = 20, .window = Window::last(7).and_first(70), .pool_tokens = 640}}) {
    CacheWalk<Storage> walk(++seed, options);
    for (Index step = 0; step < steps; ++step) {
      walk.step();
      ASSERT_FALSE(::testing::Test::HasFailure()) << "seed " << seed << ", step " << step;
    }
    EXPECT_EQ(walk.failures > 0, can_fail_allocations);
  }
}

TEST(CacheModel, Float) { walk_each_kind<float>(0); }
TEST(CacheModel, Half) { walk_each_kind<Half>(10); }
TEST(CacheModel, Bfloat) { walk_each_kind<Bfloat>(20); }
TEST(CacheModel, Int8) { walk_each_kind<std::int8_t>(30); }

}  // namespace
}  // namespace heed::test
