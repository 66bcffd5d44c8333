// Checks an attention kernel of your own, and times it beside heed. It needs Google Benchmark: link heed::bench.
//
//   int main(int argc, char** argv) {
//     heed::bench::add("mine", [](const heed::bench::Call& call) { my_kernel(call.out, call.q, ...); return true; });
//     return heed::bench::run(argc, argv);
//   }
#pragma once

#include "heed/core/enter.inl"

#include "heed/bench/run.hpp"
#include "heed/heed.hpp"

#include "heed/core/leave.inl"
