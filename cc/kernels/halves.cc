#include "cc/kernels/halves.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/halves.cc"
#include <hwy/foreach_target.h>  // Must come before every -inl.h.

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

struct Float16 {
  template <class Tag>
  static auto Load(Tag tag, const uint16_t* halves) {
    const hn::Rebind<hwy::float16_t, Tag> narrow;
    return hn::PromoteTo(tag, hn::BitCast(narrow, hn::LoadU(hn::Rebind<uint16_t, Tag>(), halves)));
  }
  template <class Tag>
  static auto Rounded(Tag tag, hn::Vec<Tag> values) {
    return hn::PromoteTo(tag, hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>(), values));
  }
  template <class Tag>
  static void Store(Tag /*tag*/, hn::Vec<Tag> values, uint16_t* out) {
    const hn::Rebind<uint16_t, Tag> bits;
    hn::StoreU(hn::BitCast(bits, hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>(), values)), bits,
               out);
  }
};

struct Bfloat16 {
  template <class Tag>
  static auto Load(Tag tag, const uint16_t* halves) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, Tag>(), halves);
    return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), bits)));
  }
  template <class Tag>
  static auto Rounded(Tag tag, hn::Vec<Tag> values) {
    const hn::RebindToUnsigned<Tag> words;
    return hn::BitCast(tag, hn::And(RoundedToBfloat16(values), hn::Set(words, 0xFFFF0000)));
  }
  // The NaNs that arithmetic makes have no low bits, and so survive this.
  template <class Tag>
  static void Store(Tag /*tag*/, hn::Vec<Tag> values, uint16_t* out) {
    const hn::Rebind<uint16_t, Tag> bits;
    const auto words = hn::ShiftRight<16>(RoundedToBfloat16(values));
    hn::StoreU(hn::DemoteTo(bits, hn::BitCast(hn::RebindToSigned<Tag>(), words)), bits, out);
  }
};

template <class Half>
void Sum(absl::Span<const void* const> terms, size_t first, size_t size, float* out) {
  const uint16_t* halves = static_cast<const uint16_t*>(terms[0]) + first;
  ForEachVector(size, [=](auto tag, size_t at)
                          HWY_ATTR { hn::StoreU(Half::Load(tag, halves + at), tag, out + at); });
  for (const void* term : terms.subspan(1)) {
    halves = static_cast<const uint16_t*>(term) + first;
    ForEachVector(size, [=](auto tag, size_t at) HWY_ATTR {
      hn::StoreU(hn::Add(hn::LoadU(tag, out + at), Half::Load(tag, halves + at)), tag, out + at);
    });
  }
}

template <class Half>
void Follow(const uint16_t* halves, size_t size, float* master) {
  ForEachVector(size, [=](auto tag, size_t at) HWY_ATTR {
    const auto wide = hn::LoadU(tag, master + at);
    const auto narrow = Half::Load(tag, halves + at);
    hn::StoreU(hn::IfThenElse(hn::Eq(Half::Rounded(tag, wide), narrow), wide, narrow), tag,
               master + at);
  });
}

template <class Half>
void Round(const float* values, size_t size, uint16_t* out) {
  ForEachVector(size, [=](auto tag, size_t at)
                          HWY_ATTR { Half::Store(tag, hn::LoadU(tag, values + at), out + at); });
}

void SumHere(HalfType type, absl::Span<const void* const> terms, size_t first, size_t size,
             float* out) {
  (type == HalfType::kFloat16 ? Sum<Float16> : Sum<Bfloat16>)(terms, first, size, out);
}

void FollowHere(HalfType type, const uint16_t* halves, size_t size, float* master) {
  (type == HalfType::kFloat16 ? Follow<Float16> : Follow<Bfloat16>)(halves, size, master);
}

void RoundHere(HalfType type, const float* values, size_t size, uint16_t* out) {
  (type == HalfType::kFloat16 ? Round<Float16> : Round<Bfloat16>)(values, size, out);
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(SumHere);
HWY_EXPORT(FollowHere);
HWY_EXPORT(RoundHere);

void SumHalves(HalfType type, absl::Span<const void* const> terms, size_t first, size_t size,
               float* out) {
  if (terms.empty()) {
    std::fill_n(out, size, 0);
    return;
  }
  HWY_DYNAMIC_DISPATCH(SumHere)(type, terms, first, size, out);
}

void FollowHalves(HalfType type, const uint16_t* halves, size_t size, float* master) {
  HWY_DYNAMIC_DISPATCH(FollowHere)(type, halves, size, master);
}

void RoundToHalves(HalfType type, const float* values, size_t size, uint16_t* out) {
  HWY_DYNAMIC_DISPATCH(RoundHere)(type, values, size, out);
}

}  // namespace gradwire
#endif
