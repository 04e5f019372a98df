// The vector loops with which the CPU reads a head.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/detection/heads/head.h"

namespace aftermath::detection {

// Long enough for the prefetcher, and short enough that the anchors' bests stay in L1.
inline constexpr int kAnchorsPerPass = 2048;

// Best::value and Best::label for each anchor of a pass. The value is NaN if any was.
struct alignas(64) Bests {
  std::array<float, kAnchorsPerPass> values;
  std::array<int, kAnchorsPerPass> labels;
};

// For `count` anchors from `first` on. Of one whose values are all below the head's floor, it may say only that.
void FindBests(const Head& head, Anchor first, int count, Bests& bests);

// Among the classes of a softmax.
Best FindBestLogit(const Head& head, Anchor anchor);

// The sum in fixed point of the softmax terms of an anchor's logits, none of which is NaN or above `highest`.
uint64_t SumSoftmaxTerms(const Head& head, Anchor anchor, float highest);

}  // namespace aftermath::detection
