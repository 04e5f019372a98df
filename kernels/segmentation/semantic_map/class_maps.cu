// The sums over queries are a product of two matrices, in plain FP32 and query order so that the CPU can give the same
// bits. A block takes 128 cells and up to 192 classes. It passes the queries through shared memory, so each sigmoid is
// worked out once for all those classes. A thread sums four cells for eight classes.
#include "kernels/core/launch.cuh"
#include "kernels/segmentation/semantic_map/class_maps.h"

namespace aftermath::semantic_map {
namespace {

using label_maps::FaultKind;
using label_maps::SmallMaps;

constexpr int kThreads = 128;
constexpr int kCellsPerThread = 4;
constexpr int kCellsPerBlock = kCellsPerThread * kWarpSize;
constexpr int kClassesPerWarp = ClassMaps::kClassesAtOnce;
constexpr int kLeastWarps = 8;  // With few classes, the others only help with the sigmoids.
constexpr int kMostWarps = 24;
constexpr int kQueriesAtOnce = 36;  // As many as fit 48 KiB.

__global__ void __launch_bounds__(kThreads) Weigh(const __grid_constant__ ClassMaps maps) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  const int64_t query = int64_t{blockIdx.x} * (kThreads / kWarpSize) + Warp();
  if (query < int64_t{maps.images} * maps.class_logits.queries) maps.Weigh(query);
}

// A warp takes every so many queries, and its lanes every 32nd cell.
template <class T>
__device__ __forceinline__ void StageSigmoids(const ClassMaps& maps, int image, int first_cell, int first_query,
                                              int queries, float (*sigmoids)[kCellsPerBlock]) {
  const SmallMaps& masks = maps.logits;
#pragma unroll 2
  for (int query = Warp(); query < queries; query += static_cast<int>(blockDim.x / kWarpSize)) {
    int64_t positions[kCellsPerThread];
    float logits[kCellsPerThread];
#pragma unroll
    for (int i = 0; i < kCellsPerThread; ++i) {
      positions[i] =
          masks.Position(image, first_query + query, Min(first_cell + i * kWarpSize + Lane(), masks.cells() - 1));
      logits[i] = Widen(masks.values.As<T>()[positions[i]]);
    }
#pragma unroll
    for (int i = 0; i < kCellsPerThread; ++i) {
      if (isnan(logits[i])) maps.report->Fail(FaultKind::kNanCell, positions[i]);
      logits[i] = 1 / OneOverSigmoid(logits[i]);
    }
    reinterpret_cast<float4*>(sigmoids[query])[Lane()] = {logits[0], logits[1], logits[2], logits[3]};
  }
}

// `blockIdx.x` is the image and its cells, and `blockIdx.y` the classes.
template <class T>
__global__ void __launch_bounds__(kMostWarps* kWarpSize)
    SumQueries(const __grid_constant__ ClassMaps maps, float* to, unsigned blocks_per_image) {
  __shared__ alignas(float4) float sigmoids[kQueriesAtOnce][kCellsPerBlock];
  __shared__ alignas(float4) float weights[kMostWarps][kQueriesAtOnce][kClassesPerWarp];
  LetNextKernelStart();
  AwaitPreviousKernel();
  const auto image = static_cast<int>(blockIdx.x / blocks_per_image);
  const auto first_cell = static_cast<int>(blockIdx.x % blocks_per_image * kCellsPerBlock);
  const int first_class = (static_cast<int>(blockIdx.y * (blockDim.x / kWarpSize)) + Warp()) * kClassesPerWarp;
  const bool has_classes = first_class < maps.class_logits.classes;

  float sums[kClassesPerWarp][kCellsPerThread] = {};
  for (int first_query = 0; first_query < maps.class_logits.queries; first_query += kQueriesAtOnce) {
    const int queries = Min(kQueriesAtOnce, maps.class_logits.queries - first_query);
    __syncthreads();
    for (int i = Lane(); has_classes && i < 2 * queries; i += kWarpSize) {
      const float* from = maps.WeightsOf(image) + int64_t{first_query + i / 2} * maps.weight_stride() + first_class;
      reinterpret_cast<float4*>(weights[Warp()])[i] = reinterpret_cast<const float4*>(from)[i % 2];
    }
    StageSigmoids<T>(maps, image, first_cell, first_query, queries, sigmoids);
    __syncthreads();
    if (!has_classes) continue;
#pragma unroll 4
    for (int query = 0; query < queries; ++query) {
      const float4 four = reinterpret_cast<const float4*>(sigmoids[query])[Lane()];
      const float4 low = reinterpret_cast<const float4*>(weights[Warp()][query])[0];
      const float4 high = reinterpret_cast<const float4*>(weights[Warp()][query])[1];
      const float sigmoid[kCellsPerThread] = {four.x, four.y, four.z, four.w};
      const float weight[kClassesPerWarp] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (int i = 0; i < kClassesPerWarp * kCellsPerThread; ++i) {
        sums[i / kCellsPerThread][i % kCellsPerThread] += weight[i / kCellsPerThread] * sigmoid[i % kCellsPerThread];
      }
    }
  }

  const int cells = maps.logits.cells();
  float* planes = to + (int64_t{image} * maps.channels() + maps.first_channel()) * cells;
#pragma unroll
  for (int i = 0; i < kClassesPerWarp * kCellsPerThread; ++i) {
    const int class_id = first_class + i / kCellsPerThread;
    const int cell = first_cell + i % kCellsPerThread * kWarpSize + Lane();
    if (class_id < maps.class_logits.classes && cell < cells) {
      planes[class_id * cells + cell] = sums[i / kCellsPerThread][i % kCellsPerThread];
    }
  }
}

// Writes the threshold's map, and the lone class's unless that is a sum over queries.
__global__ void __launch_bounds__(kThreads) PairWithThreshold(const __grid_constant__ ClassMaps maps, float* to) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  const int cells = maps.logits.cells();
  const int64_t position = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (position >= int64_t{maps.images} * cells) return;
  float* pair = to + position + position / cells * cells;
  pair[0] = maps.threshold;
  if (maps.has_queries) return;
  const float logit = maps.logits.values.Float(position);
  if (isnan(logit)) maps.report->Fail(FaultKind::kNanCell, position);
  pair[cells] = isnan(logit) ? 0 : logit;
}

}  // namespace

void EnqueueClassMaps(const ClassMaps& maps, float* to, const CudaContext& context) {
  const auto blocks_for = [&](int64_t per_image, int per_block) {
    return static_cast<unsigned>(CeilDiv(maps.images * per_image, per_block));
  };
  if (maps.first_channel() > 0) {
    Launch(PairWithThreshold, {blocks_for(maps.logits.cells(), kThreads), kThreads, 0, true}, context, maps, to);
  }
  if (!maps.has_queries) return;
  Launch(Weigh, {blocks_for(maps.class_logits.queries, kThreads / kWarpSize), kThreads, 0, true}, context, maps);
  const unsigned class_warps = CeilDiv(maps.class_logits.classes, kClassesPerWarp);
  const unsigned class_blocks = CeilDiv(class_warps, kMostWarps);
  const auto warps = Max<unsigned>(CeilDiv(class_warps, class_blocks), kLeastWarps);
  const unsigned blocks_per_image = CeilDiv(maps.logits.cells(), kCellsPerBlock);
  VisitFloatType(maps.logits.values.dtype, [&]<class T>(T) {
    Launch(SumQueries<T>, {{maps.images * blocks_per_image, class_blocks}, warps * kWarpSize, 0, true}, context, maps,
           to, blocks_per_image);
  });
}

}  // namespace aftermath::semantic_map
