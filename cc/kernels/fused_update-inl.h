// The loop that sums gradients, applies a formula, writes every replica and
// clears gradients, in one pass over memory. Highway includes this file once
// for each instruction set.

#if defined(GRADWIRE_CC_KERNELS_FUSED_UPDATE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADWIRE_CC_KERNELS_FUSED_UPDATE_INL_H_
#undef GRADWIRE_CC_KERNELS_FUSED_UPDATE_INL_H_
#else
#define GRADWIRE_CC_KERNELS_FUSED_UPDATE_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <utility>

#include "cc/kernels/halves-inl.h"
#include "cc/kernels/update_arrays.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Halves = hn::Rebind<uint16_t, Floats>;

// A vector of floats with the arithmetic that formulas are written in.
//
// A formula is an always_inline template, written for no instruction set in
// particular. These functions can be inlined only once it is inside FusedUpdate,
// so they must not be always_inline themselves. The hand-written copy
// constructor tells the compiler that no Lanes crosses a call in a register,
// whose width the formula would not know.
struct Lanes {
  explicit Lanes(hn::Vec<Floats> value) : raw(value) {}
  explicit Lanes(double value) : raw(hn::Set(Floats(), static_cast<float>(value))) {}
  Lanes(const Lanes& other) : raw(other.raw) {}  // NOLINT(modernize-use-equals-default)
  Lanes& operator=(const Lanes&) = delete;

  hn::Vec<Floats> raw;
};

inline Lanes operator+(const Lanes& a, const Lanes& b) { return Lanes(hn::Add(a.raw, b.raw)); }
inline Lanes operator-(const Lanes& a, const Lanes& b) { return Lanes(hn::Sub(a.raw, b.raw)); }
inline Lanes operator*(const Lanes& a, const Lanes& b) { return Lanes(hn::Mul(a.raw, b.raw)); }
inline Lanes operator/(const Lanes& a, const Lanes& b) { return Lanes(hn::Div(a.raw, b.raw)); }
inline Lanes operator+(const Lanes& a, double b) { return a + Lanes(b); }
inline Lanes operator*(double a, const Lanes& b) { return Lanes(a) * b; }
inline void operator+=(Lanes& a, const Lanes& b) { a.raw = (a + b).raw; }
inline void operator-=(Lanes& a, const Lanes& b) { a.raw = (a - b).raw; }
inline void operator*=(Lanes& a, double b) { a.raw = (b * a).raw; }
inline Lanes Sqrt(const Lanes& a) { return Lanes(hn::Sqrt(a.raw)); }

// Unlike Highway's Max and Min, these keep a NaN, as ATen's clamps do.
inline Lanes AtLeast(const Lanes& a, double bound) {
  const Lanes low(bound);
  return Lanes(hn::IfThenElse(hn::Lt(a.raw, low.raw), low.raw, a.raw));
}
inline Lanes AtMost(const Lanes& a, double bound) {
  const Lanes high(bound);
  return Lanes(hn::IfThenElse(hn::Gt(a.raw, high.raw), high.raw, a.raw));
}

// Zero stays zero, and a NaN a NaN.
inline Lanes Sign(const Lanes& a) {
  const auto is_number = hn::Gt(hn::Abs(a.raw), hn::Zero(Floats()));
  return Lanes(hn::IfThenElse(is_number, hn::CopySignToAbs(hn::Set(Floats(), 1), a.raw), a.raw));
}

// Loads and stores a whole vector at `offset`.
struct WholeVector {
  HWY_INLINE Lanes Load(const void* array) const {
    return Lanes(hn::LoadU(Floats(), static_cast<const float*>(array) + offset));
  }
  HWY_INLINE void Store(const Lanes& value, void* array) const {
    hn::StoreU(value.raw, Floats(), static_cast<float*>(array) + offset);
  }
  HWY_INLINE Lanes Load(HalfType type, const void* array) const {
    const auto* halves = static_cast<const uint16_t*>(array) + offset;
    return Lanes(Widen(type, Floats(), hn::LoadU(Halves(), halves)));
  }
  HWY_INLINE void Store(hn::Vec<Halves> bits, void* array) const {
    hn::StoreU(bits, Halves(), static_cast<uint16_t*>(array) + offset);
  }

