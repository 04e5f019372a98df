// mask_targets on the GPU, in one launch. Each pixel of a target is sampled once, and one thread then writes it and its
// weight for every class; a warp's writes are neighbours.
//
// With a copy for each class, the writes set the time. In the compact form it is set by three dependent trips to
// memory: the RoI, the mask and the target. So the default sampling ratio of 2 has its own kernel, which has all its
// reads of the masks in flight at once. Other ratios use common/gpu/general.cuh.
#include <type_traits>

#include "kernels/roi/common/gpu/access.cuh"
#include "kernels/roi/common/gpu/budget.cuh"
#include "kernels/roi/common/gpu/general.cuh"
#include "kernels/roi/mask_targets/problem.h"

namespace aftermath::mask_targets {
namespace {

constexpr int kRatio = 2;
// The rows, and the columns, that a target's pixel reads at that ratio.
constexpr int kTaps = 2 * kRatio;
constexpr int kMaxWidth = 256;
// A block takes this many rows of a target, so that it has as many pixels as it has threads.
constexpr int kBlockRows = kTaps;
// Even the widest blocks fill a multiprocessor, so that the RoIs of a training step are all in flight at once.
constexpr int kResidentBlocks = roi::kCompiledResidentThreads / (kTaps * kMaxWidth);
// Bounds a thread's writes. More classes take more blocks, each of which samples the target again.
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
struct alignas(16) PixelTaps {
  int pixels[kTaps];
  float weights[kTaps];
};

// The dynamic shared memory of MakeTargetsAtRatio2: the taps of each column and then of each of the block's rows; and
// after them, for each of the block's pixels, the sums of its kTaps columns of the mask.
__host__ __device__ int TapCount(int width) { return width + kBlockRows; }
size_t SharedBytes(int width) { return TapCount(width) * sizeof(PixelTaps) + kBlockRows * width * sizeof(float4); }

// The taps of the target's column `number`. Numbers from the target's width on stand for the block's rows.
__device__ PixelTaps PlaceTaps(const Problem& problem, const roi::Coordinates<4>& box, int number) {
  const roi::Binning& binning = problem.binning;
  const bool down = number >= binning.width;
  const int size = down ? problem.masks.height : problem.masks.width;
  __builtin_assume(size > 0);  // Spares a division.
  const roi::MeanAxis axis(down ? box.at[1] : box.at[0], down ? box.at[3] : box.at[2],
                           down ? binning.height : binning.width, size, {1, kRatio, binning.sampling.aligned});
  const auto samples = axis.SamplesOf(number + (down ? static_cast<int>(blockIdx.y) * kBlockRows - binning.width : 0));
  PixelTaps taps;
#pragma unroll
  for (int i = 0; i < kTaps; ++i) {
    const auto sample = axis.At(samples, i / 2);
    taps.pixels[i] = sample.taps[i % 2].pixel;
    taps.weights[i] = sample.on_map ? sample.taps[i % 2].weight : -1;
  }
  return taps;
}

// Each thread reduces one column of the mask over the taps of each of the block's rows. Four neighbouring threads' sums
// make one float4 of `parts`, whose total is a pixel of the target.
template <class T>
__device__ void SumColumn(const T* mask, int mask_width, const PixelTaps* taps, int width, float4* parts) {
  const auto tap = Min<unsigned>(threadIdx.x, kTaps * width - 1);  // Spare threads repeat the last.
  const PixelTaps& across = taps[tap / kTaps];
  const PixelTaps* down = taps + width;
  const T* column = roi::Advance(mask, across.pixels[tap % kTaps]);
  T pixels[kBlockRows][kTaps];
#pragma unroll
  for (int row = 0; row < kBlockRows; ++row) {
#pragma unroll
    for (int i = 0; i < kTaps; ++i) pixels[row][i] = *roi::AdvanceRows(column, down[row].pixels[i], mask_width);
  }
  __syncthreads();  // Without this, the compiler saves registers by waiting for a few loads at a time.
  if (tap != threadIdx.x) return;
  const float weight = across.weights[tap % kTaps];
#pragma unroll
  for (int row = 0; row < kBlockRows; ++row) {
    const PixelTaps own = down[row];
    const auto add = [&](float sum, int i) { return fmaf(MaskValue(pixels[row][i]), own.weights[i], sum); };
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kTaps; i += 2) {
      const float more = add(add(sum, i), i + 1);
      sum = own.weights[i] >= 0 ? more : sum;
    }
    reinterpret_cast<float*>(parts + row * width)[tap] = weight >= 0 ? sum * weight : 0;
  }
}

// blockIdx.x is the RoI, blockIdx.y chooses kBlockRows rows of its target, and blockIdx.z the classes to write. A
// thread first takes one column of the mask, so that a warp's reads share cache lines, and then one pixel of the
// target. The plan has already held a fixed ratio to the limit on samples, so round 0 does every RoI.
template <class T>
__global__ void __launch_bounds__(kTaps* kMaxWidth, kResidentBlocks) MakeTargetsAtRatio2(const Problem problem) {
  __shared__ const T* masks;
  __shared__ int match;
  __shared__ int label;
  const int width = problem.binning.width;
  auto* taps = DynamicShared<PixelTaps>();
  auto* parts = reinterpret_cast<float4*>(taps + TapCount(width));
  const int thread = static_cast<int>(threadIdx.x);
  // Three independent steps go to different warps, so that their loads overlap. The taps lie on the mask even if the
  // RoI proves invalid.
  if (thread < TapCount(width)) {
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

  const int bin = static_cast<int>(blockIdx.y) * kBlockRows * width + thread;
  if (thread >= kBlockRows * width || bin >= problem.binning.bins()) return;
  const float4 own = match >= 0 ? parts[thread] : float4{};
  WriteBin(problem, label, bin, (own.x + own.y) + (own.z + own.w));
}

// blockIdx.x is the RoI. The blocks along y share its pixels, and blockIdx.z chooses the classes to write.
template <class T>
__global__ void __launch_bounds__(roi::general::kThreads, roi::general::kResidentBlocks)
    MakeTargetsAtAnyRatio(const Problem problem, const float samples_per_lane) {
  Assignment assignment{};
  if (problem.budget.Idle(*problem.report) || !problem.Read(blockIdx.x, assignment)) return;
  if (!problem.budget.Admits(blockIdx.x, problem.Samples(assignment), *problem.report)) return;
  // Without a match there are no samples, as on a mask of no pixels.
  const roi::Features map = assignment.match < 0 ? roi::Features{} : problem.masks;
  const T* mask = MasksOf<T>(problem) + int64_t{assignment.match} * map.pixels();
  roi::general::Pool<1>(
      roi::BinGrid<roi::MeanAxis>(assignment.box.at, problem.binning, map), problem.binning, samples_per_lane,
      [&](int /*plane*/, int y, int x) { return MaskValue(*roi::AdvanceRows(roi::Advance(mask, x), y, map.width)); },
      [&](int /*plane*/, int bin, float target) { WriteBin(problem, assignment.label, bin, target); });
}

template <class T>
void LaunchFor(const Problem& problem, const CudaContext& context) {
  const roi::Binning& binning = problem.binning;
  const int class_runs = Min(CeilDiv(problem.copies(), kClassesPerBlock), roi::kMaxGridSide);
  if (binning.sampling.ratio == kRatio && binning.width <= Min<int64_t>(tuning::mask_ratio_2_width(), kMaxWidth) &&
      binning.height <= roi::kMaxGridSide && problem.masks.pixels() > 0) {
    if (problem.budget.round > 0) return;
    const dim3 blocks(problem.roi_count, CeilDiv(binning.height, kBlockRows), class_runs);

    return Launch(MakeTargetsAtRatio2<T>,
                  {blocks, dim3(RoundUp(kTaps * binning.width, kWarpSize)), SharedBytes(binning.width)}, context,
                  problem);
  }
  const int slices = roi::general::BlocksPerRoi<roi::MeanAxis>(binning, problem.masks, problem.roi_count);
  Launch(MakeTargetsAtAnyRatio<T>, {dim3(problem.roi_count, slices, class_runs), roi::general::kThreads}, context,
         problem, roi::general::SamplesPerLane());
}

}  // namespace

void EnqueueOnGpu(const Problem& problem, const CudaContext& context) {
  roi::ScheduleIfNeeded(problem, context);
  const DType dtype = problem.masks.values.dtype;
  if (!IsFloat(dtype)) return LaunchFor<uint8_t>(problem, context);
  VisitFloatType(dtype, [&](auto type) { LaunchFor<decltype(type)>(problem, context); });
}

}  // namespace aftermath::mask_targets
