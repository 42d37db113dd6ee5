// The fused update for arrays that are not all float32, or that have an average. Its branches on
// UpdateForms go the same way each time, and cost less than waiting for memory does. Compiled once
// for each instruction set.

#if defined(GRADWIRE_CC_KERNELS_CONVERTING_UPDATE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADWIRE_CC_KERNELS_CONVERTING_UPDATE_INL_H_
#undef GRADWIRE_CC_KERNELS_CONVERTING_UPDATE_INL_H_
#else
#define GRADWIRE_CC_KERNELS_CONVERTING_UPDATE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "cc/kernels/fused_update-inl.h"
#include "cc/kernels/moments-inl.h"
#include "cc/kernels/update_arrays.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {

template <class Arrays, class Forms, class Vector>
HWY_INLINE Lanes LoadGradient(const Arrays& arrays, const Forms& forms, Vector vector) {
  if (arrays.gradients.empty()) return Lanes(0.0);
  const auto load = [&](const void* array) HWY_ATTR {
    return forms.half ? vector.Load(*forms.half, array) : vector.Load(array);
  };
  Lanes gradient = load(arrays.gradients[0]);
  for (size_t i = 1; i < arrays.gradients.size(); ++i) gradient += load(arrays.gradients[i]);
  return gradient;
}

// A master follows an element that the program has written, which it no longer rounds to.
template <class Arrays, class Forms, class Vector>
HWY_INLINE Lanes LoadWeight(const Arrays& arrays, const Forms& forms, Vector vector) {
  if (!forms.half) return vector.Load(arrays.weights[0]);
  const auto narrow = vector.Load(*forms.half, arrays.weights[0]).raw;
  const auto master = vector.Load(forms.master).raw;
  return Lanes(
      hn::IfThenElse(hn::Eq(RoundedTo(*forms.half, Floats(), master), narrow), master, narrow));
}

// It also clears the gradients.
template <class Arrays, class Forms, class Vector>
HWY_INLINE void StoreWeight(const Lanes& weight, const Arrays& arrays, const Forms& forms,
                            Vector vector) {
  if (forms.half) {
    const auto narrow = Narrow(*forms.half, Floats(), weight.raw);
    vector.Store(weight, forms.master);
    for (void* array : arrays.cleared) vector.Store(hn::Zero(Halves()), array);
    for (void* array : arrays.weights) vector.Store(narrow, array);
  } else {
    for (void* array : arrays.cleared) vector.Store(Lanes(0.0), array);
    for (void* array : arrays.weights) vector.Store(weight, array);
  }
  if (forms.ema == nullptr) return;
  const Lanes average = vector.Load(forms.ema);
  vector.Store(average + Lanes(hn::Set(Floats(), forms.ema_rate)) * (weight - average), forms.ema);
}

// `state` are float32 arrays, and `within` is the vector's place in them.
template <class Formula, class Arrays, class Forms, class State, class Vector, size_t... kState>
HWY_INLINE void ConvertVector(const Formula& formula, const Arrays& arrays, const Forms& forms,
                              Vector vector, const State& state, [[maybe_unused]] Vector within,
                              std::index_sequence<kState...> /*state*/) {
  const Lanes gradient = LoadGradient(arrays, forms, vector);
  Lanes weight = LoadWeight(arrays, forms, vector);
  // NOLINTNEXTLINE(misc-const-correctness): true only where there is no state.
  [[maybe_unused]] std::array<Lanes, sizeof...(kState)> values = {within.Load(state[kState])...};
  formula(gradient, weight, values[kState]...);
  (within.Store(values[kState], state[kState]), ...);
  StoreWeight(weight, arrays, forms, vector);
}

// UpdateForms whose weights the compiler knows to be float32, or bfloat16. With one replica these
// get loops of their own.
struct FloatForms : UpdateForms {
  // NOLINTNEXTLINE(readability-identifier-naming): it hides the field.
  static constexpr std::optional<HalfType> half = std::nullopt;
};
struct Bfloat16Forms : UpdateForms {
  // NOLINTNEXTLINE(readability-identifier-naming): it hides the field.
  static constexpr std::optional<HalfType> half = HalfType::kBfloat16;
};

