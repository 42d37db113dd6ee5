#ifndef GRADWIRE_CC_DEVICE_KERNEL_H_
#define GRADWIRE_CC_DEVICE_KERNEL_H_

// The bodies of Gradwire's GPU kernels. Clang compiles them to PTX, and the simulated backend runs
// the same source on the CPU. Each runs as one `Block`, which has:
//
//   uint32_t index;             Its number in the launch.
//   double* shared;             Room for kThreads numbers.
//   void Each(function);        Has each thread call function(thread).
//   void Synchronize();         Has them all wait for each other.
//   static T* At<T>(Address);

#include <cstddef>
#include <cstdint>
#include <utility>

#include "cc/device/kernel_layout.h"

namespace gradwire::kernel {

// NOLINTBEGIN(modernize-avoid-c-arrays): the compiler keeps these in registers.

// Four elements, as they lie in memory.
template <class Element>
struct alignas(kWidth * sizeof(Element)) Four {
  Element at[kWidth];
};

// The value that formulas work on. Each operation rounds as that of the CPU's Lanes does.
using Quad = Four<float>;

template <class Function>
auto ForLanes(Function function) {
  return Four<decltype(function(0))>{{function(0), function(1), function(2), function(3)}};
}

// Unlike ?: on two variables, it chooses between values, and so needs no addresses.
inline float Choose(bool first, float a, float b) { return first ? a : b; }

inline Quad Splat(double value) {
  return ForLanes([narrow = static_cast<float>(value)](int /*i*/) { return narrow; });
}
inline Quad operator+(const Quad& a, const Quad& b) {
  return ForLanes([&](int i) { return a.at[i] + b.at[i]; });
}
inline Quad operator-(const Quad& a, const Quad& b) {
  return ForLanes([&](int i) { return a.at[i] - b.at[i]; });
}
inline Quad operator*(const Quad& a, const Quad& b) {
  return ForLanes([&](int i) { return a.at[i] * b.at[i]; });
}
inline Quad operator/(const Quad& a, const Quad& b) {
  return ForLanes([&](int i) { return a.at[i] / b.at[i]; });
}
inline Quad operator+(const Quad& a, double b) { return a + Splat(b); }
inline Quad operator*(double a, const Quad& b) { return Splat(a) * b; }
inline void operator+=(Quad& a, const Quad& b) { a = a + b; }
inline void operator-=(Quad& a, const Quad& b) { a = a - b; }
inline void operator*=(Quad& a, double b) { a = b * a; }
inline Quad Sqrt(const Quad& a) {
  return ForLanes([&](int i) { return __builtin_sqrtf(a.at[i]); });
}
inline Quad AtLeast(const Quad& a, double bound) {
  return ForLanes(
      [&, low = static_cast<float>(bound)](int i) { return Choose(a.at[i] < low, low, a.at[i]); });
}
inline Quad AtMost(const Quad& a, double bound) {
  return ForLanes([&, high = static_cast<float>(bound)](int i) {
    return Choose(a.at[i] > high, high, a.at[i]);
  });
}

inline Quad Sign(const Quad& a) {
  return ForLanes([&](int i) { return Choose(a.at[i] > 0, 1, Choose(a.at[i] < 0, -1, a.at[i])); });
}

inline Four<uint16_t> Narrow(const Quad& values, Type type) {
  return ForLanes([&](int i) {
    const float value = values.at[i];
    if (type == Type::kFloat16) return __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
    const auto bits = __builtin_bit_cast(uint32_t, value);
    return static_cast<uint16_t>(
        __builtin_isnan(value) != 0 ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  });
}

inline Quad Widen(const Four<uint16_t>& halves, Type type) {
  return ForLanes([&](int i) {
    return type == Type::kFloat16 ? static_cast<float>(__builtin_bit_cast(_Float16, halves.at[i]))
                                  : __builtin_bit_cast(float, uint32_t{halves.at[i]} << 16);
  });
}

// One thread's four elements, in any of a parameter's arrays. If `kWhole`, they all exist and are
// aligned. Otherwise those past the end read as zeros, and are not written. With `kPlain`, there
// is one replica and it is float32, so that no branch lies between the loads.
template <class Block, bool kWhole, bool kPlain = false>
struct Place {
  static bool IsNarrow(Type type) { return !kPlain && type != Type::kFloat32; }
  static uint32_t Replicas(uint32_t count) { return kPlain ? 1 : count; }

  template <class Element>
  Four<Element> Read(Address array) const {
    const Element* elements = Block::template At<Element>(array) + first;
    if (kWhole) return *reinterpret_cast<const Four<Element>*>(elements);
    return ForLanes([&](int i) { return first + i < size ? elements[i] : Element(); });
  }

  template <class Element>
  void Write(const Four<Element>& values, Address array) const {
    Element* elements = Block::template At<Element>(array) + first;
    if (kWhole) {
      // Clang would write a struct of zeros in halves.
      using Vector [[gnu::vector_size(sizeof(values)), gnu::may_alias]] = Element;
      *reinterpret_cast<Vector*>(elements) =
          Vector{values.at[0], values.at[1], values.at[2], values.at[3]};
      return;
    }
    // A loop would index the values, which takes them out of the registers.
    ForLanes([&](int i) { return first + i < size ? elements[i] = values.at[i] : Element(); });
  }

  Quad Load(Address array, Type type = Type::kFloat32) const {
    return IsNarrow(type) ? Widen(Read<uint16_t>(array), type) : Read<float>(array);
  }

  void Store(const Quad& values, Address array, Type type = Type::kFloat32) const {
    IsNarrow(type) ? Write(Narrow(values, type), array) : Write(values, array);
  }

  uint64_t first;
  uint64_t size;
};

// The part of a parameter that one block works on.
template <class Block>
class Tile {
 public:
  Tile(const Block& block, const Table& table)
      : row(Find(table, block.index)),
        gradients(Block::template At<const Address>(table.addresses) + row.first_address),
        start_(uint64_t{block.index - row.first_tile} * kTile) {}

  // Visits the Places of one thread.
  template <class Visit>
  void ForEachPlace(uint32_t thread, Visit visit) const {
    constexpr uint64_t kStride = uint64_t{kThreads} * kWidth;
    const uint64_t end = start_ + kTile < row.size ? start_ + kTile : row.size;
    uint64_t first = start_ + uint64_t{thread} * kWidth;
    if (row.aligned && row.type == Type::kFloat32 && row.gradient_type == Type::kFloat32 &&
        row.gradients == 1 && row.weights == 1) {
      for (; first + kWidth <= end; first += kStride) visit(Place<Block, true, true>{first, end});
    } else if (row.aligned) {
      for (; first + kWidth <= end; first += kStride) visit(Place<Block, true>{first, end});
    }
    for (; first < end; first += kStride) visit(Place<Block, false>{first, end});
  }

  template <class Place>
  Quad Gradient(const Place& place) const {
    const uint32_t count = place.Replicas(row.gradients);
    Quad sum = count == 0 ? Splat(0) : place.Load(gradients[0], row.gradient_type);
    for (uint32_t i = 1; i < count; ++i) sum += place.Load(gradients[i], row.gradient_type);
    return sum;
  }

  const Row row;
  const Address* const gradients;
  const Address* const weights = gradients + row.gradients;
  const Address* const cleared = weights + row.weights;
  const Address* const state = cleared + row.cleared;

 private:
  // An empty row has the first tile of the next, so the last such row is the one.
  static Row Find(const Table& table, uint32_t tile) {
    const Row* rows = Block::template At<const Row>(table.rows);
    uint32_t low = 0;
    for (uint32_t high = table.row_count; high - low > 1;) {
      const uint32_t middle = (low + high) / 2;
      if (rows[middle].first_tile <= tile) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return rows[low];
  }

  const uint64_t start_;
};

// Updates a tile by `formula(gradient, weight, state...)`, and writes every replica.
template <class Block, class Formula, size_t... kState>
void UpdateTile(const Block& block, const Tile<Block>& tile, bool skip, const Formula& formula,
                std::index_sequence<kState...> /*state*/) {
  const Row& row = tile.row;
  const auto update = [&](const auto& place) {
    const bool has_master = place.IsNarrow(row.type);
    // Every load comes before the first store, so that they are all in flight together.
    Quad weight = place.Load(tile.weights[0], row.type);
    // NOLINTNEXTLINE(misc-const-correctness): true only where there is no state.
    [[maybe_unused]] Quad state[] = {place.Load(tile.state[kState])..., Quad()};
    const Quad gradient = tile.Gradient(place);
    if (has_master) {
      // It follows an element that the program has written, which it no longer rounds to.
      const Quad master = place.Load(tile.state[sizeof...(kState)]);
      const Quad rounded = Widen(Narrow(master, row.type), row.type);
      weight = ForLanes(
          [&](int i) { return Choose(rounded.at[i] == weight.at[i], master.at[i], weight.at[i]); });
    }

    formula(gradient, weight, state[kState]...);

    (place.Store(state[kState], tile.state[kState]), ...);
    if (has_master) place.Store(weight, tile.state[sizeof...(kState)]);
    for (uint32_t i = 0; i < place.Replicas(row.weights); ++i)
      place.Store(weight, tile.weights[i], row.type);
  };
  block.Each([&](uint32_t thread) {
    tile.ForEachPlace(thread, [&](const auto& place) {
      if (!skip) update(place);
      for (uint32_t i = 0; i < row.cleared; ++i) place.Store(Splat(0), tile.cleared[i], row.type);
    });
  });
}

// NOLINTEND(modernize-avoid-c-arrays)

// Stores the total of `term(thread)`. The order of the additions is fixed, so a run repeats.
template <class Block, class Term>
void StoreTotal(const Block& block, Term term, Address totals) {
  block.Each([&](uint32_t thread) { block.shared[thread] = term(thread); });
  for (uint32_t half = kThreads / 2; half > 0; half /= 2) {
    block.Synchronize();
    block.Each([&](uint32_t thread) {
      if (thread < half) block.shared[thread] += block.shared[thread + half];
    });
  }
  block.Each([&](uint32_t thread) {
    if (thread == 0) Block::template At<double>(totals)[block.index] = block.shared[0];
  });
}

// With a block for each tile: writes the sum of the squares of its gradient.
template <class Block>
void SquareTiles(const Block& block, const Table& table, Address by_tile) {
  const Tile<Block> tile(block, table);
  const auto squares = [&](uint32_t thread) {
    double sum = 0;
    tile.ForEachPlace(thread, [&](const auto& place) {
      const Quad gradient = tile.Gradient(place);
      for (const double value : gradient.at) sum += value * value;
    });
    return sum;
  };
  StoreTotal(block, squares, by_tile);
}

// With a block for each row: adds up what SquareTiles has written for it.
template <class Block>
void SumTiles(const Block& block, const Table& table, Address by_tile, Address by_row) {
  const Row row = Block::template At<const Row>(table.rows)[block.index];
  const auto some_tiles = [&](uint32_t thread) {
    double sum = 0;
    for (uint64_t tile = thread; tile * kTile < row.size; tile += kThreads)
      sum += Block::template At<const double>(by_tile)[row.first_tile + tile];
    return sum;
  };
  StoreTotal(block, some_tiles, by_row);
}

}  // namespace gradwire::kernel

#endif  // GRADWIRE_CC_DEVICE_KERNEL_H_
