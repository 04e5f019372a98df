// rotated_ps_roi_align on the GPU, in one launch. A bin reads only its own bank of channels, so a block takes one bin
// of one image through many RoIs. Their samples are scattered, and each costs a cache line of global memory. So where
// there are enough of them, the block first copies its planes to shared memory, which reads the features once and in
// order.
//
// While the copy runs, each thread works out one RoI's samples, and the block sorts the RoIs by how many they have.
// Then neighbouring threads take neighbouring pairs of channels, so that they loop equally often and write together.
// Where a few RoIs read a large map in place, several lanes share each bin.
#include "kernels/primitives/divisor.cuh"
#include "kernels/roi/common/gpu/budget.cuh"
#include "kernels/roi/rotated_ps_roi_align/problem.h"
#include "kernels/roi/rotated_ps_roi_align/staging.cuh"
#include "kernels/roi/tuning.h"

namespace aftermath::rotated_ps_roi_align {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxChannels = 256;  // In a block.
constexpr int kDirectThreads = kMaxChannels / 2;
// Bins are sorted by their number of samples up to this, so that a warp's threads loop alike.
constexpr int kBuckets = 8;

// One RoI's part of a block's work.
struct alignas(16) Task {
  BinSamples samples;
  int roi;
};

// How the request is divided among blocks. blockIdx.x runs through the RoIs fastest, then channels, bins and images.
struct Split {
  int rois;
  int roi_runs;
  int channels;
  int channel_runs;
  int staged_stride;  // Values from one plane to the next in shared memory; 0 to read global memory instead.
  int lanes_per_bin;  // Neighbouring threads that take a bin's samples in turn. A power of two, at most a warp.
  int buckets;        // How many of the kBuckets the sort uses.
  bool bulk;          // Whether planes may be staged by bulk copies.
};

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T at[2];
};

// One store costs the L2 cache as much whether it holds one value or two.
template <class T>
__device__ void Store(T* to, const Pair<T>& pair, bool both, bool aligned) {
  if (both && aligned) {
    *reinterpret_cast<Pair<T>*>(to) = pair;
    return;
  }
  to[0] = pair.at[0];
  if (both) to[1] = pair.at[1];
}

// Every thread calls this, and brings a RoI if `valid`. Lists those that this round takes, by a counting sort with the
// most samples first, and returns their number.
__device__ int ListTasks(const Problem& problem, bool valid, int roi, const Quad& quad, int bin, int buckets,
                         Task* tasks) {
  __shared__ int sizes[kBuckets];
  if (threadIdx.x < kBuckets) sizes[threadIdx.x] = 0;
  __syncthreads();
  const BinSamples samples = valid ? problem.SamplesOf(roi, quad, bin) : BinSamples{};
  valid = valid && problem.budget.Admits(roi, problem.cost.Of(samples.count()), *problem.report);
  const int bucket = Min(samples.rows.count * samples.columns.count, buckets - 1);
  int place = valid ? atomicAdd(&sizes[bucket], 1) : 0;
  __syncthreads();
  int count = 0;
  for (int other = 0; other < kBuckets; ++other) {
    count += sizes[other];
    if (other > bucket) place += sizes[other];
  }
  if (valid) tasks[place] = {samples, roi};
  return count;
}

