// heed-time: times attention on a shape of one's own.
#include <iomanip>
#include <iostream>
#include <program/program.hpp>

#include "call.hpp"

int main(int argc, char** argv) {
  example::Program program("heed-time", "Times attention on one shape, in float, on data from N(0, 1).");
  bench::Workload w{.heads = 12, .queries = 1024};
  std::optional<heed::Index> kv_heads;
  std::optional<heed::Index> keys;
  std::optional<heed::Index> window;
  std::string precision = "full";
  int threads = 1;
  double duration = 1;
  const example::Range<heed::Index> size{1, 1 << 30};
  program.number("--batch", w.batch, "Sequences", size);
  program.number("--heads", w.heads, "Query heads", size);
  program.number("--kv-heads", kv_heads, "K/V heads; by default as many", size);
  program.number("--queries", w.queries, "Queries in each sequence", size);
  program.number("--keys", keys, "Keys; by default as many", size);
  program.number("--features", w.features, "Features in each head", size);
  program.number("--window", window, "See only the last so many keys", size);
  program.toggle("--causal", w.causal, "Causal, with the last query at the last key");
  program.toggle("--half", w.half, "Store K and V in half");
  program.choice("--precision", precision, {"full", "fast"}, "fast permits products in 16-bit integers");
  program.number("--seconds", duration, "How long to keep trying", {0, 1e9});
  program.threads(threads);
  return program.run(argc, argv, [&] {
    w.kv_heads = kv_heads.value_or(w.heads);
    w.keys = keys.value_or(w.queries);
    w.window = window.value_or(0);
    if (precision == "fast") w.precision = heed::Precision::fast();
    bench::Call call(w, threads);
    double best = bench::seconds(std::ref(call));
    double peak = 0;
    for (int round = 0; round < 10; ++round) {
      peak = std::max(peak, bench::measure_peak(call.context, 0.005));
      for (double spent = 0; spent < duration / 10;) {
        const double time = bench::seconds(std::ref(call));
        best = std::min(best, time);
        spent += time;
      }
    }
    const double rate = w.operations() / best;
    std::cout << std::setprecision(4) << 1e3 * best << " ms at best, " << 1e-9 * rate << " GFLOP/s, "
              << std::setprecision(3) << 100 * rate / peak << "% of the FMA peak (" << heed::active_isa()
              << ", threads: " << threads << ")\n";
    return 0;
  });
}
