// The largest of some values and its index. The lowest index wins a tie, on both devices.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"

namespace aftermath {

struct ArgMax {
  float value = -INFINITY;
  int index = 0;
  bool saw_nan = false;  // `value` and `index` then mean nothing.

  // Call it with ascending indices.
  AFTERMATH_HD void See(float other, int other_index) {
    saw_nan |= other != other;  // NOLINT(misc-redundant-expression): one instruction on both devices.
    if (other > value) {
      value = other;
      index = other_index;
    }
  }

  // The largest of several packed results is their combined result, so threads can merge theirs with atomicMax. It is
  // never zero.
  [[nodiscard]] AFTERMATH_HD unsigned long long Pack() const {
    return saw_nan ? ~0ULL : static_cast<unsigned long long>(OrderedBits(value)) << 32 | ~static_cast<uint32_t>(index);
  }

  static AFTERMATH_HD ArgMax Unpack(unsigned long long packed) {
    return {FromOrderedBits(static_cast<uint32_t>(packed >> 32)), static_cast<int>(~packed), packed == ~0ULL};
  }
};

#ifdef __CUDACC__
// Combines packed results within each aligned group of `lanes` lanes, a power of two. The whole warp calls it.
__device__ __forceinline__ unsigned long long MergeAcrossLanes(unsigned long long packed, int lanes) {
  for (int distance = 1; distance < lanes; distance *= 2) packed = Max(packed, __shfl_xor_sync(~0U, packed, distance));
  return packed;
}
#endif

}  // namespace aftermath
