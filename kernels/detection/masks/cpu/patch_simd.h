// The CPU's vector loops over the cells under a strip.
#pragma once

#include <span>

#include "kernels/detection/masks/masks.h"

namespace aftermath::detection {

inline constexpr int kCpuStripColumns = 1024;

// Fills the patch of a strip of the mask `row`, and reports the cells that hold no logit or probability.
void LoadPatch(const Masks& masks, int row, const Strip& strip, float* cells);

// Fills the patch's signs, and `any_inside` with a word for each of its columns that is 0 if no cell there is inside.
// Returns whether any cell is.
bool PackSigns(const Strip& strip, const Patch& patch, uint32_t* signs, uint32_t* any_inside);

// The sum of Confidence over the strip's pixels. `extents` has one for each of its columns.
uint64_t SumConfidence(const Strip& strip, const Patch& patch, std::span<const ColumnExtent> extents);

}  // namespace aftermath::detection
