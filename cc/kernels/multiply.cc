// A block of the right matrix is packed into the second cache, and a few rows of the left one pass
// over it from the first. Their sums stay in registers.

#include "cc/kernels/multiply.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/multiply.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> kFloats;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
constexpr size_t kLine = 16;

// A tile of sums.
constexpr size_t kRows = kProductRows;
constexpr size_t kColumns = 2 * kLanes;
// A block.
constexpr size_t kBlockRows = 8 * kRows;
constexpr size_t kBlockColumns = 256;
constexpr size_t kDepth = 256;

struct alignas(64) Packed {
  std::array<float, kDepth * kBlockColumns> right;
  std::array<float, kBlockRows * kDepth> left;
};

// Lays a matrix of `depth` rows out as strips of kWidth columns. Zeros fill up the last.
template <size_t kWidth>
void Pack(MatrixView from, size_t depth, size_t columns, float* HWY_RESTRICT to) {
  size_t done = 0;
  if (from.column_step == 1) {
    done = columns / kWidth * kWidth;
    for (size_t k = 0; k < depth; ++k) {
      const float* row = from.From(k, 0).data;
      for (size_t j = 0; j < columns; j += kLine) __builtin_prefetch(row + 4 * from.row_step + j);
      for (size_t j = 0; j < done; j += kWidth)
        hwy::CopyBytes<kWidth * sizeof(float)>(row + j, to + j * depth + k * kWidth);
    }
  }
  for (; done < columns; done += kWidth) {
    const size_t width = std::min(kWidth, columns - done);
    float* strip = to + done * depth;
    if (width < kWidth) std::fill_n(strip, kWidth * depth, 0.0F);
    size_t j = 0;
    for (; j + 4 <= width; j += 4) {
      const float* first = from.From(0, done + j).data;
      const size_t step = from.column_step;
      for (size_t k = 0; k < depth; ++k, first += from.row_step) {
        const std::array<float, 4> four = {first[0], first[step], first[2 * step], first[3 * step]};
        hwy::CopyBytes<sizeof(four)>(four.data(), strip + k * kWidth + j);
      }
    }
    for (; j < width; ++j) {
      for (size_t k = 0; k < depth; ++k) strip[k * kWidth + j] = *from.From(k, done + j).data;
    }
  }
}

// Where a tile goes, and what is added to it. `addend` may be null, or have a row_step of 0.
struct Tile {
  float* out;
  size_t row_step;
  MatrixView addend;
};

// Element (i, k) of the left matrix is left[i][k * kLeftStep].
template <size_t kLeftStep, size_t... kRow>
HWY_INLINE void SumTile(const std::array<const float*, kRows>& left, const float* right,
                        size_t depth, const Tile& tile, std::index_sequence<kRow...> /*rows*/) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): the compiler keeps these in registers.
  hn::Vec<decltype(kFloats)> low[] = {(void(kRow), hn::Zero(kFloats))...};
  hn::Vec<decltype(kFloats)> high[] = {(void(kRow), hn::Zero(kFloats))...};
  // NOLINTEND(modernize-avoid-c-arrays)
  (__builtin_prefetch(tile.out + kRow * tile.row_step + kColumns - 1, 1), ...);
  HWY_UNROLL(4)
  for (size_t k = 0; k < depth; ++k) {
    const auto first = hn::Load(kFloats, right + k * kColumns);
    const auto second = hn::Load(kFloats, right + k * kColumns + kLanes);
    auto factor = first;
    ((factor = hn::Set(kFloats, left[kRow][k * kLeftStep]),
      low[kRow] = hn::MulAdd(factor, first, low[kRow]),
      high[kRow] = hn::MulAdd(factor, second, high[kRow])),
     ...);
  }
  if (tile.addend.data != nullptr) {
    ((low[kRow] = hn::Add(low[kRow], hn::LoadU(kFloats, tile.addend.From(kRow, 0).data)),
      high[kRow] =
          hn::Add(high[kRow], hn::LoadU(kFloats, tile.addend.From(kRow, 0).data + kLanes))),
     ...);
  }
  ((hn::StoreU(low[kRow], kFloats, tile.out + kRow * tile.row_step),
    hn::StoreU(high[kRow], kFloats, tile.out + kRow * tile.row_step + kLanes)),
   ...);
}

// A product of at most kRows rows, whose right matrix is packed.
template <size_t kLeftStep>
HWY_NOINLINE void SumRows(const Product& part, MatrixView addend) {
  std::array<const float*, kRows> left;
  for (size_t i = 0; i < kRows; ++i) left[i] = part.left.From(std::min(i, part.rows - 1), 0).data;
  const size_t tiles = (part.columns + kColumns - 1) / kColumns;
  for (size_t nth = 0; nth < tiles; ++nth) {
    // Each tile fetches a share of the rows that come next.
    for (size_t k = nth * kLine; kLeftStep == 1 && k < part.depth; k += tiles * kLine) {
      for (size_t i = 0; i < kRows; ++i)
        __builtin_prefetch(part.left.From(kRows + i, k).data, 0, 2);
    }
    const size_t first = nth * kColumns;
    const size_t width = std::min(kColumns, part.columns - first);
    const bool is_whole = part.rows == kRows && width == kColumns;
    const MatrixView own = addend.data != nullptr ? addend.From(0, first) : addend;
    std::array<float, kRows * kColumns> edge;
    SumTile<kLeftStep>(
        left, part.right.data + first * part.depth, part.depth,
        is_whole ? Tile{part.out + first, part.out_row_step, own} : Tile{edge.data(), kColumns, {}},
        std::make_index_sequence<kRows>());
    for (size_t i = 0; !is_whole && i < part.rows; ++i) {
      for (size_t j = 0; j < width; ++j) {
        const float sum = edge[i * kColumns + j];
        part.out[i * part.out_row_step + first + j] =
            own.data != nullptr ? sum + *own.From(i, j).data : sum;
      }
    }
  }
}

// A product of one block's depth and columns. Unless it is the `first`, it adds to its output.
void SumBlock(const Product& block, bool first, Packed& packed) {
  Pack<kColumns>(block.right, block.depth, block.columns, packed.right.data());
  for (size_t row = 0; row < block.rows; row += kRows) {
    Product part = block.Part(row, std::min(kRows, block.rows - row), 0, block.columns);
    part.right.data = packed.right.data();
    const MatrixView addend =
        first ? MatrixView{block.bias, 0, 1} : MatrixView{part.out, part.out_row_step, 1};
    if (block.left.column_step == 1) {
      SumRows<1>(part, addend);
      continue;
    }
    if (row % kBlockRows == 0) {
      Pack<kRows>({part.left.data, part.left.column_step, part.left.row_step}, block.depth,
                  std::min(kBlockRows, block.rows - row), packed.left.data());
    }
    part.left = {&packed.left[row % kBlockRows * block.depth], 1, kRows};
    SumRows<kRows>(part, addend);
  }
}

void MultiplyHere(const Product& product) {
  thread_local const auto packed = std::make_unique<Packed>();
  for (size_t column = 0; column < product.columns; column += kBlockColumns) {
    const Product strip =
        product.Part(0, product.rows, column, std::min(kBlockColumns, product.columns - column));
    for (size_t k = 0; k < product.depth; k += kDepth) {
      Product block = strip;
      block.depth = std::min(kDepth, product.depth - k);
      block.left = strip.left.From(0, k);
      block.right = strip.right.From(k, 0);
      SumBlock(block, k == 0, *packed);
    }
  }
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(MultiplyHere);

void Multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(MultiplyHere)(product); }

}  // namespace gradwire
#endif
