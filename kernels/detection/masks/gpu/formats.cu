// Makes polygons or dense masks from the kept masks' edges.
#include "kernels/detection/masks/gpu/kernels.h"
#include "kernels/detection/masks/polygons.h"
#include "kernels/primitives/team.cuh"

namespace aftermath::detection {
namespace {

constexpr int kRingThreads = 1024;
constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 8;
constexpr int kRowsPerTile = 128;

// The masks that were traced, or 0 if the request has stopped. The same in all of a block's threads.
__device__ __forceinline__ int TracedMasks(const Masks& masks) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  return WholeBlock::Any(masks.report->stopped()) ? 0 : masks.kept.progress->masks;
}

__global__ void __launch_bounds__(kRingThreads) FindAllRings(const __grid_constant__ Masks masks) {
  const int rows = TracedMasks(masks);
  for (auto row = static_cast<int>(blockIdx.x); row < rows; row += static_cast<int>(gridDim.x)) {
    FindRings<WholeBlock>(masks, row, NoCheckpoints{});
  }
}

__global__ void __launch_bounds__(kThreads) PlaceAllPolygons(const __grid_constant__ Masks masks) {
  PlacePolygons<WholeBlock>(masks, TracedMasks(masks));
}

__global__ void __launch_bounds__(kThreads) WriteAllPolygons(const __grid_constant__ Masks masks) {
  const int rows = TracedMasks(masks);
  for (auto row = static_cast<int>(blockIdx.x); row < rows; row += static_cast<int>(gridDim.x)) {
    WritePolygon<WholeBlock>(masks, row);
  }
}

// Goes down one column of a mask.
class ColumnReader {
 public:
  // Rows below the image read as empty.
  __device__ __forceinline__ void Start(const Outline& outline, int64_t x, int y) {
    top_ = x * outline.pitch;
    const int64_t position = top_ + Min(y, outline.pitch - 1);
    passed_ = PartitionPoint(outline.count, [&](int i) { return outline.edges[i] <= position; });
    FindNext(outline);
  }

  __device__ __forceinline__ uint32_t Read(const Outline& outline, int y) {
    if (y == next_row_) {
      ++passed_;
      FindNext(outline);
    }
    return passed_ % 2;
  }

 private:
  __device__ __forceinline__ void FindNext(const Outline& outline) {
    const int64_t row = passed_ < outline.count ? outline.edges[passed_] - top_ : outline.pitch;
    next_row_ = row < outline.pitch ? static_cast<int>(row) : -1;
  }

  int64_t top_;
  int passed_;
  int next_row_;
};

// A thread fills as many neighbouring columns as `Word` has bytes, over the rows of a tile.
template <class Word>
__global__ void __launch_bounds__(kThreads) FillDenseMasks(const __grid_constant__ Masks masks) {
  constexpr int kColumns = sizeof(Word);
  const int64_t words = masks.canvas.width / kColumns;
  const int64_t tiles = CeilDiv(masks.canvas.height, kRowsPerTile);
  const int64_t items = TracedMasks(masks) * tiles * words;
  for (int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x; item < items; item += gridDim.x * kThreads) {
    const int64_t word = item % words;
    const auto row = static_cast<int>(item / words / tiles);
    const auto top = static_cast<int>(item / words % tiles * kRowsPerTile);
    const Outline outline = masks.OutlineOf(row);
    ColumnReader columns[kColumns];
#pragma unroll
    for (int i = 0; i < kColumns; ++i) columns[i].Start(outline, word * kColumns + i, top);
    Word* to = reinterpret_cast<Word*>(masks.dense + row * masks.canvas.pixels()) + top * words + word;
    for (int y = top; y < Min(top + kRowsPerTile, masks.canvas.height); ++y, to += words) {
      uint32_t pixels = 0;
#pragma unroll
      for (int i = 0; i < kColumns; ++i) pixels |= columns[i].Read(outline, y) << 8 * i;
      *to = static_cast<Word>(pixels);
    }
  }
}

}  // namespace

void EnqueuePolygons(const Masks& masks, const CudaContext& context) {
  const auto blocks = static_cast<uint32_t>(Min(Max(masks.capacity, 1), context.multiprocessors));
  Launch(FindAllRings, {blocks, kRingThreads, 0, true}, context, masks);
  Launch(PlaceAllPolygons, {1, kThreads, 0, true}, context, masks);
  Launch(WriteAllPolygons, {blocks, kThreads, 0, true}, context, masks);
}

void EnqueueDenseMasks(const Masks& masks, const CudaContext& context) {
  const auto blocks = static_cast<uint32_t>(context.multiprocessors * kBlocksPerMultiprocessor);
  Launch(masks.canvas.width % sizeof(uint32_t) == 0 ? FillDenseMasks<uint32_t> : FillDenseMasks<uint8_t>,
         {blocks, kThreads, 0, true}, context, masks);
}

}  // namespace aftermath::detection
