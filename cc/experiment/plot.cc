#include "cc/experiment/plot.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "cc/base/byte_count.h"
#include "cc/experiment/user_text.h"

namespace gradwire {
namespace {

// The chart's edges, in pixels. The legend is to its right.
constexpr double kLeft = 64;
constexpr double kRight = 640;
constexpr double kTop = 62;
constexpr double kBottom = 422;
constexpr double kLegendRow = 20;
// A generous width for one letter.
constexpr double kLetter = 7.5;

// Okabe and Ito's colours, which the colour-blind can tell apart.
constexpr std::array<absl::string_view, 7> kColors = {"#000000", "#e69f00", "#0072b2", "#d55e00",
                                                      "#009e73", "#cc79a7", "#56b4e9"};
constexpr std::array<absl::string_view, 5> kDashes = {"none", "7 3", "2 3", "9 3 2 3", "14 4"};

// Maps values to pixels.
class Axis {
 public:
  Axis(double from_pixel, double to_pixel) : from_pixel_(from_pixel), to_pixel_(to_pixel) {}

  void Include(double value) {
    least_ = std::min(least_, value);
    most_ = std::max(most_, value);
  }

  // Chooses ticks 1, 2 or 5 times a power of ten apart, and widens the axis to whole ticks.
  void Round(double least_step) {
    if (least_ > most_) least_ = most_ = 0;
    const double rough = std::max((most_ - least_) / 9, least_step);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * power >= rough) step_ = multiple * power;
    }
    least_ = std::floor(least_ / step_) * step_;
    most_ = std::max(std::ceil(most_ / step_) * step_, least_ + step_);
  }

  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (int64_t i = std::llround(least_ / step_); i <= std::llround(most_ / step_); ++i)
      ticks.push_back(static_cast<double>(i) * step_);
    return ticks;
  }

  double Pixel(double value) const {
    return from_pixel_ + (value - least_) / (most_ - least_) * (to_pixel_ - from_pixel_);
  }

 private:
  double from_pixel_;
  double to_pixel_;
  double least_ = std::numeric_limits<double>::infinity();
  double most_ = -std::numeric_limits<double>::infinity();
  double step_ = 1;
};

std::string Text(double x, double y, absl::string_view attributes, absl::string_view text) {
  return absl::StrFormat("<text x='%.1f' y='%.1f' %s>%s</text>\n", x, y, attributes, XmlText(text));
}

std::string Label(Plot::Scale scale, double tick) {
  if (scale == Plot::Scale::kLogBytes) return FormatBytes(std::pow(10, tick));
  return absl::StrCat(scale == Plot::Scale::kLog ? std::pow(10, tick) : tick);
}

std::string Grid(const Plot& plot, const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : x.Ticks()) {
    absl::StrAppendFormat(&svg, "<path d='M%.1f %gV%g' stroke='#e4e4e4'/>\n", x.Pixel(tick), kTop,
                          kBottom);
    svg += Text(x.Pixel(tick), kBottom + 18, "text-anchor='middle'", Label(plot.x_scale, tick));
  }
  for (const double tick : y.Ticks()) {
    absl::StrAppendFormat(&svg, "<path d='M%g %.1fH%g' stroke='#e4e4e4'/>\n", kLeft, y.Pixel(tick),
                          kRight);
    svg += Text(kLeft - 8, y.Pixel(tick) + 4, "text-anchor='end'", Label(plot.y_scale, tick));
  }
  return svg;
}

std::string Stroke(size_t index) {
  return absl::StrFormat("fill='none' stroke='%s' stroke-width='1.8' stroke-dasharray='%s'",
                         kColors[index % kColors.size()],
                         kDashes[index / kColors.size() % kDashes.size()]);
}

std::string DrawLine(const Plot::Line& line, size_t index, const Axis& x, const Axis& y) {
  std::string middle;
  std::string band;
  for (const Plot::Point& point : line.points) {
    absl::StrAppendFormat(&middle, "%.1f,%.1f ", x.Pixel(point.x), y.Pixel(point.y));
    absl::StrAppendFormat(&band, "%.1f,%.1f ", x.Pixel(point.x), y.Pixel(point.high));
  }
  for (size_t i = line.points.size(); i-- > 0;)
    absl::StrAppendFormat(&band, "%.1f,%.1f ", x.Pixel(line.points[i].x),
                          y.Pixel(line.points[i].low));
  const absl::string_view color = kColors[index % kColors.size()];
  std::string svg = absl::StrFormat(
      "<polygon points='%s' fill='%s' opacity='0.13'/>\n"
      "<polyline points='%s' %s stroke-linejoin='round'/>\n",
      band, color, middle, Stroke(index));
  if (!line.points.empty()) {
    absl::StrAppendFormat(&svg, "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'/>\n",
                          x.Pixel(line.points.back().x), y.Pixel(line.points.back().y), color);
  }
  return svg;
}

}  // namespace

std::string Plot::Svg() const {
  Axis x(kLeft, kRight);
  Axis y(kBottom, kTop);
  double width = kLeft + kLetter * std::max(1.2 * static_cast<double>(title.size()),
                                            0.85 * static_cast<double>(subtitle.size()));
  for (const Line& line : lines) {
    width = std::max(width, kRight + 70 + kLetter * static_cast<double>(line.name.size()));
    for (const Point& point : line.points) {
      x.Include(point.x);
      y.Include(std::min(point.low, ceiling));
      y.Include(std::min(point.high, ceiling));
    }
  }
  x.Round(1);
  y.Round(y_scale == Scale::kLinear ? 0.1 : 1);
  const double height =
      std::max(kBottom + 52, kTop + kLegendRow * static_cast<double>(lines.size() + 1));
  const std::string frame = absl::StrFormat("x='%g' y='%g' width='%g' height='%g'", kLeft, kTop,
                                            kRight - kLeft, kBottom - kTop);

  std::string svg = absl::StrFormat(
      "<svg xmlns='http://www.w3.org/2000/svg' width='%1$.0f' height='%2$.0f' "
      "viewBox='0 0 %1$.0f %2$.0f' font-family='sans-serif' font-size='12'>\n"
      "<title>%3$s</title>\n<rect width='100%%' height='100%%' fill='white'/>\n"
      "<clipPath id='chart'><rect %4$s/></clipPath>\n",
      std::max(width, kRight + 40), height, XmlText(title), frame);
  absl::StrAppend(
      &svg, Text(kLeft, 26, "font-size='15' font-weight='bold'", title),
      Text(kLeft, 46, "font-size='11' fill='#555'", subtitle), Grid(*this, x, y),
      Text((kLeft + kRight) / 2, kBottom + 40, "text-anchor='middle'", x_label),
      Text(-(kTop + kBottom) / 2, 20, "text-anchor='middle' transform='rotate(-90)'", y_label),
      "<rect ", frame, " fill='none' stroke='#888'/>\n");
  for (size_t index = 0; index < lines.size(); ++index) {
    const double row = kTop + kLegendRow * (static_cast<double>(index) + 0.5);
    absl::StrAppend(&svg, "<g clip-path='url(#chart)'>\n", DrawLine(lines[index], index, x, y),
                    "</g>\n",
                    absl::StrFormat("<path d='M%g %gh30' %s/>\n", kRight + 16, row, Stroke(index)),
                    Text(kRight + 54, row + 4, "", lines[index].name));
  }
  return svg + "</svg>\n";
}

}  // namespace gradwire
