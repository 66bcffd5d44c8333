#pragma once

#include <algorithm>
#include <optional>

#include "heed/models/transformer_stack.hpp"

namespace heed {

/// A language model: from token ids, [tokens] or [batch, tokens], to the logits of the token after each. Its weights
/// are stored as T. `body` gives the rows that `logits` takes, so that a caller can ask for the logits of only some.
///
/// Errors: those of TransformerStack.
///
/// Use: auto logits = heed::load_decoder<heed::Q8>(file)(std::vector{464, 7850});
template <class T>
struct Decoder {
  /// The type of the logits: float, or double for a model of double.
  using Compute = ComputeType<T>;

  /// The storage of the token embedding and the head. It has at least 8 bits, since their error goes straight into the
  /// logits.
  using Table = std::conditional_t<std::is_same_v<T, Q4>, Q8, T>;

  TransformerStack<T, Table> body;        // all but the head
  std::optional<Linear<Table>> head{};    // none if it is tied to the table of tokens
  double logit_divisor = 1;               // Granite's logits_scaling
  std::optional<double> logit_softcap{};  // softcap x tanh(logit / softcap)

  /// The logits of whole sequences, with no cache.
  template <ModelIds Ids = std::initializer_list<Index>>
  [[nodiscard]] auto operator()(const Ids& ids, const AttentionOptions& options = {},
                                const OptionalContext& context = {}) const {
    return finish(body(ids, options, context), options, context);
  }

  template <ModelIds Ids = std::initializer_list<Index>>
  [[nodiscard]] auto operator()(const Ids& ids, Context& context) const {
    return (*this)(ids, {}, context);
  }

  /// The logits of tokens that continue those in the cache. It appends them to the cache.
  template <ModelIds Ids = std::initializer_list<Index>, class Storage>
  [[nodiscard]] auto operator()(const Ids& ids, ModelCache<Storage, Compute>& cache,
                                const AttentionOptions& options = {}, const OptionalContext& context = {}) const {
    return finish(body(ids, cache, options, context), options, context);
  }

  template <ModelIds Ids = std::initializer_list<Index>, class Storage>
  [[nodiscard]] auto operator()(const Ids& ids, ModelCache<Storage, Compute>& cache, Context& context) const {
    return (*this)(ids, cache, {}, context);
  }

  /// Applies the head to rows that `body` gave.
  [[nodiscard]] auto logits(const AnyArray auto& rows, const OptionalContext& context = {}) const {
    auto y = (head ? *head : body.tokens.head())(rows, context);
    if (logit_divisor != 1) y = std::move(y) / static_cast<Compute>(logit_divisor);
    if (logit_softcap)
      y = heed::tanh(std::move(y) / static_cast<Compute>(*logit_softcap)) * static_cast<Compute>(*logit_softcap);
    return y;
  }

  /// A cache for each layer: `model.make_cache<Eigen::half>({.capacity = 4096})`. A rolling cache puts its window on
  /// every layer, so a model in which only some layers have one refuses it.
  template <class Storage = Compute>
  [[nodiscard]] ModelCache<Storage, Compute> make_cache(const CacheOptions& options) const {
    const auto slides = [](const auto& layer) {
      const auto* held = std::get_if<MultiHeadAttention<T>>(&layer.attention().layer());
      return held != nullptr && detail::PrivateAccess::of(held->options().window).given;
    };
    const auto sliding = std::count_if(body.layers.begin(), body.layers.end(), slides);
    if (detail::PrivateAccess::of(options.window).given && sliding > 0 && sliding < std::ssize(body.layers))
      detail::fail(
          "Decoder::make_cache",
          {"some of the layers see all the tokens, so they cannot roll; replace the others' caches in `layers`"});
    ModelCache<Storage, Compute> cache;
    for (const auto& layer : body.layers) cache.layers.push_back(layer.template make_cache<Storage>(options));
    return cache;
  }

  /// Visits the parameters: those of the body, and any `head`. See Module.
  static void members(auto& self, auto&& visit) {
    visit("", detail::Described{[&] { return self.settings(); },
                                [] {
                                  return detail::SettingMap{{"logit_divisor", 1.0}, {"logit_softcap", {}}};
                                }});
    visit("", self.body), visit("head", self.head);
  }

 private:
  detail::SettingMap settings() const {
    detail::SettingMap all{
        {"model", std::string("decoder")}, {"logit_divisor", logit_divisor}, {"tie_word_embeddings", !head}};
    if (logit_softcap) all["logit_softcap"] = *logit_softcap;
    return all;
  }

  /// A call's precision holds for the head too.
  template <class Rows>
  auto finish(const Rows& rows, const AttentionOptions& options, const OptionalContext& context) const {
    Context* used = &*context;
    if constexpr (AnyVar<Rows>) used = &detail::workspace_of(rows).context();
    const detail::FullPrecisionScope scope(*used, options.precision);
    return logits(rows, context);
  }
};

}  // namespace heed
