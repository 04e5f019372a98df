// The steps that turn Panoptic-DeepLab's heads into the class and instance maps that the merge takes: the classes from
// logits, the centres from the heat, and each thing pixel's nearest centre.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/segmentation/panoptic_deeplab/peaks.h"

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

struct alignas(8) Point {
  float y;
  float x;
};

AFTERMATH_HD Point Vote(uint32_t y, uint32_t x, float dy, float dx) {
  return {static_cast<float>(y) + dy, static_cast<float>(x) + dx};
}

AFTERMATH_HD float SquaredLength(float y, float x) { return y * y + x * x; }

// One instruction on either device. The sign of a zero does not matter here.
#ifdef __CUDA_ARCH__
AFTERMATH_HD float Lesser(float a, float b) { return fminf(a, b); }
AFTERMATH_HD float Greater(float a, float b) { return fmaxf(a, b); }
#else
AFTERMATH_HD float Lesser(float a, float b) { return Min(a, b); }
AFTERMATH_HD float Greater(float a, float b) { return Max(a, b); }
#endif

// VoteBox::Around returns this many centres.
inline constexpr uint32_t kSampledCenters = 256;

// Indices of centres.
struct Range {
  uint32_t begin;
  uint32_t end;
};

// The box around the points that some pixels vote for. Rounding keeps order, so these bound the very distances that
// FP32 gives. A centre whose least distance exceeds another's greatest is nearest to none of the pixels, nor tied.
struct VoteBox {
  Point low{INFINITY, INFINITY};
  Point high{-INFINITY, -INFINITY};

  AFTERMATH_HD void Include(Point vote) {
    low = {Lesser(low.y, vote.y), Lesser(low.x, vote.x)};
    high = {Greater(high.y, vote.y), Greater(high.x, vote.x)};
  }

  [[nodiscard]] AFTERMATH_HD float MinDistance(Point center) const {
    return SquaredLength(Greater(Greater(low.y - center.y, center.y - high.y), 0.0F),
                         Greater(Greater(low.x - center.x, center.x - high.x), 0.0F));
  }

  [[nodiscard]] AFTERMATH_HD float MaxDistance(Point center) const {
    return SquaredLength(Greater(center.y - low.y, high.y - center.y), Greater(center.x - low.x, high.x - center.x));
  }

  // Centres lie in row-major order, so a few around the box's rows give a good bound on the greatest distance...
  [[nodiscard]] AFTERMATH_HD Range Around(const Point* centers, uint32_t count) const {
    const uint32_t middle =
        PartitionPoint(count, [&](uint32_t i) { return centers[i].y - low.y < high.y - centers[i].y; });
    return {middle - Min(middle, kSampledCenters / 2), Min(middle + kSampledCenters / 2, count)};
  }

  // ...and those whose rows alone do not put them past a bound lie together.
  [[nodiscard]] AFTERMATH_HD Range Within(const Point* centers, uint32_t count, float bound) const {
    const auto past = [&](float gap) { return gap > 0 && gap * gap > bound; };
    return {PartitionPoint(count, [&](uint32_t i) { return past(low.y - centers[i].y); }),
            PartitionPoint(count, [&](uint32_t i) { return !past(centers[i].y - high.y); })};
  }
};

// A GPU block picks the hottest peaks out of a chunk; a longer list is selected a chunk at a time first.
AFTERMATH_HD constexpr int64_t ChunkOfPeaks(uint32_t max_centers) {
  return Max<int64_t>(16384, int64_t{8} * max_centers);
}

struct Deeplab {
  // Pixels times centres that the GPU may test before the host looks at the deadline: a few milliseconds' worth.
  static constexpr int64_t kTestsPerRound = int64_t{1} << 33;

  Maps maps;
  Planes logits;  // No values if the request has labels.
  AnyArray heat;
  Planes offsets;
  Report* report;

  uint16_t* best_classes;  // From the logits.
  AnyArray classes;        // Those, or the request's labels.
  int32_t* instances;      // Each thing pixel's centre, from 1; otherwise 0.

  Cells cells;
  uint32_t max_centers;
  uint32_t peak_capacity;
  uint32_t center_capacity;
  int64_t max_tests;
  int rounds;
  uint32_t few_centers;  // Up to this many are all tried, with no search among their rows.

  Word64* tests;            // Of the whole batch.
  uint32_t* peak_counts;    // [images]
  PeakKey* peaks;           // [images, peak_capacity], in no order.
  PeakKey* selected_peaks;  // For the GPU.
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
