// What the CPU's vector loops share. Included once for each target, after hwy/highway.h.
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

inline constexpr int kCacheLineBytes = 64;

// Widen of element.h, on vectors.
template <class D, class T>
HWY_INLINE hn::Vec<D> LoadFloats(D d, const T* values) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, values);
  } else {
    using Narrow = std::conditional_t<std::is_same_v<T, Fp16>, hwy::float16_t, hwy::bfloat16_t>;
    const auto wide = hn::PromoteTo(d, hn::LoadU(hn::Rebind<Narrow, D>(), reinterpret_cast<const Narrow*>(values)));
    constexpr bool kHasF16c = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
    if constexpr (std::is_same_v<T, Bf16> || kHasF16c) return wide;
    // Without the instruction, Highway turns infinities and NaNs into numbers from 2^16 up.
    return hn::Or(wide, hn::IfThenElseZero(hn::Ge(hn::Abs(wide), hn::Set(d, 0x1p16F)), hn::Inf(d)));
  }
}

HWY_INLINE void Prefetch(const void* at, size_t bytes_ahead) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the array, which a prefetch allows.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + bytes_ahead));
}

// For a long scan. The hardware's own prefetching stops at the end of each page.
HWY_INLINE void PrefetchAhead(const void* at) { Prefetch(at, 8192); }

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
