// Bit scans, a search and a loop hint, for code that both devices run.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace aftermath {

// Neither takes zero.
AFTERMATH_HD int LowestBit(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return __ffsll(static_cast<long long>(bits)) - 1;
#else
  return __builtin_ctzll(bits);
#endif
}

AFTERMATH_HD int HighestBit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return 31 - __clz(static_cast<int>(bits));
#else
  return 31 - __builtin_clz(bits);
#endif
}

// How many of `count` ascending values are below `value`.
template <class T>
AFTERMATH_HD uint32_t CountBelow(const T* sorted, uint32_t count, T value) {
  uint32_t low = 0;
  while (low < count) {
    const uint32_t middle = (low + count) / 2;
    if (sorted[middle] < value) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

}  // namespace aftermath
