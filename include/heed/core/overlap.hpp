// Whether two strided arrays share an element. Address ranges cannot tell: column slices of one matrix interleave.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "heed/core/any_view.hpp"

namespace heed::detail {

/// The set of sums of `step x n`, with one n from each term's range.
class StrideSums {
 public:
  HEED_NOINLINE void add(Index step, Index lowest, Index highest) {
    least_ += step * (step < 0 ? highest : lowest);
    if (step == 0 || lowest == highest) return;
    std::size_t at = 0;
    while (at < count_ && terms_[at].step > std::abs(step)) ++at;
    if (at == count_ || terms_[at].step != std::abs(step)) {
      for (std::size_t i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
      terms_[at] = {std::abs(step), 0};
    }
    terms_[at].times += highest - lowest;
  }

  bool contains(Index sum) const { return reaches(0, sum - least_); }

 private:
  struct Term {
    Index step;
    Index times;
  };

  // Largest step first: in any layout met in practice that leaves one or two multiples to try at each level.
  HEED_COLD bool reaches(std::size_t first, Index sum) const {
    if (first == count_ || sum < 0) return sum == 0;
    const Term term = terms_[first];
    Index rest = 0;
    for (std::size_t i = first + 1; i < count_; ++i) rest += terms_[i].step * terms_[i].times;
    if (sum > rest + term.step * term.times) return false;
    Index divisor = term.step;
    for (std::size_t i = first + 1; i < count_; ++i) divisor = std::gcd(divisor, terms_[i].step);
    if (sum % divisor != 0) return false;
    for (Index n = min(term.times, sum / term.step); n >= 0 && sum - n * term.step <= rest; --n) {
      if (reaches(first + 1, sum - n * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 13> terms_{};  // two arrays of six axes, and the bytes of an element
  std::size_t count_ = 0;
  Index least_ = 0;
};

/// An upper bound on how far from its first byte an array reaches, in either direction.
template <int Axes>
Index reach(const ErasedView<Axes>& x) {
  Index elements = 1;
  for (int axis = 0; axis < Axes; ++axis) elements += std::abs(x.strides[axis]) * (x.extents[axis] - 1);
  return elements * element_size(x.type);
}

template <int Axes>
bool share_elements(const ErasedView<Axes>& a, const ErasedView<Axes>& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const Index a_size = element_size(a.type);
  const Index b_size = element_size(b.type);
  const auto distance =
      static_cast<Index>(reinterpret_cast<std::uintptr_t>(b.data) - reinterpret_cast<std::uintptr_t>(a.data));
  if (std::abs(distance) > reach(a) + reach(b)) return false;
  StrideSums offsets;  // of a byte of a, less that of a byte of b
  for (int axis = 0; axis < Axes; ++axis) {
    offsets.add(a.strides[axis] * a_size, 0, a.extents[axis] - 1);
    offsets.add(-b.strides[axis] * b_size, 0, b.extents[axis] - 1);
  }
  offsets.add(1, 1 - b_size, a_size - 1);
  return offsets.contains(distance);
}

/// Whether two indices of `x` name one element.
template <int Axes>
bool repeats_elements(const ErasedView<Axes>& x) {
  Index below = 0;  // The usual case: each stride steps over all that the later axes reach.
  int nested = Axes - 1;
  for (; nested >= 0 && (x.extents[nested] == 1 || x.strides[nested] > below); --nested) {
    below += x.strides[nested] * (x.extents[nested] - 1);
  }
  if (nested < 0 || x.size() == 0) return false;
  for (int first = 0; first < Axes; ++first) {  // the first axis on which they differ
    if (x.extents[first] == 1) continue;
    StrideSums differences;
    differences.add(x.strides[first], 1, x.extents[first] - 1);
    for (int axis = first + 1; axis < Axes; ++axis) {
      differences.add(x.strides[axis], 1 - x.extents[axis], x.extents[axis] - 1);
    }
    if (differences.contains(0)) return true;
  }
  return false;
}

}  // namespace heed::detail