// Pools two neighbouring channels, which share the work of placing the samples. Without `both` there is only one. The
// lanes of a bin read its samples in turn, and then each adds all of them in order, which keeps the CPU's rounding.
template <Mode kMode, class T>
__device__ void PoolPair(const Problem& problem, const Pair<const T*>& planes, int pixel_stride,
                         const BinSamples& samples, int lanes_per_bin, bool both, int64_t output) {
  const roi::Features& map = problem.features;
  Pooled pooled[] = {Pooled(kMode), Pooled(kMode)};
  const int count = samples.rows.count * samples.columns.count;
  const int own = Lane() & (lanes_per_bin - 1);
  const unsigned lanes = kWholeWarp >> (kWarpSize - lanes_per_bin) << (Lane() - own);
  // One loop, so that a warp runs as long as its longest bin and not its tallest times its widest.
#pragma unroll 1
  for (int first = 0, row = 0, column = own; first < count; first += lanes_per_bin, column += lanes_per_bin) {
    // Carries columns over into rows. The bound on steps makes this a single test where a bin has one lane.
#pragma unroll 1
    for (int step = 0; step < lanes_per_bin && column >= samples.columns.count; ++step) {
      column -= samples.columns.count;
      ++row;
    }
    const auto y = Neighbours::Of(samples.rows[row], map.height);
    const auto x = Neighbours::Of(samples.columns[column], map.width);
    float read[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      read[i] =
          Interpolate(y, x, [&](int py, int px) { return Widen(planes.at[i][(py * map.width + px) * pixel_stride]); });
    }
    for (int source_lane = 0; source_lane < lanes_per_bin && first + source_lane < count; ++source_lane) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        pooled[i].Add(kMode, lanes_per_bin > 1 ? __shfl_sync(lanes, read[i], source_lane, lanes_per_bin) : read[i],
                      first + source_lane);
      }
    }
  }
  if (own > 0) return;
  const Pair<T> values = {{Narrow<T>(pooled[0].Finish(kMode, count)), Narrow<T>(pooled[1].Finish(kMode, count))}};
  Store(static_cast<T*>(problem.pooled) + output, values, both, output % 2 == 0);
  Store(problem.argmax + output, {{pooled[0].argmax, pooled[1].argmax}}, both, output % 2 == 0);
}

template <class T, bool kStaged>
__global__ void __launch_bounds__(kStaged ? kMaxThreads : kDirectThreads)
    PoolQuads(const Problem problem, const Split split) {
  const roi::Features& map = problem.features;
  if (problem.budget.Idle(*problem.report)) return;
  const int threads = static_cast<int>(blockDim.x);
  const int thread = static_cast<int>(threadIdx.x);
  const int block = static_cast<int>(blockIdx.x);
  const int first_roi = block % split.roi_runs * split.rois;
  const int in_bank = block / split.roi_runs % split.channel_runs * split.channels;
  const int bin = block / split.roi_runs / split.channel_runs % problem.bins();
  const int image = block / split.roi_runs / split.channel_runs / problem.bins();
  const int channels = Min(split.channels, problem.bank - in_bank);
  const int first_channel = bin * problem.bank + in_bank;

  auto* tasks = DynamicShared<Task>();
  T* staged = reinterpret_cast<T*>(tasks + threads);
  const T* global = map.values.As<T>() + map.Start(image, first_channel);

  const Staging<T> staging(channels, map.pixels(), split.bulk);
  if constexpr (kStaged) staging.Start(global, staged, split.staged_stride);

  const int pairs = CeilDiv(channels, 2);
  const Divisor by_pairs(Max(pairs, 1));
  const int lanes_per_bin = kStaged ? 1 : split.lanes_per_bin;
  const int start = image * problem.rois_per_image + first_roi;
  const int end = start + Min(split.rois, problem.rois_per_image - first_roi);
  for (int first = start; first < end; first += threads) {
    const int roi = first + thread;
    Quad quad;
    const bool valid = roi < end && problem.Read(roi, quad);
    const int count = ListTasks(problem, valid, roi, quad, bin, split.buckets, tasks);
    if constexpr (kStaged) staging.Await();
    __syncthreads();
    for (int item = thread / lanes_per_bin; item < count * pairs; item += threads / lanes_per_bin) {
      const auto [number, pair] = by_pairs.Divide(item);
      const Task task = tasks[number];
      const bool both = 2 * pair + 1 < channels;
      const T* even = kStaged ? staged + pair * split.staged_stride : global + 2 * pair * map.channel_stride();
      const int apart = kStaged ? pairs * split.staged_stride : map.channel_stride();
      const Pair<const T*> planes = {{even, both ? even + apart : even}};
      const int pixel_stride = kStaged ? 1 : map.pixel_stride();
      const int64_t output = int64_t{task.roi} * map.channels + (first_channel + 2 * pair);
      if (problem.mode == Mode::kMax) {
        PoolPair<Mode::kMax>(problem, planes, pixel_stride, task.samples, lanes_per_bin, both, output);
      } else {
        PoolPair<Mode::kMean>(problem, planes, pixel_stride, task.samples, lanes_per_bin, both, output);
      }
    }
  }
}

