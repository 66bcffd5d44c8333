// Cuts one stored projection into the several that it stands for.
#pragma once

#include <numeric>
#include <optional>
#include <string>

#include "heed/models/load_linear.hpp"

namespace heed::detail {

/// The outputs come in equal groups, such as one for each K/V head, and each group has its share of every part in turn.
template <class T>
class FusedLinear {
  using S = ComputeType<T>;
  using W = WeightOf<T>;

 public:
  /// `shape` is [outputs, inputs], and `groups` divides the outputs. With no `bias` name there is no bias.
  FusedLinear(PrefixReader& reader, const std::string& weight, const std::string& bias, const Extents<2>& shape,
              Index groups, bool transposed = false)
      : weight_(reader.read<W, 2>(weight, transposed ? Extents<2>(shape[1], shape[0]) : shape)),
        groups_(groups),
        transposed_(transposed) {
    if (!bias.empty()) bias_ = reader.read<S, 1>(bias, {shape[0]});
  }

  /// The next parts, end to end. Each has so many outputs over all the groups.
  Linear<T> next(std::initializer_list<Index> parts, Context& context) {
    const Index outputs = std::accumulate(parts.begin(), parts.end(), Index{0});
    const View<const W, 2> weight = transposed_ ? weight_.permute(1, 0) : weight_.view();
    Linear<T> linear = groups_ == 1 ? Linear<T>(weight.slice(0, done_, done_ + outputs), context)
                                    : Linear<T>(gathered(weight, parts, outputs), context);
    if (bias_) linear.set_bias(gathered<S>(bias_->reshape(bias_->size(), 1), parts, outputs).reshape(outputs));
    done_ += outputs;
    return linear;
  }

 private:
  template <class E>
  Tensor<E, 2> gathered(const View<const E, 2>& rows, std::initializer_list<Index> parts, Index outputs) const {
    auto sorted = uninitialized<Tensor<E, 2>>({outputs, rows.extent(1)});
    Index first = done_ / groups_;  // within a group
    Index row = 0;
    for (const Index part : parts) {
      for (Index group = 0; group < groups_; ++group, row += part / groups_) {
        const Index from = rows.extent(0) / groups_ * group + first;
        copy_elements(rows.slice(0, from, from + part / groups_), sorted.slice(0, row, row + part / groups_));
      }
      first += part / groups_;
    }
    return sorted;
  }

  Tensor<W, 2> weight_;
  std::optional<Tensor<S, 1>> bias_;
  Index groups_;
  bool transposed_;
  Index done_ = 0;
};

}  // namespace heed::detail
