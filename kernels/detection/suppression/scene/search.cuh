// The GPU's search of an IndexNode: a warp, with a lane for each entry.
#pragma once

#include "kernels/core/launch.cuh"
#include "kernels/detection/suppression/scene/index.h"

namespace aftermath::detection {

static_assert(kFanout == kWarpSize);

__device__ __forceinline__ bool HasOwnLane(uint32_t lanes) { return (lanes >> Lane() & 1) != 0; }

struct WarpSearch {
  static __device__ __forceinline__ uint32_t Meeting(const IndexNode& node, uint32_t entries,
                                                     const Footprint& footprint) {
    return __ballot_sync(kWholeWarp, HasOwnLane(entries) && node.Meets(Lane(), footprint));
  }
};

}  // namespace aftermath::detection
