// Masks on the GPU. One block cuts the detections into strips. Then blocks take strips in order: each sums the
// prototypes under its strip into shared memory, counts each column's flips, publishes its count, reads those of the
// strips before it, and writes its runs straight to their final place. A block waits only for strips that were taken
// before its own, and those publish before they wait, so some block can always go on.
#include "kernels/detection/masks/masks.h"
#include "kernels/detection/task.h"
#include "kernels/primitives/prefix_sum.cuh"

namespace aftermath::detection {
namespace {

using Word = unsigned long long;

constexpr uint32_t kCuttingThreads = 256;
constexpr uint32_t kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 4;
// A column with more flips than this is traced a second time to write them.
constexpr uint32_t kKeptFlips = 24;

// A strip's summary: this bit, its number of runs above bit 32, and its last flip or 0.
constexpr Word kPublished = Word{1} << 63;

// Fills `image_ends`, and returns whether every image can have masks.
__device__ __forceinline__ bool ListImages(const Masks& masks) {
  bool fit = true;
  uint32_t before = 0;
  for (int first = 0; first < masks.images; first += kCuttingThreads) {
    const int image = first + static_cast<int>(threadIdx.x);
    const bool present = image < masks.images;
    const uint32_t count = present ? masks.counts[image] : 0;
    if (present) fit &= masks.CheckImage(image);
    const auto [through, total] = BlockPrefixSum(count);
    if (present) masks.image_ends[image] = before + through;
    before += total;
  }
  return __syncthreads_and(fit) != 0;
}

// Returns the number of strips, or 0 if the request cannot go on as planned.
__device__ __forceinline__ uint32_t ListStrips(const Masks& masks, uint32_t detections) {
  Word strips = 0;
  Word samples = 0;
  for (uint32_t first = 0; first < detections; first += kCuttingThreads) {
    const uint32_t detection = first + threadIdx.x;
    Word own = 0;
    if (detection < detections) {
      const auto image = static_cast<int>(CountBelow(masks.image_ends, masks.images, detection + 1));
      const MaskShape shape = masks.ShapeOf(image, detection);
      masks.shapes[detection] = shape;
      masks.run_counts[detection] = 0;
      own = shape.strips();
      samples += masks.Samples(shape);
    }
    const auto [through, total] = BlockPrefixSum(own);
    if (detection < detections) masks.strip_ends[detection] = static_cast<uint32_t>(strips + through);
    strips += total;
  }
  const auto room = static_cast<int64_t>(strips * Masks::kRunsPerStrip);
  if (static_cast<int64_t>(BlockPrefixSum(samples).total) > masks.most_samples) {
    masks.report->Fail(MaskFault::kTooMuchWork, 0);
  } else if (room > masks.run_capacity) {
    masks.report->RequestCapacity(kMaskRunCapacity, room);
  } else {
    return static_cast<uint32_t>(strips);
  }
  return 0;
}

__global__ void __launch_bounds__(kCuttingThreads) CutIntoStrips(const __grid_constant__ Masks masks, int round) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  const Report& report = *masks.report;
  const auto detections = static_cast<uint32_t>(masks.images == 0 ? 0 : report.rows(kRowCounter));
  const bool finished = __syncthreads_and(!report.stopped() && !report.continues_after(round)) != 0;
  const uint32_t strips = finished && ListImages(masks) ? ListStrips(masks, detections) : 0;
  for (uint32_t strip = threadIdx.x; strip < strips; strip += kCuttingThreads) masks.strip_summaries[strip] = 0;
  if (threadIdx.x > 0) return;
  *masks.progress = {strips == 0 ? 0 : detections, strips, 0};
  masks.report->SetRows(kMaskRowCounter, 0);
}

template <class T>
__device__ __forceinline__ void SumPrototypes(const Masks& masks, int image, uint32_t detection, const Strip& strip,
                                              float* patch) {
  const float* coefficients = masks.coefficients + size_t{detection} * masks.channels;
  const int64_t cells = masks.height * masks.width;
  for (auto element = static_cast<int>(threadIdx.x); element < strip.patch_size(); element += kThreads) {
    const T* values = masks.PrototypesOf<T>(image) + strip.CellOf(element, masks.width);
    float sum = 0;
#pragma unroll 16
    for (int channel = 0; channel < masks.channels; ++channel)
      sum += coefficients[channel] * Widen(values[channel * cells]);
    patch[element] = sum;
  }
}

// The detection that has a strip, by a search as wide as the block.
__device__ __forceinline__ uint32_t DetectionOf(const Masks& masks, uint32_t strip, uint32_t lowest,
                                                uint32_t detections) {
  for (uint32_t detection = lowest;; detection += kThreads) {
    const uint32_t own = detection + threadIdx.x;
    const uint32_t passed = __syncthreads_count(own < detections && masks.strip_ends[own] <= strip);
    if (passed < kThreads) return detection + passed;
  }
}

struct Place {
  uint32_t strip;
  uint32_t detection;
  uint32_t mask_start;  // That detection's first strip.
};

// What a block knows of the strips before `strip`.
struct Lookback {
  uint32_t strip = 0;
  uint32_t detection = 0;
  uint32_t last_flip = 0;  // In that detection.
  Word runs = 0;

