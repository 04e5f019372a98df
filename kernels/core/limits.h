#pragma once

#include <cstdint>

#include "kernels/core/tensor.h"

namespace aftermath {

// What one request may ask for. Each comment names the server flag, which the error message names too.
struct Limits {
  int64_t request_bytes = int64_t{1} << 30;  // --max-request-bytes: decoded inputs, outputs and workspace.
  int64_t images = 65536;                    // --max-images
  int64_t iou_tests = int64_t{1} << 32;      // --max-iou-tests
  int64_t samples = int64_t{1} << 34;        // --max-samples
  int64_t center_tests = int64_t{1} << 34;   // --max-center-tests: pixels times centres.
};

// What a plan is made for.
struct Target {
  Device device = Device::kCpu;
  Limits limits;
  int threads = 1;  // The most CPU threads that may work on the request at once.
};

}  // namespace aftermath
