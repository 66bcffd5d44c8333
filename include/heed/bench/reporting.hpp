// Google Benchmark's side of a run: its flags, and the table and the file that it writes.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <regex>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "heed/io/output_file.hpp"

namespace heed::detail::bench {

/// Google Benchmark does not say what its flags were, so this reads one as it does: from the last argument that gives
/// it, or else from the environment.
inline std::string benchmark_flag(std::span<char* const> arguments, const std::string& name, std::string value = "") {
  std::string variable = "benchmark_" + name;
  const std::string flag = "--" + variable + "=";
  for (char& c : variable) c = static_cast<char>(std::toupper(c));
  if (const char* given = std::getenv(variable.c_str())) value = given;
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(flag)) value = argument.substr(flag.size());
  }
  return value;
}

/// Whether Google Benchmark's filter would pick a row of the harness.
inline bool passes_filter(const std::string& name) {
  const std::string filter = benchmark::GetBenchmarkFilter();
  if (filter.empty() || filter == "all") return true;
  const bool negated = filter[0] == '-';
  try {
    return std::regex_search(name + "/iterations:1/manual_time",
                             std::regex(filter.substr(negated ? 1 : 0), std::regex::extended)) != negated;
  } catch (const std::regex_error& error) {
    fail("bench", {"--benchmark_filter is not a regular expression: ", error.what()});
  }
}

/// Passes rows on to another reporter, without what would be wrong in them.
class MendingReporter : public benchmark::BenchmarkReporter {
 public:
  explicit MendingReporter(benchmark::BenchmarkReporter& next) : next_(next) {}

  bool ReportContext(const Context& context) override { return next_.ReportContext(context); }
  void Finalize() override { next_.Finalize(); }

  void ReportRuns(const std::vector<Run>& given) override {
    std::vector<Run> runs = given;
    for (Run& run : runs) {
      // A kernel runs in another process, so this one's processor time says nothing of it.
      if (run.counters.contains("best_s")) run.cpu_accumulated_time = run.real_accumulated_time;
      // Over repetitions, a counter that is always 0 has a coefficient of variation of 0 / 0. JSON has no NaN.
      for (auto& [name, counter] : run.counters) counter.value = std::isnan(counter.value) ? 0 : counter.value;
    }
    next_.ReportRuns(runs);
  }

 private:
  benchmark::BenchmarkReporter& next_;
};

/// Runs the benchmarks that are registered, and returns how many the filter picked. Google Benchmark would empty its
/// file before it starts, so it is given the null device, and `file` is replaced only by whole results.
class Reporting {
 public:
#if defined(_WIN32)
  static constexpr const char* null_output = "--benchmark_out=NUL";
#else
  static constexpr const char* null_output = "--benchmark_out=/dev/null";
#endif

  static std::size_t run(const std::optional<OutputFile>& file, const std::string& format) {
    MendingReporter display(*benchmark::CreateDefaultDisplayReporter());
    if (!file) return benchmark::RunSpecifiedBenchmarks(&display);
    const std::unique_ptr<benchmark::BenchmarkReporter> writer = reporter_for(format);
    std::ostringstream text;
    writer->SetOutputStream(&text);
    writer->SetErrorStream(&text);
    MendingReporter mended(*writer);
    const std::size_t rows = benchmark::RunSpecifiedBenchmarks(&display, &mended);
    if (!text.view().empty()) file->write({text.view()});
    return rows;
  }

 private:
  static std::unique_ptr<benchmark::BenchmarkReporter> reporter_for(const std::string& format) {
    if (format == "console") return std::make_unique<benchmark::ConsoleReporter>(benchmark::ConsoleReporter::OO_None);
    BENCHMARK_DISABLE_DEPRECATED_WARNING
    if (format == "csv") return std::make_unique<benchmark::CSVReporter>();
    BENCHMARK_RESTORE_DEPRECATED_WARNING
    return std::make_unique<benchmark::JSONReporter>();
  }
};

}  // namespace heed::detail::bench
