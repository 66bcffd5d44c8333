// The one walk over a module's members, which serves reading, writing, gradients, the optimiser and files.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "heed/autograd/learnable.hpp"

namespace heed {
namespace detail {

struct AnyVisitor {
  void operator()(std::string_view name, const auto& member) const;
};

}  // namespace detail

/// A type with `static void members(auto& self, auto&& visit)`, which calls `visit(name, member)` for each of its
/// modules and Learnables, and for each vector, optional, variant or pointer of those. All of heed's layers are
/// modules.
template <class M>
concept Module = requires(const std::remove_cvref_t<M>& module) {
  std::remove_cvref_t<M>::members(module, detail::AnyVisitor());
};

namespace detail {

/// What a layer computes that its parameters cannot tell, such as its number of heads. docs/files.md lists the names.
using SettingValue = std::variant<std::monostate, bool, Index, double, std::string, std::vector<double>>;
using SettingMap = std::map<std::string, SettingValue>;

/// A layer visits one of these before its parameters. Each function gives a SettingMap, and is called only when the
/// parameters are copied, saved or loaded.
template <class List, class Compared = List>
struct Described {
  List list;                 // what is saved
  Compared compared = list;  // the settings that can change a result, each with the value that it has if it is not set
};

template <class... Lists>
Described(Lists...) -> Described<Lists...>;

template <class A>
inline constexpr bool is_described = false;
template <class... Lists>
inline constexpr bool is_described<Described<Lists...>> = true;

/// Each of a layer's parameters carries its settings, so that they follow it from one map of parameters to another.
struct CarriedSettings {
  std::string carrier;  // the parameter's name within the layer
  std::shared_ptr<const SettingMap> values;
  std::shared_ptr<const SettingMap> compared{};  // see Described
};

/// Marks a visitor that takes each parameter's CarriedSettings too.
template <class Visit>
struct WithSettings {
  Visit visit;
};

template <class Visit>
WithSettings(Visit) -> WithSettings<Visit>;

template <class Visit>
class ParameterWalk {
  static constexpr bool wants_settings = requires { &Visit::visit; };

 public:
  ParameterWalk(const Visit& visit, std::string prefix) : visit_(visit), name_(std::move(prefix)) {}

  template <class M>
  void enter(const M& module) {
    const std::size_t outer = around_.size();
    M::members(module, [this, length = name_.size()](std::string_view name, const auto& member) {
      name_.resize(length), name_ += name;
      this->step(member, name.empty());
    });
    around_.resize(outer);
  }

 private:
  /// The members of a module that has no name count as its parent's.
  template <class A>
  void step(const A& member, bool is_unnamed = false) {
    if constexpr (Module<A>) {
      if (!is_unnamed) name_ += '.';
      enter(member);
    } else if constexpr (requires { A::has_gradient; }) {
      const auto at = std::lower_bound(seen_.begin(), seen_.end(), member.identity, std::less());
      if (at != seen_.end() && *at == member.identity) return;  // A shared parameter goes by its first name.
      seen_.insert(at, member.identity);
      if constexpr (wants_settings) {
        std::vector<CarriedSettings> settings;
        for (const auto& [start, values, compared] : around_)
          settings.push_back({name_.substr(start), values, compared});
        visit_.visit(std::as_const(name_), member, std::move(settings));
      } else {
        visit_(std::as_const(name_), member);
      }
    } else if constexpr (is_described<A>) {
      if constexpr (wants_settings) {
        around_.push_back({name_.size(), std::make_shared<SettingMap>(member.list()),
                           std::make_shared<SettingMap>(member.compared())});
      }
    } else if constexpr (requires { member.like(Tensor<int, 0>()); }) {
      step(PrivateAccess::of(member).stored());
    } else if constexpr (requires { member.valueless_by_exception(); }) {
      std::visit([&](const auto& held) { step(held, is_unnamed); }, member);
    } else if constexpr (std::ranges::range<A> && !Dense<A>) {
      Index i = 0;
      const std::string stem = is_unnamed ? name_ : name_ + '.';
      for (const auto& each : member) name_ = stem + std::to_string(i++), step(each);
    } else if constexpr (requires { *member; }) {
      if (member) step(*member, is_unnamed);
    } else {
      static_assert(
          Module<A>,
          "heed: a member must be a module, a Learnable, or a container of those; wrap a Tensor in a Learnable");
    }
  }

  struct LayerSettings {
    std::size_t prefix_length;
    std::shared_ptr<const SettingMap> values;
    std::shared_ptr<const SettingMap> compared;
  };

  const Visit& visit_;
  std::string name_;                   // of the member that the walk is at
  std::vector<Identity*> seen_;        // sorted
  std::vector<LayerSettings> around_;  // of the layers that the walk is in
};

/// Calls `visit(name, stored)` for each parameter, with a StoredParameter or a type like it.
template <Module M, class Visit>
void for_each_parameter(const M& module, const std::string& prefix, const Visit& visit) {
  ParameterWalk<Visit>(visit, prefix).enter(module);
}

/// The entry that was just put into a map or a set of names, which must have been new to it.
auto& newly_named(const auto& inserted, const std::string& name) {
  if (!inserted.second) fail("members", {"two parameters are called '", name, "'"});
  return *inserted.first;
}

/// A module's `Compute` if it names one, and else float.
template <class M>
constexpr auto compute_type() {
  if constexpr (requires { typename M::Compute; }) {
    return typename M::Compute();
  } else {
    return float();
  }
}

template <class M>
using ModuleCompute = decltype(compute_type<M>());

template <class S, class Stored>
constexpr void check_compute_type() {
  static_assert(
      std::is_same_v<S, ComputeType<typename Stored::Value>>,
      "heed: a module's parameters must all compute in one type; for double, declare `using Compute = double`");
}

}  // namespace detail
}  // namespace heed
