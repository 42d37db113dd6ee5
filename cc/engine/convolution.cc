// Convolutions with 3 by 3 filters, by Winograd's method and Gradwire's own matrix products. They
// stay in float32 under mixed precision, since the method magnifies rounding errors.

#include <ATen/Parallel.h>
#include <ATen/ops/_convolution_native.h>
#include <ATen/ops/convolution_backward_native.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "cc/engine/products.h"
#include "cc/engine/replacement.h"
#include "cc/kernels/winograd.h"

namespace gradwire {
namespace {

using Optional = std::optional<at::Tensor>;
using Sizes = at::IntArrayRef;
using Pixel = std::array<int64_t, 2>;

constexpr int64_t kTaps = 9;
constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

int64_t Ceil(int64_t size, int64_t unit) { return (size + unit - 1) / unit; }

// The height and width of a convolution's result.
Pixel OutputOf(const at::Tensor& images, Sizes padding) {
  return {images.size(2) + 2 * padding[0] - 2, images.size(3) + 2 * padding[1] - 2};
}

// The tiles of a batch of outputs, numbered row by row.
struct Tiling {
  Tiling(int tile_side, int64_t images, Pixel pixels)
      : side(tile_side),
        points(int64_t{side + 2} * (side + 2)),
        down(Ceil(pixels[0], side)),
        across(Ceil(pixels[1], side)),
        count(images * down * across) {}

  int side;
  int64_t points;
  int64_t down;
  int64_t across;
  int64_t count;
};

// Returns the cheapest tiling, if any is cheaper than the plain method. Costs count in
// multiply-adds, of which a float's trip through a cache takes about 24 and one through memory 40.
std::optional<Tiling> Cheapest(int64_t images, Pixel pixels, int64_t in, int64_t out) {
  int64_t least = kTaps * in * out * (images * pixels[0] * pixels[1] + 40);
  std::optional<Tiling> cheapest;
  for (const int side : kWinogradSides) {
    const Tiling tiles(side, images, pixels);
    const int64_t cost =
        tiles.points * (in * out * (tiles.count + 40) + 24 * tiles.count * (in + out));
    if (cost >= least) continue;
    least = cost;
    cheapest = tiles;
  }
  return cheapest;
}

// A matrix for each point. A gap keeps them from meeting in the same sets of the cache.
class Planes {
 public:
  Planes(const Tiling& tiles, int64_t rows, int64_t columns)
      : columns_(columns),
        memory_(at::empty({tiles.points, rows * columns + 16}, at::kFloat)),
        data_(memory_.mutable_data_ptr<float>()) {}

  size_t columns() const { return columns_; }
  float* At(int64_t point) const { return data_ + point * memory_.stride(0); }
  MatrixView View(int64_t point) const { return {At(point), columns_, 1}; }

  template <class Float>
  Square<Float> Across(int64_t row, int64_t column = 0) const {
    Square<Float> square = {};
    const int64_t step = memory_.stride(0);
    for (int64_t point = 0, end = memory_.size(0); point < end; ++point)
      square[point] = data_ + point * step + row * columns_ + column;
    return square;
  }

 private:
  const size_t columns_;
  const at::Tensor memory_;
  float* const data_;
};

// The tiles go through the planes in runs, which bounds the memory and keeps them in a cache.
int64_t RunLength(const Tiling& tiles, int64_t channels) {
  const int64_t most = std::max<int64_t>(192, (1 << 20) / (tiles.points * channels));
  return Ceil(tiles.count, Ceil(tiles.count, most));
}

// Calls `visit(i, pixels)` on all threads, for tile `first` + i of `count`. The square of `side`
// pixels starts `margin` before the tile. One beyond the edge is a spare array of zeros.
template <class Float, class Visit>
void ForEachTile(const Tiling& tiles, int64_t first, int64_t count, Float* images, Sizes sizes,
                 int64_t side, Pixel margin, Visit visit) {
  at::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    std::vector<float> spare(sizes[1]);
    Square<Float> pixels = {};
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = (first + i) / tiles.across;
      const int64_t top = row % tiles.down * tiles.side - margin[0];
      const int64_t left = (first + i) % tiles.across * tiles.side - margin[1];
      for (int64_t y = top; y < top + side; ++y) {
        for (int64_t x = left; x < left + side; ++x) {
          const bool is_inside = y >= 0 && y < sizes[2] && x >= 0 && x < sizes[3];
          pixels[(y - top) * side + x - left] =
              is_inside ? images + ((row / tiles.down * sizes[2] + y) * sizes[3] + x) * sizes[1]
                        : spare.data();
        }
      }
      visit(i, pixels);
    }
  });
}

void ToPoints(Winograd kind, const Tiling& tiles, int64_t first, int64_t count,
              const at::Tensor& images, Pixel margin, const Planes& planes) {
  ForEachTile(tiles, first, count, images.const_data_ptr<float>(), images.sizes(),
              tiles.side + (kind == Winograd::kInputToPoints ? 2 : 0), margin,
              [&](int64_t i, const Square<const float>& pixels) {
                Transform(kind, tiles.side, pixels, planes.Across<float>(i), planes.columns());
              });
}

