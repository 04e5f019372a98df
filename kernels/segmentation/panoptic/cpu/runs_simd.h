// The vector loops of the CPU merge. Each works on one chunk: `count` pixels from `first`.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/segmentation/panoptic/merge.h"

namespace aftermath::panoptic {

inline constexpr uint32_t kChunkPixels = Merge::kChunkPixels;

struct Runs {
  uint32_t count;
  std::array<uint16_t, kChunkPixels + 1> offsets;  // Where each starts in the chunk, and where the last ends.
  std::array<PairKey, kChunkPixels> keys;
};

// Lists the chunk's runs, marks their starts in Merge::run_starts, and reports faulty pixels.
void FindRuns(const Merge& merge, uint32_t first, uint32_t count, Runs& runs);

// The slot at which the search for each of an image's pairs starts.
void FindHomeSlots(const Tables& tables, uint32_t image, std::span<const PairKey> keys, uint32_t* homes);

// Replaces the runs' region slots, which lie at the front of the chunk's output, with the labels of all its pixels.
void FillRuns(const Merge& merge, uint32_t first, uint32_t count);

}  // namespace aftermath::panoptic
