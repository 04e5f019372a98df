// mask_targets on the GPU, in one launch. Each pixel of a target is sampled once, and one thread then writes it and its
// weight for every class; a warp's writes are neighbours.
//
// Per class, the writes set the time. Compact, it is three waits for memory: the RoI, the mask and the target. So the
// default sampling ratio has a kernel of its own, which has all of its reads of the masks in flight at once; it then
// takes them at memory's full rate. Other ratios go through pool_bins.cuh.
#include <type_traits>

#include "kernels/roi/mask_targets/problem.h"
#include "kernels/roi/pooling/access.cuh"
#include "kernels/roi/pooling/budget.cuh"
#include "kernels/roi/pooling/pool_bins.cuh"

namespace aftermath::mask_targets {
namespace {

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kMaxResidentThreads = 2048;
#else
constexpr int kMaxResidentThreads = 1024;
#endif
constexpr int kUsualRatio = 2;
// The rows, and the columns, that a target's pixel reads at that ratio.
constexpr int kUsualTaps = 2 * kUsualRatio;
constexpr int kMaxUsualWidth = 256;
// Of a target, in a block: as many as give each thread one pixel.
constexpr int kUsualRows = kUsualTaps;
// Of the widest blocks: a full multiprocessor, so that the RoIs of a training step are all in flight at once.
constexpr int kResidentBlocks = kMaxResidentThreads / (kUsualTaps * kMaxUsualWidth);
// Bounds a thread's writes. Each further block samples the target again.
constexpr int kClassesPerBlock = 128;

template <class T>
__device__ float MaskValue(T value) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return value;
  } else {
    return Widen(value);
  }
}

// The first mask of the block's image.
template <class T>
__device__ const T* MasksOf(const Problem& problem) {
  return problem.masks.values.As<T>() + problem.masks.Start(problem.MaskOf(static_cast<int>(blockIdx.x), {}), 0);
}

__device__ void WriteBin(const Problem& problem, int label, int bin, float target) {
  const int64_t start = int64_t{blockIdx.x} * problem.copies() * problem.binning.bins() + bin;
  if (problem.compact) {
    problem.targets[start] = target;
    if (bin == 0) problem.weights[blockIdx.x] = label >= 0 ? 1 : 0;
    return;
  }
  const int bins = problem.binning.bins();
  const int each = CeilDiv(problem.num_classes, gridDim.z);
  const int first = static_cast<int>(blockIdx.z) * each;
  for (int copy = first; copy < Min(first + each, problem.num_classes); ++copy) {
    problem.targets[start + copy * bins] = target;
    problem.weights[start + copy * bins] = copy == label ? 1 : 0;
  }
}

// The rows or the columns of the mask that one pixel of a target reads. A sample off the mask has negative weights.
struct alignas(16) UsualTaps {
  int pixels[kUsualTaps];
  float weights[kUsualTaps];
};

// Those of a column of the target, or past its width of one of the block's rows.
__device__ UsualTaps PlaceTaps(const Problem& problem, const roi::Coordinates<4>& box, int number) {
  const roi::Binning& binning = problem.binning;
  const bool down = number >= binning.width;
  const int size = down ? problem.masks.height : problem.masks.width;
  __builtin_assume(size > 0);  // Spares a division.
  const roi::MeanAxis axis(down ? box.at[1] : box.at[0], down ? box.at[3] : box.at[2],
                           down ? binning.height : binning.width, size, {1, kUsualRatio, binning.sampling.aligned});
  const auto samples = axis.SamplesOf(number + (down ? static_cast<int>(blockIdx.y) * kUsualRows - binning.width : 0));
  UsualTaps taps;
#pragma unroll
  for (int i = 0; i < kUsualTaps; ++i) {
    const auto sample = axis.At(samples, i / 2);
    taps.pixels[i] = sample.taps[i % 2].pixel;
    taps.weights[i] = sample.on_map ? sample.taps[i % 2].weight : -1;
  }
  return taps;
}

// Takes the thread's column of the mask through the block's rows, and keeps its part of a pixel of each in `parts`.
template <class T>
__device__ void SumColumn(const T* mask, int mask_width, const UsualTaps* taps, int width, float4* parts) {
  const auto tap = Min<unsigned>(threadIdx.x, kUsualTaps * width - 1);  // Spare threads repeat the last.
  const UsualTaps& across = taps[tap / kUsualTaps];
  const UsualTaps* down = taps + width;
  const T* column = roi::Advance(mask, across.pixels[tap % kUsualTaps]);
  T pixels[kUsualRows][kUsualTaps];
#pragma unroll
  for (int row = 0; row < kUsualRows; ++row) {
#pragma unroll
    for (int i = 0; i < kUsualTaps; ++i) pixels[row][i] = *roi::AdvanceRows(column, down[row].pixels[i], mask_width);
  }
  __syncthreads();  // Or the compiler saves registers by waiting for a few reads at a time.
  if (tap != threadIdx.x) return;
  const float weight = across.weights[tap % kUsualTaps];
#pragma unroll
  for (int row = 0; row < kUsualRows; ++row) {
    const UsualTaps own = down[row];
    const auto add = [&](float sum, int i) { return fmaf(MaskValue(pixels[row][i]), own.weights[i], sum); };
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kUsualTaps; i += 2) {
      const float more = add(add(sum, i), i + 1);
      sum = own.weights[i] >= 0 ? more : sum;
    }
    reinterpret_cast<float*>(parts + row * width)[tap] = weight >= 0 ? sum * weight : 0;
  }
}

