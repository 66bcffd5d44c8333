// A run's results as one HTML page, with no script, that needs no other file.
#pragma once

#include <string>
#include <vector>

#include "heed/bench/chart.hpp"
#include "heed/bench/result.hpp"
#include "heed/bench/turns.hpp"
#include "heed/bench/verdict.hpp"

namespace heed::detail::bench {

// The colours are Okabe and Ito's, which stay apart for colour-blind readers.
inline constexpr const char* page_head = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Attention kernels</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right; white-space: nowrap }
.name, li { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 9rem }
tbody { border-top: 1px solid #8886 }
.bar { width: 12%; min-width: 4rem }
.bar div { height: .8rem; min-width: 1px; background: var(--c) }
ul { list-style: none; padding: 0 }
.key::before { content: "\25CF\A0"; color: var(--c) }
svg { width: 33rem; max-width: 100%; font-size: 12px }
text { fill: currentColor; text-anchor: middle }
text.y { text-anchor: end }
.grid { stroke: #8884 }
circle { fill: var(--c) }
polyline { fill: none; stroke: var(--c); stroke-width: 2 }
.roof { --c: currentColor } .k0 { --c: #d55e00 } .k1 { --c: #999 } .k2 { --c: #0072b2 } .k3 { --c: #009e73 }
.k4 { --c: #e69f00 } .k5 { --c: #cc79a7 } .k6 { --c: #56b4e9 } .k7 { --c: #c9bc1f }
</style>
<h1>Attention kernels</h1>
)";

class Page {
 public:
  Page(const std::vector<Verdict>& verdicts, const std::vector<Result>& results)
      : verdicts_(verdicts), results_(results) {}

  /// `memory_bandwidth` is that of an array too large for any cache.
  std::string html(const std::string& machine, double memory_bandwidth) const {
    std::string page = join({page_head, "<p>", escaped(machine), "</p>\n<h2>The check</h2>\n<ul>"});
    for (std::size_t k = 0; k < verdicts_.size(); ++k)
      page += join({"<li>", key(k), ": ", escaped(verdicts_[k].report() + device_of(k)), "</li>\n"});
    page += "</ul>\n";
    if (results_.empty()) return page + "<p>Nothing was timed.</p>\n";
    return page + ratios() + errors() + roofline(memory_bandwidth) + scaling();
  }

 private:
  static std::string style(std::size_t kernel) { return join({"k", kernel % 8}); }
  static std::string percent(double share) { return join({std::lround(100 * share), "%"}); }

  std::string key(std::size_t kernel) const {
    return join({"<bdi class=\"key ", style(kernel), "\">", escaped(verdicts_[kernel].title()), "</bdi>"});
  }

  std::string device_of(std::size_t kernel) const {
    const auto found = std::ranges::find(results_, kernel, &Result::kernel);
    return found == results_.end() || found->device.empty() ? "" : ". It was timed on " + found->device + ".";
  }

  /// The curves show their own points, unless nothing else was timed.
  bool is_in_table(const Result& result) const {
    return result.timed->axis.empty() || !results_[0].timed->axis.empty();
  }

  std::string tip(const Result& result) const {
    return join({verdicts_[result.kernel].title(), " on ", result.timed->workload.name, ": ",
                 figure(1e3 * result.seconds()), " ms"});
  }

  std::string ratios() const {
    double fastest = 1;
    for (const Result& result : results_)
      fastest = std::max(fastest, is_in_table(result) ? result.speed_over_heed() : 0);
    std::string table =
        "<h2>Speed over heed's</h2>\n<p>Each kernel took turns with heed, which ran on the CPU. A time is the best "
        "turn's, and the spread is how much slower the median turn was. The peak and the bandwidth are the "
        "CPU's.</p>\n<div class=\"wide\"><table><thead><tr><th class=\"name\">Workload"
        "<th class=\"name\">Kernel<th><th>Ratio<th>ms<th>Spread<th>Of FMA peak<th>Of bandwidth<th>Error\n";
    const Timed* previous = nullptr;
    for (const Result& result : results_) {
      if (!is_in_table(result)) continue;
      const Workload& w = result.timed->workload;
      const bool first = std::exchange(previous, result.timed) != result.timed;
      table += join({first ? "<tbody>" : "",
                     R"(<tr><td class="name" title=")",
                     w.description(),
                     "\">",
                     !first                        ? ""
                     : w.name.starts_with("shape") ? w.description()
                                                   : w.name,
                     R"(<td class="name">)",
                     key(result.kernel),
                     R"(<td class="bar"><div class=")",
                     style(result.kernel),
                     R"(" style="width:)",
                     percent(result.speed_over_heed() / fastest),
                     "\"></div><td>",
                     figure(result.speed_over_heed()),
                     "<td>",
                     figure(1e3 * result.seconds()),
                     "<td>",
                     percent(result.turns.spread()),
                     "<td>",
                     result.device.empty() ? percent(result.share_of_peak()) : "",
                     "<td>",
                     result.device.empty() ? percent(result.share_of_bandwidth()) : "",
                     "<td>",
                     figure(result.error),
                     "\n"});
    }
    return table + "</table></div>\n";
  }

  std::string errors() const {
    Chart chart;
    for (const Result& result : results_) {
      if (is_in_table(result) && result.error > 0)
        chart.add({{1 / result.speed_over_heed(), result.error, tip(result)}}, style(result.kernel), false);
    }
    const std::string svg = chart.svg("Time over heed's", "Largest error");
    if (svg.empty()) return "";
    return "<h2>Error against time</h2>\n<p>Each dot is a row of the table, and the lower left is best. The error is "
           "from float64 on the same inputs, after those were rounded to the kernel's type.</p>\n" +
           svg;
  }

  std::string roofline(double bandwidth) const {
    Chart chart;
    double peak = 0;
    for (const Result& result : results_) peak = std::max(peak, result.peak);
    double least = peak / bandwidth / 2;
    double most = peak / bandwidth * 2;
    for (const Result& result : results_) {
      if (!result.device.empty()) continue;
      const double intensity = result.rate() / result.traffic();
      chart.add({{intensity, 1e-9 * result.rate(), tip(result)}}, style(result.kernel), false);
      least = std::min(least, intensity), most = std::max(most, intensity);
    }
    chart.add({{least, 1e-9 * least * bandwidth}, {peak / bandwidth, 1e-9 * peak}, {most, 1e-9 * peak}}, "roof", true);
    return join({"<h2>Roofline of the CPU</h2>\n<p>The roof is the FMA peak, ", figure(1e-9 * peak),
                 " GFLOP/s, and the memory's bandwidth, ", figure(1e-9 * bandwidth),
                 " GB/s. A workload that fits in cache can pass its slope. Hover over a dot for its name.</p>\n",
                 chart.svg("Operations for each byte", "GFLOP/s")});
  }

  std::string scaling() const {
    std::string charts;
    std::string exponents;
    for (const std::string axis : {"tokens", "features"}) {
      Chart chart;
      std::string fits;
      for (std::size_t k = 0; k < verdicts_.size(); ++k) {
        std::vector<Chart::Point> points;
        for (const Result& result : results_) {
          if (result.kernel == k && result.timed->axis == axis)
            points.push_back({static_cast<double>(result.timed->size), 1e3 * result.seconds(), tip(result)});
        }
        if (points.size() > 1)
          fits += join({" &ensp;", key(k), " ", figure(fitted_exponent(scaling_curve(results_, k, axis)))});
        chart.add(std::move(points), style(k), true);
      }
      charts += chart.svg(axis, "ms");
      if (!fits.empty()) exponents += join({"<li>Exponent in ", axis, ":", fits, "</li>\n"});
    }
    return charts.empty() ? "" : "<h2>Scaling</h2>\n<ul>" + exponents + "</ul>\n" + charts;
  }

  const std::vector<Verdict>& verdicts_;
  const std::vector<Result>& results_;
};

}  // namespace heed::detail::bench
