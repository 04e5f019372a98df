// The panoptic operators written plainly, and seeded inputs for them. Shares no code with the kernels.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "tests/support/tensor.h"

namespace aftermath::test {

// The outputs of a valid panoptic_merge request.
Tensors PlainMerge(const Request& request);

// The outputs of a valid panoptic_deeplab request whose channels come first.
Tensors PlainDeeplab(const Request& request);

// `count` values from `choices`, in runs of 1 to `longest_run`.
std::vector<int64_t> RandomRuns(std::mt19937& random, int64_t count, int longest_run,
                                const std::vector<int64_t>& choices);

// `count` values from `first` on.
std::vector<int64_t> Sequence(int64_t count, int64_t first = 0, int64_t step = 1);

}  // namespace aftermath::test
