// The vector loops with which the CPU finds candidates.
#pragma once

#include <array>
#include <span>

#include "kernels/core/element.h"

namespace aftermath::detection {

using Positions = std::array<int, 4096>;

// Of `size` values from `first` on, the positions of those that are below `lowest`, not below `end`, or NaN. `lowest`
// is not positive, and `size` is at most that of `storage`.
std::span<const int> FindOutside(AnyArray values, int first, int size, float lowest, float end, Positions& storage);

// Whether all are so far from overflowing that any box made of them is finite.
bool AreFarFromOverflow(AnyArray values, int first, int size);

}  // namespace aftermath::detection
