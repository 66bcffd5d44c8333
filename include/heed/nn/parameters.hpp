// A layer's parameters by name, for an optimiser or a file. Layers keep theirs packed, so these are copies.
#pragma once

#include <cctype>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "heed/nn/linear.hpp"

namespace heed {

/// An array, with its values in one row-major array, so that an optimiser can treat all alike.
template <class T>
struct Parameter {
  std::vector<Index> shape;                                     // its extents, as PyTorch has them
  Eigen::Array<T, Eigen::Dynamic, 1, Eigen::DontAlign> values;  // An aligned one's allocator depends on -march.

  Parameter() = default;

  /// A copy of a tensor.
  template <class S, int Rank>
  explicit Parameter(const Tensor<S, Rank>& tensor)
      : shape(tensor.extents().begin(), tensor.extents().end()),
        values(Eigen::Array<S, Eigen::Dynamic, 1>::Map(tensor.data(), tensor.size()).template cast<T>()) {
    detail::check_in_range<T>("Parameter", "the tensor holds", tensor.view());
  }

  /// The values under their shape, which must have this rank.
  template <int Rank>
  View<const T, Rank> view() const& {
    if (std::ssize(shape) != Rank || detail::checked_size("Parameter", shape) != values.size()) {
      detail::fail("Parameter",
                   {"expected ", Rank, " axes that hold its ", values.size(), " values, but its shape is ", shape});
    }
    Extents<Rank> extents;
    for (int axis = 0; axis < Rank; ++axis) extents[axis] = shape[detail::to_size(axis)];
    return {values.data(), extents};
  }
  template <int Rank>
  void view() const&& = delete;  // a view would outlive this temporary: name the Parameters first
};

/// A std::map from PyTorch's names to parameters. Gradients come in the same form, under the same names.
///
/// Use: const auto all = heed::parameters(linear); auto weights = all.at("weight").view<2>();
template <class T>
class Parameters : public std::map<std::string, Parameter<T>> {
  using Map = std::map<std::string, Parameter<T>>;

 public:
  using Map::Map;

  /// From a plain map.
  Parameters(Map map) : Map(std::move(map)) {}

  /// The parameter of this name. A temporary gives it up, so that no reference or view is left dangling.
  Parameter<T>& at(const std::string& name) & { return Map::at(name); }
  const Parameter<T>& at(const std::string& name) const& { return Map::at(name); }
  const Parameter<T> at(const std::string& name) && { return std::move(Map::at(name)); }

  /// As `at`, but a named map gets an empty parameter if it has none of this name.
  Parameter<T>& operator[](const std::string& name) & { return Map::operator[](name); }
  const Parameter<T> operator[](const std::string& name) && { return std::move(*this).at(name); }
};

/// Any of heed's layers.
template <class L>
concept Layer = requires {
  typename L::Compute;
}
&&detail::PrivateAccess::is_open<L>();

namespace detail {

template <class Stored>
std::vector<Index> shape_of(const Stored& stored) {
  if (stored.row_shape) return {stored.rows, (*stored.row_shape)[0], (*stored.row_shape)[1]};
  if (stored.is_vector) return {stored.columns()};
  return {stored.rows, stored.columns()};
}

}  // namespace detail

/// Copies of a layer's parameters, each under `prefix` and then its name in docs/layers.md.
///
/// Use: for (const auto& [name, parameter] : heed::parameters(block)) std::cout << name;
template <Layer L>
[[nodiscard]] Parameters<typename L::Compute> parameters(const L& layer, const std::string& prefix = "") {
  Parameters<typename L::Compute> all;
  detail::PrivateAccess::of(layer).for_each_parameter(prefix, [&](const std::string& name, const auto& stored) {
    all.emplace(name, stored.read()).first->second.shape = detail::shape_of(stored);
  });
  return all;
}

/// Puts parameters back. `values` must hold, under the prefix, just what `parameters` gives. If it does not, nothing is
/// changed.
///
/// Errors: a name that is missing or unknown; a wrong shape.
///
/// Use: heed::set_parameters(linear, heed::parameters(linear));
template <Layer L>
void set_parameters(L& layer, const Parameters<typename L::Compute>& values, const std::string& prefix = "") {
  using T = typename L::Compute;
  Context context;
  std::set<std::string> own;
  std::vector<std::function<void()>> writes;  // None of them allocates.
  detail::PrivateAccess::of(layer).for_each_parameter(
      prefix, [&]<class Stored>(const std::string& name, const Stored& stored) {
        const auto found = values.find(*own.insert(name).first);
        if (found == values.end()) detail::fail("set_parameters", {"'", name, "' is missing"});
        const Parameter<T>& value = found->second;
        if (value.shape != detail::shape_of(stored) || value.values.size() != stored.rows * stored.columns()) {
          detail::fail("set_parameters", {"'", name, "' must be ", detail::shape_of(stored), ", but is ", value.shape,
                                          " with ", value.values.size(), " values"});
        }
        const View<const T, 2> matrix(value.values.data(), {stored.rows, stored.columns()});
        stored.check("set_parameters", detail::join({"'", name, "'"}), matrix, 0, context);
        // An optimiser hands quantised weights back unchanged, and quantising them again could move them.
        if constexpr (!Stored::has_gradient) {
          const auto old = stored.read();
          if (std::equal(old.begin(), old.end(), matrix.data())) return;
        }
        writes.emplace_back([stored, matrix, &context] {
          stored.write("set_parameters", matrix, 0, context);
          if (stored.revision != nullptr) stored.revision->count_write();
        });
      });
  for (auto at = values.lower_bound(prefix); at != values.end() && at->first.starts_with(prefix); ++at) {
    const std::string& name = at->first;
    // "layer10.weight" belongs to another layer than "layer1".
    const bool is_other =
        !prefix.empty() && !prefix.ends_with('.') && std::isdigit(static_cast<unsigned char>(name[prefix.size()])) != 0;
    if (!own.contains(name) && !is_other) detail::fail("set_parameters", {"the layer has no '", name, "'"});
  }
  for (const auto& write : writes) write();
}

}  // namespace heed
