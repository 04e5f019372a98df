#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cpu_context.h"
#include "kernels/detection/suppression/soft/decay.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

// The plan's room for a spatial index. More is asked for as Capacity::kSortedCandidates.
struct IndexRoom {
  std::byte* memory;
  int64_t candidates;
  int64_t most_candidates;  // That greedy suppression may ask for.
  int threads;              // That it has without one.
};

// Suppresses the selected candidates and writes the outputs.
void SuppressOnCpu(const Task& task, const Decay& decay, const IndexRoom& room, const CpuContext& context);

}  // namespace aftermath::detection
