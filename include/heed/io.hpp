// heed with files: safetensors, GGUF, .npy, and layers loaded by name. It adds nlohmann/json.
#pragma once

#include "heed/core/enter.inl"

#include "heed/heed.hpp"
#include "heed/io/checkpoint.hpp"
#include "heed/io/module.hpp"
#include "heed/io/npy.hpp"
#include "heed/io/optimiser_state.hpp"
#include "heed/io/safetensors.hpp"
#include "heed/io/saved_cache.hpp"
#include "heed/models/load_transformer.hpp"
#include "heed/models/save_as_torch.hpp"

#include "heed/core/leave.inl"
