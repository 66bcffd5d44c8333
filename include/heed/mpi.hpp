// heed over MPI, for sequences too long for one machine. docs/mpi.md explains it. It adds MPI's C interface.
#pragma once

#include "heed/core/enter.inl"

#include "heed/heed.hpp"
#include "heed/mpi/average.hpp"
#include "heed/mpi/group.hpp"
#include "heed/mpi/ring.hpp"
#include "heed/mpi/sharded_cache.hpp"
#include "heed/mpi/share.hpp"

#include "heed/core/leave.inl"