  size_t offset;
};

// Loads and stores the first `count` lanes at `offset`, and touches no more.
struct PartVector {
  HWY_INLINE Lanes Load(const void* array) const {
    return Lanes(hn::LoadN(Floats(), static_cast<const float*>(array) + offset, count));
  }
  HWY_INLINE void Store(const Lanes& value, void* array) const {
    hn::StoreN(value.raw, Floats(), static_cast<float*>(array) + offset, count);
  }
  HWY_INLINE Lanes Load(HalfType type, const void* array) const {
    const auto* halves = static_cast<const uint16_t*>(array) + offset;
    return Lanes(Widen(type, Floats(), hn::LoadN(Halves(), halves, count)));
  }
  HWY_INLINE void Store(hn::Vec<Halves> bits, void* array) const {
    hn::StoreN(bits, Halves(), static_cast<uint16_t*>(array) + offset, count);
  }

  size_t offset;
  size_t count;
};

// The arrays of a parameter with one replica. Their numbers are known to the
// compiler, which can then keep them in registers and drop the inner loops.
template <size_t kStateCount>
struct SingleReplica {
  explicit SingleReplica(const UpdateArrays& arrays)
      : gradients{arrays.gradients[0]}, weights{arrays.weights[0]}, cleared{arrays.cleared[0]} {
    for (size_t i = 0; i != kStateCount; ++i) state[i] = arrays.state[i];
  }

  std::array<void*, 1> gradients;
  std::array<void*, 1> weights;
  std::array<void*, 1> cleared;
  std::array<void*, kStateCount> state;
};

template <class Formula, class Arrays, class Vector, size_t... kState>
HWY_INLINE void UpdateVector(const Formula& formula, const Arrays& arrays, Vector vector,
                             std::index_sequence<kState...> /*state*/) {
  const Lanes zero(0.0);
  Lanes gradient = arrays.gradients.empty() ? zero : vector.Load(arrays.gradients[0]);
  for (size_t i = 1; i < arrays.gradients.size(); ++i) {
    gradient += vector.Load(arrays.gradients[i]);
  }
  Lanes weight = vector.Load(arrays.weights[0]);
  // NOLINTNEXTLINE(misc-const-correctness): true only where there is no state.
  [[maybe_unused]] std::array<Lanes, sizeof...(kState)> state = {
      vector.Load(arrays.state[kState])...};

  formula(gradient, weight, state[kState]...);

  (vector.Store(state[kState], arrays.state[kState]), ...);
  for (void* array : arrays.cleared) vector.Store(zero, array);
  for (void* array : arrays.weights) vector.Store(weight, array);
}

// Updates elements [begin, end) of `arrays`, which must be float32 and have `kStateCount`
// state arrays, by `formula(gradient, weight, state...)`. An element's result
// does not depend on where the range is cut. The arguments are copies so that
// the compiler can see that no store changes them.
template <size_t kStateCount, class Formula>
HWY_NOINLINE HWY_FLATTEN void FusedUpdate(const Formula formula, const UpdateArrays arrays,
                                          size_t begin, size_t end) {
  constexpr std::make_index_sequence<kStateCount> kState;
  const size_t lanes = hn::Lanes(Floats());
  size_t offset = begin;
  if (arrays.HasOneReplica()) {
    const SingleReplica<kStateCount> single(arrays);
    for (; offset + lanes <= end; offset += lanes) {
      UpdateVector(formula, single, WholeVector{offset}, kState);
    }
  }
  for (; offset + lanes <= end; offset += lanes) {
    UpdateVector(formula, arrays, WholeVector{offset}, kState);
  }
  if (offset < end) UpdateVector(formula, arrays, PartVector{offset, end - offset}, kState);
}

}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRADWIRE_CC_KERNELS_FUSED_UPDATE_INL_H_
