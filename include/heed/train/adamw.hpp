#pragma once

#include <cctype>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numbers>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "heed/nn/parameters.hpp"
#include "heed/train/squares.hpp"

namespace heed {

/// The settings of AdamW. The defaults are PyTorch's.
struct AdamWOptions {
  double rate = 1e-3;          // the learning rate
  double beta1 = 0.9;          // the decay of the gradients' mean
  double beta2 = 0.999;        // the decay of their mean square
  double epsilon = 1e-8;       // added to the root of the mean square
  double weight_decay = 1e-2;  // times the rate, the share of each weight that a step takes away
  bool decays_vectors = true;  // If not, biases and the norms' weights have no decay.
};

namespace detail {

/// Which parameter a name was last used for. A copy of an optimiser forgets it, so that it can train a copy of the
/// model.
struct ParameterClaim {
  ParameterClaim() = default;
  ParameterClaim(const ParameterClaim& /*other*/) {}
  ParameterClaim& operator=(const ParameterClaim&) = delete;
  ~ParameterClaim() = default;

  std::weak_ptr<Identity> identity;

  // A plain Tensor has no identity. It is known again by its address, by that of its elements, or by its first values.
  const void* tensor = nullptr;
  const void* elements = nullptr;
  std::size_t digest = 0;
};

template <class S>
struct AdamMoments {
  Parameter<S> mean;
  Parameter<S> mean_square;
  std::int64_t steps = 0;
  Parameter<S> master{};  // for weights of 16 bits, their values before rounding, in which small steps add up
  bool is_loaded = false;
  ParameterClaim claim{};
};

template <class S>
using AdamState = std::map<std::string, AdamMoments<S>>;

/// What a step multiplies a weight by, to take away this share of it. A float cannot hold a factor very near 1, so a
/// tiny share is rounded up or down to whole units, in a sequence whose mean is right.
template <class S>
double decay_factor(double share, std::int64_t step) {
  constexpr double unit = 0x1p-21;
  if (std::is_same_v<S, double> || share >= 16 * unit) return 1 - share;
  return 1 - unit * std::floor(share / unit + std::fmod(static_cast<double>(step) * std::numbers::phi, 1));
}

}  // namespace detail

/// Adam with decoupled weight decay (Loshchilov and Hutter, 2019). It keeps two moments and a count of steps for each
/// parameter, under its name.
///
/// Errors, which change nothing: a gradient of another shape than its parameter; one that is not finite, or whose
/// squares overflow; two parameters under one name.
///
/// Use: heed::AdamW adam({.rate = 1e-4}); adam.step(linear, heed::backward(linear, out, x).parameters);
class AdamW {
 public:
  /// An optimiser that has taken no step.
  explicit AdamW(const AdamWOptions& options = {}) : private_(States{options}) { check(); }

  /// Its options, which may be changed between steps. A schedule sets `options().rate`.
  AdamWOptions& options() { return private_.options; }
  const AdamWOptions& options() const { return private_.options; }

  /// Updates a module in place. If the optimiser trains several, give each its own `prefix` for its parameters' names.
  /// A parameter that has no entry in `gradients` is left as it is.
  template <Module M, class S = detail::ModuleCompute<M>>
  void step(M& module, const Parameters<std::type_identity_t<S>>& gradients, const std::string& prefix = "",
            const OptionalContext& context = {}) {
    static_assert(!std::is_const_v<M>, "heed::AdamW: the layer is const");
    Step<S> step(*this, *context);
    std::set<std::string_view> known;  // of the gradients' names
    detail::for_each_parameter(module, "", [&]<class Stored>(const std::string& name, const Stored& stored) {
      detail::check_compute_type<S, Stored>();
      if constexpr (Stored::has_gradient) {
        const auto gradient = gradients.find(name);
        if (gradient == gradients.end()) return;
        detail::newly_named(known.insert(gradient->first), name);
        step.add(key_of<S>(prefix, name), stored, gradient->second);
      }
    });
    for (const auto& [name, gradient] : gradients) {
      if (known.size() < gradients.size() && !known.contains(name))
        detail::fail("AdamW", {"there is a gradient for '", name, "', but the layer has no such parameter to train"});
    }
    step.run();
  }

