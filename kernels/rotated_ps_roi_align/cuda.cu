// rotated_ps_roi_align on the GPU, in one launch. A bin reads only its own bank of channels, so a block takes one bin
// of one image through many RoIs. Their samples are scattered, which costs global memory a cache line each; so where
// there are enough of them the block first copies its planes to shared memory, and the features are read once, in
// order.
//
// A thread works out one RoI's samples while the copy runs. Then neighbouring threads take neighbouring channels of a
// RoI, so that they loop alike and write together.
#include <cuda_pipeline_primitives.h>

#include <cstdlib>

#include "kernels/roi/budget.cuh"
#include "kernels/rotated_ps_roi_align/problem.h"

namespace aftermath::rotated_ps_roi_align {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kCopyBytes = 16;
// Marks a RoI that this round does not write.
constexpr int kSkipped = -1;

// What one block takes. Blocks run through RoIs, then channels, then bins, then images.
struct Split {
  int rois;
  int roi_runs;
  int channels;
  int channel_runs;
  int staged_stride;  // Values from one plane to the next in shared memory; 0 to read global memory instead.
};

template <class T>
struct Planes {
  const T* values;
  int channel_stride;
  int pixel_stride;
};

template <class T>
__device__ void StartStaging(const T* planes, int channels, int pixels, T* staged, int staged_stride) {
  constexpr int kVector = kCopyBytes / sizeof(T);
  const int threads = static_cast<int>(blockDim.x);
  for (int channel = 0; channel < channels; ++channel, planes += pixels, staged += staged_stride) {
    if (pixels % kVector == 0) {
      for (int i = static_cast<int>(threadIdx.x) * kVector; i < pixels; i += threads * kVector) {
        __pipeline_memcpy_async(staged + i, planes + i, kCopyBytes);
      }
    } else {
#pragma unroll 4
      for (int i = static_cast<int>(threadIdx.x); i < pixels; i += threads) staged[i] = planes[i];
    }
  }
  __pipeline_commit();
}

__device__ BinSamples FindSamples(const Problem& problem, int index, int bin) {
  constexpr BinSamples kNone = {{0, 0, kSkipped}, {}};
  Quad quad;
  if (!problem.Read(index, quad)) return kNone;
  const BinSamples samples = problem.SamplesOf(index, quad, bin);
  return problem.budget.Admits(index, samples.count() * problem.features.channels, *problem.report) ? samples : kNone;
}

// Pools channels `first` and `second`, which share the work of placing the samples.
template <class T>
__device__ void PoolPair(const Problem& problem, const Planes<T>& planes, const BinSamples& samples, int first,
                         int second, int64_t output) {
  const roi::Features& map = problem.features;
  const int channels[] = {first, second};
  Pooled pooled[] = {Pooled(problem.mode), Pooled(problem.mode)};
  const int count = samples.rows.count * samples.columns.count;
  // One loop, so that a warp runs as long as its longest bin and not its tallest times its widest.
  for (int number = 0, row = 0, column = 0; number < count; ++number) {
    const auto y = roi::Neighbours::Of(samples.rows[row], map.height);
    const auto x = roi::Neighbours::Of(samples.columns[column], map.width);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const T* plane = planes.values + channels[i] * planes.channel_stride;
      const auto pixel = [&](int py, int px) { return Widen(plane[(py * map.width + px) * planes.pixel_stride]); };
      pooled[i].Add(problem.mode, Interpolate(y, x, pixel), number);
    }
    if (++column == samples.columns.count) {
      column = 0;
      ++row;
    }
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (i == 1 && second == first) break;
    static_cast<T*>(problem.pooled)[output + channels[i]] = Narrow<T>(pooled[i].Finish(problem.mode, count));
    problem.argmax[output + channels[i]] = pooled[i].argmax;
  }
}

