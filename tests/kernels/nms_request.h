#pragma once

#include <numeric>
#include <vector>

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

}  // namespace aftermath::test
