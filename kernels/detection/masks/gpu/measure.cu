// Measures masks without storing them. A block takes a strip, and a thread a column. Only rescoring visits pixels, and
// then the threads that a narrow strip leaves idle share its rows.
#include "kernels/detection/masks/gpu/kernels.h"
#include "kernels/detection/masks/gpu/patch.cuh"

namespace aftermath::detection {
namespace {

constexpr int kRowsAtOnce = 4;

// Adds the confidence of one of `parts` equal shares of the rows that a warp's columns span. The lanes keep to one row,
// so they change cells together.
__device__ __forceinline__ void AddConfidence(MaskMeasures& measures, const Strip& strip, const Patch& patch, int x,
                                              const ColumnExtent& extent, int part, int parts) {
  const int top = WarpMin(extent.top);
  const auto bottom = static_cast<int>(WarpMax(static_cast<unsigned>(extent.bottom)));
  if (top >= bottom) return;
  const int share = CeilDiv(bottom - top, parts);
  const int end = Min(top + (part + 1) * share, bottom);
  const Strip::Taps taps = strip.TapsOf(Min(x, strip.end() - 1));
  Word64 sum = 0;
#pragma unroll 1
  for (int y = top + part * share; y < end;) {
    // A few rows at a time, without a branch, of which those count that lie between the same cells as the first.
    const Strip::RowTaps rows = strip.RowTapsOf(y);
    const float upper = strip.Across(patch, taps, rows.upper);
    const float lower = strip.Across(patch, taps, rows.lower);
    const auto cell = static_cast<float>(strip.MapRow(rows.upper));
    int32_t of_rows = 0;
    int counted = 0;
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const float weight = strip.shape().y.Position(y + i) - cell;
      const int32_t confidence = Confidence(Strip::Mix(upper, lower, weight));
      const bool counts = i == 0 || (weight < 1 && y + i < end);
      of_rows += counts && y + i >= extent.top && y + i < extent.bottom ? confidence : 0;
      counted += static_cast<int>(counts);
    }
    sum += of_rows;
    y += counted;
  }
  sum = WarpReduce(sum, [](Word64 a, Word64 b) { return a + b; });
  if (Lane() == 0) atomicAdd(&measures.confidence, sum);
}

__device__ __forceinline__ void MeasureStrip(const Masks& masks, const Strip& strip, SharedPatch& shared,
                                             MaskMeasures& measures) {
  const int lanes = RoundUp(strip.end() - strip.begin(), kWarpSize);
  const int parts = masks.rules.rescores ? kStripThreads / lanes : 1;
  const int part = static_cast<int>(threadIdx.x) / lanes;
  const int x = strip.begin() + static_cast<int>(threadIdx.x) % lanes;
  // From the lowest level up, so that once no cell is inside, none will be.
  const int reach = masks.rules.tests_stability ? 1 : 0;
#pragma unroll 1
  for (int step = -reach; step <= reach; ++step) {
    const Patch patch = masks.PatchAt(static_cast<float>(step) * kStabilityOffset, shared.cells, shared.signs);
    if (!PackSigns(strip, patch, shared.signs)) return;
    if (part >= parts) continue;
    const ColumnExtent extent = x < strip.end() ? strip.Measure(patch, x) : ColumnExtent{};
    if (step != 0) {
      if (part == 0) AddArea(step < 0 ? measures.outer_area : measures.inner_area, extent);
      continue;
    }
    if (part == 0) AddExtent(measures, extent, x);
    if (masks.rules.rescores) AddConfidence(measures, strip, patch, x, extent, part, parts);
  }
}

template <class T>
__global__ void __launch_bounds__(kStripThreads, kStripBlocksPerMultiprocessor)
    MeasureStrips(const __grid_constant__ Masks masks, int round) {
  __shared__ SharedPatch shared;
  LetNextKernelStart();
  AwaitPreviousKernel();
  const StripList& list = masks.candidates;
  const int count = list.progress->masks;
  const int64_t strips = list.progress->strips;
  // The rounds in which `detect` is enqueued belong to its suppression.
  const int64_t first = masks.is_given ? int64_t{round} * masks.strips_per_round : 0;
  const int64_t end = masks.is_given ? Min(first + masks.strips_per_round, strips) : strips;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    if (end < strips) masks.report->Continue(round);
    list.progress->taken = 0;  // Tracing took some in earlier rounds, before it saw that it had to wait.
  }
  int mask = 0;
  for (int64_t index = first + blockIdx.x; index < end; index += gridDim.x) {
    mask = MaskOfStrip(list, static_cast<uint32_t>(index), mask, count);
    const MaskShape shape = list.shapes[mask];
    const Strip strip(shape, list.limits, static_cast<int>(index - (mask == 0 ? 0 : list.strip_ends[mask - 1])));
    if (shape.empty()) continue;
    LoadCells<T>(masks, strip, shared.cells);
    MeasureStrip(masks, strip, shared, masks.measures[mask]);
  }
}

}  // namespace

void EnqueueMeasuring(const Masks& masks, int round, const CudaContext& context) {
  // Strips differ in cost, so there are more blocks than run at once.
  const auto blocks = static_cast<uint32_t>(2 * context.multiprocessors * kStripBlocksPerMultiprocessor);
  VisitFloatType(masks.maps.values.dtype, [&]<class T>(T) {
    Launch(MeasureStrips<T>, {blocks, kStripThreads, 0, true}, context, masks, round);
  });
}

}  // namespace aftermath::detection
