#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/core/tensor.h"

namespace aftermath {

// What one request may ask for.
struct Limits {
  int64_t request_bytes = int64_t{1} << 30;  // Decoded inputs, outputs and workspace.
  int64_t images = 65536;
  int64_t iou_tests = int64_t{1} << 32;
  int64_t samples = int64_t{1} << 34;
  int64_t center_tests = int64_t{1} << 34;  // Pixels times centres.
};

// One of the members of Limits.
enum class Limit : uint8_t { kRequestBytes, kImages, kIouTests, kSamples, kCenterTests };

// The member's name, from which each front end makes that of its own setting.
constexpr std::string_view Name(Limit limit) {
  constexpr std::array<std::string_view, 5> kNames = {"request_bytes", "images", "iou_tests", "samples",
                                                      "center_tests"};
  return kNames.at(static_cast<size_t>(limit));
}

// What a plan is made for.
struct Target {
  Device device = Device::kCpu;
  Limits limits;
  int threads = 1;  // The most CPU threads that may work on the request at once.
};

}  // namespace aftermath
