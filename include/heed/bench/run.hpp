// A benchmark program's main: the check, then the timings, then the page.
#pragma once

#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "heed/bench/harness.hpp"

namespace heed::bench {

/// Checks the kernels that were added, and times the right ones, along with any other Google Benchmarks in the program.
/// Call it once. It returns an exit status: 0, 1 if a kernel is wrong, or 2 for a bad flag or a file that cannot be
/// read or written. On Linux it runs the program again for each kernel, as far as this call, which does not return
/// there.
///
/// Use: const int status = heed::bench::run(argc, argv);
inline int run(int argc, char** argv) try {
  using namespace detail::bench;
  std::vector<char*> arguments(argv, argv + argc);
  const std::string output = benchmark_flag(arguments, "out");
  const std::string format = benchmark_flag(arguments, "out_format", "json");
  const std::string least_time = benchmark_flag(arguments, "min_time", "0.5");
  std::string tabular = "--benchmark_counters_tabular=true";  // It comes first, so the user's own flag wins.
  std::string null_output = Reporting::null_output;
  arguments.insert(arguments.begin() + 1, tabular.data());
  if (!output.empty()) arguments.push_back(null_output.data());
  auto left = static_cast<int>(arguments.size());
  benchmark::Initialize(&left, arguments.data(), [] {
    std::cout << flags_help << std::flush;
    benchmark::PrintDefaultHelp();
  });
  const Flags flags({arguments.data() + 1, arguments.data() + left});
  std::vector<Kernel> kernels = added_kernels();
  for (Kernel& kernel : kernels) kernel.options.tolerance = flags.tolerance.value_or(kernel.options.tolerance);
  serve_if_child(kernels, flags);

  std::optional<detail::OutputFile> page;
  std::optional<detail::OutputFile> results;
  if (!flags.page.empty()) page.emplace("bench", flags.page).check();
  if (!output.empty()) {
    if (flags.check_only) detail::fail("bench", {"--check times nothing, so there is no --benchmark_out to write"});
    results.emplace("bench", output).check();
    if (page && results->target() == page->target())
      detail::fail("bench", {"--page and --benchmark_out name the same file"});
  }
#if defined(__GNUC__) && !defined(__OPTIMIZE__)
  if (!flags.check_only) std::cerr << "This program was built without optimisation, so its times mean little.\n";
#endif

  // From 1.8 on, Google Benchmark also takes a number of iterations there, as in 10x.
  Harness harness(kernels, flags, least_time.ends_with('x') ? 0 : std::atof(least_time.c_str()));
  harness.check();
  if (!flags.check_only) {
    harness.register_benchmarks();
    benchmark::AddCustomContext("processor", processor_name());
    benchmark::AddCustomContext("heed_back_end", std::string(active_isa()));
    const std::size_t rows = Reporting::run(results, format);
    benchmark::ClearRegisteredBenchmarks();
    if (rows == 0 && !harness.found_fault()) return 2;  // Google Benchmark has said that the filter matches nothing.
    harness.summarise();
  }
  if (page) page->write({harness.page()});
  return harness.found_fault() ? 1 : 0;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

}  // namespace heed::bench
