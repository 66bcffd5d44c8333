#pragma once

#include <Eigen/Core>

using __nv_bfloat16 = Eigen::bfloat16;  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)
