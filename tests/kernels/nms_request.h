#pragma once

#include <numeric>
#include <vector>

#include "kernels/core/tuning.h"
#include "tests/support/tensor.h"

namespace aftermath::test {

// One image's boxes in descending score.
inline Request Boxes(const std::vector<float>& values, Parameters parameters = {}, int width = 4) {
  const int64_t count = std::ssize(values) / width;
  std::vector<float> scores(count);
  std::iota(scores.rbegin(), scores.rend(), 1);
  parameters.emplace("iou_threshold", 0.5);
  return {"nms", {{"boxes", Floats({count, width}, values)}, {"scores", Floats({count}, scores)}}, parameters};
}

// While it lives, uncapped suppression and Soft-NMS go through a spatial index however few the boxes.
struct AlwaysIndexed {
  TuningOverride cpu_at_once{"detection_cpu_tests_before_index", 0};
  TuningOverride cpu_however_dense{"detection_cpu_touching_samples", 1 << 20};
  TuningOverride gpu_few{"detection_small_image_candidates", 0};
  TuningOverride gpu_many{"detection_lazy_sort_candidates", 0};
  TuningOverride gpu_soft{"detection_soft_block_candidates", 0};
};

}  // namespace aftermath::test
