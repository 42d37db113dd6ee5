#include "cc/kernels/activations.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/activations.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> kFloats;
using Floats = hn::Vec<decltype(kFloats)>;

HWY_INLINE Floats All(float value) { return hn::Set(kFloats, value); }

// Calls `body(load, store)` for each vector. In the last, `load` fills up with its second
// argument. So an element's bits do not depend on where it lies.
template <class Body>
HWY_INLINE void ForEachPadded(size_t size, Body body) {
  size_t at = 0;
  for (; at + hn::Lanes(kFloats) <= size; at += hn::Lanes(kFloats)) {
    body([&](const float* from, float /*fill*/ = 0)
             HWY_ATTR { return hn::LoadU(kFloats, from + at); },
         [&](Floats values, float* to) HWY_ATTR { hn::StoreU(values, kFloats, to + at); });
  }
  if (at == size) return;
  body([&](const float* from, float fill = 0)
           HWY_ATTR { return hn::LoadNOr(All(fill), kFloats, from + at, size - at); },
       [&](Floats values, float* to) HWY_ATTR { hn::StoreN(values, kFloats, to + at, size - at); });
}

// The coefficients start with the constant.
template <class... Floating>
HWY_INLINE Floats Polynomial(Floats x, float first, Floating... others) {
  if constexpr (sizeof...(others) == 0) {
    return All(first);
  } else {
    return hn::MulAdd(Polynomial(x, others...), x, All(first));
  }
}

// e^x for x <= 0. It gives 0 before the numbers turn denormal, since products of those are slow.
HWY_INLINE Floats Decay(Floats x) {
  // Adding this rounds to a whole number, which the lowest bits then hold with the exponent's bias.
  const Floats shifter = All(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, All(M_LOG2E), shifter);
  const Floats doublings = hn::Sub(shifted, shifter);
  const Floats rest = hn::NegMulAdd(doublings, All(M_LN2 - 0.693359375),
                                    hn::NegMulAdd(doublings, All(0.693359375F), x));
  const auto power =
      hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<decltype(kFloats)>(), shifted));
  const Floats series =
      Polynomial(rest, 1, 1.0F, 1 / 2.0F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F);
  return hn::IfThenZeroElse(hn::Lt(x, All(-60)), hn::Mul(series, hn::BitCast(kFloats, power)));
}

struct Normal {
  Floats bell;
  Floats integral;
};

// Formula 26.2.17 of Abramowitz and Stegun, whose error is below 7.5e-8.
HWY_INLINE Normal NormalAt(Floats x) {
  const Floats bell = hn::Mul(Decay(hn::Mul(hn::Mul(x, x), All(-0.5))), All(0.3989422804F));
  const Floats t = hn::Div(All(1), hn::MulAdd(hn::Abs(x), All(0.2316419F), All(1)));
  const Floats tail = hn::Mul(
      hn::Mul(bell, t),
      Polynomial(t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F));
  return {bell, hn::IfNegativeThenElse(x, tail, hn::Sub(All(1), tail))};
}

void GeluHere(const float* x, size_t size, float* out) {
  ForEachPadded(size, [=](auto load, auto store)
                          HWY_ATTR { store(hn::Mul(load(x), NormalAt(load(x)).integral), out); });
}

void GeluGradientHere(const float* gradient, const float* x, size_t size, float* out) {
  ForEachPadded(size, [=](auto load, auto store) HWY_ATTR {
    const Normal normal = NormalAt(load(x));
    store(hn::Mul(load(gradient), hn::MulAdd(load(x), normal.bell, normal.integral)), out);
  });
}

void SoftmaxHere(float* scores, float scale, const float* mask, size_t size) {
  ForEachPadded(size, [=](auto load, auto store) HWY_ATTR {
    store(hn::MulAdd(load(scores), All(scale), mask != nullptr ? load(mask) : All(0)), scores);
  });
  Floats most = All(hwy::LowestValue<float>());
  ForEachPadded(size, [&](auto load, auto /*store*/)
                          HWY_ATTR { most = hn::Max(most, load(scores, -INFINITY)); });
  most = hn::MaxOfLanes(kFloats, most);
  Floats sums = All(0);
  ForEachPadded(size, [&](auto load, auto store) HWY_ATTR {
    const Floats share = Decay(hn::Sub(load(scores, -INFINITY), most));
    sums = hn::Add(sums, share);
    store(share, scores);
  });
  const float sum = hn::ReduceSum(kFloats, sums);
  const Floats factor = All(sum == 0 ? 0 : 1 / sum);
  ForEachPadded(
      size, [=](auto load, auto store) HWY_ATTR { store(hn::Mul(load(scores), factor), scores); });
}

void SoftmaxGradientHere(const float* shares, const float* kept, float scale, size_t size,
                         float* gradient) {
  Floats sums = All(0);
  ForEachPadded(size, [&](auto load, auto /*store*/)
                          HWY_ATTR { sums = hn::MulAdd(load(kept), load(gradient), sums); });
  const Floats mean = hn::SumOfLanes(kFloats, sums);
  ForEachPadded(size, [=](auto load, auto store) HWY_ATTR {
    const Floats own = hn::Mul(load(kept), load(gradient));
    store(hn::Mul(hn::NegMulAdd(load(shares), mean, own), All(scale)), gradient);
  });
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(GeluHere);
HWY_EXPORT(GeluGradientHere);
HWY_EXPORT(SoftmaxHere);
HWY_EXPORT(SoftmaxGradientHere);

void Gelu(const float* x, size_t size, float* out) { HWY_DYNAMIC_DISPATCH(GeluHere)(x, size, out); }

void GeluGradient(const float* gradient, const float* x, size_t size, float* out) {
  HWY_DYNAMIC_DISPATCH(GeluGradientHere)(gradient, x, size, out);
}

void Softmax(float* scores, float scale, const float* mask, size_t size) {
  HWY_DYNAMIC_DISPATCH(SoftmaxHere)(scores, scale, mask, size);
}

void SoftmaxGradient(const float* shares, const float* kept, float scale, size_t size,
                     float* gradient) {
  HWY_DYNAMIC_DISPATCH(SoftmaxGradientHere)(shares, kept, scale, size, gradient);
}

}  // namespace gradwire
#endif
