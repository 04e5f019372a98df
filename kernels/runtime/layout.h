// Where a plan's tensors lie in one block of memory.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/core/plan.h"

namespace aftermath {

// Whether the kernels can read an input where it lies.
bool IsReadInPlace(const Input& input, Device device);

// In this order: the inputs that have to be copied, the constants, the outputs and the workspace. Each starts on a
// 256-byte boundary.
struct Layout {
  Layout() = default;
  // An output with a pointer in `external`, which is empty or parallel to `outputs`, is written there and takes no
  // room. Throws if the request needs more memory than its limit.
  Layout(const Plan& plan, std::span<const Output> outputs, std::span<void* const> external);

  // For a block that starts at `base`. The report is left to the caller.
  [[nodiscard]] Buffers Bind(const Plan& plan, std::span<const Output> outputs, std::span<void* const> external,
                             std::byte* base) const;

  std::vector<size_t> input_offsets;
  std::vector<size_t> output_offsets;
  size_t constants = 0;
  size_t outputs_start = 0;
  size_t workspace = 0;
  size_t end = 0;
};

}  // namespace aftermath
