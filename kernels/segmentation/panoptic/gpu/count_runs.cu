// The merge's first pass on the GPU. A warp compares neighbouring pixels in registers and lists its span's runs, so
// that all later work is done once for each run. A block adds its runs up in a small hash table in shared memory, and
// then updates the image's tables once for each distinct pair. Pairs that find no room there, as in noise, go straight
// to the image's tables; they are many and each is rare, so they do not contend.
#include "kernels/segmentation/panoptic/gpu/spans.cuh"
#include "kernels/segmentation/tuning.h"

namespace aftermath::panoptic {
namespace {

constexpr uint32_t kThreads = 256;
constexpr uint32_t kWarps = kThreads / kWarpSize;
static_assert(Merge::kChunkPixels % kSpanPixels == 0);
constexpr uint32_t kResidentBlocks = 4;
constexpr uint32_t kBlockTableProbes = 4;

struct Pixels {
  uint32_t values[kQuads][kQuad];
};

struct alignas(8) Run {
  static constexpr uint32_t kOffsetBits = 10;

  uint32_t class_and_offset;
  // At first the instance id. AddRun replaces it with the slot of the run's region, or with the inverted index of the
  // entry of BlockTable that will learn that slot.
  uint32_t value;

  [[nodiscard]] __device__ uint32_t offset() const { return class_and_offset & ((1U << kOffsetBits) - 1); }
};

// The block's hash table, with one entry for each thread. A key's top bits are its image, counted from the block's
// first.
struct BlockTable {
  PairKey keys[kThreads];
  BoundingBox boxes[kThreads];
  uint32_t areas[kThreads];
  uint32_t region_slots[kThreads];
};

template <class T>
__device__ __forceinline__ void LoadQuads(const T* span, uint32_t wanted_quads, Pixels& pixels) {
  Quad<T> quads[kQuads] = {};
#pragma unroll
  for (uint32_t quad = 0; quad < kQuads; ++quad) {
    if ((wanted_quads >> quad & 1) != 0) quads[quad] = *reinterpret_cast<const Quad<T>*>(span + QuadOffset(quad));
  }
#pragma unroll
  for (uint32_t quad = 0; quad < kQuads; ++quad) {
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) pixels.values[quad][i] = Saturated(quads[quad].pixels[i]);
  }
}

// Loads the batch's last span. Pixels past the end repeat the last one.
template <class T>
__device__ __forceinline__ void LoadShortSpan(const T* span, uint32_t length, Pixels& pixels) {
#pragma unroll
  for (uint32_t quad = 0; quad < kQuads; ++quad) {
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i)
      pixels.values[quad][i] = Saturated(span[Min(QuadOffset(quad) + i, length - 1)]);
  }
}

__device__ __forceinline__ Pixels LoadSpan(const AnyArray& map, uint32_t first, uint32_t length,
                                           uint32_t wanted_quads) {
  Pixels pixels;
  VisitLabels(map, [&](const auto* values) {
    length == kSpanPixels ? LoadQuads(values + first, wanted_quads, pixels)
                          : LoadShortSpan(values + first, length, pixels);
  });
  return pixels;
}

// A bit for each of the lane's quads that may hold a thing. Only those load their instance ids.
__device__ __forceinline__ uint32_t QuadsWithThings(const Pixels& classes, const ThingSet& things) {
  uint32_t quads = 0;
#pragma unroll
  for (uint32_t quad = 0; quad < kQuads; ++quad) {
    bool any = false;
#pragma unroll
    for (const uint32_t label : classes.values[quad]) any |= things.MayContain(label);
    quads |= static_cast<uint32_t>(any) << quad;
  }
  return quads;
}

// A bit for each pixel that differs from the one before it in its row of the span.
__device__ __forceinline__ uint32_t Changes(const Pixels& pixels) {
  uint32_t changes = 0;
#pragma unroll
  for (uint32_t quad = 0; quad < kQuads; ++quad) {
    uint32_t previous = __shfl_up_sync(kWholeWarp, pixels.values[quad][kQuad - 1], 1);
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      if (pixels.values[quad][i] != previous) changes |= 1U << (quad * kQuad + i);
      previous = pixels.values[quad][i];
    }
  }
  return changes;
}

// A bit for each pixel that starts a run whatever it holds: the first of a row of the span, or a multiple of `period`.
__device__ __forceinline__ uint32_t ForcedStarts(uint32_t first, uint32_t length, uint32_t period) {
  uint32_t starts = 0;
#pragma unroll
  for (uint32_t quad = 0; quad < kQuads; ++quad) {
    if (Lane() == 0 && QuadOffset(quad) < length) starts |= 1U << (quad * kQuad);
  }
  for (uint32_t offset = period - first % period; offset < length; offset += period) {
    if (offset / kQuad % kWarpSize == Lane()) starts |= 1U << (offset / (kQuad * kWarpSize) * kQuad + offset % kQuad);
  }
  return starts;
}

// Lists a span's runs, and one more that marks its end. Returns how many there are.
__device__ __forceinline__ uint32_t ListRuns(const Merge& merge, uint32_t first, uint32_t length, Run* runs) {
  const Pixels classes = LoadSpan(merge.semantic, first, length, ~0U);
  uint32_t starts = ForcedStarts(first, length, merge.run_period());
  const Pixels ids = LoadSpan(merge.instance, first, length, QuadsWithThings(classes, merge.things));
  starts |= Changes(classes);
  starts |= Changes(ids);
  LaneRunStarts(merge, first) = static_cast<uint16_t>(starts);

  const SpanRuns numbering(starts);
#pragma unroll
  for (uint32_t quad = 0; quad < kQuads; ++quad) {
    Run* next = runs + numbering.before[quad];
#pragma unroll
    for (uint32_t i = 0; i < kQuad; ++i) {
      if ((starts >> (quad * kQuad + i) & 1) == 0) continue;
      const uint32_t label = Min(classes.values[quad][i], kMaxClass + 1);
      *next++ = {label << Run::kOffsetBits | (QuadOffset(quad) + i), ids.values[quad][i]};
    }
  }
  if (Lane() == 0) runs[numbering.count].class_and_offset = length;
  return numbering.count;
}