// Returns planes with a row for each input channel. `turned` turns each filter by 180 degrees.
Planes FilterPoints(const Tiling& tiles, const at::Tensor& filters, bool turned) {
  // A block's filters are read in the order of memory, and turned so that outputs lie side by side.
  constexpr int64_t kIn = 8;
  constexpr int64_t kOut = 64;
  const int64_t in = filters.size(1);
  const int64_t out = filters.size(0);
  const int64_t width = std::min(kOut, out);
  const std::array<int64_t, 2> steps = {filters.stride(0), filters.stride(1)};
  std::array<int64_t, kTaps> places;
  for (int64_t tap = 0; tap < kTaps; ++tap)
    places[turned ? kTaps - 1 - tap : tap] =
        tap / 3 * filters.stride(2) + tap % 3 * filters.stride(3);
  const auto* const values = filters.const_data_ptr<float>();
  Planes planes(tiles, in, out);
  at::parallel_for(0, Ceil(in, kIn), 1, [&](int64_t begin, int64_t end) {
    std::array<std::array<std::array<float, kOut>, kTaps>, kIn> block;
    for (int64_t nth = begin * Ceil(out, kOut); nth < end * Ceil(out, kOut); ++nth) {
      const int64_t row = nth / Ceil(out, kOut) * kIn;
      const int64_t column = std::min(nth % Ceil(out, kOut) * kOut, out - width);
      const int64_t height = std::min(kIn, in - row);
      for (int64_t j = 0; j < width; ++j) {
        for (int64_t i = 0; i < height; ++i) {
          const float* filter = values + (column + j) * steps[0] + (row + i) * steps[1];
          for (int64_t tap = 0; tap < kTaps; ++tap) block[i][tap][j] = filter[places[tap]];
        }
      }
      for (int64_t i = 0; i < height; ++i) {
        Square<const float> taps = {};
        for (int64_t tap = 0; tap < kTaps; ++tap) taps[tap] = block[i][tap].data();
        Transform(Winograd::kFilterToPoints, tiles.side, taps,
                  planes.Across<float>(row + i, column), width);
      }
    }
  });
  return planes;
}

// The images have their channels last, and so has the result. `bias` may be null.
at::Tensor Convolve(const Tiling& tiles, const at::Tensor& images, Pixel padding,
                    const Planes& filters, const float* bias) {
  const size_t in = images.size(1);
  const size_t out = filters.columns();
  const Pixel area = OutputOf(images, padding);
  const at::Tensor result = at::empty({images.size(0), static_cast<int64_t>(out), area[0], area[1]},
                                      images.options(), kChannelsLast);
  const int64_t length = RunLength(tiles, images.size(1) + result.size(1));
  const Planes inputs(tiles, length, images.size(1));
  const Planes outputs(tiles, length, result.size(1));
  for (int64_t first = 0; first < tiles.count; first += length) {
    const int64_t count = std::min(length, tiles.count - first);
    ToPoints(Winograd::kInputToPoints, tiles, first, count, images, padding, inputs);
    MultiplyAll(tiles.points, [&](int64_t point) {
      return Product{static_cast<size_t>(count),
                     out,
                     in,
                     inputs.View(point),
                     filters.View(point),
                     outputs.At(point),
                     out,
                     {point == PointOfBias(tiles.side) ? bias : nullptr, 0, 1}};
    });
    ForEachTile(tiles, first, count, result.mutable_data_ptr<float>(), result.sizes(), tiles.side,
                {}, [&](int64_t i, const Square<float>& pixels) {
                  Transform(Winograd::kPointsToOutput, tiles.side, outputs.Across<const float>(i),
                            pixels, out);
                });
  }
  return result;
}

at::Tensor FilterGradient(const Tiling& tiles, const at::Tensor& images, Pixel padding,
                          const at::Tensor& gradient) {
  const size_t in = images.size(1);
  const size_t out = gradient.size(1);
  const int64_t length = RunLength(tiles, images.size(1) + gradient.size(1));
  const Planes inputs(tiles, length, images.size(1));
  const Planes outputs(tiles, length, gradient.size(1));
  const Planes sums(tiles, gradient.size(1), images.size(1));
  for (int64_t first = 0; first < tiles.count; first += length) {
    const int64_t count = std::min(length, tiles.count - first);
    ToPoints(Winograd::kInputToPoints, tiles, first, count, images, padding, inputs);
    ToPoints(Winograd::kOutputToPoints, tiles, first, count, gradient, {}, outputs);
    MultiplyAll(tiles.points, [&](int64_t point) {
      const Product product{out,
                            in,
                            static_cast<size_t>(count),
                            outputs.View(point).Transposed(),
                            inputs.View(point),
                            sums.At(point),
                            in};
      return first == 0 ? product : product.Adding();
    });
  }
  const at::Tensor result = at::empty({gradient.size(1), images.size(1), 3, 3}, images.options());
  auto* const values = result.mutable_data_ptr<float>();
  at::parallel_for(0, result.size(0), 1, [&](int64_t begin, int64_t end) {
    std::vector<float> row(kTaps * in);
    Square<float> taps = {};
    for (int64_t tap = 0; tap < kTaps; ++tap) taps[tap] = &row[tap * in];
    for (int64_t j = begin; j < end; ++j) {
      Transform(Winograd::kPointsToFilter, tiles.side, sums.Across<const float>(j), taps, in);
      for (size_t i = 0; i < in; ++i) {
        for (int64_t tap = 0; tap < kTaps; ++tap) values[(j * in + i) * kTaps + tap] = taps[tap][i];
      }
    }
  });
  return result;
}

