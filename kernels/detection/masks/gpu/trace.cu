// Traces masks in one pass. Blocks take strips in order: each loads the cells under its strip, counts each column's
// flips, publishes its count, reads those of the strips before it, and writes its runs straight to their final place.
// A block waits only for strips that were taken before its own, and those publish before they wait, so some block can
// always go on.
#include "kernels/detection/masks/gpu/kernels.h"
#include "kernels/detection/masks/gpu/patch.cuh"
#include "kernels/primitives/prefix_sum.cuh"

namespace aftermath::detection {
namespace {

// A strip's columns share this room for their flips.
constexpr uint32_t kStoredFlips = 3072;

// A strip's summary: this bit, its number of flips above bit 32, and its last flip or 0.
constexpr Word64 kPublished = Word64{1} << 63;

struct Pass {
  StripList list;
  Coding coding;
  MaskMeasures* measures;
  int round;
};

struct Place {
  uint32_t strip;
  int mask;
  uint32_t mask_start;  // That mask's first strip.
};

// What a block knows of the strips before `strip`.
struct Lookback {
  uint32_t strip = 0;
  int mask = 0;
  uint32_t last_flip = 0;  // In that mask.
  Word64 flips = 0;

  __device__ __forceinline__ void CatchUp(const Masks& masks, const Place& next) {
    __shared__ uint32_t latest;
    if (threadIdx.x == 0) latest = next.mask == mask ? last_flip : 0;
    __syncthreads();
    Word64 own = 0;
    for (uint32_t earlier = strip + threadIdx.x; earlier < next.strip; earlier += kStripThreads) {
      const volatile Word64& published = masks.strip_summaries[earlier];
      Word64 summary = published;
      for (; summary == 0; summary = published) __nanosleep(32);
      own += (summary & ~kPublished) >> 32;
      if (earlier >= next.mask_start) atomicMax(&latest, static_cast<uint32_t>(summary));
    }
    flips += BlockPrefixSum(own).total;
    last_flip = latest;
    strip = next.strip;
    mask = next.mask;
  }
};

// Notes where a mask's edges start and end, and how many flips the whole list has, as far as this strip shows them.
__device__ __forceinline__ void RecordSpan(const Masks& masks, const Pass& pass, const Place& place, bool ends_mask,
                                           int64_t begin, int64_t end) {
  const bool as_edges = pass.coding == Coding::kEdges;
  if (as_edges && place.strip == place.mask_start) masks.edge_spans[place.mask].begin = static_cast<uint32_t>(begin);
  if (as_edges && ends_mask) masks.edge_spans[place.mask].end = static_cast<uint32_t>(end);
  if (place.strip != pass.list.progress->strips - 1) return;
  if (!as_edges) masks.report->SetRows(kMaskRowCounter, end);
  if (end > masks.run_capacity) masks.report->RequestCapacity(kMaskRunCapacity, end);
}

__device__ __forceinline__ void TraceStrip(const Masks& masks, const Pass& pass, const Place& place, const Strip& strip,
                                           const Patch& patch, Lookback& lookback) {
  __shared__ uint32_t stored[kStoredFlips];
  __shared__ uint32_t last_flips[kStripThreads];
  const bool as_edges = pass.coding == Coding::kEdges;
  const MaskShape& shape = strip.shape();
  const uint32_t columns = Max(strip.end() - strip.begin(), 1);
  const uint32_t room = Min(kStoredFlips / columns, masks.stored_flips);
  const int x = strip.begin() + static_cast<int>(threadIdx.x);
  const bool has_column = x < strip.end();
  const int pitch = shape.y.size + static_cast<int>(as_edges);
  // The last column's thread also closes the mask's last run.
  const bool closes = !as_edges && strip.is_last() && threadIdx.x == columns - 1;
  const uint32_t pixels = static_cast<uint32_t>(shape.x.size) * shape.y.size;
  const auto trace = [&](const auto& flip) {
    const ColumnExtent extent = has_column ? strip.Trace(patch, x, pitch, flip) : ColumnExtent{};
    if (closes) flip(pixels);
    return extent;
  };

  uint32_t flips = 0;
  uint32_t last_flip = 0;
  const auto count = [&](uint32_t position) {
    if (flips < room) stored[flips * columns + threadIdx.x] = position;
    ++flips;
    last_flip = position;
  };
  const ColumnExtent extent = trace(count);

  // The upper half counts the columns that have flips. Listing those puts each next to the one that it continues from.
  const PrefixSum<Word64> sums = BlockPrefixSum(Word64{flips > 0} << 32 | flips);
  const auto through = static_cast<uint32_t>(sums.through);
  const auto total = static_cast<uint32_t>(sums.total);
  const auto listed = static_cast<uint32_t>(sums.through >> 32);
  if (flips > 0) last_flips[listed - 1] = last_flip;
  if (total == 0 ? threadIdx.x == 0 : flips > 0 && through == total) {
    static_cast<volatile Word64&>(masks.strip_summaries[place.strip]) = kPublished | Word64{total} << 32 | last_flip;
    if (!as_edges) atomicAdd(&masks.run_counts[place.mask], static_cast<int32_t>(total));
  }
  if (pass.measures != nullptr) AddExtent(pass.measures[place.mask], extent, x);
  lookback.CatchUp(masks, place);

  const auto end = static_cast<int64_t>(lookback.flips + total);
  if (flips > 0 && end <= masks.run_capacity) {
    uint32_t* to =
        (as_edges ? masks.edges : reinterpret_cast<uint32_t*>(masks.runs)) + lookback.flips + through - flips;
    uint32_t previous = listed == 1 ? lookback.last_flip : last_flips[listed - 2];
    const auto write = [&](uint32_t position) {
      *to++ = as_edges ? position : position - previous;
      previous = position;
    };
    if (flips > room) {
      static_cast<void>(trace(write));
    } else {
      for (uint32_t i = 0; i < flips; ++i) write(stored[i * columns + threadIdx.x]);
    }
  }
  if (threadIdx.x == 0) RecordSpan(masks, pass, place, strip.is_last(), end - total, end);
}

__device__ __forceinline__ void PrefetchPrototypes([[maybe_unused]] const Masks& masks) {
#ifdef __CUDA_ARCH__
  constexpr int kLineBytes = 64;
  const MaskMaps& maps = masks.maps;
  const int64_t bytes = maps.Start(masks.images, 0) * SizeOf(maps.values.dtype);
  if (bytes > masks.most_prefetched_bytes) return;
  for (uint32_t line = blockIdx.x * kStripThreads + threadIdx.x; line < bytes / kLineBytes;
       line += gridDim.x * kStripThreads) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(maps.values.As<char>() + line * kLineBytes));
  }
#endif
}