template <class Access>
__device__ __forceinline__ uint32_t AddToTables(const Tables& tables, uint32_t image, PairKey key, uint32_t area,
                                                const BoundingBox& box) {
  const Slots slots = tables.Locate<Access>(image, key);
  tables.Count<Access>(slots, key, area, box);
  return slots.region;
}

// Counts a run in the block's table, or failing that in the image's. Returns its new Run::value.
__device__ __forceinline__ uint32_t AddRun(const Merge& merge, uint32_t first_image, uint32_t first, const Run* run,
                                           BlockTable& block_table) {
  const uint32_t position = first + run->offset();
  const uint32_t length = run[1].offset() - run->offset();
  const uint32_t image = position / merge.maps.image_pixels();
  const PairKey key = merge.KeyOf(run->class_and_offset >> Run::kOffsetBits, run->value, position);
  const BoundingBox box = merge.BoxOfRun(position - image * merge.maps.image_pixels(), length);

  const PairKey tag = key | PairKey{image - first_image} << kPairKeyBits;
  const uint32_t hash = (RegionOf(tag) * 0x9e3779b1U + static_cast<uint32_t>(tag >> 32) * 0x85ebca6bU) >> 16;
#pragma unroll 1
  for (uint32_t probe = 0; probe < kBlockTableProbes; ++probe) {
    const uint32_t entry = (hash + probe) % kThreads;
    const PairKey held = Atomic::StoreIfZero(block_table.keys[entry], tag);
    if (held != 0 && held != tag) continue;
    atomicAdd(&block_table.areas[entry], length);
    if (merge.tables.boxes != nullptr) block_table.boxes[entry].Include<Atomic>(box);
    return ~entry;
  }
  if (merge.tables.Overflows(image)) return image * merge.tables.slots.regions;
  return AddToTables<ReadFirstAtomic>(merge.tables, image, key, length, box);
}

// With kSpans equal to kWarps, each warp takes a span of its own. With 1, the first warp lists the block's only span,
// and all threads share its runs.
template <uint32_t kSpans>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) CountRuns(const __grid_constant__ Merge merge) {
  static_assert(kSpans == kWarps || kSpans == 1);
  constexpr uint32_t kThreadsPerSpan = kThreads / kSpans;
  __shared__ Run span_runs[kSpans][kSpanPixels + 1];
  __shared__ BlockTable block_table;
  LetNextKernelStart();
  block_table.keys[threadIdx.x] = 0;
  block_table.boxes[threadIdx.x] = {};
  block_table.areas[threadIdx.x] = 0;
  const uint32_t span = threadIdx.x / kThreadsPerSpan;
  const uint32_t thread_in_span = threadIdx.x % kThreadsPerSpan;
  const uint32_t first_image = blockIdx.x * kSpans * kSpanPixels / merge.maps.image_pixels();
  const uint32_t first = (blockIdx.x * kSpans + span) * kSpanPixels;
  const uint32_t pixels = merge.maps.pixels();
  Run* runs = span_runs[span];
  __syncthreads();
  AwaitPreviousKernel();

  const bool lists = thread_in_span < kWarpSize && first < pixels;
  uint32_t count = lists ? ListRuns(merge, first, Min(kSpanPixels, pixels - first), runs) : 0;
  if constexpr (kSpans == 1) {
    __shared__ uint32_t listed;
    if (thread_in_span == 0) listed = count;
    __syncthreads();
    count = listed;
  } else {
    __syncwarp();
  }
  for (uint32_t run = thread_in_span; run < count; run += kThreadsPerSpan) {
    runs[run].value = AddRun(merge, first_image, first, runs + run, block_table);
  }
  __syncthreads();

  if (const PairKey tag = block_table.keys[threadIdx.x]; tag != 0) {
    block_table.region_slots[threadIdx.x] = AddToTables<Atomic>(
        merge.tables, first_image + static_cast<uint32_t>(tag >> kPairKeyBits),
        tag & ((PairKey{1} << kPairKeyBits) - 1), block_table.areas[threadIdx.x], block_table.boxes[threadIdx.x]);
  }
  __syncthreads();

  for (uint32_t run = thread_in_span; run < count; run += kThreadsPerSpan) {
    const uint32_t value = runs[run].value;
    merge.panoptic[first + run] = static_cast<int32_t>(~value < kThreads ? block_table.region_slots[~value] : value);
  }
}

}  // namespace

void EnqueueCountRuns(const Merge& merge, const CudaContext& context) {
  // An early start gains only if an earlier kernel of this request makes the instance map.
  const bool follows_kernel = merge.instance.data == merge.panoptic;
  // In noise a thread waits for the tables once for each of its runs, so a small batch is spread over the whole GPU.
  const uint32_t spans = CeilDiv(merge.maps.pixels(), kSpanPixels);
  const bool spreads = spans <= context.multiprocessors * tuning::merge_spread_blocks();
  Launch(spreads ? CountRuns<1> : CountRuns<kWarps>,
         {spreads ? spans : CeilDiv(spans, kWarps), kThreads, 0, follows_kernel}, context, merge);
}

}  // namespace aftermath::panoptic
