#pragma once

#include "kernels/detect/head.h"

namespace aftermath::detect {

// Long enough for the prefetcher, and short enough that a passing anchor's classes are still in the cache.
inline constexpr int kAnchorsPerPass = 2048;

// Of `count` anchors from `first` on, writes the indices of those that may have a class whose value is not below the
// floor, and returns how many there are.
int FindPossibleAnchors(const Head& head, Anchor first, int count, int* indices);

}  // namespace aftermath::detect
