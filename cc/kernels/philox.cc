#include "cc/kernels/philox.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/philox.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

constexpr size_t kRounds = 7;
constexpr size_t kGroup = 128;
constexpr size_t kCountersInGroup = 16;

// Each 32-bit word is the low half of a 64-bit lane, which is what the processor
// multiplies. The high half is left as it falls.
constexpr hn::ScalableTag<uint64_t> kWide;
constexpr hn::ScalableTag<uint32_t> kWords;
using Wide = hn::Vec<decltype(kWide)>;

struct Counters {
  HWY_INLINE void Round(Wide low_key, Wide high_key) {
    const Wide first = hn::MulEven(hn::BitCast(kWords, a), hn::Set(kWords, 0xD2511F53));
    const Wide second = hn::MulEven(hn::BitCast(kWords, c), hn::Set(kWords, 0xCD9E8D57));
    a = hn::Xor(hn::ShiftRight<32>(second), hn::Xor(b, low_key));
    c = hn::Xor(hn::ShiftRight<32>(first), hn::Xor(d, high_key));
    b = second;
    d = first;
  }

  Wide a, b, c, d;
};

// The two halves of the key, for each round.
using Schedule = std::array<uint64_t, 2 * kRounds>;

Schedule ScheduleOf(uint64_t key) {
  Schedule keys;
  HWY_UNROLL(7)
  for (uint64_t round = 0; round < kRounds; ++round) {
    keys[2 * round] = key + round * 0x9E3779B9;
    keys[2 * round + 1] = (key >> 32) + round * 0xBB67AE85;
  }
  return keys;
}

template <class... Several>
HWY_INLINE void Scramble(const Schedule& keys, Several&... counters) {
  HWY_UNROLL(7)
  for (size_t round = 0; round < kRounds; ++round) {
    (counters.Round(hn::Set(kWide, keys[2 * round]), hn::Set(kWide, keys[2 * round + 1])), ...);
  }
}

HWY_INLINE Counters StartAt(Wide counters) {
  return {counters, hn::ShiftRight<32>(counters), hn::Zero(kWide), hn::Zero(kWide)};
}

HWY_INLINE void StoreTop(hn::Vec<decltype(kWords)> words, float* out) {
  constexpr hn::ScalableTag<float> kFloats;
  const auto top = hn::BitCast(hn::ScalableTag<int32_t>(), hn::ShiftRight<8>(words));
  hn::StoreU(hn::Mul(hn::ConvertTo(kFloats, top), hn::Set(kFloats, 0x1p-24F)), kFloats, out);
}

HWY_INLINE void StoreUniform(Wide even, Wide odd, float* out) {
  const auto words =
      hn::OddEven(hn::BitCast(kWords, hn::ShiftLeft<32>(odd)), hn::BitCast(kWords, even));
  StoreTop(words, out);
  StoreTop(hn::RotateRight<16>(words), out + kGroup / 2);
}

HWY_NOINLINE void FillGroups(const Schedule& keys, uint64_t first_group, size_t groups,
                             float* out) {
  const Wide evens = hn::ShiftLeft<1>(hn::Iota(kWide, 0));
  for (uint64_t group = first_group; group < first_group + groups; ++group, out += kGroup) {
    for (size_t at = 0; at < kCountersInGroup; at += hn::Lanes(kWords)) {
      const uint64_t counter = group * kCountersInGroup + at;
      Counters even = StartAt(hn::Add(evens, hn::Set(kWide, counter)));
      Counters odd = StartAt(hn::Add(evens, hn::Set(kWide, counter + 1)));
      Scramble(keys, even, odd);
      StoreUniform(even.a, odd.a, out + at);
      StoreUniform(even.b, odd.b, out + at + kCountersInGroup);
      StoreUniform(even.c, odd.c, out + at + 2 * kCountersInGroup);
      StoreUniform(even.d, odd.d, out + at + 3 * kCountersInGroup);
    }
  }
}

void FillUniformHere(uint64_t key, uint64_t first, size_t size, float* out) {
  const Schedule keys = ScheduleOf(key);
  while (size > 0) {
    const size_t skipped = first % kGroup;
    size_t done = size / kGroup * kGroup;
    if (skipped == 0 && done > 0) {
      FillGroups(keys, first / kGroup, done / kGroup, out);
    } else {
      std::array<float, kGroup> group;
      FillGroups(keys, first / kGroup, 1, group.data());
      done = std::min(size, kGroup - skipped);
      std::copy_n(&group[skipped], done, out);
    }
    first += done;
    out += done;
    size -= done;
  }
}

uint64_t DeriveKeyHere(uint64_t key, uint64_t first, uint64_t second) {
  Counters counters = {hn::Set(kWide, first), hn::Set(kWide, first >> 32), hn::Set(kWide, second),
                       hn::Set(kWide, second >> 32)};
  Scramble(ScheduleOf(key), counters);
  return (hn::GetLane(counters.a) & 0xFFFFFFFF) | hn::GetLane(counters.b) << 32;
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(DeriveKeyHere);
HWY_EXPORT(FillUniformHere);

uint64_t DeriveKey(uint64_t key, uint64_t first, uint64_t second) {
  return HWY_DYNAMIC_DISPATCH(DeriveKeyHere)(key, first, second);
}

void FillUniform(uint64_t key, uint64_t first, size_t size, float* out) {
  HWY_DYNAMIC_DISPATCH(FillUniformHere)(key, first, size, out);
}

}  // namespace gradwire
#endif
