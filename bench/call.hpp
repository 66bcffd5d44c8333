// Data for heed's own benchmarks.
#pragma once

#include <heed/bench/arrays.hpp>
#include <heed/bench/machine.hpp>
#include <heed/bench/own_kernels.hpp>
#include <heed/heed.hpp>

namespace bench {

using heed::Index;
using heed::detail::bench::Bandwidth;
using heed::detail::bench::measure_bandwidth;
using heed::detail::bench::measure_peak;
using heed::detail::bench::seconds;
using heed::detail::bench::suite;
using heed::detail::bench::Workload;
using Heads = heed::Tensor<float, 4>;

template <class T = float, int Rank = 4>
heed::Tensor<T, Rank> normal(const heed::Extents<Rank>& extents) {
  static std::mt19937 engine(1);
  heed::Tensor<T, Rank> x(extents);
  heed::detail::bench::fill_normal(x.data(), x.size(), engine);
  return x;
}

/// heed on a workload, ready to run again and again.
class Call {
 public:
  explicit Call(const Workload& w, int threads = 1) : context(threads), arrays_(w, context), given(arrays_.call()) {}

  void operator()() const { heed::detail::bench::run_heed(given); }
  void run(const heed::AttentionOptions& options) {
    heed::attention_into(given.out, given.q, given.k, given.v, options, context);
  }

  heed::Context context;

 private:
  heed::detail::bench::Arrays arrays_;

 public:
  const heed::bench::Call given;
};

}  // namespace bench
