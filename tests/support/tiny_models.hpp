// What the tests of the programs that run a model share.
#pragma once

#include <heed/io.hpp>

#include "support/program.hpp"

namespace heed::test {

inline const std::string prompt = "The river's bank";

/// What transformers gives for the prompt.
inline Checkpoint expected_of(const std::string& name) { return Checkpoint(tiny_model(name + ".safetensors")); }

}  // namespace heed::test
