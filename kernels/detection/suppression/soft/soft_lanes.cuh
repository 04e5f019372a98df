// The `Lanes` of SoftImage on the GPU. Each lane touches only its own slot of a leaf.
#pragma once

#include "kernels/detection/suppression/scene/search.cuh"
#include "kernels/detection/suppression/soft/soft_scene.h"
#include "kernels/primitives/team.cuh"

namespace aftermath::detection {

struct WarpLanes : WholeWarp, WarpSearch {
  static __device__ __forceinline__ uint32_t Remaining(const float* scores, uint32_t lanes) {
    return __ballot_sync(kWholeWarp, HasOwnLane(lanes) && scores[Lane()] != kGone);
  }

  template <class Box>
  static __device__ __forceinline__ void Lower(const SoftScene& soft, const Box& box, int leaf, uint32_t lanes) {
    if (HasOwnLane(lanes)) LowerScore(soft, box, leaf * kFanout + Lane());
  }

  static __device__ __forceinline__ Word64 Best(const float* scores, const int* ranks, uint32_t lanes) {
    return Largest(HasOwnLane(lanes) ? BracketEntry(scores[Lane()], ranks[Lane()]) : 0);
  }
};

}  // namespace aftermath::detection
