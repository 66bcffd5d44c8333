// A kernel under test, and how to add one.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "heed/bench/call.hpp"

namespace heed::bench {

/// What `run` may expect of a kernel.
struct KernelOptions {
  /// The largest error of an element, where V is drawn from N(0, 1). It is widened for inputs with large scores, and
  /// for a `type` of 16 bits.
  double tolerance = 2e-5;

  /// False for a kernel that multiplies a hidden key's value by 0, and so lets a NaN there through.
  bool hides_nan = true;

  /// The kernel's inputs are rounded to this type, and the reference takes the same values.
  Type type = Type::float32;

  /// It is a backward pass, and writes `grad_q`, `grad_k` and `grad_v`.
  bool backward = false;
};

/// A kernel that is ready for one `Call`. Only `run` is timed, and it runs many times, on new values in the same
/// arrays.
struct Prepared {
  /// Comes before each `run`, to copy or pack the inputs.
  std::function<void()> load{};

  /// Does the work, and returns once it is done. If it is empty, the kernel does not take the call.
  std::function<void()> run{};

  /// Copies or unpacks the result into the call's arrays. It may follow a `run` once, twice or not at all.
  std::function<void()> fetch{};

  /// Calls the function that it is given, waits for the work, and returns the seconds that it took. By default that is
  /// by the host's clock.
  std::function<double(const std::function<void()>&)> clock{};

  /// The name of what it runs on, unless that is this CPU.
  std::string device{};

  /// Under `--cold`, it empties the device's caches after `load`. The CPU's need no such step.
  std::function<void()> evict{};
};

}  // namespace heed::bench

namespace heed::detail::bench {

using heed::bench::Call;
using heed::bench::KernelOptions;
using heed::bench::Prepared;
using heed::bench::Type;

struct Kernel {
  std::string name;
  std::function<Prepared(const Call&)> prepare;
  KernelOptions options{};
};

/// A plain kernel says only as it runs that it does not take a call.
struct Declined {};

inline std::function<Prepared(const Call&)> with_no_preparation(std::function<bool(const Call&)> kernel) {
  if (!kernel) return {};
  return [kernel = std::move(kernel)](const Call& call) {
    return Prepared{.run = [&] {
      if (!kernel(call)) throw Declined();
    }};
  };
}

inline std::vector<Kernel>& added_kernels() {
  static std::vector<Kernel> kernels;
  return kernels;
}

}  // namespace heed::detail::bench

namespace heed::bench {

/// Adds a kernel that has work to do off the clock. `prepare` is called for each shape, and the `Call` outlives what it
/// returns.
///
/// Use: heed::bench::add_prepared("mine", my_preparation);
inline void add_prepared(const std::string& name, std::function<Prepared(const Call&)> prepare,
                         const KernelOptions& options = {}) {
  auto& kernels = detail::bench::added_kernels();
  if (name.empty() || std::any_of(name.begin(), name.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }))
    detail::fail("bench::add", {"a kernel needs a name, with no control character in it"});
  if (name == "heed" || name == "textbook" || std::any_of(kernels.begin(), kernels.end(), [&](const auto& other) {
        return other.name == name && other.options.backward == options.backward;
      }))
    detail::fail("bench::add", {"the name '", name, "' is taken"});
  if (!prepare) detail::fail("bench::add", {"the function of '", name, "' is empty"});
  if (!(options.tolerance > 0 && options.tolerance < 1))
    detail::fail("bench::add", {"the tolerance must be above 0 and below 1, but is ", options.tolerance});
  kernels.push_back({name, std::move(prepare), options});
}

/// Adds a kernel to those that `run` checks and times. It returns false for a call that it does not take.
///
/// Use: heed::bench::add("mine", my_kernel);
inline void add(const std::string& name, std::function<bool(const Call&)> kernel, const KernelOptions& options = {}) {
  add_prepared(name, detail::bench::with_no_preparation(std::move(kernel)), options);
}

}  // namespace heed::bench
