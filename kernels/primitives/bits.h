// Bit scans and binary searches, for code that both devices run.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace aftermath {

// The index of the lowest or highest set bit. `bits` must not be zero.
template <class Bits>
AFTERMATH_HD int LowestBit(Bits bits) {
#ifdef __CUDA_ARCH__
  return (sizeof(Bits) > sizeof(int) ? __ffsll(static_cast<long long>(bits)) : __ffs(static_cast<int>(bits))) - 1;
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

// How many of the first `size` items satisfy `before`, which holds for a prefix of them.
template <class Index, class Before>
AFTERMATH_HD Index PartitionPoint(Index size, Before before) {
  Index low = 0;
  while (low < size) {
    const Index middle = low + (size - low) / 2;
    if (before(middle)) {
      low = middle + 1;
    } else {
      size = middle;
    }
  }
  return low;
}

// How many of `count` ascending values are below `value`.
template <class T>
AFTERMATH_HD uint32_t CountBelow(const T* sorted, uint32_t count, T value) {
  return PartitionPoint(count, [&](uint32_t i) { return sorted[i] < value; });
}

}  // namespace aftermath
