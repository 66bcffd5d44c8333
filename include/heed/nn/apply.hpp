// Runs any module, or any function of Vars, on a context's threads and memory.
#pragma once

#include <tuple>
#include <utility>

#include "heed/autograd/attention.hpp"

namespace heed {

/// What a module may be run on: a Dense array, or a contiguous range of integer ids.
template <class X>
concept ModuleInput = Dense<X> || TokenIds<X>;

namespace detail {

/// Takes from a call's trailing arguments those that are not the module's.
class CallSettings {
 public:
  /// The others, as a tuple of references.
  template <class... A>
  auto take_from(A&&... arguments) {
    return std::tuple_cat(take(std::forward<A>(arguments))...);
  }

  Context& context() const { return given_ != nullptr ? *given_ : *own_; }

  AlsoGradients also;

 private:
  template <class A>
  auto take(A&& argument) {
    using Plain = std::remove_cvref_t<A>;
    if constexpr (std::is_same_v<Plain, Context>) given_ = &argument;
    if constexpr (std::is_same_v<Plain, OptionalContext>) given_ = &*argument;
    if constexpr (std::is_same_v<Plain, AlsoGradients>) also = argument;
    if constexpr (std::is_same_v<Plain, Context> || std::is_same_v<Plain, OptionalContext> ||
                  std::is_same_v<Plain, AlsoGradients>) {
      return std::tuple<>();
    } else {
      return std::forward_as_tuple(argument);
    }
  }

