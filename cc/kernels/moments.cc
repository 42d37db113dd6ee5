#include "cc/kernels/moments.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cc/kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/moments.cc"
#include <hwy/foreach_target.h>  // Must come before every -inl.h.

#include "cc/kernels/moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

void PackGroups(MomentFormat format, const float* values, size_t groups, uint32_t dither,
                uint8_t* out) {
  auto dithers = moments::DithersFrom(dither);
  for (size_t at = 0; at < groups * kMomentGroup; at += kMomentGroup)
    PackGroup(format, values + at, dithers, out + format.BytesFor(at));
}

void UnpackGroups(MomentFormat format, const uint8_t* packed, size_t groups, float* out) {
  const hn::ScalableTag<float> floats;
  for (size_t at = 0; at < groups * kMomentGroup; at += hn::Lanes(floats)) {
    const size_t within = at % kMomentGroup;
    hn::StoreU(UnpackVector(format, floats, packed + format.BytesFor(at - within), within), floats,
               out + at);
  }
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(PackGroups);
HWY_EXPORT(UnpackGroups);

uint32_t MomentFormat::Dither(int64_t count, uint64_t index) const {
  return static_cast<uint32_t>(DeriveKey(0, count, is_signed ? 0 : 1) + index * kDitherStride);
}

void PackMoments(MomentFormat format, const float* values, size_t size, uint32_t dither,
                 void* out) {
  const size_t whole = size - size % kMomentGroup;
  auto* const bytes = static_cast<uint8_t*>(out);
  HWY_DYNAMIC_DISPATCH(PackGroups)(format, values, whole / kMomentGroup, dither, bytes);
  if (whole == size) return;
  std::array<float, kMomentGroup> last{};
  alignas(uint16_t) std::array<uint8_t, 2 * kMomentGroup> packed{};
  std::copy(values + whole, values + size, last.begin());
  dither += whole * kDitherStride;
  HWY_DYNAMIC_DISPATCH(PackGroups)(format, last.data(), 1, dither, packed.data());
  std::copy_n(packed.begin(), format.BytesFor(size - whole), bytes + format.BytesFor(whole));
}

void UnpackMoments(MomentFormat format, const void* packed, size_t size, float* out) {
  const size_t whole = size - size % kMomentGroup;
  const auto* const bytes = static_cast<const uint8_t*>(packed);
  HWY_DYNAMIC_DISPATCH(UnpackGroups)(format, bytes, whole / kMomentGroup, out);
  if (whole == size) return;
  std::array<float, kMomentGroup> last{};
  alignas(uint16_t) std::array<uint8_t, 2 * kMomentGroup> rest{};
  std::copy_n(bytes + format.BytesFor(whole), format.BytesFor(size - whole), rest.begin());
  HWY_DYNAMIC_DISPATCH(UnpackGroups)(format, rest.data(), 1, last.data());
  std::copy_n(last.begin(), size - whole, out + whole);
}

}  // namespace gradwire
#endif
