#pragma once

#include "model.hpp"
#include "sentence_settings.hpp"

namespace models {

/// From a text's tokens to one vector. Where the text lies in its batch does not change a bit.
inline void pool(heed::View<float, 1> out, heed::View<const float, 2> tokens, const SentenceSettings& settings) {
  const Index count = settings.first_token_only ? 1 : tokens.extent(0);
  const bool yes = true;
  heed::masked_mean_into(out.reshape(1, out.size()), tokens.slice(0, 0, count).reshape(1, count, out.size()),
                         heed::View<const bool, 2>(&yes, {1, count}, {0, 0}));
  if (!settings.normalises) return;
  double square = 0;
  for (Index i = 0; i < out.size(); ++i) square += static_cast<double>(out(i)) * out(i);
  for (Index i = 0; i < out.size(); ++i) out(i) /= static_cast<float>(std::max(std::sqrt(square), 1e-12));
}

}  // namespace models