// If one thread for each pair of channels would leave the GPU idle, the longest bin would set the time, so lanes share
// it.
int LanesPerBin(const Problem& problem, int pairs_in_block, const CudaContext& context) {
  const int64_t pairs = int64_t{problem.roi_count} * problem.bins() * pairs_in_block;
  const int most =
      static_cast<int>(Min<int64_t>(tuning::rotated_lanes_per_bin(), Min(kWarpSize, kDirectThreads / pairs_in_block)));
  int lanes_per_bin = 1;
  while (2 * lanes_per_bin <= most && pairs * lanes_per_bin < int64_t{context.multiprocessors} * kMaxThreads)
    lanes_per_bin *= 2;
  return lanes_per_bin;
}

template <class T>
void LaunchFor(const Problem& problem, const CudaContext& context) {
  const roi::Features& map = problem.features;
  const int bank = Max(problem.bank, 1);
  const int64_t banks = map.images * problem.bins();
  const auto launch = [&](auto kernel, int threads, int rois, int channels, int staged_stride, int lanes_per_bin) {
    const Split split{rois,
                      CeilDiv(problem.rois_per_image, rois),
                      channels,
                      CeilDiv(bank, channels),
                      staged_stride,
                      lanes_per_bin,
                      static_cast<int>(Max<int64_t>(Min<int64_t>(tuning::rotated_buckets(), kBuckets), 1)),
                      tuning::rotated_bulk_copy() != 0};
    const auto blocks = static_cast<unsigned>(banks * split.roi_runs * split.channel_runs);
    const size_t shared_bytes = threads * sizeof(Task) + sizeof(T) * channels * staged_stride;
    Launch(kernel, {blocks, dim3(threads), shared_bytes}, context, problem, split);
  };

  // The padding puts the same pixel of neighbouring planes in different banks.
  const int staged_stride = static_cast<int>((RoundUp(map.pixels() * sizeof(T), 128) + kCopyBytes) / sizeof(T));
  constexpr int kMinThreads = 256;
  const int threads = Min(RoundUp(problem.rois_per_image, kMinThreads), kMaxThreads);
  const size_t free_bytes = context.shared_bytes_per_block - (threads + kBuckets) * sizeof(Task);
  const int room = Min(static_cast<int>(free_bytes / sizeof(T) / staged_stride), kMaxChannels);

  if (!map.channels_last && room > 0 &&
      map.pixels() < (problem.rois_per_image + int64_t{1}) * tuning::rotated_staged_pixels()) {
    const auto channels = CeilDiv(bank, CeilDiv(bank, room));
    const auto roi_runs = Max<int64_t>(context.multiprocessors / (banks * CeilDiv(bank, channels)), 1);
    return launch(PoolQuads<T, true>, threads, CeilDiv(problem.rois_per_image, roi_runs), channels, staged_stride, 1);
  }
  const int channels = Min(bank, kMaxChannels);
  const int pairs = CeilDiv(channels, 2);
  const int lanes_per_bin = LanesPerBin(problem, pairs, context);
  launch(PoolQuads<T, false>, kDirectThreads, kDirectThreads / (pairs * lanes_per_bin), channels, 0, lanes_per_bin);
}

}  // namespace

void EnqueueOnGpu(const Problem& problem, const CudaContext& context) {
  roi::ScheduleIfNeeded(problem, context);
  VisitFloatType(problem.features.values.dtype, [&](auto type) { LaunchFor<decltype(type)>(problem, context); });
}

}  // namespace aftermath::rotated_ps_roi_align
