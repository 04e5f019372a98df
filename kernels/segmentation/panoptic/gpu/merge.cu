// The merge's second and third passes on the GPU. A block numbers each image's regions, and a warp paints each span.
// Every kernel starts while the one before it runs, and nothing visits the host.
#include "kernels/primitives/block_sort.cuh"
#include "kernels/segmentation/panoptic/gpu/spans.cuh"
#include "kernels/segmentation/tuning.h"

namespace aftermath::panoptic {
namespace {

constexpr uint32_t kMaxNumberingThreads = 1024;
constexpr uint32_t kMaxSharedKeys = 4096;
constexpr uint32_t kSegmentThreads = 256;
constexpr uint32_t kMaxSegmentSlices = 64;
constexpr uint32_t kPaintThreads = 256;
constexpr uint32_t kPaintPixels = kPaintThreads / kWarpSize * kSpanPixels;

// Labels at most one region for each thread, by counting the keys below its own. Returns how many are not void.
__device__ __forceinline__ uint32_t NumberByCounting(const Merge& merge, const uint32_t* used_slots, uint32_t count) {
  auto* keys = DynamicShared<PairKey>();
  const bool active = threadIdx.x < count;
  const uint32_t slot = active ? used_slots[threadIdx.x] : 0;
  const PairKey key = active ? merge.SortKey(merge.tables.regions[slot]) : kVoidKey;
  if (active) keys[threadIdx.x] = key;
  const int segments = __syncthreads_count(key != kVoidKey);
  if (active) {
    uint32_t row = 0;
    uint32_t class_row = 0;
#pragma unroll 8
    for (uint32_t other = 0; other < count; ++other) {
      row += keys[other] < key ? 1 : 0;
      class_row += keys[other] >> 32 < key >> 32 ? 1 : 0;
    }
    merge.Label(blockIdx.x, slot, key, row, class_row);
  }
  return segments;
}

// The same for any number of regions, by sorting their keys in `keys`.
__device__ __forceinline__ uint32_t NumberBySorting(const Merge& merge, const uint32_t* used_slots, uint32_t count,
                                                    PairKey* keys) {
  const Region* regions = merge.tables.regions;
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) keys[i] = merge.SortKey(regions[used_slots[i]]);
  BlockSort(keys, count);
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    const PairKey key = merge.SortKey(regions[used_slots[i]]);
    merge.Label(blockIdx.x, used_slots[i], key, CountBelow(keys, count, key), CountBelow(keys, count, ClassStart(key)));
  }
  return CountBelow(keys, count, kVoidKey);
}

__global__ void __launch_bounds__(kMaxNumberingThreads)
    // blockIdx.x is the image.
    NumberRegions(const __grid_constant__ Merge merge, uint32_t few_regions) {
  AwaitPreviousKernel();
  LetNextKernelStart();  // After the wait, so that Paint may read what CountRuns wrote before it waits itself.
  const Tables& tables = merge.tables;
  const uint32_t image = blockIdx.x;
  const EntryCounts entry_counts = tables.entry_counts[image];
  const size_t first = size_t{image} * tables.capacity.regions;
  uint32_t segments = 0;
  if (!merge.CheckFits(image, entry_counts)) {
    // Paint runs even so, and must not read uninitialised labels.
    for (uint32_t i = threadIdx.x; i < tables.slots.regions; i += blockDim.x) {
      merge.labels[image * tables.slots.regions + i] = 0;
    }
  } else if (entry_counts.regions <= Min(few_regions, blockDim.x)) {
    segments = NumberByCounting(merge, tables.used_slots + first, entry_counts.regions);
  } else if (entry_counts.regions <= kMaxSharedKeys) {
    segments = NumberBySorting(merge, tables.used_slots + first, entry_counts.regions, DynamicShared<PairKey>());
  } else {
    segments = NumberBySorting(merge, tables.used_slots + first, entry_counts.regions, merge.sort_keys + first);
  }
  if (image == 0 && threadIdx.x == blockDim.x - 1) merge.CheckVoidLabel();
  if (threadIdx.x == 0 && merge.segments.counts != nullptr)
    merge.segments.counts[image] = static_cast<int32_t>(segments);
}

// blockIdx.x chooses kSegmentThreads images, and the blocks along y share their segments.
__global__ void __launch_bounds__(kSegmentThreads) WriteSegments(const __grid_constant__ Merge merge) {
  // Where each image's rows end, counted from the first of these images.
  __shared__ uint32_t ends[kSegmentThreads];
  AwaitPreviousKernel();
  LetNextKernelStart();

  const int32_t* counts = merge.segments.counts;
  const uint32_t first_image = blockIdx.x * kSegmentThreads;
  uint32_t earlier = 0;
  for (uint32_t image = threadIdx.x; image < first_image; image += kSegmentThreads) earlier += counts[image];
  const uint32_t rows_before = BlockPrefixSum(earlier).total;
  const uint32_t own = first_image + threadIdx.x < merge.maps.images ? counts[first_image + threadIdx.x] : 0;
  ends[threadIdx.x] = BlockPrefixSum(own).through;
  __syncthreads();

  const uint32_t rows = ends[kSegmentThreads - 1];
  for (uint32_t row = blockIdx.y * kSegmentThreads + threadIdx.x; row < rows; row += gridDim.y * kSegmentThreads) {
    const uint32_t image = CountBelow(ends, kSegmentThreads, row + 1);
    merge.WriteSegment(first_image + image, row - (image == 0 ? 0 : ends[image - 1]), rows_before + row);
  }
  if (blockIdx.x == gridDim.x - 1 && blockIdx.y == 0 && threadIdx.x == 0) merge.report->SetRows(0, rows_before + rows);
}

