// The optimiser, and the clipping of gradients.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "heed/nn/parameters.hpp"

namespace heed {

/// The defaults are PyTorch's.
struct AdamWOptions {
  double rate = 1e-3;          // the learning rate
  double beta1 = 0.9;          // the decay of the gradients' mean
  double beta2 = 0.999;        // and of their mean square
  double epsilon = 1e-8;       // added to the root of that
  double weight_decay = 1e-2;  // times the rate, the share of each weight that a step takes away
  bool decays_vectors = true;  // If not, biases and the norms' weights have no decay.
};

namespace detail {

template <class S>
struct AdamMoments {
  Parameter<S> mean;
  Parameter<S> mean_square;
  std::int64_t steps = 0;

  // A name may pass to another layer, such as a copy. But if the one that it left comes back, two share it.
  Revision::Mark last{};
  Revision::Mark left{};
};

template <class S>
using AdamState = std::map<std::string, AdamMoments<S>>;

/// One parameter's part in a step.
template <class S>
struct AdamTask {
  AnyView weights;  // a StoredParameter's strips
  Index rows;
  bool is_vector;
  const Revision* revision;
  const S* gradient;
  AdamMoments<S>* moments;
};

/// Presents a Tensor as a layer with one parameter, whose name is the prefix.
template <class S, int Rank>
struct TensorAsLayer {
  template <class Visit>
  void for_each_parameter(const std::string& prefix, const Visit& visit) const {
    const Index rows = Rank < 2 ? 1 : tensor.extent(0);
    StoredParameter<S> stored{&tensor, tensor.reshape(1, rows, tensor.size() / max(rows, 1)), rows, Rank < 2};
    if constexpr (Rank == 3) stored.row_shape = Extents<2>(tensor.extent(1), tensor.extent(2));
    visit(prefix, stored);
  }

  const Tensor<S, Rank>& tensor;
};

template <class Visit, class S>
void for_each_gradient(const Visit& visit, Parameters<S>& gradients) {
  for (auto& [name, gradient] : gradients) visit(gradient.values.data(), gradient.values.size());
}

template <class Visit, class X>
void for_each_gradient(const Visit& visit, X& gradients) {
  if constexpr (is_tensor<X>) {
    visit(gradients.data(), gradients.size());
  } else if constexpr (requires { gradients.parameters; }) {
    for_each_gradient(visit, gradients.parameters);
  } else {
    for (auto& each : gradients) for_each_gradient(visit, each);
  }
}

/// In double, and in an order that depends only on the size.
template <class S>
double sum_of_squares(const S* values, Index size) {
  using Lanes = Eigen::Array<double, 8, 1, Eigen::DontAlign>;
  Lanes sums = Lanes::Zero();
  Index i = 0;
  for (; i + 8 <= size; i += 8) sums += Eigen::Array<S, 8, 1>::Map(values + i).template cast<double>().square();
  double total = 0;
  for (; i < size; ++i) total += static_cast<double>(values[i]) * static_cast<double>(values[i]);
  for (const double sum : sums) total += sum;
  return total;
}

}  // namespace detail

/// Scales all the gradients alike, so that their joint norm is at most `max_norm`, and returns the norm that they had.
/// Each argument is what `backward` gives, its `.parameters`, a Tensor, or a range of those. If the norm is not finite
/// they are left as they are, and the step is best skipped.
///
/// Use: auto grads = heed::backward(linear, out, x); heed::clip_by_norm(1.0, grads);
template <class... Gradients>
double clip_by_norm(double max_norm, Gradients&... gradients) {
  if (!(max_norm > 0)) detail::fail("clip_by_norm", {"max_norm must be positive, but is ", max_norm});
  double squares = 0;
  const auto measure = [&](const auto* values, Index size) { squares += detail::sum_of_squares(values, size); };
  (detail::for_each_gradient(measure, gradients), ...);
  const double norm = std::sqrt(squares);
  const double factor = max_norm / (norm + 1e-6);  // as PyTorch has it
  const auto scale = [&]<class S>(S* values, Index size) {
    Eigen::Array<S, Eigen::Dynamic, 1>::Map(values, size) *= static_cast<S>(factor);
  };
  if (std::isfinite(norm) && factor < 1) (detail::for_each_gradient(scale, gradients), ...);
  return norm;
}

/// Adam with decoupled weight decay (Loshchilov and Hutter, 2019). It keeps two moments and a count of steps for each
/// parameter, under its name.
///
/// Errors: a gradient of another shape than its parameter; two layers under one prefix.
///
/// Use: heed::AdamW adam({.rate = 1e-4}); adam.step(linear, heed::backward(linear, out, x).parameters, "head.");
class AdamW {
 public:
  /// With no moments yet.
  explicit AdamW(const AdamWOptions& options = {}) : private_(States{options, {}, {}, {}}) { check(); }

  /// They may be changed between steps, which is how a schedule sets the rate.
  AdamWOptions& options() { return private_.options; }
  const AdamWOptions& options() const { return private_.options; }

