// Loading any float type into Highway's float lanes. Included once for each target, after hwy/highway.h.
#if defined(AFTERMATH_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef AFTERMATH_LANES_INL_H
#undef AFTERMATH_LANES_INL_H
#else
#define AFTERMATH_LANES_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/core/element.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class D, class T>
HWY_INLINE hn::Vec<D> LoadFloats(D d, const T* values) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, values);
  } else {
    using Narrow = std::conditional_t<std::is_same_v<T, Fp16>, hwy::float16_t, hwy::bfloat16_t>;
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Narrow, D>(), reinterpret_cast<const Narrow*>(values)));
  }
}

// Lane i is bit i. For at most 64 lanes.
template <class D>
HWY_INLINE uint64_t BitsOf(D d, hn::Mask<D> mask) {
  uint64_t bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

}  // namespace aftermath::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
