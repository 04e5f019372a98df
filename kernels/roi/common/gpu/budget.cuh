// The GPU's side of budget.h.
#pragma once

#include "kernels/core/launch.cuh"
#include "kernels/roi/common/budget.h"

namespace aftermath::roi {

inline constexpr int kScheduleThreads = 128;

// Assigns each RoI its round, with one thread for each. The order in which threads add to the total decides only which
// round a RoI gets.
template <class Problem>
__global__ void __launch_bounds__(kScheduleThreads) Schedule(const Problem problem, double* total) {
  const int64_t roi = int64_t{blockIdx.x} * kScheduleThreads + threadIdx.x;
  const Budget& budget = problem.budget;
  if (roi >= problem.roi_count || budget.Idle(*problem.report)) return;
  const double samples = problem.Samples(roi);
  const double before = atomicAdd(total, samples);
  if (before + samples > budget.limit) return problem.report->Fail(FaultKind::kSamples, 0);
  const int round = samples <= budget.share ? 0 : 1 + static_cast<int>(before / Budget::kRoundSamples);
  budget.rounds[roi] = round;
  if (round > 1) problem.report->Continue(round - 1);
}

// Call before a round's other kernels.
template <class Problem>
void ScheduleIfNeeded(const Problem& problem, const CudaContext& context) {
  if (problem.budget.round != 1) return;
  const auto blocks = static_cast<unsigned>(CeilDiv(problem.roi_count, kScheduleThreads));
  Launch(Schedule<Problem>, {blocks, kScheduleThreads}, context, problem, reinterpret_cast<double*>(context.zeroed));
}

}  // namespace aftermath::roi
