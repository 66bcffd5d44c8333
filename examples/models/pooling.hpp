#pragma once

#include "model.hpp"
#include "sentence_settings.hpp"

namespace models {

/// Scales a vector to length 1. The squares are summed in double, where they cannot overflow.
inline void normalise(heed::View<float, 1> vector) {
  const heed::Tensor<double, 1> wide(vector);
  vector /= std::max(std::sqrt(heed::sum(wide * wide)), 1e-12);
}

/// From a text's tokens to one vector. Where the text lies in its batch does not change a bit.
inline void pool(heed::View<float, 1> out, heed::View<const float, 2> tokens, const SentenceSettings& settings) {
  heed::mean_into(out, settings.first_token_only ? tokens.slice(0, 0, 1) : tokens, 0);
  if (settings.normalises) normalise(out);
}

}  // namespace models
