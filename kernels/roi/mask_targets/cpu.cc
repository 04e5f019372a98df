// mask_targets on the CPU: each target is sampled once, and copied for the other classes.
#include <algorithm>

#include "kernels/core/cpu_context.h"
#include "kernels/primitives/per_thread.h"
#include "kernels/roi/common/cpu/cost.h"
#include "kernels/roi/common/cpu/loops.h"
#include "kernels/roi/mask_targets/problem.h"

namespace aftermath::mask_targets {
namespace {

// Work for a task, in samples and values written: some tenths of a millisecond.
constexpr double kTaskWork = 1 << 17;

struct ThreadScratch {
  roi::TapTable table;

  ThreadScratch(Carver& carver, const Problem& problem) : table(carver, problem.binning, problem.masks) {}
};

struct Workspace {
  Assignment* assignments;
  PerThread<ThreadScratch, Problem> threads;

  Workspace(Carver& carver, const Problem& problem, int thread_count)
      : assignments(carver.Take<Assignment>(problem.roi_count)),
        threads(carver, problem, std::min(thread_count, problem.roi_count)) {}
};

void MakeTarget(const Problem& problem, int index, const Assignment& assignment, roi::TapTable& table) {
  const int64_t bins = problem.binning.bins();
  const int64_t start = bins * index * problem.copies();
  float* target = problem.targets + start;
  if (assignment.match < 0) {
    std::fill_n(target, bins, 0.0F);
  } else {
    table.Fill(problem.GridOf(assignment));
    PoolPlane(problem.masks, problem.MaskOf(index, assignment), 0, table, {target, DType::kFp32, 0});
  }
  if (problem.compact) {
    problem.weights[index] = assignment.label >= 0 ? 1 : 0;
    return;
  }
  for (int copy = 1; copy < problem.num_classes; ++copy) std::copy_n(target, bins, target + copy * bins);
  std::fill_n(problem.weights + start, problem.num_classes * bins, 0.0F);
  if (assignment.label >= 0) std::fill_n(problem.weights + start + assignment.label * bins, bins, 1.0F);
}

}  // namespace

size_t CpuWorkspaceBytes(const Problem& problem, int threads) {
  Carver carver;
  const Workspace workspace(carver, problem, threads);
  return carver.bytes();
}

void ComputeOnCpu(const Problem& problem, std::byte* memory, int threads, const CpuContext& context) {
  Carver carver(memory);
  const Workspace workspace(carver, problem, threads);
  double cost = 0;
  double most = 0;
  for (int index = 0; index < problem.roi_count; ++index) {
    Assignment& assignment = workspace.assignments[index];
    if (!problem.Read(index, assignment) || assignment.match < 0) continue;
    cost += roi::CpuCost(problem.GridOf(assignment), problem.binning, problem.masks);
    most = std::max(most, problem.Samples(assignment));
  }
  if (cost > problem.budget.limit) problem.report->Fail(roi::FaultKind::kSamples, 0);
  if (problem.report->failed()) return;

  const int per_task = 1 + static_cast<int>(kTaskWork / (most + 1.0 * problem.binning.bins() * problem.copies()));
  context.ForEach(CeilDiv(problem.roi_count, per_task), [&](int64_t task, int thread) {
    ThreadScratch scratch = workspace.threads[thread];
    const int first = static_cast<int>(task) * per_task;
    for (int index = first; index < std::min(first + per_task, problem.roi_count); ++index) {
      MakeTarget(problem, index, workspace.assignments[index], scratch.table);
    }
  });
}

}  // namespace aftermath::mask_targets
