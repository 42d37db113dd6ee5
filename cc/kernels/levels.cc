#include "cc/kernels/levels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/levels.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

size_t RoundToLevelsHere(const float* values, const float* uniforms, size_t size, float norm,
                         int32_t levels, uint32_t position, uint32_t* out) {
  size_t count = 0;
  const auto most = static_cast<float>(levels);
  ForEachVector(size, [=, &count](auto d, size_t at) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> ints;
    const hn::RebindToUnsigned<decltype(d)> words;
    const auto floats = hn::LoadU(d, values + at);
    const auto exact = hn::Mul(hn::Div(hn::Abs(floats), hn::Set(d, norm)), hn::Set(d, most));
    const auto level = hn::ConvertInRangeTo(
        ints, hn::Min(hn::Add(exact, hn::LoadU(d, uniforms + at)), hn::Set(d, most)));
    const auto sign = hn::ShiftLeft<16>(hn::ShiftRight<31>(hn::BitCast(words, floats)));
    // The offset takes 1 from the level, and adds the position.
    const auto offset = hn::Iota(words, static_cast<uint32_t>(position + at - (1 << 17)));
    const auto word = hn::Add(hn::Or(hn::ShiftLeft<17>(hn::BitCast(words, level)), sign), offset);
    count += hn::CompressStore(word, hn::RebindMask(words, hn::Gt(level, hn::Zero(ints))), words,
                               out + count);
  });
  return count;
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(RoundToLevelsHere);

size_t RoundToLevels(const float* values, const float* uniforms, size_t size, float norm,
                     int32_t levels, uint32_t position, uint32_t* out) {
  return HWY_DYNAMIC_DISPATCH(RoundToLevelsHere)(values, uniforms, size, norm, levels, position,
                                                 out);
}

}  // namespace gradwire
#endif