  __device__ __forceinline__ void CatchUp(const Masks& masks, const Place& next) {
    __shared__ uint32_t latest;
    if (threadIdx.x == 0) latest = next.detection == detection ? last_flip : 0;
    __syncthreads();
    Word own = 0;
    for (uint32_t earlier = strip + threadIdx.x; earlier < next.strip; earlier += kThreads) {
      const volatile Word& published = masks.strip_summaries[earlier];
      Word summary = published;
      for (; summary == 0; summary = published) __nanosleep(32);
      own += (summary & ~kPublished) >> 32;
      if (earlier >= next.mask_start) atomicMax(&latest, static_cast<uint32_t>(summary));
    }
    runs += BlockPrefixSum(own).total;
    last_flip = latest;
    strip = next.strip;
    detection = next.detection;
  }
};

__device__ __forceinline__ void WriteRuns(const Masks& masks, const Place& place, const Strip& strip,
                                          const float* patch, Lookback& lookback) {
  __shared__ uint32_t kept_flips[kKeptFlips][kStripColumns + 1];
  __shared__ uint32_t last_flips[kStripColumns + 1];
  // A thread for each column, and one more that closes the mask's last run.
  const auto column = static_cast<int>(threadIdx.x);
  const auto trace = [&](const auto& flip) {
    if (column < strip.columns()) strip.Trace(patch, column, flip);
    if (column == kStripColumns && strip.is_last()) flip(strip.image_pixels());
  };
  uint32_t flips = 0;
  uint32_t last_flip = 0;
  trace([&](uint32_t position) {
    if (flips < kKeptFlips) kept_flips[flips][column] = position;
    ++flips;
    last_flip = position;
  });
  const auto [through, total] = BlockPrefixSum(flips);
  // Listing only the columns that have flips puts each next to the one that it continues from.
  const uint32_t listed = BlockPrefixSum(flips > 0 ? 1U : 0U).through;
  if (flips > 0) last_flips[listed - 1] = last_flip;
  if (total == 0 ? column == 0 : flips > 0 && through == total) {
    static_cast<volatile Word&>(masks.strip_summaries[place.strip]) = kPublished | Word{total} << 32 | last_flip;
    atomicAdd(&masks.run_counts[place.detection], static_cast<int32_t>(total));
  }
  lookback.CatchUp(masks, place);

  const auto end = static_cast<int64_t>(lookback.runs + total);
  if (flips > 0 && end <= masks.run_capacity) {
    int32_t* run = masks.runs + lookback.runs + through - flips;
    uint32_t previous = listed == 1 ? lookback.last_flip : last_flips[listed - 2];
    const auto write = [&](uint32_t position) {
      *run++ = static_cast<int32_t>(position - previous);
      previous = position;
    };
    if (flips > min(kKeptFlips, masks.stored_flips)) {
      trace(write);
    } else {
      for (uint32_t i = 0; i < flips; ++i) write(kept_flips[i][column]);
    }
  }
  if (place.strip == masks.progress->strips - 1 && column == 0) {
    masks.report->SetRows(kMaskRowCounter, end);
    if (end > masks.run_capacity) masks.report->RequestCapacity(kMaskRunCapacity, end);
  }
}

__device__ __forceinline__ void PrefetchPrototypes([[maybe_unused]] const Masks& masks) {
#ifdef __CUDA_ARCH__
  constexpr int kLineBytes = 64;
  const int64_t bytes =
      int64_t{masks.images} * masks.channels * masks.height * masks.width * SizeOf(masks.prototypes.dtype);
  if (bytes > masks.most_prefetched_bytes) return;
  for (uint32_t line = blockIdx.x * kThreads + threadIdx.x; line < bytes / kLineBytes; line += gridDim.x * kThreads) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(masks.prototypes.As<char>() + line * kLineBytes));
  }
#endif
}

template <class T>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor) TraceStrips(const __grid_constant__ Masks masks) {
  __shared__ float patch[kPatchCapacity];
  __shared__ uint32_t taken;
  PrefetchPrototypes(masks);
  AwaitPreviousKernel();
  const uint32_t detections = masks.progress->detections;
  const uint32_t strips = masks.progress->strips;
  for (Lookback lookback;;) {
    if (threadIdx.x == 0) taken = atomicAdd(&masks.progress->taken, 1U);
    __syncthreads();
    const uint32_t index = taken;
    if (index >= strips) return;
    const uint32_t detection = DetectionOf(masks, index, lookback.detection, detections);
    const uint32_t mask_start = detection == 0 ? 0 : masks.strip_ends[detection - 1];
    const MaskShape shape = masks.shapes[detection];
    const Strip strip(shape, static_cast<int>(index - mask_start));
    SumPrototypes<T>(masks, shape.image, detection, strip, patch);
    __syncthreads();

    WriteRuns(masks, {index, detection, mask_start}, strip, patch, lookback);
  }
}

}  // namespace

void EnqueueMasks(const Masks& masks, int round, const CudaContext& context) {
  Launch(CutIntoStrips, {1, kCuttingThreads, 0, true}, context, masks, round);
  const auto blocks = static_cast<uint32_t>(context.multiprocessors * kBlocksPerMultiprocessor);
  VisitFloatType(masks.prototypes.dtype,
                 [&]<class T>(T) { Launch(TraceStrips<T>, {blocks, kThreads, 0, true}, context, masks); });
}

}  // namespace aftermath::detection
