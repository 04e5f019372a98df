// For each operator, requests that take about as long as the default limits allow.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/support/tensor.h"

namespace aftermath::test {

struct HeavyRequest {
  std::string op;
  std::string work;
  std::function<Request()> make;

  [[nodiscard]] std::string name() const { return op + ", " + work; }
};

std::vector<HeavyRequest> HeavyRequests();

// For nms or merge_boxes: boxes of one centre and area, so that every pair is near, and hardly any overlaps enough.
Request Concentric(const std::string& op, int64_t boxes, const Parameters& parameters = {});

// Maps of one cell each, under the widest blur.
Request MostBlurs(int64_t keypoints);

}  // namespace aftermath::test
