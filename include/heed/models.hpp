// heed with whole models: decoders and encoders, loaded from a Hugging Face folder or a GGUF file.
#pragma once

#include "heed/core/enter.inl"

#include "heed/io.hpp"
#include "heed/models/load_model.hpp"

#include "heed/core/leave.inl"
