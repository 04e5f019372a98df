// Suppression as its definition reads, sharing no code with the kernels but their exponential.
#pragma once

#include <array>
#include <optional>
#include <ostream>
#include <vector>

#include "tests/support/tensor.h"

namespace aftermath::test {

struct Detection {
  std::array<float, 4> box;  // Two opposite corners.
  float score;
  int64_t label;
  int64_t index;

  bool operator==(const Detection&) const = default;
};

using Detections = std::vector<Detection>;

std::ostream& operator<<(std::ostream& out, const Detection& detection);

// What the request's `parameters` make of one image's scored boxes.
Detections PlainNms(const Detections& offered, const Parameters& parameters);

// The outputs of `nms` or `detect`, image by image.
std::vector<Detections> ByImage(const Tensors& outputs);

}  // namespace aftermath::test
