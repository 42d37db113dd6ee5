#ifndef GRADWIRE_CC_KERNELS_WINOGRAD_H_
#define GRADWIRE_CC_KERNELS_WINOGRAD_H_

// Winograd's way to convolve with a 3 by 3 filter (Lavin and Gray, 2016). The output is cut into
// tiles of `side` by `side` pixels. A tile's input and the filter are each transformed to
// (side + 2)^2 points, which are multiplied pairwise and transformed back. That takes up to four
// times fewer multiplications.

#include <array>
#include <cstddef>
#include <cstdint>

namespace gradwire {

enum class Winograd : uint8_t {
  kInputToPoints,
  kFilterToPoints,
  kPointsToOutput,
  // The transposes of the last two, for the filter's gradient.
  kOutputToPoints,
  kPointsToFilter,
};

inline constexpr std::array<int, 2> kWinogradSides = {3, 4};
inline constexpr size_t kLeastWinogradChannels = 16;

// What is added at this point is added to every pixel of the output.
constexpr int PointOfBias(int side) { return side + 3; }

// A square of pixels or points, row by row. Each is an array of channels.
template <class Float>
using Square = std::array<Float*, 36>;

// `from` and `to` must not overlap.
void Transform(Winograd kind, int side, const Square<const float>& from, const Square<float>& to,
               size_t channels);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_WINOGRAD_H_
