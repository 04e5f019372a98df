// The steps that turn Panoptic-DeepLab's heads into the class and instance maps that the merge takes: the classes from
// logits, the centres from the heat, and each thing pixel's nearest centre.
#pragma once

#include <cstdint>

#include "kernels/segmentation/panoptic/merge.h"
#include "kernels/segmentation/panoptic_deeplab/peaks.h"
#include "kernels/segmentation/panoptic_deeplab/votes.h"

namespace aftermath::panoptic_deeplab {

using panoptic::Capacity;
using panoptic::FaultKind;

// A float tensor with channels, first or last.
struct Planes {
  AnyArray values;
  uint32_t channels;
  uint32_t pixel_stride;
  uint32_t channel_stride;

  // The position of channel 0 of a pixel.
  [[nodiscard]] AFTERMATH_HD int64_t Start(const Maps& maps, uint32_t image, uint32_t pixel) const {
    return int64_t{image} * maps.image_pixels() * channels + int64_t{pixel} * pixel_stride;
  }
};

// How many peaks one GPU block selects the hottest from. A much longer list is first reduced chunk by chunk.
AFTERMATH_HD constexpr int64_t ChunkOfPeaks(uint32_t max_centers) {
  return Max<int64_t>(16384, int64_t{8} * max_centers);
}

struct Deeplab {
  // A test is one pixel's distance to one centre. The GPU does this many, a few milliseconds' worth, before the host
  // looks at the deadline.
  static constexpr int64_t kTestsPerRound = int64_t{1} << 33;

  Maps maps;
  Planes logits;  // No values if the request has labels.
  AnyArray heat;
  Planes offsets;
  Report* report;

  uint16_t* best_classes;  // From the logits.
  AnyArray classes;        // `best_classes`, or the request's labels.
  int32_t* instances;      // Each thing pixel's centre, from 1; otherwise 0.

  Cells cells;
  uint32_t max_centers;
  uint32_t peak_capacity;
  uint32_t center_capacity;
  int64_t max_tests;
  int rounds;
  uint32_t few_centers;  // Up to this many are all tried, with no search among their rows.

  Word64* tests;            // Pixels times centres, summed over the batch.
  uint32_t* peak_counts;    // [images]
  PeakKey* peaks;           // [images, peak_capacity], in no order.
  PeakKey* selected_peaks;  // The GPU's scratch for the peaks that each chunk keeps.
  uint32_t* center_counts;
  uint32_t* center_positions;  // [images, center_capacity], as are the next two.
  Point* centers;
  float* center_scores;  // Null unless segments are wanted.
  panoptic::ThingSet things;

  // Adds an image to the batch's work. Returns how many centres it has, or 0 if the request cannot go on as planned.
  [[nodiscard]] AFTERMATH_HD uint32_t AdmitCenters(uint32_t peak_count) const {
    const uint32_t count = Min(peak_count, max_centers);
    const auto total = static_cast<int64_t>(Atomic::Add(*tests, Word64{count} * maps.image_pixels()));
    if (total > max_tests) {
      report->Fail(FaultKind::kTooMuchWork, 0);
      return 0;
    }
    if (peak_count <= peak_capacity) return count;
    report->RequestCapacity(Capacity::kPeaks, peak_count);
    return 0;
  }

  AFTERMATH_HD void SetCenter(uint32_t image, uint32_t index, uint32_t position) const {
    const size_t place = size_t{image} * center_capacity + index;
    const uint32_t y = position / maps.width;
    centers[place] = {static_cast<float>(y), static_cast<float>(position - y * maps.width)};
    if (center_scores != nullptr) center_scores[place] = heat.Float(image * maps.image_pixels() + position);
  }

  // `start` is the position of the offset's dy.
  AFTERMATH_HD void CheckVote(Point vote, int64_t start) const {
    if (!IsNan(vote.y) && !IsNan(vote.x)) return;
    report->Fail(FaultKind::kNanOffset, IsNan(vote.y) ? start : start + offsets.channel_stride);
  }
};

// Fills `best_classes` and `instances`.
void GroupOnCpu(const Deeplab& deeplab, const CpuContext& context);

void EnqueueBestClasses(const Deeplab& deeplab, const CudaContext& context);
void EnqueueCenters(const Deeplab& deeplab, const CudaContext& context);
void EnqueueGrouping(const Deeplab& deeplab, int round, const CudaContext& context);

}  // namespace aftermath::panoptic_deeplab
