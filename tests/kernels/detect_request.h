// Small `detect` requests, written anchor by anchor.
#pragma once

#include <string>
#include <vector>

#include "tests/support/tensor.h"

namespace aftermath::test {

using Rows = std::vector<std::vector<float>>;

// A batch of equally many rows, one for each anchor.
inline Tensor Head(const Rows& rows, bool channels_last, int64_t images = 1, DType dtype = DType::kFp32) {
  const int64_t anchors = std::ssize(rows) / images;
  const int64_t channels = std::ssize(rows.front());
  std::vector<float> values(rows.size() * channels);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t swapped = (row / anchors * channels + channel) * anchors + row % anchors;
      values[channels_last ? row * channels + channel : swapped] = rows[row][channel];
    }
  }
  return Floats(channels_last ? Shape{images, anchors, channels} : Shape{images, channels, anchors}, values, dtype);
}

inline Request Call(const std::string& layout, int64_t classes, const Rows& rows, Parameters parameters = {}) {
  parameters.insert({{"layout", layout}, {"num_classes", classes}});
  return {"detect", {{"head", Head(rows, layout != "YOLOV8")}}, parameters};
}

}  // namespace aftermath::test
