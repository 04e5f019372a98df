// How the GPU's threads share a flat map. A warp takes a span of 512 pixels, as four rows of 128. In each row a lane
// has a quad of four neighbouring pixels, so that every access is coalesced and 16 bytes a thread.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/primitives/prefix_sum.cuh"
#include "kernels/segmentation/panoptic/merge.h"

namespace aftermath::panoptic {

inline constexpr uint32_t kQuad = 4;
inline constexpr uint32_t kQuads = 4;
inline constexpr uint32_t kSpanPixels = kWarpSize * kQuads * kQuad;

template <class T>
struct alignas(sizeof(T) * kQuad < 16 ? sizeof(T) * kQuad : 16) Quad {
  T pixels[kQuad];
};

// Where a lane's quad lies in its span.
__device__ __forceinline__ uint32_t QuadOffset(uint32_t quad) { return (quad * kWarpSize + Lane()) * kQuad; }

// Numbers the runs of a span. `starts` has a bit for each of the lane's pixels that starts one.
struct SpanRuns {
  uint32_t before[kQuads];  // Runs that start before each of the lane's quads.
  uint32_t count = 0;

  __device__ __forceinline__ explicit SpanRuns(uint32_t starts) {
    uint32_t own = 0;  // A byte for each quad, so that one scan serves all four.
#pragma unroll
    for (uint32_t quad = 0; quad < kQuads; ++quad) own |= __popc(starts >> (quad * kQuad) & 0xfU) << (quad * 8);
    const uint32_t through = WarpPrefixSum(own);
    const uint32_t totals = __shfl_sync(kWholeWarp, through, kWarpSize - 1);
#pragma unroll
    for (uint32_t quad = 0; quad < kQuads; ++quad) {
      before[quad] = count + ((through - own) >> (quad * 8) & 0xffU);
      count += totals >> (quad * 8) & 0xffU;
    }
  }
};

// The run-start bits of this lane's pixels, in the span that begins at pixel `first`.
__device__ __forceinline__ uint16_t& LaneRunStarts(const Merge& merge, uint32_t first) {
  return reinterpret_cast<uint16_t*>(merge.run_starts)[first / (kQuads * kQuad) + Lane()];
}

// The merge's first pass.
void EnqueueCountRuns(const Merge& merge, const CudaContext& context);

}  // namespace aftermath::panoptic