__device__ __forceinline__ void PaintSpan(int32_t* span, uint32_t length, uint32_t starts, const SpanRuns& numbering,
                                          const int32_t* labels) {
#pragma unroll
  for (uint32_t quad = 0; quad < kQuads; ++quad) {
    const uint32_t offset = QuadOffset(quad);
    uint32_t runs = numbering.before[quad];
    Quad<int32_t> painted;
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      runs += starts >> (quad * kQuad + i) & 1;
      painted.pixels[i] = labels[runs - 1];
    }
    if (offset + kQuad <= length) {
      *reinterpret_cast<Quad<int32_t>*>(span + offset) = painted;
      continue;
    }
#pragma unroll
    for (uint32_t i = 0; i < kQuad - 1; ++i) {
      if (offset + i < length) span[offset + i] = painted.pixels[i];
    }
  }
}

// Paints each run with its region's label. It also clears the first `used_vectors` of the tables, to leave
// CudaContext::zeroed as it was.
__global__ void __launch_bounds__(kPaintThreads) Paint(const __grid_constant__ Merge merge, uint32_t used_vectors) {
  __shared__ int32_t span_labels[kPaintThreads / kWarpSize][kSpanPixels];
  int32_t* labels = span_labels[Warp()];
  const uint32_t first = blockIdx.x * kPaintPixels + Warp() * kSpanPixels;
  const uint32_t pixels = merge.maps.pixels();
  const uint32_t starts = first < pixels ? LaneRunStarts(merge, first) : 0;
  const SpanRuns numbering(starts);
  for (uint32_t run = Lane(); run < numbering.count; run += kWarpSize) labels[run] = merge.panoptic[first + run];
  AwaitPreviousKernel();

  for (uint32_t run = Lane(); run < numbering.count; run += kWarpSize) {
    labels[run] = merge.labels[static_cast<uint32_t>(labels[run])];
  }
  __syncwarp();
  if (first < pixels) PaintSpan(merge.panoptic + first, pixels - first, starts, numbering, labels);
  for (uint32_t i = blockIdx.x * kPaintThreads + threadIdx.x; i < used_vectors; i += gridDim.x * kPaintThreads) {
    reinterpret_cast<uint4*>(merge.tables.entry_counts)[i] = {};
  }
}

}  // namespace

void ClearTables(const Merge& merge, const CudaContext& context) {
  if (static_cast<void*>(merge.tables.entry_counts) == context.zeroed) return;
  CheckCuda(cudaMemsetAsync(merge.tables.entry_counts, 0, merge.tables.zeroed_bytes, context.stream));
}

void EnqueueMerge(const Merge& merge, const CudaContext& context) {
  const uint32_t images = merge.maps.images;
  const uint32_t regions = merge.tables.capacity.regions;
  const bool follows_kernel = merge.maps.pixels() > 0;
  EnqueueCountRuns(merge, context);

  const uint32_t threads = Min(RoundUp(Max(regions / 2, 1U), kWarpSize), kMaxNumberingThreads);
  Launch(NumberRegions, {images, threads, Min(regions, kMaxSharedKeys) * sizeof(PairKey), follows_kernel}, context,
         merge, static_cast<uint32_t>(tuning::merge_few_regions()));
  if (merge.segments.counts != nullptr) {
    const uint32_t slices =
        Min(Max(Min(images, kSegmentThreads) * regions / (4 * kSegmentThreads), 1U), kMaxSegmentSlices);
    Launch(WriteSegments, {dim3(Max(CeilDiv(images, kSegmentThreads), 1U), slices), kSegmentThreads, 0, follows_kernel},
           context, merge);
  }
  const bool borrowed = static_cast<void*>(merge.tables.entry_counts) == context.zeroed && follows_kernel;
  const auto vectors = static_cast<uint32_t>(borrowed ? merge.tables.zeroed_bytes / sizeof(uint4) : 0);
  const uint32_t blocks = Max(CeilDiv(merge.maps.pixels(), kPaintPixels), CeilDiv(vectors, kPaintPixels / kQuad));
  Launch(Paint, {blocks, kPaintThreads, 0, true}, context, merge, vectors);
}

}  // namespace aftermath::panoptic
