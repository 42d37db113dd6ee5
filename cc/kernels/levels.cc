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
    // Some buckets ahead, so that their norms need not wait for memory.
    __builtin_prefetch(values + at + 2048);
    const auto exact = hn::Mul(hn::Div(hn::Abs(floats), hn::Set(d, norm)), hn::Set(d, most));
    const auto level = hn::ConvertInRangeTo(
        ints, hn::Min(hn::Add(exact, hn::LoadU(d, uniforms + at)), hn::Set(d, most)));
    const auto bits = hn::BitCast(words, floats);
    const auto code = hn::OrAnd(hn::ShiftLeft<17>(hn::BitCast(words, level)),
                                hn::ShiftRight<15>(bits), hn::Set(words, 1 << 16));
    // The offset takes 1 from the level, and adds the position.
    const auto word =
        hn::Add(code, hn::Iota(words, static_cast<uint32_t>(position + at - (1 << 17))));
    // CompressStore is one instruction with AVX-512, but Zen 4 runs that in slow microcode.
    const auto kept = hn::RebindMask(words, hn::Gt(level, hn::Zero(ints)));
    hn::StoreU(hn::Compress(word, kept), words, out + count);
    count += hn::CountTrue(words, kept);
  });
  return count;
}

void SplitWordsHere(const uint32_t* words, size_t count, uint16_t* lows, uint16_t* highs) {
  ForEachVector<uint32_t>(count, [=](auto d, size_t at) HWY_ATTR {
    const hn::Rebind<uint16_t, decltype(d)> halves;
    const auto both = hn::LoadU(d, words + at);
    hn::StoreU(hn::TruncateTo(halves, both), halves, lows + at);
    hn::StoreU(hn::TruncateTo(halves, hn::ShiftRight<16>(both)), halves, highs + at);
  });
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(RoundToLevelsHere);
HWY_EXPORT(SplitWordsHere);

size_t RoundToLevels(const float* values, const float* uniforms, size_t size, float norm,
                     int32_t levels, uint32_t position, uint32_t* out) {
  return HWY_DYNAMIC_DISPATCH(RoundToLevelsHere)(values, uniforms, size, norm, levels, position,
                                                 out);
}

void SplitWords(const uint32_t* words, size_t count, uint16_t* lows, uint16_t* highs) {
  HWY_DYNAMIC_DISPATCH(SplitWordsHere)(words, count, lows, highs);
}

}  // namespace gradwire
#endif
