// A query whose result the loss ignores has a `grad_out` of zeros, and must add nothing to any gradient. If it holds or
// sees a NaN, as a masked token may, the kernels would multiply that by 0 and keep it. So such a query is hidden.
#pragma once

#include <cmath>
#include <optional>

#include "heed/core/parallel_for.hpp"
#include "heed/problem/problem.hpp"

namespace heed::detail {

template <class T>
class SilentQueries {
 public:
  /// If there are any, this points `operands` at copies in which they see no key.
  SilentQueries(const Problem& problem, BackwardOperands& operands, Context& context) : problem_(problem) {
    const Index heads = problem.batch * problem.heads;
    std::atomic<bool> has_any = false;
    parallel_for(problem.function, context, heads,
                 workers_for(context, 256 * static_cast<double>(heads * problem.queries)),
                 [&](Index head, Index /*worker*/) {
                   for_each_silent(operands, head, [&](const Extents<3>& /*row*/) { has_any = true; });
                 });
    if (!has_any) return;
    const BackwardOperands given = operands;
    copies_.emplace(problem, operands);
    for (Index head = 0; head < heads; ++head)
      for_each_silent(given, head, [&](const Extents<3>& row) { copies_->hide(row); });
  }

  /// The problem to run.
  const Problem& problem() const { return copies_ ? copies_->problem : problem_; }

 private:
  /// Heads are numbered through the batch.
  void for_each_silent(const BackwardOperands& operands, Index head, FunctionRef<void(const Extents<3>&)> visit) const {
    const Placement& place = problem_.sequence(head / problem_.heads).queries;
    for (Extents<3> row(place.batch, head % problem_.heads, place.start); row[2] < place.start + place.valid;
         ++row[2]) {
      const auto is_finite = [&](const AnyView& x) {
        return all_of(x, row, [](double element) { return std::isfinite(element); });
      };
      if (all_of(operands.grad_out, row, [](double element) { return element == 0; }) &&
          !(is_finite(operands.sum) && is_finite(operands.q) && is_finite(operands.out)))
        visit(row);
    }
  }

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