  /// Updates a layer where it lies. `prefix` comes before its parameters' names, and must differ from every other
  /// layer's. A parameter that has no gradient in `gradients` is left as it is.
  template <Layer L>
  void step(L& layer, const Parameters<typename L::Compute>& gradients, const std::string& prefix,
            const OptionalContext& context = {}) {
    static_assert(!std::is_const_v<L>, "heed::AdamW: the layer is const");
    update(detail::PrivateAccess::of(layer), gradients, prefix, *context);
  }

  /// Updates a parameter of your own.
  template <std::floating_point S, int Rank, Dense G>
  void step(Tensor<S, Rank>& parameter, const G& gradient, const std::string& name,
            const OptionalContext& context = {}) {
    static_assert(Rank >= 1 && Rank <= 3, "heed::AdamW: a parameter has 1 to 3 axes");
    Parameters<S> gradients;
    gradients.emplace("", Tensor<S, Rank>(gradient));
    update(detail::TensorAsLayer<S, Rank>{parameter}, gradients, name, *context);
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

  /// Everything is checked and allocated before any weight changes.
  template <class Parts, class S>
  void update(const Parts& parts, const Parameters<S>& gradients, const std::string& prefix, Context& context) {
    check();
    detail::AdamState<S>& state = private_.template of<S>();
    const auto for_each_with_gradient = [&](const auto& visit) {
      parts.for_each_parameter("", [&]<class Stored>(const std::string& name, const Stored& stored) {
        const auto gradient = gradients.find(name);
        if constexpr (Stored::has_gradient) {
          if (gradient != gradients.end()) visit(name, stored, gradient->second);
        }
      });
    };
    std::set<std::string> known;
    detail::AdamState<S> fresh;
    std::vector<detail::AdamTask<S>> tasks;
    for_each_with_gradient([&](const std::string& name, const auto& stored, const Parameter<S>& gradient) {
      const std::vector<Index> shape = detail::shape_of(stored);
      if (gradient.shape != shape || gradient.values.size() != stored.rows * stored.columns())
        detail::fail("AdamW", {"'", prefix, name, "' is ", shape, ", but its gradient is ", std::span(gradient.shape),
                               " with ", gradient.values.size(), " values"});
      const auto old = state.find(prefix + *known.insert(name).first);
      detail::AdamMoments<S>& moments = old != state.end() ? old->second : fresh[prefix + name];
      if (old == state.end()) {
        moments.mean.shape = shape;
        moments.mean.values.setZero(gradient.values.size());
        moments.mean_square = moments.mean;
      }
      if (moments.mean.shape != shape)
        detail::fail("AdamW", {"'", prefix, name, "' is ", shape, ", but was ", std::span(moments.mean.shape),
                               "; give each layer a prefix of its own"});
      tasks.push_back(
          {stored.strips, stored.rows, stored.is_vector, stored.revision, gradient.values.data(), &moments});
      if (stored.revision != nullptr && moments.left.is_of_same_layer(stored.revision->mark()))
        detail::fail("AdamW", {"two layers take turns as '", prefix, "'; give each layer a prefix of its own"});
    });
    for (const auto& [name, gradient] : gradients) {
      if (!known.contains(name))
        detail::fail("AdamW", {"there is a gradient for '", name, "', but the layer has no such parameter to train"});
    }
    state.merge(fresh);
    for (const detail::AdamTask<S>& task : tasks) run(task, context);
  }

  template <class S>
  void run(const detail::AdamTask<S>& task, Context& context) const {
    const AdamWOptions& own = options();
    detail::AdamMoments<S>& moments = *task.moments;
    const auto steps = static_cast<double>(moments.steps + 1);
    const double root = std::sqrt(1 - std::pow(own.beta2, steps));  // of the mean square's bias correction
    const double decay = own.decays_vectors || !task.is_vector ? own.weight_decay : 0;
    detail::run_adam<S>({"AdamW", task.weights, task.rows, task.gradient, moments.mean.values.data(),
                         moments.mean_square.values.data(), own.beta1, own.beta2, 1 - own.rate * decay,
                         own.rate * root / (1 - std::pow(own.beta1, steps)), own.epsilon * root},
                        context);
    ++moments.steps;
    if (task.revision == nullptr) return;
    task.revision->count_write();
    const detail::Revision::Mark now = task.revision->mark();
    if (moments.left.layer.expired() && !moments.last.is_of_same_layer(now)) moments.left = moments.last;
    moments.last = now;
  }

  struct States {
    AdamWOptions options;
    detail::AdamState<float> floats;
    detail::AdamState<double> doubles;
    detail::MoveGuard guard;

    template <class S>
    detail::AdamState<S>& of() {
      if constexpr (std::is_same_v<S, float>) {
        return floats;
      } else {
        return doubles;
      }
    }
  };
  detail::StrongCopyAssign<States> private_;
};

}  // namespace heed
