// The vector loops of panoptic_deeplab on the CPU.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/segmentation/panoptic_deeplab/deeplab.h"

namespace aftermath::panoptic_deeplab {

// The pixels that one call works on. A multiple of any vector's length.
inline constexpr uint32_t kBatchPixels = 512;

// The votes of the thing pixels in a tile, and the nearest centre so far of each.
struct Votes {
  uint32_t count = 0;
  std::array<float, kBatchPixels> y{};
  std::array<float, kBatchPixels> x{};
  std::array<float, kBatchPixels> distance{};
  std::array<int32_t, kBatchPixels> instance{};
};

// Assigns `instance` to each vote that is strictly nearer to `center` than to its nearest so far.
void UpdateNearest(Point center, int32_t instance, Votes& votes);

// For `count` pixels from position `start`, at most kBatchPixels: the largest of `planes.channels` values, and the
// first channel that has it. Returns false if any value is NaN.
bool FindLargest(const Planes& planes, int64_t start, uint32_t count, float* largest, int32_t* channels);

}  // namespace aftermath::panoptic_deeplab
