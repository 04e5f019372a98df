// The base of the four RoI plans.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/plan.h"
#include "kernels/core/workspace.h"
#include "kernels/roi/common/budget.h"

namespace aftermath::roi {

// Gives a request its budget of samples, and calls its back ends. A Problem is a request as those see it, and its
// header declares the functions CpuWorkspaceBytes, ComputeOnCpu and EnqueueOnGpu for it.
template <class Problem>
class RoiPlan : public Plan {
 public:
  using Plan::Plan;

  [[nodiscard]] size_t workspace_bytes() const final {
    if (target().device == Device::kCpu) return CpuWorkspaceBytes(problem_, target().threads);
    return round_table_bytes() + gpu_scratch_bytes();
  }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const final {
    ComputeOnCpu(InRound(buffers, 0), buffers.workspace, target().threads, context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const final {
    if constexpr (kCudaBuild) {
      if (problem_.roi_count > 0) EnqueueOnGpu(InRound(buffers, round), context);
    }
  }

  // Round 1 takes the RoIs that were past their share in round 0, and returns at once if there were none.
  SinglePass PrepareSinglePass() final { return {.rounds = 2, .zeroed_bytes = sizeof(double)}; }

 protected:
  // Points the problem at its tensors, and at the GPU's `scratch`.
  virtual void Bind(const Buffers& buffers, std::byte* scratch, Problem& problem) const = 0;
  [[nodiscard]] virtual size_t gpu_scratch_bytes() const { return 0; }

  Problem problem_;

 private:
  [[nodiscard]] size_t round_table_bytes() const {
    return RoundUp(problem_.roi_count * sizeof(int32_t), Carver::kAlignment);
  }

  [[nodiscard]] Problem InRound(const Buffers& buffers, int round) const {
    Problem problem = problem_;
    problem.report = buffers.report;
    problem.budget = Budget::For(target().limits.samples, problem.roi_count, round, buffers.workspace);
    Bind(buffers, target().device == Device::kCuda ? buffers.workspace + round_table_bytes() : nullptr, problem);
    return problem;
  }
};

}  // namespace aftermath::roi
