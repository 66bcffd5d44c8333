// The user's own functions of a site. Each is compiled here into a loop over one tile, with the user's flags, and the
// kernels call that loop through a pointer.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

#include "heed/options/option_storage.hpp"
#include "heed/options/tile.hpp"

namespace heed {

/// A mask as a pure function `bool(Site)`, true where the key is visible. It may run on several threads at once.
///
/// Use: auto y = heed::attention(q, k, v, {.mask_mod = [](heed::Site s) { return s.key % 2 == 0; }});
class MaskMod {
 public:
  MaskMod() = default;

  /// From the function. A temporary with up to 48 bytes of plain captures does not allocate.
  template <class F>
  MaskMod(F&& visible) requires(std::is_invocable_r_v<bool, const std::decay_t<F>&, Site>)
      : private_{{std::in_place, std::forward<F>(visible)}, &over_tile<std::decay_t<F>>} {}

 private:
  friend detail::PrivateAccess;

  template <class F>
  static void over_tile(const void* object, const detail::ScoreTile& where, detail::QueryBits* bits) {
    const F& visible = *static_cast<const F*>(object);
    const detail::ScoreTile tile = where;  // A copy, which the stores below cannot alias.
    for (Index j = 0; j < tile.keys; ++j) {
      if (bits[j] == 0) continue;
      detail::QueryBits seen = 0;
      for (Index i = tile.queries; i-- > 0;) seen = 2 * seen + (visible(tile.site(i, j)) ? 1U : 0U);
      bits[j] &= seen;
    }
  }

  struct Hook {
    detail::FunctionArgument function;
    /// Clears the bits of the sites that the function hides.
    void (*over_tile)(const void* function, const detail::ScoreTile& tile, detail::QueryBits* bits) = nullptr;
  } private_;
};

/// A function of a score and a Site that takes both float and double.
template <class F>
concept ScoreFunction = (std::is_invocable_r_v<float, const std::decay_t<F>&, float, Site> &&
                         std::is_invocable_r_v<double, const std::decay_t<F>&, double, Site>);

namespace detail {

/// A function of a score and its site, compiled for both compute types.
class ScoreHook {
 public:
  ScoreHook() = default;

  template <ScoreFunction F>
  explicit ScoreHook(F&& f)
      : function_(std::in_place, std::forward<F>(f)),
        for_float_(&over_tile<std::decay_t<F>, float>),
        for_double_(&over_tile<std::decay_t<F>, double>) {}

  bool given() const { return for_float_ != nullptr; }
  void check() const { function_.check(); }
  void own() { function_.own(); }

  /// Replaces each score of a tile, except the -inf of a hidden key, by the function's result.
  void apply(const ScoreTile& tile, float* scores, Index query_stride, Index key_stride) const {
    for_float_(function_.get(), tile, scores, query_stride, key_stride);
  }
  void apply(const ScoreTile& tile, double* scores, Index query_stride, Index key_stride) const {
    for_double_(function_.get(), tile, scores, query_stride, key_stride);
  }

  double operator()(double score, const Site& site) const {
    apply({site, 1, 1}, &score, 0, 0);
    return score;
  }

 private:
  template <class F, class T>
  static void over_tile(const void* object, const ScoreTile& where, T* scores, Index query_stride, Index key_stride) {
    const F& f = *static_cast<const F*>(object);
    const ScoreTile tile = where;
    for (Index i = 0; i < tile.queries; ++i) {
      for (Index j = 0; j < tile.keys; ++j) {
        T& score = scores[i * query_stride + j * key_stride];
        if (score != -infinity<T>) score = saturate<T>(f(T(score), tile.site(i, j)));
      }
    }
  }

  FunctionArgument function_;
  void (*for_float_)(const void*, const ScoreTile&, float*, Index, Index) = nullptr;
  void (*for_double_)(const void*, const ScoreTile&, double*, Index, Index) = nullptr;
};

}  // namespace detail

/// A pure function `f(score, Site)` that replaces the score of each visible key; -inf hides the key. The score is a
/// float or a double. Training also needs `derivative(score, Site)`, the slope of f at that score.
///
/// Use: auto y = heed::attention(q, k, v, {.score_mod = [](auto score, heed::Site) { return score / 2; }});
class ScoreMod {
 public:
  ScoreMod() = default;

  /// From the function, or from `{f, derivative}`.
  template <ScoreFunction F>
  ScoreMod(F&& f) : private_{detail::ScoreHook(std::forward<F>(f)), {}} {}

  template <ScoreFunction F, ScoreFunction Derivative>
  ScoreMod(F&& f, Derivative&& derivative)
      : private_{detail::ScoreHook(std::forward<F>(f)), detail::ScoreHook(std::forward<Derivative>(derivative))} {}

 private:
  friend detail::PrivateAccess;

  struct Hooks {
    detail::ScoreHook function;
    detail::ScoreHook derivative;
  } private_;
};

}  // namespace heed
