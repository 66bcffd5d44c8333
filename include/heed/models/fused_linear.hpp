// Cuts one stored projection into the several that it stands for.
#pragma once

#include <numeric>
#include <optional>
#include <string>

#include "heed/models/model_reader.hpp"
#include "heed/models/read_linear.hpp"

namespace heed::detail {

/// The outputs come in equal groups, such as one for each K/V head, and each group has its share of every part in turn.
template <class T>
class FusedLinear {
  using S = ComputeType<T>;
  using W = WeightOf<T>;

 public:
  /// `shape` is [outputs, inputs], of which either may be PrefixReader::any. `groups` divides the outputs. With no
  /// `bias` name there is no bias.
  FusedLinear(PrefixReader& reader, const std::string& weight, const std::string& bias, const Extents<2>& shape,
              Index groups, bool transposed = false)
      : reader_(reader),
        name_(weight),
        stored_(reader.find(weight, transposed ? Extents<2>(shape[1], shape[0]) : shape)),
        groups_(groups),
        transposed_(transposed) {
    if (min(stored_.shape[0], stored_.shape[1]) == 0)
      reader.refuse(weight, {"is ", stored_.shape, ", so it has no weights"});
    if (groups > 1 || transposed) whole_ = stored_.read<W, 2>(reader.function(), reader.label(weight));
    if (!bias.empty()) bias_ = reader.read<S, 1>(bias, {outputs()});
  }

  Index outputs() const { return stored_.shape[transposed_ ? 1 : 0]; }

  /// The next parts, end to end. Each has so many outputs over all the groups.
  Linear<T> next(std::initializer_list<Index> parts, Context& context) {
    const Index outputs = std::accumulate(parts.begin(), parts.end(), Index{0});
    Linear<T> linear = groups_ > 1   ? Linear<T>(gathered<W>(whole_.view(), parts, outputs), context)
                       : transposed_ ? Linear<T>(whole_.permute(1, 0).slice(0, done_, done_ + outputs), context)
                                     : read_linear<T>(reader_, name_, stored_.rows(done_, outputs), context);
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

  const PrefixReader& reader_;
  std::string name_;
  StoredArray stored_;
  Tensor<W, 2> whole_;  // only where the rows of a part do not lie together
  std::optional<Tensor<S, 1>> bias_;
  Index groups_;
  bool transposed_;
  Index done_ = 0;
};

/// A part of a model that is one module, whose bias is as the setting `bias` says. GPT-2 stores its transpose.
template <class T>
FusedLinear<T> open_part(ModelReader& model, const std::string& part, const Extents<2>& shape, const std::string& bias,
                         Index groups = 1) {
  const std::string name = model.name(part);
  return {model, name + ".weight", model.has_bias(name, bias) ? name + ".bias" : "",
          shape, groups,           model.setting("transposed").given()};
}

template <class T>
Linear<T> read_part(ModelReader& model, const std::string& part, const Extents<2>& shape, const std::string& bias,
                    Context& context) {
  FusedLinear<T> whole = open_part<T>(model, part, shape, bias);
  return whole.next({whole.outputs()}, context);
}

}  // namespace heed::detail
