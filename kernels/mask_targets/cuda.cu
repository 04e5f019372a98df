// mask_targets on the GPU, in one launch. A thread samples one pixel of one RoI's target, and then writes it and its
// weight for every class; a warp's writes are neighbours.
//
// Per class, the writes set the time. Compact, it is three waits for memory: the RoI, the mask, the target. So at the
// default sampling ratio a thread has all sixteen of its reads in flight at once.
#include <cstdlib>
#include <type_traits>

#include "kernels/mask_targets/problem.h"
#include "kernels/roi/budget.cuh"
#include "kernels/roi/pool_bins.cuh"

namespace aftermath::mask_targets {
namespace {

constexpr int kThreads = 128;
constexpr int kUnrolledRatio = 2;
// Bounds a thread's writes. Each further block samples the target again.
constexpr int kClassesPerBlock = 128;
constexpr int kMaxGridSide = 65535;

template <class T>
__device__ float MaskValue(T value) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return value;
  } else {
    return Widen(value);
  }
}

template <class Pixel>
__device__ float SampleUnrolled(const roi::BinGrid<roi::MeanAxis>& grid, const roi::Features& masks, int y, int x,
                                const Pixel& pixel) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kUnrolledRatio; ++i) {
    const float row = grid.rows.Position(grid.rows.Origin(y), i);
#pragma unroll
    for (int j = 0; j < kUnrolledRatio; ++j) {
      const float column = grid.columns.Position(grid.columns.Origin(x), j);
      const float value =
          Interpolate(roi::Neighbours::Of(row, masks.height), roi::Neighbours::Of(column, masks.width), pixel);
      sum += grid.rows.OnMap(row) && grid.columns.OnMap(column) ? value : 0;
    }
  }
  return sum / (kUnrolledRatio * kUnrolledRatio);
}

__device__ void WriteBin(const Problem& problem, int index, int label, int bin, float target) {
  const int bins = problem.binning.bins();
  const int64_t start = int64_t{index} * problem.copies() * bins + bin;
  if (problem.compact) {
    problem.targets[start] = target;
    if (bin == 0) problem.weights[index] = label >= 0 ? 1 : 0;
    return;
  }
  const int each = CeilDiv(problem.num_classes, gridDim.z);
  const int first = static_cast<int>(blockIdx.z) * each;
  for (int copy = first; copy < Min(first + each, problem.num_classes); ++copy) {
    problem.targets[start + copy * bins] = target;
    problem.weights[start + copy * bins] = copy == label ? 1 : 0;
  }
}

// Blocks: RoIs, by runs of `bins_per_block` pixels, by runs of classes.
template <class T, bool kUnrolled>
__global__ void __launch_bounds__(kThreads) MakeTargets(const Problem problem, int bins_per_block) {
  const int index = static_cast<int>(blockIdx.x);
  roi::Binning binning = problem.binning;
  if constexpr (kUnrolled) binning.sampling.ratio = kUnrolledRatio;
  Assignment assignment{};
  if (!problem.Read(index, assignment)) return;
  const roi::BinGrid<roi::MeanAxis> grid(assignment.box, binning, problem.masks);
  const bool matched = assignment.match >= 0;
  if (!problem.budget.Admits(index, matched ? grid.samples() : 0, *problem.report)) return;

  const T* mask =
      problem.masks.values.As<T>() + (matched ? problem.masks.Start(problem.MaskOf(index, assignment), 0) : 0);
  const auto pixel = [&](int y, int x) { return MaskValue(mask[y * problem.masks.width + x]); };
  const auto write = [&](int bin, float target) { WriteBin(problem, index, assignment.label, bin, target); };
  const int first = static_cast<int>(blockIdx.y) * bins_per_block;
  const int end = Min(first + bins_per_block, binning.bins());
  if (!kUnrolled && matched) {
    return PoolBins(grid, binning, first, end, [&](int /*plane*/, int y, int x) { return pixel(y, x); }, write);
  }
  for (int bin = first + static_cast<int>(threadIdx.x); bin < end; bin += kThreads) {
    const int y = bin / binning.width;
    write(bin, kUnrolled && matched ? SampleUnrolled(grid, problem.masks, y, bin - y * binning.width, pixel) : 0);
  }
}

template <class T>
void LaunchFor(const Problem& problem, const CudaContext& context) {
  const int bins = problem.binning.bins();
  const int bins_per_block = RoundUp(CeilDiv(bins, kMaxGridSide), kThreads);
  const char* e = getenv("MASK_CLASSES");
  const int class_runs = Min(CeilDiv(problem.copies(), e ? atoi(e) : kClassesPerBlock), kMaxGridSide);
  const bool unrolled = problem.binning.sampling.ratio == kUnrolledRatio && problem.masks.pixels() > 0;
  Launch(unrolled ? MakeTargets<T, true> : MakeTargets<T, false>,
         {dim3(problem.roi_count, CeilDiv(bins, bins_per_block), class_runs), kThreads}, context, problem,
         bins_per_block);
}

}  // namespace

void RunOnGpu(const Problem& problem, const CudaContext& context) {
  roi::ScheduleIfNeeded(problem, context);
  const DType dtype = problem.masks.values.dtype;
  if (!IsFloat(dtype)) return LaunchFor<uint8_t>(problem, context);
  VisitFloatType(dtype, [&](auto type) { LaunchFor<decltype(type)>(problem, context); });
}

}  // namespace aftermath::mask_targets
