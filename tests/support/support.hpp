// What the tests share: seeded data, comparisons, and the fixtures.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <heed/io.hpp>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace heed::test {

using Half = Eigen::half;
using Bfloat = Eigen::bfloat16;
using Heads = Tensor<float, 4>;

inline constexpr float nan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float inf = std::numeric_limits<float>::infinity();

class Random {
 public:
  explicit Random(Index seed) : engine_(static_cast<std::uint64_t>(seed)) {}

  Index between(Index least, Index most) {
    return least + static_cast<Index>(engine_() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool one_in(Index n) { return between(1, n) == 1; }
  Index one_of(std::initializer_list<Index> choices) { return choices.begin()[between(0, std::ssize(choices) - 1)]; }

  template <class T = float, int Rank = 4>
  Tensor<T, Rank> normal(const Extents<Rank>& extents) {
    Tensor<T, Rank> x(extents);
    for (T& value : x) value = static_cast<T>(normal_(engine_));
    return x;
  }

  template <int Rank>
  Tensor<bool, Rank> mask(const Extents<Rank>& extents, Index percent_set) {
    Tensor<bool, Rank> x(extents);
    for (bool& value : x) value = between(1, 100) <= percent_set;
    return x;
  }

  std::vector<Index> list(Index count, Index least, Index most) {
    std::vector<Index> values(static_cast<std::size_t>(count));
    for (Index& value : values) value = between(least, most);
    return values;
  }

 private:
  std::mt19937_64 engine_;
  std::normal_distribution<float> normal_;
};

/// A copy with its axes in a random order in memory, some reversed, at an odd address, with NaN or 99 in the gaps.
template <class T, int Rank = 4>
class Scrambled {
 public:
  Scrambled(const Tensor<T, Rank>& source, Random& random) {
    std::array<int, std::size_t{Rank}> order{};
    std::iota(order.begin(), order.end(), 0);
    for (std::size_t i = 0; i + 1 < order.size(); ++i)
      std::swap(order[i], order[static_cast<std::size_t>(random.between(static_cast<Index>(i), Rank - 1))]);
    Extents<Rank> strides;
    Index size = random.one_of({1, 1, 1, 2});
    Index start = 1;
    for (const int axis : order) {
      const bool reversed = random.one_in(5) && source.extent(axis) > 0;
      strides[axis] = reversed ? -size : size;
      start += reversed ? size * (source.extent(axis) - 1) : 0;
      size *= source.extent(axis) + random.between(source.extent(axis) == 0 ? 1 : 0, 1);
    }
    memory_ = Tensor<T, 1>({size + 1});
    std::fill(memory_.begin(), memory_.end(), static_cast<T>(std::is_integral_v<T> ? 99 : nan));
    view = {memory_.data() + start, source.extents(), strides};
    detail::copy_elements(source.view(), view);
  }

  View<T, Rank> view;

 private:
  Tensor<T, 1> memory_;
};

/// An array's shape and values, whatever its type, so that the comparisons are compiled once.
struct Values {
  std::vector<Index> shape;
  std::vector<double> elements;

  Values(std::initializer_list<double> list) : elements(list) {}
  Values(std::vector<double> list) : elements(std::move(list)) {}

  template <Dense A>
  Values(const A& array) {
    const auto& evaluated = detail::evaluated(array);
    const detail::WideView x = view(evaluated);
    shape.assign(x.extents.begin(), x.extents.end());
    read(x);
  }

 private:
  void read(const detail::WideView& x);
};

/// Passes if no element is off by more than `tolerance` x the largest expected magnitude, or x 1 if that is smaller.
/// NaN and infinities must match. A plain list is compared in row-major order.
::testing::AssertionResult close(const Values& actual, const Values& expected, double tolerance);

inline ::testing::AssertionResult equal(const Values& actual, const Values& expected) {
  return close(actual, expected, 0);
}

/// Passes if `call` raises a heed::Error whose message has `words` in it.
::testing::AssertionResult refuses(const std::function<void()>& call, std::string_view words);

#define EXPECT_REFUSED(call, words) EXPECT_TRUE(::heed::test::refuses([&] { (void)(call); }, words))

/// A score is off by about epsilon x sqrt(features) x its terms, the weights by as much again, and the output sums
/// their errors. On N(0, 1) data with up to 130 features and scores below 20, 64 epsilons covers that.
template <class T>
inline constexpr double rounding = 64 * static_cast<double>(std::numeric_limits<T>::epsilon());

/// Half types sum in float, and are then rounded once: half a unit in the last place.
template <>
inline constexpr double rounding<Half> = rounding<float> + 0x1p-11;
template <>
inline constexpr double rounding<Bfloat> = rounding<float> + 0x1p-8;

/// [1, 1, n, 1]: one feature for each token.
template <class T = float>
Tensor<T, 4> column(std::initializer_list<T> values) {
  return Tensor<T, 4>({1, 1, std::ssize(values), 1}, values);
}

inline Heads zeros(Index tokens) { return Heads({1, 1, tokens, 1}); }

/// V[j] = j. With Q = K = 0, an output is then the mean of the indices of the keys that its query saw.
inline Heads counting(Index tokens) {
  Heads v = zeros(tokens);
  std::iota(v.begin(), v.end(), 0.0F);
  return v;
}

const Checkpoint& fixture(const std::string& name);
std::filesystem::path source_path(const std::string& relative);

/// Whether Precision::fast() has a kernel of its own on this back end.
inline bool has_int16() {
  const detail::Isa isa = detail::choose_isa("test", active_isa());
  return isa == detail::Isa::avx2 || (isa == detail::Isa::avx512 && detail::uses_dot_product(isa, ""));
}

/// The seeds from `first` to `end`. Under the sanitizers, which are ten times slower, each back end takes a third of
/// them.
inline std::vector<Index> seeds_between(Index first, Index end) {
  std::vector<Index> seeds(static_cast<std::size_t>(end - first));
  std::iota(seeds.begin(), seeds.end(), first);
#ifdef HEED_SANITIZED
  const Index share = active_isa() == "portable" ? 0 : active_isa() == "avx512" ? 1 : 2;
  std::erase_if(seeds, [share](Index seed) { return seed % 3 != share; });
#endif
  return seeds;
}

/// Sets HEED_ISA for the contexts that are made in its scope.
class IsaScope {
 public:
  explicit IsaScope(const std::string& name);
  IsaScope(const IsaScope&) = delete;
  IsaScope& operator=(const IsaScope&) = delete;
  ~IsaScope();

 private:
  std::string before_ = detail::requested_isa();
};

/// The bytes of a file with this header and data.
inline std::string safetensors(const std::string& header, const std::string& data) {
  return detail::little_endian(header.size(), 8) + header + data;
}

/// A fresh folder, with a space and an accent in its name, that is removed with this object.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  std::filesystem::path write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

std::string contents(const std::filesystem::path& path);

}  // namespace heed::test
