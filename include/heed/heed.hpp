// heed: attention on the CPU. This header needs only Eigen; files and checkpoints are in <heed/io.hpp>.
#pragma once

#include "heed/core/enter.inl"

#include "heed/attention/attention.hpp"
#include "heed/attention/backward.hpp"
#include "heed/attention/cached_attention.hpp"
#include "heed/attention/classic.hpp"
#include "heed/attention/rope.hpp"
#include "heed/attention/state.hpp"
#include "heed/attention/weights.hpp"
#include "heed/cache/kv_cache.hpp"
#include "heed/core/context.hpp"
#include "heed/core/heads.hpp"
#include "heed/core/print.hpp"
#include "heed/core/tensor.hpp"
#include "heed/layers/backward.hpp"
#include "heed/layers/linear.hpp"
#include "heed/layers/multi_head_attention.hpp"
#include "heed/layers/parameters.hpp"
#include "heed/ops/elementwise.hpp"
#include "heed/ops/embedding.hpp"
#include "heed/ops/matmul.hpp"
#include "heed/ops/norms.hpp"
#include "heed/ops/row_gradients.hpp"
#include "heed/reference/attention.hpp"

#include "heed/core/leave.inl"
