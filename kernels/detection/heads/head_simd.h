// The vector loops with which the CPU reads a head.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/detection/heads/head.h"

namespace aftermath::detection {

// Long enough for the hardware prefetcher, and short enough that BestClasses stays in L1.
inline constexpr int kAnchorsPerPass = 2048;

// The best class of each anchor of a pass. Its value is NaN if any of the anchor's values is invalid.
struct alignas(64) BestClasses {
  std::array<float, kAnchorsPerPass> values;
  std::array<int, kAnchorsPerPass> labels;
};

// For `count` anchors from `first` on. An anchor that cannot pass may get any value below Head::min_value.
void FindBestClasses(const Head& head, Anchor first, int count, BestClasses& best);

// Among the classes of a softmax, which leave out "no object".
ArgMax FindBestLogit(const Head& head, Anchor anchor);

// The sum in fixed point of the softmax terms of an anchor's logits, none of which is NaN or above `highest`.
uint64_t SumSoftmaxTerms(const Head& head, Anchor anchor, float highest);

}  // namespace aftermath::detection
