// The steps of queries.h on the GPU. A warp scores, labels or lists a query, and a block lines up those of an image.
#include "kernels/core/launch.cuh"
#include "kernels/primitives/prefix_sum.cuh"
#include "kernels/primitives/reduce.cuh"
#include "kernels/segmentation/panoptic_queries/queries.h"

namespace aftermath::panoptic_queries {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kPixelsPerThread = 8;
constexpr int kLabelingWarps = 32;
constexpr int kListingBlocks = 8;  // For each image.

__global__ void __launch_bounds__(kThreads) ScoreQueries(const __grid_constant__ Queries queries) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  const int64_t query = int64_t{blockIdx.x} * kWarps + Warp();
  if (query >= queries.FirstSlot(queries.images)) return;
  const ScoredQuery scored = queries.Score(query);
  if (Lane() == 0) queries.scored[query] = scored;
}

__global__ void __launch_bounds__(kThreads) LineUp(const __grid_constant__ Queries queries) {
  // Positive floats are in the order of their bits.
  __shared__ uint32_t lowest_score;
  __shared__ uint32_t highest_score;
  LetNextKernelStart();
  if (threadIdx.x == 0) {
    lowest_score = ~0U;
    highest_score = 0;
  }
  AwaitPreviousKernel();
  const auto image = static_cast<int>(blockIdx.x);
  int count = 0;
  for (int first = 0; first < queries.class_logits.queries; first += kThreads) {
    const int query = first + static_cast<int>(threadIdx.x);
    const ScoredQuery scored =
        query < queries.class_logits.queries ? queries.scored[queries.FirstSlot(image) + query] : ScoredQuery{};
    const PrefixSum<int> staying = BlockPrefixSum(scored.score > 0 ? 1 : 0);
    if (scored.score > 0) {
      queries.Enter(image, count + staying.through - 1, query, scored);
      atomicMin(&lowest_score, BitCast<uint32_t>(scored.score));
      atomicMax(&highest_score, BitCast<uint32_t>(scored.score));
    }
    count += staying.total;
  }
  __syncthreads();
  if (threadIdx.x == 0)
    queries.lineups[image] = Lineup::Of(count, BitCast<float>(lowest_score), BitCast<float>(highest_score));
}

__global__ void __launch_bounds__(kLabelingWarps* kWarpSize) LabelSlots(const __grid_constant__ Queries queries) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  const auto image = static_cast<int>(blockIdx.x);
  const int slots = queries.lineups[image].count;
  int segments = 0;
  for (int first = 0; first < slots; first += kLabelingWarps) {
    const int slot = first + Warp();
    const bool is_listed = slot < slots && queries.Label(image, slot);
    segments += __syncthreads_count(static_cast<int>(is_listed && Lane() == 0));
  }
  if (threadIdx.x == 0 && queries.segment_counts != nullptr) queries.segment_counts[image] = segments;
}

__device__ void ListSegments(const Queries& queries, int image, int block) {
  if (block > 0 && block * kWarps >= queries.lineups[image].count) return;
  int64_t earlier = 0;
  for (int other = static_cast<int>(threadIdx.x); other < image; other += kThreads)
    earlier += queries.segment_counts[other];
  const int64_t first_row = image == 0 ? 0 : BlockSum<kThreads>(earlier);
  for (int slot = block * kWarps + Warp(); slot < queries.lineups[image].count; slot += kListingBlocks * kWarps) {
    queries.WriteSegment(image, slot, first_row);
  }
  if (threadIdx.x == 0 && block == 0 && image == queries.images - 1)
    queries.report->SetRows(0, first_row + queries.segment_counts[image]);
}

// Each image has the blocks that list its segments, and then the blocks of its pixels.
__global__ void __launch_bounds__(kThreads)
    LabelPixels(const __grid_constant__ Queries queries, unsigned blocks_per_image) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  const auto image = static_cast<int>(blockIdx.x / blocks_per_image);
  const auto block = static_cast<int>(blockIdx.x % blocks_per_image);
  if (block < kListingBlocks) {
    if (queries.segments != nullptr) ListSegments(queries, image, block);
    return;
  }
  int32_t* pixels = queries.panoptic + int64_t{image} * queries.pixels;
  const int first = (block - kListingBlocks) * kThreads * kPixelsPerThread + static_cast<int>(threadIdx.x);
  int32_t values[kPixelsPerThread];
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) {
    values[i] = first + i * kThreads < queries.pixels ? pixels[first + i * kThreads] : label_maps::kNoSlot;
  }
#pragma unroll
  for (int32_t& value : values) value = queries.LabelOf(image, value);
#pragma unroll
  for (int i = 0; i < kPixelsPerThread; ++i) {
    if (first + i * kThreads < queries.pixels) pixels[first + i * kThreads] = values[i];
  }
}

}  // namespace

void EnqueueLineups(const Queries& queries, const CudaContext& context) {
  const auto blocks = static_cast<unsigned>(CeilDiv(queries.FirstSlot(queries.images), kWarps));
  Launch(ScoreQueries, {blocks, kThreads, 0, true}, context, queries);
  Launch(LineUp, {static_cast<unsigned>(queries.images), kThreads, 0, true}, context, queries);
}

void EnqueueLabels(const Queries& queries, const CudaContext& context) {
  const auto images = static_cast<unsigned>(queries.images);
  const unsigned blocks_per_image = kListingBlocks + CeilDiv(queries.pixels, kThreads * kPixelsPerThread);
  Launch(LabelSlots, {images, kLabelingWarps * kWarpSize, 0, true}, context, queries);
  Launch(LabelPixels, {images * blocks_per_image, kThreads, 0, true}, context, queries, blocks_per_image);
}

}  // namespace aftermath::panoptic_queries
