// A chart with two logarithmic axes, as SVG.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "heed/core/element.hpp"
#include "heed/core/error.hpp"

namespace heed::detail::bench {

/// Text that HTML cannot read as markup, in an element or in an attribute.
inline std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : text)
    html +=
        std::string_view("&<>\"'").find(c) == std::string_view::npos ? std::string(1, c) : join({"&#", int{c}, ";"});
  return html;
}

/// To three significant digits, or whole if it has more.
inline std::string figure(double value) {
  char digits[32];
  std::snprintf(digits, sizeof digits, value >= 999.5 && value < 1e15 ? "%.0f" : "%.3g", value);
  return digits;
}

class Chart {
 public:
  struct Point {
    double x;
    double y;
    std::string tip{};  // Shown on hovering. A point with none has no dot.
  };

  /// Both coordinates must be positive. `style` is a CSS class.
  void add(std::vector<Point> points, std::string style, bool joined) {
    for (const Point& point : points) x_.cover(point.x), y_.cover(point.y);
    if (!points.empty()) series_.push_back({std::move(points), std::move(style), joined});
  }

  std::string svg(std::string_view x_label, std::string_view y_label) const {
    if (series_.empty()) return "";
    std::string svg =
        join({R"(<svg viewBox="0 0 520 360" role="img" aria-label=")", y_label, " against ", x_label, "\">"});
    for (const double tick : x_.ticks()) {
      const std::string at = x_.place(tick);
      svg += join(
          {R"(<path class="grid" d="M)", at, R"( 10V310"/><text y="326" x=")", at, "\">", figure(tick), "</text>"});
    }
    for (const double tick : y_.ticks()) {
      const std::string at = y_.place(tick);
      svg += join({R"(<path class="grid" d="M64 )", at, R"(H500"/><text class="y" x="58" dy="4" y=")", at, "\">",
                   figure(tick), "</text>"});
    }
    svg += join({R"(<text x="282" y="350">)", x_label,
                 R"svg(</text><text transform="translate(12 160) rotate(-90)">)svg", y_label, "</text>"});
    for (const Series& series : series_) {
      std::string line;
      svg += join({"<g class=\"", series.style, "\">"});
      for (const Point& point : series.points) {
        line += join({x_.place(point.x), ",", y_.place(point.y), " "});
        if (point.tip.empty()) continue;
        svg += join({R"(<circle r="4" cx=")", x_.place(point.x), "\" cy=\"", y_.place(point.y), "\"><title>",
                     escaped(point.tip), "</title></circle>"});
      }
      svg += series.joined ? "<polyline points=\"" + line + "\"/></g>" : "</g>";
    }
    return svg + "</svg>\n";
  }

 private:
  struct Series {
    std::vector<Point> points;
    std::string style;
    bool joined;
  };

  /// Runs between whole powers of two.
  struct Axis {
    double from;  // pixels
    double to;
    double least = infinity<double>;  // logarithms
    double most = -infinity<double>;

    void cover(double value) {
      least = std::min(least, std::floor(std::log2(value)));
      most = std::max({most, std::ceil(std::log2(value)), least + 1});
    }
    std::string place(double value) const {
      return figure(from + (to - from) * (std::log2(value) - least) / (most - least));
    }
    std::vector<double> ticks() const {
      std::vector<double> values;
      const auto step = static_cast<int>(std::ceil((most - least) / 8));
      for (auto power = static_cast<int>(most); power >= least; power -= step) values.push_back(std::exp2(power));
      return values;
    }
  };

  Axis x_{64, 500};
  Axis y_{310, 10};
  std::vector<Series> series_;
};

}  // namespace heed::detail::bench
