// The functions of resampling.h and float_exp.h on the CPU's vectors, with the same bits. Included once for each
// target, after hwy/highway.h.
#if defined(AFTERMATH_RESAMPLING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef AFTERMATH_RESAMPLING_INL_H
#undef AFTERMATH_RESAMPLING_INL_H
#else
#define AFTERMATH_RESAMPLING_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/primitives/float_exp.h"
#include "kernels/primitives/lanes-inl.h"
#include "kernels/primitives/resampling.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::HWY_NAMESPACE {

template <class D>
HWY_INLINE hn::Vec<D> SaturateLanes(D d, hn::Vec<D> cells) {
  return hn::Clamp(cells, hn::Set(d, -kLargestCell), hn::Set(d, kLargestCell));
}

template <class D>
HWY_INLINE hn::Vec<D> MixLanes(D d, hn::Vec<D> at_cell, hn::Vec<D> at_next, hn::Vec<D> fraction) {
  return hn::Add(hn::Mul(hn::Sub(hn::Set(d, 1), fraction), at_cell), hn::Mul(fraction, at_next));
}

// For saturated cells, where nothing needs to stand for -infinity.
template <class D>
HWY_INLINE hn::Vec<D> SurelyBelowLanes(D d, hn::Vec<D> least) {
  return hn::Sub(least, hn::Add(hn::Mul(hn::Abs(least), hn::Set(d, kRelativeMargin)), hn::Set(d, kAbsoluteMargin)));
}

template <class D>
HWY_INLINE hn::Vec<D> FloatExpLanes(D d, hn::Vec<D> values) {
  const hn::RebindToUnsigned<D> du;
  const auto rounder = hn::Set(d, float_exp::kRounder);
  const auto x = hn::Clamp(values, hn::Set(d, -float_exp::kReach), hn::Set(d, float_exp::kReach));
  const auto rounded = hn::Add(hn::Mul(x, hn::Set(d, std::numbers::log2e_v<float>)), rounder);
  const auto twos = hn::Sub(rounded, rounder);
  const auto rest = hn::Sub(hn::Sub(x, hn::Mul(twos, hn::Set(d, float_exp::kLn2High))),
                            hn::Mul(twos, hn::Set(d, float_exp::kLn2Low)));
  auto series = hn::Set(d, float_exp::Coefficient(float_exp::kDegree));
  HWY_UNROLL(8)
  for (int power = float_exp::kDegree - 1; power >= 0; --power) {
    series = hn::Add(hn::Mul(series, rest), hn::Set(d, float_exp::Coefficient(power)));
  }
  const auto exponent = hn::ShiftLeft<float_exp::kMantissaBits>(hn::BitCast(du, rounded));
  return hn::BitCast(d, hn::Add(hn::BitCast(du, series), exponent));
}

template <class D>
HWY_INLINE hn::Vec<D> OneOverSigmoidLanes(D d, hn::Vec<D> logits) {
  return hn::Add(hn::Set(d, 1), FloatExpLanes(d, hn::Neg(logits)));
}

}  // namespace aftermath::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
