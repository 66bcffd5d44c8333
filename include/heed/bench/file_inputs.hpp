// Q, K and V from a safetensors file.
#pragma once

#include <string>

#include "heed/bench/arrays.hpp"
#include "heed/io/checkpoint.hpp"

namespace heed::detail::bench {

/// A kernel may store its inputs as half, and a query may grow by Arrays::largest_gain.
inline constexpr float largest_input = 32768;

inline Tensor<float, 4> read_input(const Checkpoint& file, const std::string& name) {
  const std::vector<Index> shape = file.shape(name);
  if (shape.size() < 2 || shape.size() > 4 || std::ranges::count(shape, 0) > 0) {
    fail("bench",
         {"'", name,
          "' must be [batch, heads, tokens, features], or the last two or three of those, with none of them 0, but is ",
          shape});
  }
  const auto as_heads = [](const auto& x) { return Tensor<float, 4>(with_rank<4>(x.view())); };
  Tensor<float, 4> x = shape.size() == 2   ? as_heads(file.read<float, 2>(name))
                       : shape.size() == 3 ? as_heads(file.read<float, 3>(name))
                                           : file.read<float, 4>(name);
  for (const float value : x) {
    if (!(std::abs(value) <= largest_input))
      fail("bench", {"'", name, "' holds ", value, ", but an input must be finite, and at most ", largest_input});
  }
  return x;
}

inline FileInputs read_inputs(const std::string& path) {
  const Checkpoint file(path);
  FileInputs inputs{read_input(file, "q"), read_input(file, "k"), read_input(file, "v")};
  const auto& [q, k, v] = inputs;
  if (k.extents() != v.extents() || q.extent(0) != k.extent(0) || q.extent(3) != k.extent(3) ||
      q.extent(1) % k.extent(1) != 0) {
    fail("bench", {"k and v must have one shape, with q's batch and features, and heads that divide q's. But q is ",
                   q.extents(), ", k is ", k.extents(), " and v is ", v.extents()});
  }
  return inputs;
}

}  // namespace heed::detail::bench
