// The CPU's vector loops over the cells under a strip.
#pragma once

#include <span>

#include "kernels/detection/masks/masks.h"

namespace aftermath::detection {

// SampleColumns reads whole vectors, which may end this far past a patch.
inline constexpr int kCellsReadPastPatch = 2 * SampledPatch::kColumns;

inline constexpr int kCpuStripColumns = 1024;

// A patch is wide enough that its rows are several cache lines, however tall the map.
inline int CpuPatchCells(int map_height) { return Max(64 * map_height, 16384); }

// Fills the patch of a strip of the mask `row`, and reports the cells that hold no logit or probability.
void LoadPatch(const Masks& masks, int row, const Strip& strip, float* cells);

// Fills the patch's signs, and `any_inside` with a word for each of its columns that is 0 if no cell there is inside.
// Returns whether any cell is.
bool PackSigns(const Strip& strip, const Patch& patch, uint32_t* signs, uint32_t* any_inside);

// How many of the patch's cells differ in sign from the cell above, roughly.
int CountSignChanges(const Strip& strip, const Patch& patch);

// Works out the tables of a SampledPatch for the columns from `first_column` on.
void SampleColumns(const Strip& strip, const Patch& patch, int first_column, uint32_t* sample_signs, int* rows_past);

// The sum of Confidence over the strip's pixels. `extents` has one for each of its columns.
uint64_t SumConfidence(const Strip& strip, const Patch& patch, std::span<const ColumnExtent> extents);

}  // namespace aftermath::detection
