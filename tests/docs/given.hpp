// The names that the fragments in docs/ take for granted; see extract.cmake.
#pragma once

#include <heed/models.hpp>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "support/support.hpp"
#ifdef WITH_MPI
#include <heed/mpi.hpp>
#endif

#ifdef __GNUC__  // A fragment may make its own layer, and use no result.
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wunused-variable"
#endif

namespace given {

inline heed::Tensor<float, 4> q, k, v, grad_out, next_q;
inline heed::Tensor<float, 2> x, out, prompt, token, drafts;
inline heed::Tensor<float, 3> rows;
inline heed::Tensor<int, 2> targets;
inline heed::Index tokens;
inline std::uint64_t step;
inline heed::Context context;
inline auto layer = heed::MultiHeadAttention<float>::random(4, {.heads = 1}, 0);
inline auto block = heed::TransformerLayer<float>::random({.width = 4, .hidden = 4}, {.attention = {.heads = 1}}, 0);
inline auto cache = layer.make_cache({.capacity = 1});

}  // namespace given

inline std::string printed_by(void (*program)()) {
  const std::ostringstream text;
  std::ios format(nullptr);
  format.copyfmt(std::cout);
  std::streambuf* terminal = std::cout.rdbuf(text.rdbuf());
  program();
  std::cout.rdbuf(terminal);
  std::cout.copyfmt(format);
  return text.str();
}