  Context* given_ = nullptr;
  OptionalContext own_;
};

/// Calls a module on x and the other arguments, of which `lift_array` makes each array a Var.
template <class M, class X, class Others, class Lift>
auto call_module(const M& module, const X& x, const Others& others, const Lift& lift_array) {
  const auto pass = [&]<class A>(A& argument) -> decltype(auto) {
    if constexpr (Dense<A>) {
      return lift_array(argument);
    } else {
      return (argument);
    }
  };
  return std::apply(
      [&](auto&... each) {
        // Braces, so that the arrays are lifted in their order.
        const std::tuple<decltype(lift_array(x)), decltype(pass(each))...> lifted{lift_array(x), pass(each)...};
        auto y = std::apply(module, lifted);
        static_assert(AnyVar<decltype(y)>,
                      "heed: the call must return one Var; for a constant, write heed::constant(array, x)");
        workspace_of(y, std::get<0>(lifted));
        return y;
      },
      others);
}

template <class X>
using InputKind = std::conditional_t<Dense<X>, X, Tensor<int, 1>>;

/// The array that a module gives for an X, if it returns the Var Y. It has X's kind, and X's type if that was widened.
template <class X, class Y, class T = ScalarOf<InputKind<X>>>
using ModuleResult =
    ResultLike<InputKind<X>, std::conditional_t<std::is_same_v<Widened<T>, ScalarOf<Y>>, T, ScalarOf<Y>>, Y::rank>;

template <class X, class Y>
ModuleResult<X, Y> to_array(const Y& y) {
  auto out = uninitialized<ModuleResult<X, Y>>(y.extents());
  copy_values<ScalarOf<Y>>(values(y), view_with_axes<Y::rank>(out), workspace_of(y).context());
  return out;
}

/// Returns `finish(module(x, rest...))`. Only after that do the appends to any cache become final.
template <class M, class X, class Finish, class... Rest>
auto run_module(const char* function, bool reserves, const M& module, const X& x, const Finish& finish,
                Rest&&... rest) {
  CallSettings settings;
  const auto others = settings.take_from(rest...);
  Call call(function, settings.context());
  (*call).is_reserving = reserves;
  const DryRun dry(settings.context(), reserves);
  auto result =
      finish(call_module(module, x, others, [&](const auto& array) { return lift<Mode::running>(*call, array); }));
  call.commit();
  return result;
}

template <class Out, class M, class X, class... Rest>
void write_result(Out& out, const M& module, const X& x, Rest&&... rest) {
  const auto write = [&]<class Y>(const Y& y) {
    const WideView target = output_view<ScalarOf<ModuleResult<X, Y>>, Y::rank, max_rank>(out);
    WideView from = values(y);
    check_output("apply_into", {"out", target}, from.extents, {});
    const Buffer<std::byte> copy = copy_if_overlapped("apply_into", target, from, workspace_of(y).context());
    if (from != target) copy_values<ScalarOf<Y>>(from, target, workspace_of(y).context());
    return true;
  };
  run_module("apply_into", false, module, x, write, rest...);
}

template <class M, class X, class... Rest>
auto new_result(const M& module, const X& x, Rest&&... rest) {
  return run_module(
      "apply", false, module, x, [](const auto& y) { return to_array<X>(y); }, rest...);
}

template <class M, class X, class... Rest>
void run_dry(Context& context, const M& module, const X& x, Rest&&... rest) {
  // The dry run borrows the context's insides, so that a call on plain arrays which names the context still computes.
  take_scratch("reserve", context, 0);
  if (ContextAccess::scratch(context).is_in_use())
    fail("reserve", {"the Context is in use by a call that has yet to end"});
  struct Borrowed {
    Context& home;
    Context own = std::move(home);
    ~Borrowed() { home = std::move(own); }
  } borrowed{context};
  run_module(
      "reserve", true, module, x, [](const auto& /*y*/) { return true; }, rest..., borrowed.own);
}

}  // namespace detail

// Each function has an overload for each place at which braced AttentionOptions may stand.

/// `module(x, rest...)`, on the threads and the memory of a Context that may come last. The module gets `x` and any
/// other arrays as Vars, and the rest as they are, such as a cache or options. The result has x's kind. If the call
/// fails, its caches are left as they were.
///
/// Use: auto y = heed::apply(block, rows, {.causal = true}, context);
template <class M, ModuleInput X>
[[nodiscard]] auto apply(const M& module, const X& x) {
  return detail::new_result(module, x);
}
template <class M, ModuleInput X, class A = AttentionOptions>
[[nodiscard]] auto apply(const M& module, const X& x, A&& a) {
  return detail::new_result(module, x, a);
}
template <class M, ModuleInput X, class A = AttentionOptions, class B = AttentionOptions>
[[nodiscard]] auto apply(const M& module, const X& x, A&& a, B&& b) {
  return detail::new_result(module, x, a, b);
}
template <class M, ModuleInput X, class A = AttentionOptions, class B = AttentionOptions, class C = AttentionOptions,
          class... Rest>
[[nodiscard]] auto apply(const M& module, const X& x, A&& a, B&& b, C&& c, Rest&&... rest) {
  return detail::new_result(module, x, a, b, c, rest...);
}

/// `apply`, written to `out`, which may be `x`. After `reserve`, or one call of the same sizes, it allocates nothing.
///
/// Use: heed::apply_into(rows, block, rows, context);
template <Viewable Out, class M, ModuleInput X>
void apply_into(Out&& out, const M& module, const X& x) {
  detail::write_result(out, module, x);
}
template <Viewable Out, class M, ModuleInput X, class A = AttentionOptions>
void apply_into(Out&& out, const M& module, const X& x, A&& a) {
  detail::write_result(out, module, x, a);
}
template <Viewable Out, class M, ModuleInput X, class A = AttentionOptions, class B = AttentionOptions>
void apply_into(Out&& out, const M& module, const X& x, A&& a, B&& b) {
  detail::write_result(out, module, x, a, b);
}
template <Viewable Out, class M, ModuleInput X, class A = AttentionOptions, class B = AttentionOptions,
          class C = AttentionOptions, class... Rest>
void apply_into(Out&& out, const M& module, const X& x, A&& a, B&& b, C&& c, Rest&&... rest) {
  detail::write_result(out, module, x, a, b, c, rest...);
}

/// Gives a context, and any cache among the arguments, the memory for `apply_into` with these arguments or smaller
/// ones. It runs the module's call dry: every Var holds zeros, and no cache changes.
template <class M, ModuleInput X>
void reserve(Context& context, const M& module, const X& x) {
  detail::run_dry(context, module, x);
}
template <class M, ModuleInput X, class A = AttentionOptions>
void reserve(Context& context, const M& module, const X& x, A&& a) {
  detail::run_dry(context, module, x, a);
}
template <class M, ModuleInput X, class A = AttentionOptions, class B = AttentionOptions>
void reserve(Context& context, const M& module, const X& x, A&& a, B&& b) {
  detail::run_dry(context, module, x, a, b);
}
template <class M, ModuleInput X, class A = AttentionOptions, class B = AttentionOptions, class C = AttentionOptions,
          class... Rest>
void reserve(Context& context, const M& module, const X& x, A&& a, B&& b, C&& c, Rest&&... rest) {
  detail::run_dry(context, module, x, a, b, c, rest...);
}

}  // namespace heed
