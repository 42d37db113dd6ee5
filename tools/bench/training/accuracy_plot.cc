// Reads the rows that accuracy.cc has printed, and prints the SVG of their accuracy against their
// bytes. Each kind of codec has a line, and another with local steps.

#include <cmath>
#include <iostream>
#include <map>
#include <sstream>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "cc/experiment/plot.h"

int main() {
  using gradwire::Plot;
  Plot plot{"Accuracy against bytes",
            "Fashion-MNIST, as the mean over the seeds",
            "Sent and received by each worker",
            "Test accuracy, %",
            Plot::Scale::kLogBytes,
            Plot::Scale::kLinear};
  std::map<std::string, Plot::Line> lines;
  for (std::string row; std::getline(std::cin, row);) {
    std::istringstream words(row);
    Plot::Point point{};
    double unused = 0;
    std::string spec;
    if (!(words >> unused >> point.y >> point.low >> point.high >> point.x >> unused >> spec))
      continue;
    point.x = std::log10(point.x * 1e6);
    std::string name = spec.substr(0, spec.find_first_of(":;"));
    if (absl::StrContains(row, "local steps") || absl::StrContains(row, "every="))
      name += ", local steps";
    if (absl::StrContains(row, "pace=off")) name += ", no pace";
    lines.try_emplace(name, Plot::Line{name, {}}).first->second.points.push_back(point);
  }
  for (auto& [name, line] : lines) {
    absl::c_sort(line.points, [](const auto& a, const auto& b) { return a.x < b.x; });
    plot.lines.push_back(line);
  }
  std::cout << plot.Svg();
}
