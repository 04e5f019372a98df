// The vector loops of the CPU merge. Each works on one stretch of at most 64 x 64 pixels, with a bit for each pixel.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"

namespace aftermath::panoptic {

inline constexpr uint32_t kWordPixels = 64;
inline constexpr uint32_t kLabelPadding = 8;

// Sets the bit of each pixel, after `first`, that differs from the one before it. Looks only at the words of `starts`
// whose bit is set in `wanted_words`.
void MarkChanges(const AnyArray& map, uint32_t first, uint32_t count, uint64_t wanted_words, uint64_t* starts);

// Gives each run that `starts` marks its label. Bit 0 is set. Reads up to kLabelPadding labels past the last.
void FillRuns(const uint64_t* starts, const int32_t* labels, uint32_t count, int32_t* pixels);

}  // namespace aftermath::panoptic
