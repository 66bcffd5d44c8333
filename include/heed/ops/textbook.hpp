// The path that the manual of 0.1.0 gave for this header.
#pragma once

#include "heed/core/enter.inl"

#include "heed/reference/textbook.hpp"

#include "heed/core/leave.inl"
