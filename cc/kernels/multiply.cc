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
  std::array<float, kDepth * kBlockColumns> pairs;
};

using Floats = hn::Vec<decltype(kFloats)>;

// A product that narrows holds two bfloat16 in the place of each float, and so has half the depth.
// These three add the products of what a lane holds.
struct Singly {
  static HWY_INLINE Floats Add(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
};

struct InPairs {
  static HWY_INLINE Floats Add(Floats a, Floats b, Floats sum) {
    const hn::Repartition<hwy::bfloat16_t, decltype(kFloats)> halves;
    const auto first = hn::BitCast(halves, a);
    const auto second = hn::BitCast(halves, b);
    sum = hn::MulAdd(hn::PromoteOddTo(kFloats, first), hn::PromoteOddTo(kFloats, second), sum);
    return hn::MulAdd(hn::PromoteEvenTo(kFloats, first), hn::PromoteEvenTo(kFloats, second), sum);
  }
};

#if HWY_TARGET == HWY_AVX3
// Highway has this instruction only in a target that the build leaves out.
struct InPairsAtOnce {
  static HWY_INLINE Floats Add(Floats a, Floats b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#else
struct InPairsAtOnce : InPairs {};
#endif

// As RoundedToBfloat16, but a NaN stays one.
template <class Vector>
HWY_INLINE auto Rounded(Vector values) {
  const hn::RebindToUnsigned<hn::DFromV<Vector>> words;
  return hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Set(words, 0x7FC00000),
                        RoundedToBfloat16(values));
}

template <class Tag>
HWY_INLINE void StorePairs(Tag d, hn::Vec<Tag> even, hn::Vec<Tag> odd, float* to) {
  const auto upper = hn::And(Rounded(odd), hn::Set(hn::RebindToUnsigned<Tag>(), 0xFFFF0000));
  hn::StoreU(hn::BitCast(d, hn::Or(hn::ShiftRight<16>(Rounded(even)), upper)), d, to);
}

// Joins each two of a matrix's `depth` rows into one, and returns that matrix, which is in `to`.
MatrixView Pair(MatrixView from, size_t depth, size_t columns, float* HWY_RESTRICT to) {
  const MatrixView pairs =
      from.column_step == 1 ? MatrixView{to, columns, 1} : MatrixView{to, 1, (depth + 1) / 2};
  size_t done = 0;
  if (from.column_step == 1) {
    for (; done + 1 < depth; done += 2) {
      ForEachVector(columns, [&](auto d, size_t j) HWY_ATTR {
        StorePairs(d, hn::LoadU(d, from.From(done, j).data),
                   hn::LoadU(d, from.From(done + 1, j).data), to + done / 2 * columns + j);
      });
    }
  } else if (from.row_step == 1) {
    done = depth / (2 * kLanes) * (2 * kLanes);
    for (size_t j = 0; j < columns; ++j) {
      for (size_t k = 0; k < done; k += 2 * kLanes) {
        const Floats first = hn::LoadU(kFloats, from.From(k, j).data);
        const Floats second = hn::LoadU(kFloats, from.From(k + kLanes, j).data);
        StorePairs(kFloats, hn::ConcatEven(kFloats, second, first),
                   hn::ConcatOdd(kFloats, second, first), to + j * pairs.column_step + k / 2);
      }
    }
  }
  const hn::CappedTag<float, 1> one;
  for (; done < depth; done += 2) {
    for (size_t j = 0; j < columns; ++j) {
      StorePairs(one, hn::Set(one, *from.From(done, j).data),
                 hn::Set(one, done + 1 < depth ? *from.From(done + 1, j).data : 0),
                 to + done / 2 * pairs.row_step + j * pairs.column_step);
    }
  }
  return pairs;
}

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
template <class Lanes, size_t kLeftStep, size_t... kRow>
HWY_INLINE void SumTile(const std::array<const float*, kRows>& left, const float* right,
                        size_t depth, const Tile& tile, std::index_sequence<kRow...> /*rows*/) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): the compiler keeps these in registers.
  Floats low[] = {(void(kRow), hn::Zero(kFloats))...};
  Floats high[] = {(void(kRow), hn::Zero(kFloats))...};
  // NOLINTEND(modernize-avoid-c-arrays)
  (__builtin_prefetch(tile.out + kRow * tile.row_step + kColumns - 1, 1), ...);
  HWY_UNROLL(4)
  for (size_t k = 0; k < depth; ++k) {
    const auto first = hn::Load(kFloats, right + k * kColumns);
    const auto second = hn::Load(kFloats, right + k * kColumns + kLanes);
    auto factor = first;
    ((factor = hn::Set(kFloats, left[kRow][k * kLeftStep]),
      low[kRow] = Lanes::Add(factor, first, low[kRow]),
      high[kRow] = Lanes::Add(factor, second, high[kRow])),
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
template <class Lanes, size_t kLeftStep>
HWY_NOINLINE void SumRows(const Product& part) {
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
    const MatrixView own = part.addend.data != nullptr ? part.addend.From(0, first) : part.addend;
    std::array<float, kRows * kColumns> edge;
    SumTile<Lanes, kLeftStep>(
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

// A product of at most kBlockRows rows, whose right matrix is packed.
template <class Lanes>
void SumBand(const Product& band, Packed& packed) {
  const bool packs = band.left.column_step != 1;
  if (packs) Pack<kRows>(band.left.Transposed(), band.depth, band.rows, packed.left.data());
  for (size_t row = 0; row < band.rows; row += kRows) {
    Product part = band.Part(row, std::min(kRows, band.rows - row), 0, band.columns);
    if (packs) {
      part.left = {&packed.left[row * band.depth], 1, kRows};
      SumRows<Lanes, kRows>(part);
    } else {
      SumRows<Lanes, 1>(part);
    }
  }
}

// A product of one block's depth and columns.
void SumBlock(const Product& block, Packed& packed) {
  const auto narrowed = [&](MatrixView from, size_t columns) {
    return block.narrows ? Pair(from, block.depth, columns, packed.pairs.data()) : from;
  };
  const size_t depth = block.narrows ? (block.depth + 1) / 2 : block.depth;
  Pack<kColumns>(narrowed(block.right, block.columns), depth, block.columns, packed.right.data());
  const auto in_pairs = HasBfloat16Products() ? SumBand<InPairsAtOnce> : SumBand<InPairs>;
  for (size_t row = 0; row < block.rows; row += kBlockRows) {
    Product band = block.Part(row, std::min(kBlockRows, block.rows - row), 0, block.columns);
    band.depth = depth;
    band.left = narrowed(band.left.Transposed(), band.rows).Transposed();
    band.right.data = packed.right.data();
    (block.narrows ? in_pairs : SumBand<Singly>)(band, packed);
  }
}

void MultiplyHere(const Product& product) {
  thread_local const auto packed = std::make_unique<Packed>();
  const size_t depth = product.narrows ? 2 * kDepth : kDepth;
  for (size_t column = 0; column < product.columns; column += kBlockColumns) {
    const Product strip =
        product.Part(0, product.rows, column, std::min(kBlockColumns, product.columns - column));
    for (size_t k = 0; k < product.depth; k += depth) {
      Product block = k == 0 ? strip : strip.Adding();
      block.depth = std::min(depth, product.depth - k);
      block.left = strip.left.From(0, k);
      block.right = strip.right.From(k, 0);
      SumBlock(block, *packed);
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

bool HasBfloat16Products() { return __builtin_cpu_supports("avx512bf16"); }

}  // namespace gradwire
#endif
