// Converts vectors between float32 and the bits of 16-bit numbers. Compiled once for each
// instruction set.

#if defined(GRADWIRE_CC_KERNELS_HALVES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADWIRE_CC_KERNELS_HALVES_INL_H_
#undef GRADWIRE_CC_KERNELS_HALVES_INL_H_
#else
#define GRADWIRE_CC_KERNELS_HALVES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cc/kernels/halves.h"
#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {

template <class Tag>
HWY_INLINE hn::Vec<Tag> Widen(HalfType type, Tag tag, hn::Vec<hn::Rebind<uint16_t, Tag>> bits) {
  if (type == HalfType::kFloat16)
    return hn::PromoteTo(tag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
  return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), bits)));
}

// Rounds to nearest, with ties to even. What is too large becomes an infinity, as in ATen. The NaNs
// that arithmetic makes have no low bits, and so survive.
template <class Tag>
HWY_INLINE hn::Vec<hn::Rebind<uint16_t, Tag>> Narrow(HalfType type, Tag /*tag*/,
                                                     hn::Vec<Tag> values) {
  const hn::Rebind<uint16_t, Tag> bits;
  if (type == HalfType::kFloat16)
    return hn::BitCast(bits, hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>(), values));
  const auto words = hn::ShiftRight<16>(RoundedToBfloat16(values));
  return hn::DemoteTo(bits, hn::BitCast(hn::RebindToSigned<Tag>(), words));
}

// Narrow, and then Widen.
template <class Tag>
HWY_INLINE hn::Vec<Tag> RoundedTo(HalfType type, Tag tag, hn::Vec<Tag> values) {
  if (type == HalfType::kFloat16) return Widen(type, tag, Narrow(type, tag, values));
  const hn::RebindToUnsigned<Tag> words;
  return hn::BitCast(tag, hn::And(RoundedToBfloat16(values), hn::Set(words, 0xFFFF0000)));
}

}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