// Updates the whole groups from `begin` on, of a parameter with small moments, and returns where
// they end.
template <int kBits, class Formula, class Arrays, class Forms>
HWY_NOINLINE HWY_FLATTEN size_t UpdateGroups(const Formula formula, const Arrays arrays,
                                             const Forms forms, size_t begin, size_t end) {
  constexpr MomentFormat kMean{kBits, true};
  constexpr MomentFormat kVariance{kBits, false};
  const size_t stride = kMean.BytesFor(kMomentGroup);
  uint8_t* means = static_cast<uint8_t*>(arrays.state[0]) + kMean.BytesFor(begin);
  uint8_t* variances = static_cast<uint8_t*>(arrays.state[1]) + kMean.BytesFor(begin);
  auto mean_dithers = moments::DithersFrom(forms.dithers[0] + begin * kDitherStride);
  auto variance_dithers = moments::DithersFrom(forms.dithers[1] + begin * kDitherStride);
  for (; begin + kMomentGroup <= end; begin += kMomentGroup, means += stride, variances += stride) {
    HWY_ALIGN std::array<std::array<float, kMomentGroup>, 2> updated;
    HWY_UNROLL(4)
    for (size_t at = 0; at < kMomentGroup; at += hn::Lanes(Floats())) {
      const WholeVector vector{begin + at};
      const Lanes gradient = LoadGradient(arrays, forms, vector);
      Lanes weight = LoadWeight(arrays, forms, vector);
      Lanes mean(UnpackVector(kMean, Floats(), means, at));
      Lanes variance(UnpackVector(kVariance, Floats(), variances, at));
      formula(gradient, weight, mean, variance);
      WholeVector{at}.Store(mean, updated[0].data());
      WholeVector{at}.Store(variance, updated[1].data());
      StoreWeight(weight, arrays, forms, vector);
    }
    PackGroup(kMean, updated[0].data(), mean_dithers, means);
    PackGroup(kVariance, updated[1].data(), variance_dithers, variances);
  }
  return begin;
}

template <int kBits, class Formula>
size_t UpdateWholeGroups(const Formula& formula, const UpdateArrays& arrays,
                         const UpdateForms& forms, size_t begin, size_t end) {
  if (forms.half || !arrays.HasOneReplica())
    return UpdateGroups<kBits>(formula, arrays, forms, begin, end);
  return UpdateGroups<kBits>(formula, SingleReplica<2>(arrays), FloatForms{forms}, begin, end);
}

// Updates elements [begin, end), whose state is float32 and starts at element `first`.
template <size_t kStateCount, class Formula>
HWY_NOINLINE HWY_FLATTEN void UpdateVectors(const Formula formula, const UpdateArrays arrays,
                                            const UpdateForms forms, size_t first, size_t begin,
                                            size_t end) {
  constexpr std::make_index_sequence<kStateCount> kState;
  std::array<void*, kStateCount> state{};
  std::copy_n(arrays.state.begin(), kStateCount, state.begin());
  const size_t lanes = hn::Lanes(Floats());
  if (forms.half == HalfType::kBfloat16 && arrays.HasOneReplica()) {
    const SingleReplica<kStateCount> single(arrays);
    const Bfloat16Forms known{forms};
    for (; begin + lanes <= end; begin += lanes)
      ConvertVector(formula, single, known, WholeVector{begin}, state, WholeVector{begin - first},
                    kState);
  }
  for (; begin + lanes <= end; begin += lanes)
    ConvertVector(formula, arrays, forms, WholeVector{begin}, state, WholeVector{begin - first},
                  kState);
  if (begin == end) return;
  ConvertVector(formula, arrays, forms, PartVector{begin, end - begin}, state,
                PartVector{begin - first, end - begin}, kState);
}

// As UpdateVectors, for Adam with small moments. `begin` must start a group, and `end` end one or
// the arrays.
template <class Formula>
void UpdateSmallMoments(const Formula& formula, UpdateArrays arrays, const UpdateForms& forms,
                        size_t begin, size_t end) {
  begin = forms.moment_bits == 8 ? UpdateWholeGroups<8>(formula, arrays, forms, begin, end)
                                 : UpdateWholeGroups<16>(formula, arrays, forms, begin, end);
  if (begin == end) return;
  std::array<std::array<float, kMomentGroup>, 2> last{};
  const std::array<void*, 2> wide = {last[0].data(), last[1].data()};
  const absl::Span<void* const> packed = std::exchange(arrays.state, wide);
  const auto format = [&](size_t i) { return MomentFormat{forms.moment_bits, i == 0}; };
  const auto group = [&](size_t i) {
    return static_cast<uint8_t*>(packed[i]) + format(i).BytesFor(begin);
  };
  for (const size_t i : {0, 1}) UnpackMoments(format(i), group(i), end - begin, last[i].data());
  UpdateVectors<2>(formula, arrays, forms, begin, begin, end);
  for (const size_t i : {0, 1})
    PackMoments(format(i), last[i].data(), end - begin, forms.dithers[i] + begin * kDitherStride,
                group(i));
}

}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
