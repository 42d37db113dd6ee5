#ifndef GRADWIRE_CC_EXPERIMENT_PLOT_H_
#define GRADWIRE_CC_EXPERIMENT_PLOT_H_

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace gradwire {

// A line chart.
struct Plot {
  // On the last two a coordinate is a log10, and the ticks read 1, 10 or 1 kB, 10 kB and so on.
  enum class Scale : uint8_t { kLinear, kLog, kLogBytes };

  // A point of a line, and the extent of the band around it.
  struct Point {
    double x;
    double y;
    double low;
    double high;
  };

  struct Line {
    std::string name;
    // Finite, in order of x.
    std::vector<Point> points;
  };

  // Returns a whole SVG file.
  std::string Svg() const;

  std::string title;
  std::string subtitle;
  std::string x_label;
  std::string y_label;
  Scale x_scale = Scale::kLinear;
  Scale y_scale = Scale::kLinear;
  // Lines that rise above this leave the chart.
  double ceiling = std::numeric_limits<double>::infinity();
  std::vector<Line> lines;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_PLOT_H_
