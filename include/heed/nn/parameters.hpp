// A module's parameters by name, for an optimiser or a file. Layers keep theirs packed, so these are copies.
#pragma once

#include <cctype>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "heed/autograd/members.hpp"

namespace heed {

/// An array, with its values in one row-major array, so that an optimiser can treat all alike.
template <class T>
struct Parameter {
  std::vector<Index> shape;                                     // its extents, as PyTorch has them
  Eigen::Array<T, Eigen::Dynamic, 1, Eigen::DontAlign> values;  // An aligned one's allocator depends on -march.
  std::vector<detail::CarriedSettings> settings{};  // for add_parameters: those of the layers that it is part of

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

  /// The parameter of this name. From a temporary it is moved out, so that no reference is left dangling.
  Parameter<T>& at(const std::string& name) & { return Map::at(name); }
  const Parameter<T>& at(const std::string& name) const& { return Map::at(name); }
  const Parameter<T> at(const std::string& name) && { return std::move(Map::at(name)); }

  /// The parameter of this name. If a named map has none, an empty one is added.
  Parameter<T>& operator[](const std::string& name) & { return Map::operator[](name); }
  const Parameter<T> operator[](const std::string& name) && { return std::move(*this).at(name); }
};

/// A Module that names the type it computes in, as each of heed's layers does.
template <class L>
concept Layer = Module<L> && requires {
  typename L::Compute;
};

namespace detail {

/// Gives a parameter so many values, which the caller is about to write, and returns the first.
template <class T>
T* resized(Parameter<T>& parameter, Index size) {
  parameter.values.resize(size);
  ask_for_huge_pages(parameter.values.data(), size * size_of<T>);
  return parameter.values.data();
}

/// Writes all of a module's parameters, or none.
class PendingWrites {
 public:
  explicit PendingWrites(const char* function) : function_(function) {}

  /// `values` gives the matrix, and is kept until `commit`.
  template <class Stored, class Values>
  void add(const std::string& label, const Stored& stored, Values values) {
    const auto matrix = values();
    stored.check(function_, label, matrix, 0, context_);
    if constexpr (!Stored::has_gradient) {  // Quantising weights a second time could move them.
      const auto old = matrix_of(stored);
      if (std::equal(old.begin(), old.end(), matrix.data())) return;
    }
    writes_.emplace_back([this, stored, kept = std::move(values)] {
      stored.write(function_, kept(), 0, context_);
      ++stored.identity->writes;
    });
  }

  /// No write allocates, so none can fail.
  void commit() const {
    for (const auto& write : writes_) write();
  }

 private:
  const char* function_;
  Context context_;
  std::vector<std::function<void()>> writes_;
};

}  // namespace detail

/// Copies of a module's parameters, each under `prefix` and then its name. They carry its layers' settings to a file.
///
/// Use: for (const auto& [name, parameter] : heed::parameters(block)) std::cout << name;
template <Module M>
[[nodiscard]] Parameters<detail::ModuleCompute<M>> parameters(const M& module, const std::string& prefix = "") {
  Parameters<detail::ModuleCompute<M>> all;
  const auto copy = [&]<class Stored>(const std::string& name, const Stored& stored, auto settings) {
    detail::check_compute_type<detail::ModuleCompute<M>, Stored>();
    detail::UnrecordedUses::note(stored.identity);
    auto& parameter = detail::newly_named(all.try_emplace(name), name).second;
    stored.read_into(
        View(detail::resized(parameter, stored.rows * stored.columns()), Extents<2>(stored.rows, stored.columns())));
    parameter.shape = stored.shape.list();
    parameter.settings = std::move(settings);
  };
  detail::for_each_parameter(module, prefix, detail::WithSettings{copy});
  return all;
}

/// Puts parameters back. `values` must hold, under the prefix, just what `parameters` gives. If it does not, nothing is
/// changed.
///
/// Errors: a name that is missing or unknown; a wrong shape.
///
/// Use: heed::set_parameters(linear, heed::parameters(linear));
template <Module M>
void set_parameters(M& module, const Parameters<detail::ModuleCompute<M>>& values, const std::string& prefix = "") {
  static_assert(!std::is_const_v<M>, "heed::set_parameters: the module is const");
  using T = detail::ModuleCompute<M>;
  std::set<std::string> own;
  detail::PendingWrites writes("set_parameters");
  detail::for_each_parameter(module, prefix, [&](const std::string& name, const auto& stored) {
    const auto found = values.find(detail::newly_named(own.insert(name), name));
    if (found == values.end()) detail::fail("set_parameters", {"'", name, "' is missing"});
    const Parameter<T>& value = found->second;
    if (!stored.shape.is(value.shape) || value.values.size() != stored.rows * stored.columns()) {
      detail::fail("set_parameters", {"'", name, "' must be ", stored.shape.list(), ", but is ", value.shape, " with ",
                                      value.values.size(), " values"});
    }
    const View<const T, 2> matrix(value.values.data(), {stored.rows, stored.columns()});
    writes.add(detail::join({"'", name, "'"}), stored, [matrix] { return matrix; });
  });
  for (auto at = values.lower_bound(prefix); at != values.end() && at->first.starts_with(prefix); ++at) {
    const std::string& name = at->first;
    // "layer10.weight" belongs to another layer than "layer1".
    const bool is_other =
        !prefix.empty() && !prefix.ends_with('.') && std::isdigit(static_cast<unsigned char>(name[prefix.size()])) != 0;
    if (!own.contains(name) && !is_other) detail::fail("set_parameters", {"the layer has no '", name, "'"});
  }
  writes.commit();
}

}  // namespace heed