bool AreBoth(Sizes values, int64_t low, int64_t high) {
  return values.size() == 2 && std::min(values[0], values[1]) >= low &&
         std::max(values[0], values[1]) <= high;
}

std::optional<Tiling> Plan(const at::Tensor& input, const at::Tensor& weight, Sizes stride,
                           Sizes padding, Sizes dilation, bool transposed, int64_t groups) {
  const bool fits = MayReplace(input) && MayReplace(weight) && input.dim() == 4 &&
                    weight.dim() == 4 && weight.sizes().slice(1).equals({input.size(1), 3, 3}) &&
                    std::min<size_t>(weight.size(0), weight.size(1)) >= kLeastWinogradChannels &&
                    !transposed && groups == 1 && AreBoth(stride, 1, 1) &&
                    AreBoth(dilation, 1, 1) && AreBoth(padding, 0, 2);
  if (!fits) return std::nullopt;
  const Pixel pixels = OutputOf(input, padding);
  if (!AreBoth(pixels, 1, INT64_MAX)) return std::nullopt;
  return Cheapest(input.size(0), pixels, weight.size(1), weight.size(0));
}

// The layout that LibTorch gives.
at::MemoryFormat LayoutFor(const at::Tensor& input, const at::Tensor& weight) {
  return weight.suggest_memory_format() == kChannelsLast ? kChannelsLast
                                                         : input.suggest_memory_format();
}

at::Tensor Forward(const at::Tensor& input, const at::Tensor& weight, const Optional& bias,
                   Sizes stride, Sizes padding, Sizes dilation, bool transposed,
                   Sizes output_padding, int64_t groups, bool benchmark, bool deterministic,
                   bool cudnn, bool tf32) {
  const at::Tensor addend = bias.value_or(at::Tensor());
  const std::optional<Tiling> tiles =
      Plan(input, weight, stride, padding, dilation, transposed, groups);
  if (!tiles || (addend.defined() && !IsRowOf(addend, weight.size(0)))) {
    return at::native::_convolution(input, weight, bias, stride, padding, dilation, transposed,
                                    output_padding, groups, benchmark, deterministic, cudnn, tf32);
  }
  return Convolve(*tiles, input.contiguous(kChannelsLast), {padding[0], padding[1]},
                  FilterPoints(*tiles, weight, /*turned=*/false),
                  addend.defined() ? addend.const_data_ptr<float>() : nullptr)
      .contiguous(LayoutFor(input, weight));
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> Backward(
    const at::Tensor& given, const at::Tensor& input, const at::Tensor& weight,
    at::OptionalIntArrayRef bias_sizes, Sizes stride, Sizes padding, Sizes dilation,
    bool transposed, Sizes output_padding, int64_t groups, std::array<bool, 3> wanted) {
  const std::optional<Tiling> tiles =
      Plan(input, weight, stride, padding, dilation, transposed, groups);
  const Pixel area = tiles ? OutputOf(input, padding) : Pixel{};
  if (!tiles || !MayReplace(given) ||
      !given.sizes().equals({input.size(0), weight.size(0), area[0], area[1]})) {
    return at::native::convolution_backward(given, input, weight, bias_sizes, stride, padding,
                                            dilation, transposed, output_padding, groups, wanted);
  }
  const at::Tensor gradient = given.contiguous(kChannelsLast);
  at::Tensor of_input;
  if (wanted[0]) {
    const Tiling back(tiles->side, input.size(0), {input.size(2), input.size(3)});
    of_input = Convolve(back, gradient, {2 - padding[0], 2 - padding[1]},
                        FilterPoints(back, weight.transpose(0, 1), /*turned=*/true), nullptr)
                   .contiguous(LayoutFor(input, weight));
  }
  return {of_input,
          wanted[1] ? FilterGradient(*tiles, input.contiguous(kChannelsLast),
                                     {padding[0], padding[1]}, gradient)
                    : at::Tensor(),
          wanted[2] ? gradient.sum({0, 2, 3}) : at::Tensor()};
}

}  // namespace

void ReplaceConvolutions(torch::Library& library) {
  library.impl("_convolution", TORCH_FN(Forward));
  library.impl("convolution_backward", TORCH_FN(Backward));
}

}  // namespace gradwire
