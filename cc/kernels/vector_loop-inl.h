// Compiled once for each instruction set; see hwy/foreach_target.h.
#if defined(GRADWIRE_CC_KERNELS_VECTOR_LOOP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADWIRE_CC_KERNELS_VECTOR_LOOP_INL_H_
#undef GRADWIRE_CC_KERNELS_VECTOR_LOOP_INL_H_
#else
#define GRADWIRE_CC_KERNELS_VECTOR_LOOP_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls `body(tag, at)` for whole vectors of T, and then for single lanes.
template <class T = float, class Body>
HWY_INLINE void ForEachVector(size_t size, Body body) {
  constexpr hn::ScalableTag<T> kTag;
  size_t at = 0;
  for (; at + hn::Lanes(kTag) <= size; at += hn::Lanes(kTag)) body(kTag, at);
  for (; at < size; ++at) body(hn::CappedTag<T, 1>(), at);
}

// A float's bits without its sign, which order finite floats by magnitude.
template <class Vector>
HWY_INLINE auto Keys(Vector floats) {
  return hn::BitCast(hn::RebindToSigned<hn::DFromV<Vector>>(), hn::Abs(floats));
}

// A float's bits, with the nearest bfloat16 in their upper half. It must not be a NaN.
template <class Vector>
HWY_INLINE auto RoundedToBfloat16(Vector floats) {
  const hn::RebindToUnsigned<hn::DFromV<Vector>> words;
  const auto bits = hn::BitCast(words, floats);
  const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  return hn::Add(hn::Add(bits, is_odd), hn::Set(words, 0x7FFF));
}

}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
