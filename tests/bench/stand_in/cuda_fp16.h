#pragma once

#include <Eigen/Core>

using __half = Eigen::half;  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)