template <class T, bool kSumsPrototypes>
__global__ void __launch_bounds__(kStripThreads, kStripBlocksPerMultiprocessor)
    TraceStrips(const __grid_constant__ Masks masks, const __grid_constant__ Pass pass) {
  __shared__ SharedPatch shared;
  __shared__ uint32_t taken;
  LetNextKernelStart();
  if constexpr (kSumsPrototypes) PrefetchPrototypes(masks);
  AwaitPreviousKernel();
  const StripList& list = pass.list;
  const int count = list.progress->masks;
  const uint32_t strips = masks.report->continues_after(pass.round) ? 0 : list.progress->strips;
  const Patch patch = masks.PatchAt(0, shared.cells, shared.signs);
  for (Lookback lookback;;) {
    if (threadIdx.x == 0) taken = atomicAdd(&list.progress->taken, 1U);
    __syncthreads();
    const uint32_t index = taken;
    if (index >= strips) return;
    const int mask = MaskOfStrip(list, index, lookback.mask, count);
    const uint32_t mask_start = mask == 0 ? 0 : list.strip_ends[mask - 1];
    const Strip strip(list.shapes[mask], list.limits, static_cast<int>(index - mask_start));
    if constexpr (kSumsPrototypes) {
      SumPrototypes<T>(masks, mask, strip, shared.cells);
    } else {
      LoadCells<T>(masks, strip, shared.cells);
    }
    PackSigns(strip, patch, shared.signs);
    TraceStrip(masks, pass, {index, mask, mask_start}, strip, patch, lookback);
  }
}

}  // namespace

void EnqueueTracing(const Masks& masks, const StripList& list, Coding coding, MaskMeasures* measures, int round,
                    const CudaContext& context) {
  const auto blocks = static_cast<uint32_t>(context.multiprocessors * kStripBlocksPerMultiprocessor);
  VisitFloatType(masks.maps.values.dtype, [&]<class T>(T) {
    Launch(masks.maps.kind == MapKind::kPrototypes ? TraceStrips<T, true> : TraceStrips<T, false>,
           {blocks, kStripThreads, 0, true}, context, masks, Pass{list, coding, measures, round});
  });
}

}  // namespace aftermath::detection