  template <Module M>
  void step(M& module, const Parameters<detail::ModuleCompute<M>>& gradients, Context& context) {
    step(module, gradients, "", context);
  }

  /// Updates a plain Tensor.
  template <std::floating_point S, int Rank, Dense G>
  void step(Tensor<S, Rank>& parameter, const G& gradient, const std::string& name,
            const OptionalContext& context = {}) {
    Step<S> step(*this, *context);
    const Parameter<S> copy{Tensor<S, Rank>(gradient)};
    detail::ParameterClaim& claim =
        step.add(name, detail::StoredParameter<S>::plain(std::as_const(parameter).view(), nullptr), copy).claim;
    if (claim.tensor != nullptr && claim.tensor != &parameter && claim.elements != parameter.data() &&
        claim.digest != detail::digest_of(std::as_const(parameter).view()))
      refuse_second(name);
    step.run();
    claim.tensor = &parameter, claim.elements = parameter.data(),
    claim.digest = detail::digest_of(std::as_const(parameter).view());
  }

 private:
  friend detail::PrivateAccess;

  void check() const {
    private_.guard.check("AdamW");
    const auto expect = [](const char* name, double value, double limit) {
      if (!(value >= 0 && value < limit))
        detail::fail("AdamW", {name, " must be at least 0 and below ", limit, ", but is ", value});
    };
    expect("rate", options().rate, detail::infinity<double>);
    expect("beta1", options().beta1, 1);
    expect("beta2", options().beta2, 1);
    expect("weight_decay", options().weight_decay, detail::infinity<double>);
    if (!(options().epsilon >= 1e-30 && options().epsilon < 1))
      detail::fail("AdamW", {"epsilon must be from 1e-30 to 1, but is ", options().epsilon});
  }

  [[noreturn]] static void refuse_second(const std::string& key) {
    detail::fail("AdamW", {"two parameters are called '", key,
                           "'; give each layer a prefix of its own, or go on with a copy of the optimiser"});
  }

  /// "head" and "head." are one prefix. The state of 0.2.0 had no dot unless the prefix did, and keeps its names.
  template <class S>
  std::string key_of(std::string prefix, const std::string& name) {
    if (prefix.size() > 1 && prefix.ends_with('.') && std::isalnum(static_cast<unsigned char>(prefix.end()[-2])) != 0)
      prefix.pop_back();
    if (prefix.empty() || std::isalnum(static_cast<unsigned char>(prefix.back())) == 0) return prefix + name;
    const auto old = private_.template of<S>().find(prefix + name);
    const bool has_old = old != private_.template of<S>().end() && old->second.is_loaded &&
                         std::isdigit(static_cast<unsigned char>(name[0])) == 0;
    return has_old ? old->first : prefix + '.' + name;
  }

  /// Everything is checked and allocated by `add`, before `run` changes any weight.
  template <class S>
  class Step {
   public:
    Step(AdamW& adam, Context& context) : adam_(adam), state_(adam.private_.template of<S>()), context_(context) {
      adam.check();
    }

