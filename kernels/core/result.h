#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/core/tensor.h"

namespace aftermath {

struct LabelRun {
  int64_t end;  // One past its last element.
  int64_t value;
};

// An output in host memory. It has no data if it went to a destination, or came as runs.
struct Result : TensorView {
  std::string_view name;
  bool label_map = false;
  std::span<const LabelRun> runs{};
};

}  // namespace aftermath
