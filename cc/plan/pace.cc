#include "cc/plan/pace.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "cc/kernels/narrow.h"

namespace gradwire {
namespace {

// Each worker trains on with what it has not sent, which a much larger rate would spoil.
constexpr double kLargestPace = 4;

}  // namespace

std::string PackSample(absl::Span<const float> values) {
  std::vector<uint16_t> halves(values.size());
  ToBfloat16(values.data(), values.size(), halves.data());
  return {reinterpret_cast<const char*>(halves.data()), halves.size() * sizeof(uint16_t)};
}

std::optional<double> PaceOf(absl::Span<const absl::string_view> samples) {
  size_t size = 0;
  for (const absl::string_view each : samples)
    size = std::max(size, each.size() / sizeof(uint16_t));
  if (size == 0) return std::nullopt;
  std::vector<uint16_t> halves(size);
  std::vector<float> values(size);
  std::vector<double> sums(size);
  std::vector<double> squares(size);
  double workers = 0;
  for (const absl::string_view each : samples) {
    if (each.size() != size * sizeof(uint16_t)) continue;
    ++workers;
    std::memcpy(halves.data(), each.data(), each.size());
    FromBfloat16(halves.data(), size, values.data());
    for (size_t i = 0; i < size; ++i) {
      sums[i] += values[i];
      squares[i] += double{values[i]} * values[i];
    }
  }
  // Each element counts alike, whatever its size, as it does for the optimizer.
  double agreement = 0;
  double elements = 0;
  for (size_t i = 0; i < size; ++i) {
    if (squares[i] == 0 || !std::isfinite(squares[i])) continue;
    agreement += sums[i] * sums[i] / (workers * squares[i]);
    ++elements;
  }
  if (workers < 2 || elements == 0) return std::nullopt;
  return std::clamp(std::sqrt(elements / agreement), 1.0,
                    std::min(std::sqrt(workers), kLargestPace));
}

}  // namespace gradwire