    template <class Stored>
    detail::AdamMoments<S>& add(const std::string& key, const Stored& stored, const Parameter<S>& gradient) {
      const std::vector<Index>& shape = gradient.shape;
      if (!stored.shape.is(shape) || gradient.values.size() != stored.rows * stored.columns())
        detail::fail("AdamW", {"'", key, "' is ", stored.shape.list(), ", but its gradient is ", shape, " with ",
                               gradient.values.size(), " values"});
      const double squares =
          detail::sum_of_squares("AdamW", gradient.values.data(), gradient.values.size(), 1, context_);
      if (!(squares <= static_cast<double>((std::numeric_limits<S>::max)())))
        detail::fail("AdamW", {"the gradient of '", key,
                               "' is not finite, or its squares overflow; skip this batch, or clip the gradients"});
      const auto old = state_.find(key);
      detail::AdamMoments<S>& moments = old != state_.end() ? old->second : fresh_[key];
      if (old == state_.end()) {
        moments.mean.shape = shape;
        moments.mean.values.setZero(gradient.values.size());
        moments.mean_square = moments.mean;
      }
      if (moments.mean.shape != shape)
        detail::fail("AdamW", {"'", key, "' is ", shape, ", but was ", std::span(moments.mean.shape),
                               "; give each layer a prefix of its own"});
      if (const auto owner = moments.claim.identity.lock(); owner != nullptr && owner.get() != stored.identity)
        refuse_second(key);
      if (stored.identity != nullptr && moments.claim.tensor != nullptr) refuse_second(key);
      if (adam_.private_.awaits_resuming && !moments.is_loaded && moments.steps > 0)
        detail::fail("AdamW", {"none of the loaded state has been used, and '", key,
                               "' is not in it; step under the prefix that it was saved with"});
      widest_ = detail::max(widest_, stored.columns());
      if constexpr (std::is_same_v<Stored, detail::StoredParameter<S>>) {
        updates_.emplace_back([=, this, &moments, &gradient] { update(stored, stored.strips, gradient, moments); });
      } else {
        updates_.emplace_back([=, this, &moments, &gradient, weights = unrounded(stored, moments.master)]() mutable {
          const View<S, 2> matrix(weights.values.data(), {stored.rows, stored.columns()});
          update(stored, matrix, gradient, moments);
          stored.write("AdamW", matrix, 0, context_);
          if (!std::is_same_v<typename Stored::Value, S>) moments.master = std::move(weights);
        });
      }
      return moments;
    }

    void run() {
      const detail::ScratchFrame claim = detail::take_scratch("AdamW", context_, 0);
      // The kernel's scratch is allocated now, so that no update can fail once another has run.
      detail::take_scratch("AdamW", context_,
                           detail::add_bytes(0, context_.threads(), detail::AdamProblem::scratch_bytes<S>(widest_)));
      state_.merge(fresh_);
      for (auto& each : updates_) each();
    }

   private:
    /// A copy of weights that the kernel cannot update where they lie. A master value counts while it rounds to the
    /// weight.
    template <class Stored>
    static Parameter<S> unrounded(const Stored& stored, const Parameter<S>& master) {
      Parameter<S> weights(detail::matrix_of(stored));
      weights.shape = stored.shape.list();
      for (Index i = 0; master.shape == weights.shape && i < master.values.size(); ++i) {
        if (static_cast<S>(static_cast<typename Stored::Value>(master.values[i])) == weights.values[i])
          weights.values[i] = master.values[i];
      }
      return weights;
    }

    void update(const auto& stored, const detail::AnyView& weights, const Parameter<S>& gradient,
                detail::AdamMoments<S>& moments) const {
      const AdamWOptions& own = adam_.options();
      const auto steps = static_cast<double>(moments.steps + 1);
      const double root = std::sqrt(1 - std::pow(own.beta2, steps));  // of the mean square's bias correction
      const double decay = own.decays_vectors || stored.shape.rank > 1 ? own.weight_decay : 0;
      detail::run_adam<S>({"AdamW", weights, stored.rows, gradient.values.data(), moments.mean.values.data(),
                           moments.mean_square.values.data(), own.beta1, own.beta2,
                           detail::decay_factor<S>(own.rate * decay, moments.steps),
                           own.rate * root / (1 - std::pow(own.beta1, steps)), own.epsilon * root},
                          context_);
      ++moments.steps;
      if (moments.is_loaded) adam_.private_.awaits_resuming = false;
      if (stored.identity == nullptr) return;
      ++stored.identity->writes;
      moments.claim.identity = stored.identity->weak_from_this();
    }

    AdamW& adam_;
    detail::AdamState<S>& state_;
    Context& context_;
    detail::AdamState<S> fresh_;
    std::vector<std::function<void()>> updates_;
    Index widest_ = 0;  // of the parameters' rows
  };

  struct States {
    AdamWOptions options;
    std::tuple<detail::AdamState<float>, detail::AdamState<double>> by_type{};
    detail::MoveGuard guard{};
    bool awaits_resuming = false;  // It was loaded, and no step has used any of that yet.

    template <class S>
    detail::AdamState<S>& of() {
      return std::get<detail::AdamState<S>>(by_type);
    }
  };
  detail::StrongCopyAssign<States> private_;
};

}  // namespace heed
