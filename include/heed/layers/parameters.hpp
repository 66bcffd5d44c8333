// A layer's parameters by name, for an optimiser or a file. Layers keep theirs packed, so these are copies.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "heed/layers/multi_head_attention.hpp"

namespace heed {

/// A vector or a matrix, with its values in one row-major array, so that an optimiser can treat all alike.
template <class T>
struct Parameter {
  std::vector<Index> shape;
  Eigen::Array<T, Eigen::Dynamic, 1, Eigen::DontAlign> values;  // An aligned one's allocator depends on -march.

  Parameter() = default;

  template <class S, int Rank>
  explicit Parameter(const Tensor<S, Rank>& tensor)
      : shape(tensor.extents().begin(), tensor.extents().end()),
        values(Eigen::Array<S, Eigen::Dynamic, 1>::Map(tensor.data(), tensor.size()).template cast<T>()) {}

  template <int Rank>
  View<const T, Rank> view() const& {
    if (std::ssize(shape) != Rank || detail::checked_size("Parameter", shape) != values.size()) {
      detail::fail("Parameter", {"expected ", Rank, " axes that hold its ", values.size(), " values, but its shape is ",
                                 std::span(shape)});
    }
    Extents<Rank> extents;
    for (int axis = 0; axis < Rank; ++axis) extents[axis] = shape[detail::to_size(axis)];
    return {values.data(), extents};
  }
  template <int Rank>
  void view() const&& = delete;
};

/// The names are PyTorch's. Gradients come in the same form, under the same names.
template <class T>
using Parameters = std::map<std::string, Parameter<T>>;

namespace detail {

inline constexpr std::array<const char*, 4> projection_names{"q_proj.", "k_proj.", "v_proj.", "out_proj."};
inline constexpr const char* bias_table_name = "relative_attention_bias.weight";

template <class Layer>
auto projections_of(Layer& layer) {
  return std::array{&layer.query(), &layer.key(), &layer.value(), &layer.output()};
}

template <class T>
void check_same_form(const Parameters<T>& given, const Parameters<T>& own, const std::string& prefix) {
  for (const auto& [name, parameter] : own) {
    const auto found = given.find(name);
    if (found == given.end()) fail("set_parameters", {"'", name, "' is missing"});
    if (found->second.shape != parameter.shape || found->second.values.size() != parameter.values.size()) {
      fail("set_parameters", {"'", name, "' must be ", std::span(parameter.shape), ", but is ",
                              std::span(found->second.shape), " with ", found->second.values.size(), " values"});
    }
  }
  for (auto at = given.lower_bound(prefix); at != given.end() && at->first.starts_with(prefix); ++at) {
    if (!own.contains(at->first)) fail("set_parameters", {"the layer has no '", at->first, "'"});
  }
}

template <class T>
void assign(Linear<T>& linear, const Parameters<Compute<T>>& values, const std::string& prefix) {
  linear.set_weight(values.at(prefix + "weight").template view<2>());
  if (linear.has_bias()) linear.set_bias(values.at(prefix + "bias").template view<1>());
}

}  // namespace detail

/// `prefix` + "weight", and "bias" if it has one.
template <class T>
[[nodiscard]] Parameters<detail::Compute<T>> parameters(const Linear<T>& linear, const std::string& prefix = "") {
  Parameters<detail::Compute<T>> all;
  all.emplace(prefix + "weight", linear.weight());
  if (linear.has_bias()) all.emplace(prefix + "bias", linear.bias());
  return all;
}

/// Those of q_proj, k_proj, v_proj and out_proj, and of any q_norm, k_norm and relative_attention_bias.
template <class T>
[[nodiscard]] Parameters<detail::Compute<T>> parameters(const MultiHeadAttention<T>& layer,
                                                        const std::string& prefix = "") {
  using S = detail::Compute<T>;
  Parameters<S> all;
  for (std::size_t i = 0; i < 4; ++i)
    all.merge(parameters(*detail::projections_of(layer)[i], prefix + detail::projection_names[i]));
  if (layer.options().qk_norm) {
    all.emplace(prefix + "q_norm.weight", layer.query_norm());
    all.emplace(prefix + "k_norm.weight", layer.key_norm());
  }
  if (layer.options().t5_buckets) {
    const detail::AnyView table =
        detail::PrivateAccess::of(detail::LayerAccess::parts(layer).relative_bias).values.view();
    all.emplace(prefix + detail::bias_table_name, Tensor<S, 2>(detail::typed<S>(table)[0][0]));
  }
  return all;
}

/// `values` must hold, under the prefix, just what `parameters` gives. If it does not, nothing is changed.
template <class T>
void set_parameters(Linear<T>& linear, const Parameters<detail::Compute<T>>& values, const std::string& prefix = "") {
  detail::check_same_form(values, parameters(linear, prefix), prefix);
  detail::assign(linear, values, prefix);
}

template <class T>
void set_parameters(MultiHeadAttention<T>& layer, const Parameters<detail::Compute<T>>& values,
                    const std::string& prefix = "") {
  using Vector = Tensor<detail::Compute<T>, 1>;
  detail::check_same_form(values, parameters(layer, prefix), prefix);
  for (std::size_t i = 0; i < 4; ++i)
    detail::assign(*detail::projections_of(layer)[i], values, prefix + detail::projection_names[i]);
  if (layer.options().qk_norm) {
    layer.query_norm() = Vector(values.at(prefix + "q_norm.weight").template view<1>());
    layer.key_norm() = Vector(values.at(prefix + "k_norm.weight").template view<1>());
  }
  if (layer.options().t5_buckets)
    layer.set_relative_bias(values.at(prefix + detail::bias_table_name).template view<2>());
}

}  // namespace heed
