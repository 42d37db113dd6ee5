// plot [CODEC MEGABITS MILLISECONDS]...
//
// Prints the SVG of `//tools/bench -- cluster/bandwidth`.

#include "cc/experiment/plot.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>

int main(int argc, char** argv) {
  using gradwire::Plot;
  Plot plot{"A training step against bandwidth",
            "Two workers with a core each, MLP 784-1024-512-10, forward and backward included",
            "Mbit/s",
            "ms",
            Plot::Scale::kLog,
            Plot::Scale::kLog};
  for (int i = 1; i + 2 < argc; i += 3) {
    auto line = std::find_if(plot.lines.begin(), plot.lines.end(),
                             [&](const Plot::Line& each) { return each.name == argv[i]; });
    if (line == plot.lines.end()) line = plot.lines.insert(line, {argv[i], {}});
    const double y = std::log10(std::strtod(argv[i + 2], nullptr));
    line->points.push_back({std::log10(std::strtod(argv[i + 1], nullptr)), y, y, y});
  }
  std::cout << plot.Svg();
}