// Blocks: RoIs, by runs of kUsualRows rows, by runs of classes. A thread first takes one column of the mask through
// those rows, so that a warp's reads share cache lines; and then one pixel, the sum of kUsualTaps such columns.
// The plan has already held a fixed ratio to the limit on samples.
template <class T>
__global__ void __launch_bounds__(kUsualTaps* kMaxUsualWidth, kResidentBlocks) MakeUsualTargets(const Problem problem) {
  __shared__ const T* masks;
  __shared__ int match;
  __shared__ int label;
  const int width = problem.binning.width;
  auto* taps = DynamicShared<UsualTaps>();
  auto* parts = reinterpret_cast<float4*>(taps + width + kUsualRows);
  const int thread = static_cast<int>(threadIdx.x);
  // Three jobs that need nothing of each other, for three warps. The taps are on the mask whatever the RoI holds.
  if (thread < width + kUsualRows) {
    taps[thread] = PlaceTaps(problem, roi::Coordinates<4>::Fetch(problem.rois, blockIdx.x), thread);
  }
  if (threadIdx.x == blockDim.x / 2) masks = MasksOf<T>(problem);
  if (threadIdx.x == blockDim.x - 1) {
    Assignment assignment{};
    match = problem.Read(blockIdx.x, assignment) ? assignment.match : -1;
    label = assignment.label;
  }
  __syncthreads();

  if (match >= 0) SumColumn(masks + int64_t{match} * problem.masks.pixels(), problem.masks.width, taps, width, parts);
  __syncthreads();

  const int bin = static_cast<int>(blockIdx.y) * kUsualRows * width + thread;
  if (thread >= kUsualRows * width || bin >= problem.binning.bins()) return;
  const float4 own = match >= 0 ? parts[thread] : float4{};
  WriteBin(problem, label, bin, (own.x + own.y) + (own.z + own.w));
}

// Blocks: RoIs, by turns at their pixels, by runs of classes.
template <class T>
__global__ void __launch_bounds__(roi::bins::kThreads, roi::bins::kResidentBlocks)
    MakeAnyTargets(const Problem problem) {
  Assignment assignment{};
  if (!problem.Read(blockIdx.x, assignment)) return;
  if (!problem.budget.Admits(blockIdx.x, problem.Samples(assignment), *problem.report)) return;
  // Without a match there are no samples, as on a mask of no pixels.
  const roi::Features map = assignment.match < 0 ? roi::Features{} : problem.masks;
  const T* mask = MasksOf<T>(problem) + int64_t{assignment.match} * map.pixels();
  roi::bins::Pool<1>(
      roi::BinGrid<roi::MeanAxis>(assignment.box.at, problem.binning, map), problem.binning,
      [&](int /*plane*/, int y, int x) { return MaskValue(*roi::AdvanceRows(roi::Advance(mask, x), y, map.width)); },
      [&](int /*plane*/, int bin, float target) { WriteBin(problem, assignment.label, bin, target); });
}

template <class T>
void LaunchFor(const Problem& problem, const CudaContext& context) {
  const roi::Binning& binning = problem.binning;
  const int class_runs = Min(CeilDiv(problem.copies(), kClassesPerBlock), roi::kMaxGridSide);
  if (binning.sampling.ratio == kUsualRatio && binning.width <= kMaxUsualWidth && binning.height <= roi::kMaxGridSide &&
      problem.masks.pixels() > 0) {
    const dim3 blocks(problem.roi_count, CeilDiv(binning.height, kUsualRows), class_runs);
    const size_t shared_bytes =
        (binning.width + kUsualRows) * sizeof(UsualTaps) + kUsualRows * binning.width * sizeof(float4);
    return Launch(MakeUsualTargets<T>, {blocks, dim3(RoundUp(kUsualTaps * binning.width, kWarpSize)), shared_bytes},
                  context, problem);
  }
  const int turns = roi::bins::BlocksEach<roi::MeanAxis>(binning, problem.masks, problem.roi_count);
  Launch(MakeAnyTargets<T>, {dim3(problem.roi_count, turns, class_runs), roi::bins::kThreads}, context, problem);
}

}  // namespace

void EnqueueOnGpu(const Problem& problem, const CudaContext& context) {
  roi::ScheduleIfNeeded(problem, context);
  const DType dtype = problem.masks.values.dtype;
  if (!IsFloat(dtype)) return LaunchFor<uint8_t>(problem, context);
  VisitFloatType(dtype, [&](auto type) { LaunchFor<decltype(type)>(problem, context); });
}

}  // namespace aftermath::mask_targets
