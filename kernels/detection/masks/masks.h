// The masks of finished detections as COCO run-length counts: one request as both back ends see it.
#pragma once

#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/report.h"
#include "kernels/detection/masks/trace.h"

namespace aftermath {
class CpuContext;
}

namespace aftermath::detection {

// Numbered after those of suppression.
enum class MaskFault : uint8_t { kImageTooLarge = 100, kTooMuchWork };
inline constexpr int kMaskRunCapacity = 3;
inline constexpr int kMaskRowCounter = 1;

struct Masks {
  // Room for runs brings room for strips with it.
  static constexpr int64_t kRunsPerStrip = 16;

  AnyArray prototypes;  // [images, channels, height, width]
  int images;
  int channels;
  int height;
  int width;
  BatchPlacement placement;
  int64_t most_samples;

  const int* counts;  // Detections in each image.
  const AxisBox* boxes;
  const float* coefficients;  // [detections, channels]

  int32_t* run_counts;
  int32_t* runs;
  int64_t run_capacity;
  Report* report;

  int64_t most_prefetched_bytes;
  uint32_t stored_flips;

  // The GPU's scratch.
  uint32_t* image_ends;
  MaskShape* shapes;
  uint32_t* strip_ends;
  unsigned long long* strip_summaries;
  struct Progress {
    uint32_t detections;
    uint32_t strips;
    uint32_t taken;
  }* progress;

  // A run's length is INT32, which bounds an image's pixels.
  [[nodiscard]] AFTERMATH_HD bool CheckImage(int image) const {
    const ImagePlacement where = placement.Of(image);
    if (int64_t{where.x.size} * where.y.size <= INT32_MAX) return true;
    report->Fail(MaskFault::kImageTooLarge, image);
    return false;
  }

  [[nodiscard]] AFTERMATH_HD MaskShape ShapeOf(int image, int64_t detection) const {
    const ImagePlacement where = placement.Of(image);
    const AxisBox box = boxes[detection];
    return {image, MaskAxis::Of(where.x, width, box.x1, box.x2), MaskAxis::Of(where.y, height, box.y1, box.y2)};
  }

  // The prototype values that a mask weighs, and the sums that its columns sample.
  [[nodiscard]] AFTERMATH_HD int64_t Samples(const MaskShape& shape) const {
    if (shape.empty()) return 0;
    const int64_t columns = shape.x.end - shape.x.begin;
    const int64_t cells = shape.x.CellAfter(shape.x.end - 1) - shape.x.CellBefore(shape.x.begin) + 1;
    return shape.patch_rows() * ((Min(cells, 2 * columns) + int64_t{2} * shape.strips()) * channels + columns);
  }

  template <class T>
  [[nodiscard]] AFTERMATH_HD const T* PrototypesOf(int image) const {
    return prototypes.As<T>() + int64_t{image} * channels * height * width;
  }
};

// Both follow suppression. On the GPU they do nothing if it has stopped, or goes on after `round`.
void TraceMasksOnCpu(const Masks& masks, const CpuContext& context);
void EnqueueMasks(const Masks& masks, int round, const CudaContext& context);

}  // namespace aftermath::detection
