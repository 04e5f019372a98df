// The vector loops with which the CPU finds candidates.
#pragma once

#include <array>
#include <span>

#include "kernels/core/element.h"

namespace aftermath::detection {

using Positions = std::array<int, 4096>;

// The positions from `first` on whose values are not below `floor`. `size` is at most that of `room`.
std::span<const int> FindNotBelow(AnyArray values, int first, int size, float floor, Positions& room);

// Whether all are so far from overflowing that any box made of them is finite.
bool AreFarFromOverflow(AnyArray values, int first, int size);

}  // namespace aftermath::detection
