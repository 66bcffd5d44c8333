// heed with files: safetensors, GGUF, .npy, and layers loaded by name. It adds nlohmann/json.
#pragma once

#include "heed/core/enter.inl"

#include "heed/heed.hpp"
#include "heed/io/checkpoint.hpp"
#include "heed/io/load_delta_net.hpp"
#include "heed/io/load_latent.hpp"
#include "heed/io/load_layer.hpp"
#include "heed/io/load_linear.hpp"
#include "heed/io/load_transformer.hpp"
#include "heed/io/npy.hpp"
#include "heed/io/optimiser_state.hpp"
#include "heed/io/safetensors.hpp"
#include "heed/io/save_layer.hpp"
#include "heed/io/saved_cache.hpp"

#include "heed/core/leave.inl"
