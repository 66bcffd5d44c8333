#pragma once

#include <heed/heed.hpp>
#include <string>

#include "../program/program.hpp"

namespace models {

/// How far a model may trade accuracy for speed.
struct Arithmetic {
  void add_flags(example::Program& program) {
    program.choice("--quantize", quantize, {"none", "q16", "q8", "q4"},
                   "Round the weights to 16, 8 or 4 bits as they are loaded");
    program.choice("--precision", precision, {"full", "fast"}, "fast permits products in 16-bit integers");
  }

  heed::Context context(int threads) const {
    return heed::Context(threads, precision == "fast" ? heed::Precision::fast() : heed::Precision::full());
  }

  std::string quantize = "none";
  std::string precision = "full";
};

}  // namespace models
