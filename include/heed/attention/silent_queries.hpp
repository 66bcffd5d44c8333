// A query whose result the loss ignores has a `grad_out` of zeros, and must add nothing to any gradient. If it holds or
// sees a NaN, as a masked token may, the kernels would multiply that by 0 and keep it. So such a query is hidden.
#pragma once

#include <cmath>
#include <optional>

#include "heed/problem/problem.hpp"

namespace heed::detail {

template <class T>
class SilentQueries {
 public:
  /// If there are any, this points `operands` at copies in which they see no key.
  SilentQueries(const Problem& problem, BackwardOperands& operands) : problem_(problem) {
    for (const Sequence& sequence : problem.sequences) {
      const Placement& place = sequence.queries;
      for_each_index(Extents<2>(problem.heads, place.valid), [&](const Extents<2>& at) {
        const Extents<3> row(place.batch, at[0], place.start + at[1]);
        const auto is_finite = [&](const AnyView& x) {
          return all_of(x, row, [](double e) { return std::isfinite(e); });
        };
        if (!all_of(operands.grad_out, row, [](double element) { return element == 0; }) ||
            (is_finite(operands.sum) && is_finite(operands.q) && is_finite(operands.out)))
          return;
        if (!copies_) copies_.emplace(problem, operands);
        copies_->hide(row);
      });
    }
  }

  /// The problem to run.
  const Problem& problem() const { return copies_ ? copies_->problem : problem_; }

 private:
  static bool all_of(const AnyView& x, const Extents<3>& row, bool (*holds)(double)) {
    Index f = 0;
    while (f < x.extents[3] && holds(x.read(row[0], row[1], row[2], f))) ++f;
    return f == x.extents[3];
  }

  struct Copies {
    Copies(const Problem& given, BackwardOperands& operands)
        : q(replace(operands.q)),
          out(replace(operands.out)),
          max(replace(operands.max)),
          sum(replace(operands.sum)),
          hidden(sum.extents()),
          mask([this, &given](Site site) { return is_visible(given, site); }),
          problem(given) {
      problem.mask_mod = &mask;
    }

    static Tensor<T, 4> replace(AnyView& array) {
      Tensor<T, 4> copy(array.extents);
      for_each_index(array.extents,
                     [&](const Extents<4>& at) { copy(at) = array.read<T>(at[0], at[1], at[2], at[3]); });
      array = copy.view();
      return copy;
    }

    void hide(const Extents<3>& row) {
      for (Tensor<T, 4>* array : {&q, &out, &sum}) (*array)[row[0]][row[1]][row[2]] = 0;
      max(row[0], row[1], row[2], 0) = -infinity<T>;
      hidden(row[0], row[1], row[2], 0) = true;
    }

    bool is_visible(const Problem& given, const Site& site) const {
      const Placement& place = given.sequence(site.batch).queries;
      QueryBits visible = hidden(place.batch, site.head, place.start + site.query, 0) ? 0 : 1;
      if (given.mask_mod != nullptr) {
        const auto& hook = PrivateAccess::of(*given.mask_mod);
        hook.over_tile(hook.function.get(), {site, 1, 1}, &visible);
      }
      return visible != 0;
    }

    Tensor<T, 4> q;
    Tensor<T, 4> out;
    Tensor<T, 4> max;
    Tensor<T, 4> sum;
    Tensor<bool, 4> hidden;
    MaskMod mask;
    Problem problem;
  };

  const Problem& problem_;
  std::optional<Copies> copies_;
};

}  // namespace heed::detail