template <class T, bool kStaged>
__global__ void __launch_bounds__(kMaxThreads) PoolQuads(const Problem problem, const Split split) {
  const roi::Features& map = problem.features;
  const int threads = static_cast<int>(blockDim.x);
  const int thread = static_cast<int>(threadIdx.x);
  const int block = static_cast<int>(blockIdx.x);
  const int first_roi = block % split.roi_runs * split.rois;
  const int in_bank = block / split.roi_runs % split.channel_runs * split.channels;
  const int bin = block / split.roi_runs / split.channel_runs % problem.bins();
  const int image = block / split.roi_runs / split.channel_runs / problem.bins();
  const int channels = Min(split.channels, problem.bank - in_bank);
  const int first_channel = bin * problem.bank + in_bank;

  auto* samples = DynamicShared<BinSamples>();
  Planes<T> planes{map.values.As<T>() + map.Start(image, first_channel), map.channel_stride(), map.pixel_stride()};
  if constexpr (kStaged) {
    T* staged = reinterpret_cast<T*>(samples + threads);
    StartStaging(planes.values, channels, map.pixels(), staged, split.staged_stride);
    planes = {staged, split.staged_stride, 1};
  }

  const int pairs = CeilDiv(channels, 2);
  const int end = image * problem.rois_per_image + Min(first_roi + split.rois, problem.rois_per_image);
  for (int first = image * problem.rois_per_image + first_roi; first < end; first += threads) {
    const int rois = Min(threads, end - first);
    if (thread < rois) samples[thread] = FindSamples(problem, first + thread, bin);
    if constexpr (kStaged) __pipeline_wait_prior(0);
    __syncthreads();
    for (int item = thread; item < rois * pairs; item += threads) {
      const int roi = item / pairs;
      const int channel = item - roi * pairs;
      const BinSamples mine = samples[roi];
      if (mine.rows.count == kSkipped) continue;
      PoolPair(problem, planes, mine, channel, channel + pairs < channels ? channel + pairs : channel,
               int64_t{first + roi} * map.channels + first_channel);
    }
    __syncthreads();
  }
}

int Env(const char* name, int fallback) {
  const char* e = getenv(name);
  return e ? atoi(e) : fallback;
}

template <class T>
void LaunchFor(const Problem& problem, const CudaContext& context) {
  const roi::Features& map = problem.features;
  const int bank = Max(problem.bank, 1);
  const int64_t banks = map.images * problem.bins();
  const auto launch = [&](auto kernel, int threads, int rois, int channels, int staged_stride) {
    const Split split{rois, CeilDiv(problem.rois_per_image, rois), channels, CeilDiv(bank, channels), staged_stride};
    const auto blocks = static_cast<unsigned>(banks * split.roi_runs * split.channel_runs);
    const size_t shared_bytes = threads * sizeof(BinSamples) + sizeof(T) * channels * staged_stride;
    Launch(kernel, {blocks, dim3(threads), shared_bytes}, context, problem, split);
  };

  // The padding puts the same pixel of neighbouring planes in different banks.
  const int staged_stride = static_cast<int>((RoundUp(map.pixels() * sizeof(T), 128) + kCopyBytes) / sizeof(T));
  const int threads = Env("ROT_THREADS", Min(RoundUp(problem.rois_per_image, 256), kMaxThreads));
  const int room =
      Env("ROT_ROOM", static_cast<int>((context.shared_bytes_per_block - threads * sizeof(BinSamples)) / sizeof(T)) /
                          staged_stride);
  // A scattered read costs as much as copying about this many pixels.
  constexpr int kPixelsPerRoi = 32;
  if (!map.channels_last && room > 0 && map.pixels() / kPixelsPerRoi <= problem.rois_per_image) {
    const int channels = CeilDiv(bank, CeilDiv(bank, room));
    const int64_t roi_runs = Max<int64_t>(context.multiprocessors / (banks * CeilDiv(bank, channels)), 1);
    return launch(PoolQuads<T, true>, threads, CeilDiv(problem.rois_per_image, roi_runs), channels, staged_stride);
  }
  constexpr int kDirectThreads = 128;
  const int channels = Min(bank, 2 * kDirectThreads);
  launch(PoolQuads<T, false>, kDirectThreads, kDirectThreads / CeilDiv(channels, 2), channels, 0);
}

}  // namespace

void RunOnGpu(const Problem& problem, const CudaContext& context) {
  if (problem.roi_count == 0) return;
  roi::ScheduleIfNeeded(problem, context);
  VisitFloatType(problem.features.values.dtype, [&](auto type) { LaunchFor<decltype(type)>(problem, context); });
}

}  // namespace aftermath::rotated_ps_roi_align
