// LayerNorm and RmsNorm: the functions of ops/norms.hpp, with their parameters.
#pragma once

#include "heed/nn/linear.hpp"

namespace heed {
namespace detail {

template <class S>
struct NormParts {
  Norm norm;
  Learnable<S, 1> weight;
  Learnable<S, 1> bias;  // zeros, if it has none
  bool has_bias = false;
};

}  // namespace detail

/// Either kind of norm, with parameters of float or double. A LayerNorm or an RmsNorm converts to it.
///
/// Use: block.attention_norm() = heed::RmsNorm<float>(256);
template <class S>
class Normalisation {
  static_assert(std::is_floating_point_v<S>, "heed: a norm keeps its parameters as float or double");

 public:
  /// The type of the parameters and the sums.
  using Compute = S;

  /// The extent of the axis that it runs along.
  Index width() const {
    const auto& own = detail::PrivateAccess::of(private_.weight);
    own.identity.get(name());
    return own.value.size();
  }
  /// What is added to the variance, or to the mean square.
  double epsilon() const { return private_.norm.epsilon; }
  /// Whether it is an RmsNorm.
  bool is_rms() const { return !private_.norm.centred; }
  /// Whether it has a bias.
  bool has_bias() const { return private_.has_bias; }
  /// The gain of each feature, [width].
  const Tensor<S, 1>& weight() const& { return private_.weight.value(); }
  Tensor<S, 1> weight() const&& { return private_.weight.value(); }

  /// The bias of each feature, or zeros if it has none.
  const Tensor<S, 1>& bias() const& { return private_.bias.value(); }
  Tensor<S, 1> bias() const&& { return private_.bias.value(); }

  /// Normalises along the last axis of an array of rank 1 to 4.
  [[nodiscard]] auto operator()(const Dense auto& x, const OptionalContext& context = {}) const {
    return detail::result_like(x, [&](auto out, auto in) { apply_into(out, in, context); });
  }

  template <AnyVar X>
  [[nodiscard]] X operator()(X x) const {
    static_assert(std::is_same_v<typename X::Scalar, S>, "heed: x must be double for a layer of double, and else not");
    const auto gain = detail::PrivateAccess::of(private_.weight).borrowed(x);
    const auto shift = is_rms() ? gain : detail::PrivateAccess::of(private_.bias).borrowed(x);
    const detail::DryRun dry(detail::workspace_of(x).context(), detail::result_is_unread(x));
    return is_rms() ? detail::normalise(name(), private_.norm, std::move(x), gain)
                    : detail::normalise(name(), private_.norm, std::move(x), gain, shift);
  }

  void apply_into(Viewable auto&& out, const Dense auto& x, const OptionalContext& context = {}) const {
    width();  // refuses a norm that was moved from
    if (is_rms()) return detail::norm_into("RmsNorm", *context, out, x, epsilon(), detail::Input(weight()));
    detail::norm_into("LayerNorm", *context, out, x, epsilon(), detail::Input(weight()), detail::Input(bias()));
  }

  /// Visits the parameters: `weight`, and any `bias`. See Module.
  static void members(auto& self, auto&& visit) {
    self.width();
    visit("", detail::Described{[&] {
            return detail::SettingMap{{"rms", self.is_rms()}, {"epsilon", self.epsilon()}};
          }});
    visit("weight", self.private_.weight);
    if (self.has_bias()) visit("bias", self.private_.bias);
  }

 protected:
  /// The identity: a weight of ones, and a bias of zeros.
  Normalisation(const detail::Norm& norm, Index width, bool with_bias)
      : private_(detail::NormParts<S>{norm, Tensor<S, 1>({width}), Tensor<S, 1>({width}), with_bias}) {
    detail::check_epsilon(name(), norm.epsilon);
    detail::PrivateAccess::of(private_.weight).value.assign(1);
  }

  template <class W, class... B>
  void set(const W& weight, const B&... bias) {
    detail::copy_features(name(), "the weight", weight, detail::PrivateAccess::of(private_.weight).value, width());
    (detail::copy_features(name(), "the bias", bias, detail::PrivateAccess::of(private_.bias).value, width()), ...);
  }

 private:
  friend detail::PrivateAccess;

  const char* name() const { return is_rms() ? "RmsNorm" : "LayerNorm"; }

  detail::StrongCopyAssign<detail::NormParts<S>> private_;
};

/// (x - mean) / sqrt(variance + epsilon) x weight + bias. Its parameters have T's compute type.
///
/// Errors: an input or a bias of another width than the weight; a negative epsilon.
///
/// Use: auto y = heed::LayerNorm<float>(256)(rows);
template <class T>
class LayerNorm : public Normalisation<ComputeType<T>> {
  using Base = Normalisation<ComputeType<T>>;

 public:
  /// A norm with a weight of ones and a bias of zeros, or with the given arrays.
  explicit LayerNorm(Index width, double epsilon = 1e-5, bool with_bias = true)
      : Base({true, epsilon}, width, with_bias) {}

  // A bool would be taken for an epsilon of 0 or 1.
  LayerNorm(const auto&, std::same_as<bool> auto) = delete;  // write LayerNorm<T>(width, 1e-5, with_bias)

  LayerNorm(const Dense auto& weight, double epsilon) : LayerNorm(weight.size(), epsilon, false) { this->set(weight); }

  LayerNorm(const Dense auto& weight, const Dense auto& bias, double epsilon) : LayerNorm(weight.size(), epsilon) {
    this->set(weight, bias);
  }
};

/// x / sqrt(mean square + epsilon) x weight.
///
/// Errors: an input of another width than the weight; a negative epsilon.
///
/// Use: auto y = heed::RmsNorm<float>(bias, 1e-6)(rows);
template <class T>
class RmsNorm : public Normalisation<ComputeType<T>> {
  using Base = Normalisation<ComputeType<T>>;

 public:
  /// A norm with a weight of ones, or with the given weight.
  explicit RmsNorm(Index width, double epsilon = 1e-5) : Base({false, epsilon}, width, false) {}
  RmsNorm(const auto&, std::same_as<bool> auto) = delete;  // the second argument is the epsilon

  RmsNorm(const Dense auto& weight, double epsilon) : RmsNorm(weight.size(), epsilon) { this->set(weight); }
};

template <Dense W, class... Rest>
LayerNorm(const W&, const Rest&...) -> LayerNorm<typename W::Scalar>;
template <Dense W>
RmsNorm(const W&, double) -> RmsNorm<typename W::Scalar>;

}  // namespace heed
