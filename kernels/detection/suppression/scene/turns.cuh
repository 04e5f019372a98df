// Deciding a scene's boxes in the order of their ranks, by many warps at once.
//
// Warps take the ranks from one counter, and may wait for lower ones. Those were taken earlier, by warps that are
// running or done, so the wait ends.
#pragma once

#include <algorithm>

#include "kernels/core/launch.cuh"
#include "kernels/detection/suppression/gpu/rounds.cuh"
#include "kernels/detection/suppression/scene/scene.h"

namespace aftermath::detection {

inline constexpr int kSceneThreads = 256;

inline Grid ThreadForEach(int items) { return {static_cast<unsigned>(CeilDiv(items, kSceneThreads)), kSceneThreads}; }

// In a grid of ThreadForEach().
__device__ __forceinline__ int OwnItem() { return static_cast<int>(blockIdx.x * kSceneThreads + threadIdx.x); }

// A warp for each item, or as many as run at once.
inline Grid WarpsFor(int items, const CudaContext& context) {
  constexpr int kBlocksPerMultiprocessor = 4;
  const int blocks = CeilDiv(items, kSceneThreads / kWarpSize);
  return {static_cast<unsigned>(std::min(blocks, context.multiprocessors * kBlocksPerMultiprocessor)), kSceneThreads};
}

// Returns the slot's claim.
__device__ __forceinline__ int WaitUntilDecided(const Scene& scene, int slot) {
  constexpr unsigned kNanosecondsBetweenPolls = 64;
  for (;; __nanosleep(kNanosecondsBetweenPolls)) {
    if (const int claim = Atomic::Load(scene.claims[slot]); claim != Scene::kUndecided) return claim;
  }
}

// The whole warp calls decide(rank) for each rank that it takes, until the round is over.
template <class Decide>
__device__ __forceinline__ void TakeRanksInOrder(const Scene& scene, Report* report, int round, const Decide& decide) {
  if (scene.too_dense()) return;
  const int64_t deadline = clock64() + kRoundClocks;
  do {
    const int rank = __shfl_sync(kWholeWarp, Lane() == 0 ? atomicAdd(&scene.totals->next_rank, 1) : 0, 0);
    if (rank >= scene.size) return;
    decide(rank);
  } while (!__any_sync(kWholeWarp, clock64() > deadline));
  if (Lane() == 0 && Atomic::Load(scene.totals->next_rank) < scene.size) report->Continue(round);
}

}  // namespace aftermath::detection
