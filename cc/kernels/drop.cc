#include "cc/kernels/drop.h"

#include <algorithm>
#include <array>

#include "cc/kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/drop.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

void MaskHere(const float* values, const float* uniforms, float share, float scale, size_t size,
              float* out, uint8_t* kept) {
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const auto drops = hn::Lt(hn::LoadU(d, uniforms + at), hn::Set(d, share));
    hn::StoreU(hn::Mul(hn::LoadU(d, values + at), hn::IfThenZeroElse(drops, hn::Set(d, scale))), d,
               out + at);
    if (kept == nullptr) return;
    const hn::RebindToSigned<decltype(d)> words;
    const hn::Rebind<uint8_t, decltype(d)> bytes;
    hn::StoreU(
        hn::DemoteTo(bytes, hn::IfThenZeroElse(hn::RebindMask(words, drops), hn::Set(words, 1))),
        bytes, kept + at);
  });
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(MaskHere);

void Drop(const float* values, double share, uint64_t key, uint64_t first, size_t size, float* out,
          uint8_t* kept) {
  std::array<float, 1024> uniforms;
  for (size_t done = 0, part = 0; done < size; done += part) {
    part = std::min(size - done, uniforms.size() - (first + done) % uniforms.size());
    FillUniform(key, first + done, part, uniforms.data());
    HWY_DYNAMIC_DISPATCH(MaskHere)(values + done, uniforms.data(), static_cast<float>(share),
                                   static_cast<float>(1 / (1 - share)), part, out + done,
                                   kept != nullptr ? kept + done : nullptr);
  }
}

}  // namespace gradwire
#endif
