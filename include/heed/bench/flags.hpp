// The flags that heed adds to Google Benchmark's, and the workloads that they ask for.
#pragma once

#include <charconv>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heed/bench/file_inputs.hpp"

namespace heed::detail::bench {

inline constexpr const char* flags_help =
    R"(Checks attention kernels against float64, and times the right ones beside heed.

  --check          only check; the exit status is 1 if a kernel is wrong
  --tolerance X    the largest error of an element, for every kernel that was added
  --threads N      of the Context that kernels are given; 1 by default
  --cold           empty the caches before each timed call
  --page FILE      write the results as an HTML page
  --timeout N      the seconds after which a kernel has hung; by default 60, and more for a large shape
  --in-process     run the kernels in this process, for a debugger or a profiler

Any of these times one shape in place of the suite:

  --batch N  --heads N  --kv-heads N  --queries N  --keys N  --features N  --window N  --causal  --half
  --inputs FILE    a safetensors file with q, k and v, each [batch, heads, tokens, features]

Google Benchmark's own:

)";

/// A workload to time. `axis` is "tokens" or "features" if it is a point of a scaling curve, at `size`.
struct Timed {
  Workload workload;
  std::string axis{};
  Index size = 0;
};

struct Flags {
  bool check_only = false;
  bool cold = false;
  bool in_process = false;
  std::optional<double> tolerance;
  Index threads = 1;
  Index timeout = 0;  // seconds, if it was given
  std::string page;
  std::optional<Workload> shape;
  FileInputs inputs;

  /// From what Google Benchmark left of the command line.
  explicit Flags(std::span<char* const> arguments) {
    Workload w{.name = "shape", .heads = 12, .kv_heads = 0, .queries = 1024, .keys = 0};
    const std::map<std::string_view, bool*> toggles{{"--check", &check_only},
                                                    {"--cold", &cold},
                                                    {"--in-process", &in_process},
                                                    {"--causal", &w.causal},
                                                    {"--half", &w.half}};
    const std::map<std::string_view, Index*> counts{
        {"--threads", &threads}, {"--timeout", &timeout}, {"--window", &w.window}};
    const std::map<std::string_view, Index*> sizes{{"--batch", &w.batch},       {"--heads", &w.heads},
                                                   {"--kv-heads", &w.kv_heads}, {"--queries", &w.queries},
                                                   {"--keys", &w.keys},         {"--features", &w.features}};
    std::string file;
    std::string_view given_size;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const std::string_view argument = arguments[i];
      const std::string_view name = argument.substr(0, argument.find('='));
      const auto value = [&] {
        const bool follows =
            name == argument && i + 1 < arguments.size() && !std::string_view(arguments[i + 1]).starts_with("--");
        const std::string text(follows ? arguments[++i] : argument.substr(std::min(name.size() + 1, argument.size())));
        if (text.empty()) fail("bench", {name, " needs a value"});
        return text;
      };
      if (toggles.contains(argument)) {
        *toggles.at(argument) = true;
      } else if (toggles.contains(name)) {
        fail("bench", {name, " takes no value"});
      } else if (counts.contains(name)) {
        *counts.at(name) = read_count(name, value());
      } else if (sizes.contains(name)) {
        *sizes.at(name) = read_count(name, value());
        given_size = name;
      } else if (name == "--inputs") {
        file = value();
      } else if (name == "--tolerance") {
        tolerance = read_tolerance(value());
      } else if (name == "--page") {
        page = value();
      } else {
        fail("bench", {"'", argument, "' is not a flag; see --help"});
      }
    }
    if (check_only && !page.empty()) fail("bench", {"--check times nothing, so there is no page to write"});
    if (in_process && timeout > 0) fail("bench", {"--timeout cannot stop a kernel that runs --in-process"});
    if (!file.empty() && !given_size.empty()) fail("bench", {"--inputs gives the sizes, so leave out ", given_size});
    if (!file.empty()) take_inputs(file, w);
    if (w.from_file || !given_size.empty() || w.causal || w.half || w.window > 0) shape = completed(w);
  }

  /// In seconds. The default leaves time for a compiler, and for a naive kernel on a large shape.
  double timeout_for(const Workload& w) const {
    return timeout > 0 ? static_cast<double>(timeout) : std::min(60 + w.operations() / 1e8, 0x1p30);
  }

  /// The suite or the one shape, and then two scaling curves.
  std::vector<Timed> timed(bool backward) const {
    std::vector<Timed> all;
    for (Workload w : shape ? std::vector{*shape} : suite()) {
      if (!shape) w.name = "suite/" + w.name;
      all.push_back({w});
    }
    const auto add_point = [&](const std::string& axis, Index size, Workload w) {
      w.name = join({axis, "/", size});
      if (size > 0) all.push_back({w, axis, size});
    };
    for (const Index divisor : {8, 4, 2, 1}) {
      Workload w = shape.value_or(Workload{.queries = 2048, .keys = 2048});
      w.queries = ceil_div(w.queries, divisor);
      w.keys /= divisor;
      add_point("tokens", w.keys, w);
    }
    for (const Index divisor : {8, 4, 2, 1}) {
      Workload w = shape.value_or(Workload{.queries = 512, .keys = 512, .features = 256});
      w.features /= divisor;
      add_point("features", w.features, w);
    }
    for (Timed& each : all) {
      each.workload.backward = backward;
      if (backward) each.workload.name += "/backward";
    }
    return all;
  }

 private:
  void take_inputs(const std::string& file, Workload& w) {
    inputs = read_inputs(file);
    const auto& [q, k, v] = inputs;
    w.from_file = true;
    w.batch = q.extent(0), w.heads = q.extent(1), w.queries = q.extent(2), w.features = q.extent(3);
    w.kv_heads = k.extent(1), w.keys = k.extent(2);
  }

  static Index read_count(std::string_view name, const std::string& text) {
    const Index most = name == "--threads" ? 4096 : Index{1} << 30;
    Index count = 0;
    const auto result = std::from_chars(text.data(), text.data() + text.size(), count);
    if (result.ptr != text.data() + text.size() || count < 1 || count > most)
      fail("bench", {name, " must be a whole number from 1 to ", most, ", but is '", text, "'"});
    return count;
  }

  static double read_tolerance(const std::string& text) {
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    if (*end != '\0' || !(number > 0 && number < 1))
      fail("bench", {"--tolerance must be a number above 0 and below 1, but is '", text, "'"});
    return number;
  }

  static Workload completed(Workload w) {
    if (w.kv_heads == 0) w.kv_heads = w.heads;
    if (w.keys == 0) w.keys = w.queries;
    if (w.heads % w.kv_heads != 0)
      fail("bench", {"--heads ", w.heads, " is not a multiple of --kv-heads ", w.kv_heads});
    constexpr double most = 0x1p30;  // With the reference's copies in double, that many take about 25 GB.
    const double tokens = static_cast<double>(w.heads * w.queries) + static_cast<double>(w.kv_heads * w.keys);
    if (tokens * static_cast<double>(w.batch * w.features) > most)
      fail("bench", {"Q and K together may have at most ", most, " elements"});
    return w;
  }
};

}  // namespace heed::detail::bench
