// A request of `merge_boxes`, and the running of it on each device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cpu_context.h"
#include "kernels/core/cuda_context.h"
#include "kernels/detection/merge_boxes/fusion.h"

namespace aftermath::merge_boxes {

enum class Method : uint8_t { kGreedy, kFusion };

struct Problem {
  Method method;
  Merger merger;
  Fusion fusion;

  // Only on the GPU.
  Word64* claims;  // For greedy merging: each box's keeper and rank.
  std::byte* sort_space;
  size_t sort_bytes;

  AFTERMATH_HD void EnterScene(int rank) const {
    merger.EnterScene(rank, [&](const AxisBox& box) { return method == Method::kFusion ? fusion.Reach(box) : box; });
  }
};

void MergeOnCpu(const Problem& problem, const CpuContext& context);

size_t SortBytes(int size);
void EnqueueMerge(const Problem& problem, const CudaContext& context, int round);

}  // namespace aftermath::merge_boxes
