// mask_targets on the GPU, in one launch. Each pixel of a target is sampled once, and one thread then writes it and its
// weight for every class; a warp's writes are neighbours.
//
// Per class, the writes set the time. Compact, it is three waits for memory: the RoI, the mask and the target. So the
// default sampling ratio has a kernel of its own, which has all of its reads of the masks in flight at once.
#include <type_traits>

#include "kernels/mask_targets/problem.h"
#include "kernels/roi/access.cuh"
#include "kernels/roi/budget.cuh"
#include "kernels/roi/pool_bins.cuh"

namespace aftermath::mask_targets {
namespace {

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kMaxResidentThreads = 2048;
#else
constexpr int kMaxResidentThreads = 1024;
#endif
constexpr int kThreads = 128;
constexpr int kUsualRatio = 2;
// The rows, and the columns, that a target's pixel reads at that ratio.
constexpr int kUsualTaps = 2 * kUsualRatio;
constexpr int kMaxUsualWidth = 64;
// Of a target, in a block: as many as give each thread one pixel.
constexpr int kUsualRows = kUsualTaps;
// Of the widest blocks: a full multiprocessor, so that the RoIs of a training step are all in flight at once.
constexpr int kResidentBlocks = kMaxResidentThreads / (kUsualTaps * kMaxUsualWidth);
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

struct alignas(16) Sample {
  roi::Neighbours around;  // As offsets in the mask.
  int counts;
};

template <class T>
__device__ const T* MatchedMask(const Problem& problem, const Assignment& assignment) {
  if (assignment.match < 0 || problem.masks.pixels() == 0) return nullptr;
  return problem.masks.values.As<T>() +
         problem.masks.Start(problem.MaskOf(static_cast<int>(blockIdx.x), assignment), 0);
}

__device__ void WriteBin(const Problem& problem, int label, int bin, float target) {
  const int index = static_cast<int>(blockIdx.x);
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

// The block's samples across the target, and then down its own rows.
__device__ Sample PlaceSample(const Problem& problem, const Assignment& assignment, int number) {
  const roi::Binning& binning = problem.binning;
  const bool down = number >= kUsualRatio * binning.width;
  const int size = down ? problem.masks.height : problem.masks.width;
  const float (&box)[4] = assignment.box.at;
  const roi::MeanAxis axis(down ? box[1] : box[0], down ? box[3] : box[2], down ? binning.height : binning.width, size,
                           {1, kUsualRatio, binning.sampling.aligned});
  const int bin = number / kUsualRatio + (down ? static_cast<int>(blockIdx.y) * kUsualRows - binning.width : 0);
  const float position = axis.Position(axis.Origin(bin), number % kUsualRatio);
  const auto around = roi::Neighbours::Of(position, size);
  const int stride = down ? problem.masks.width : 1;
  return {{around.low * stride, around.high * stride, around.fraction}, axis.OnMap(position) ? 1 : 0};
}

// Takes the thread's column of the mask through the block's rows. Spare threads repeat the last column.
template <class T>
__device__ void SumColumn(const T* mask, const Sample* samples, int width, float4* columns) {
  constexpr int kSamples = kUsualRatio * kUsualRows;
  const int tap = Min(static_cast<int>(threadIdx.x), kUsualTaps * width - 1);
  const Sample& across = samples[tap / 2];
  const Sample* down = samples + kUsualRatio * width;
  const T* column = roi::Advance(mask, tap % 2 == 0 ? across.around.low : across.around.high);
  T pixels[kSamples][2];
#pragma unroll
  for (int i = 0; i < kSamples; ++i) {
    pixels[i][0] = *roi::Advance(column, down[i].around.low);
    pixels[i][1] = *roi::Advance(column, down[i].around.high);
  }
  __syncthreads();  // Or the compiler saves registers by waiting for a few reads at a time.
  if (tap != static_cast<int>(threadIdx.x)) return;
  const float weight = tap % 2 == 0 ? 1 - across.around.fraction : across.around.fraction;
#pragma unroll
  for (int row = 0; row < kUsualRows; ++row) {
    float sum = 0;
#pragma unroll
    for (int i = row * kUsualRatio; i < (row + 1) * kUsualRatio; ++i) {
      sum += down[i].counts != 0 ? down[i].around.Mix(MaskValue(pixels[i][0]), MaskValue(pixels[i][1])) : 0;
    }
    reinterpret_cast<float*>(columns + row * width)[tap] = across.counts != 0 ? sum * weight : 0;
  }
}

// Blocks: RoIs, by runs of kUsualRows rows, by runs of classes. A thread first takes one column of the mask through
// those rows, so that a warp's reads share cache lines; and then one pixel, the sum of kUsualTaps such columns.
// The plan has already held a fixed ratio to the limit on samples.
template <class T>
__global__ void __launch_bounds__(kUsualTaps* kMaxUsualWidth, kResidentBlocks) MakeUsualTargets(const Problem problem) {
  __shared__ Sample samples[kUsualRatio * (kMaxUsualWidth + kUsualRows)];
  __shared__ float4 columns[kUsualRows * kMaxUsualWidth];
  __shared__ const T* mask;
  __shared__ int label;
  const int width = problem.binning.width;
  const int thread = static_cast<int>(threadIdx.x);
  if (thread < kUsualRatio * (width + kUsualRows)) {
    Assignment assignment{};
    if (!problem.Read(blockIdx.x, assignment)) assignment = {{}, -1, -1};
    samples[thread] = PlaceSample(problem, assignment, thread);
    if (thread == 0) {
      mask = MatchedMask<T>(problem, assignment);
      label = assignment.label;
    }
  }
  __syncthreads();

  if (mask != nullptr) SumColumn(mask, samples, width, columns);
  __syncthreads();

  const int bin = static_cast<int>(blockIdx.y) * kUsualRows * width + thread;
  if (thread >= kUsualRows * width || bin >= problem.binning.bins()) return;
  const float4 taps = mask != nullptr ? columns[thread] : float4{};
  WriteBin(problem, label, bin, ((taps.x + taps.y) + (taps.z + taps.w)) / (kUsualRatio * kUsualRatio));
}

// Blocks: RoIs, by runs of `bins_per_block` pixels, by runs of classes.
template <class T>
__global__ void __launch_bounds__(kThreads) MakeAnyTargets(const Problem problem, int bins_per_block) {
  Assignment assignment{};
  if (!problem.Read(blockIdx.x, assignment)) return;
  if (!problem.budget.Admits(blockIdx.x, problem.Samples(assignment), *problem.report)) return;
  const int first = static_cast<int>(blockIdx.y) * bins_per_block;
  const int end = Min(first + bins_per_block, problem.binning.bins());
  const auto write = [&](int bin, float target) { WriteBin(problem, assignment.label, bin, target); };
  if (const T* mask = MatchedMask<T>(problem, assignment)) {
    const auto pixel = [&](int /*plane*/, int y, int x) { return MaskValue(mask[y * problem.masks.width + x]); };
    return PoolBins(problem.GridOf(assignment), problem.binning, first, end, pixel, write);
  }
  for (int bin = first + static_cast<int>(threadIdx.x); bin < end; bin += kThreads) write(bin, 0);
}

template <class T>
void LaunchFor(const Problem& problem, const CudaContext& context) {
  const roi::Binning& binning = problem.binning;
  const int class_runs = Min(CeilDiv(problem.copies(), kClassesPerBlock), kMaxGridSide);
  if (binning.sampling.ratio == kUsualRatio && binning.width <= kMaxUsualWidth && binning.height <= kMaxGridSide) {
    const dim3 blocks(problem.roi_count, CeilDiv(binning.height, kUsualRows), class_runs);
    return Launch(MakeUsualTargets<T>, {blocks, dim3(RoundUp(kUsualTaps * binning.width, kWarpSize))}, context,
                  problem);
  }
  // Few enough that threads can share a wide bin without going round again.
  constexpr int kAdaptiveBins = 32;
  const int bins_per_block =
      RoundUp(CeilDiv(binning.bins(), kMaxGridSide), binning.sampling.ratio == 0 ? kAdaptiveBins : kThreads);
  const dim3 blocks(problem.roi_count, CeilDiv(binning.bins(), bins_per_block), class_runs);
  Launch(MakeAnyTargets<T>, {blocks, kThreads}, context, problem, bins_per_block);
}

}  // namespace

void EnqueueOnGpu(const Problem& problem, const CudaContext& context) {
  roi::ScheduleIfNeeded(problem, context);
  const DType dtype = problem.masks.values.dtype;
  if (!IsFloat(dtype)) return LaunchFor<uint8_t>(problem, context);
  VisitFloatType(dtype, [&](auto type) { LaunchFor<decltype(type)>(problem, context); });
}

}  // namespace aftermath::mask_targets
