// A thread's accumulators for eight channels of one bin.
#pragma once

#include "kernels/roi/common/gpu/access.cuh"

namespace aftermath::roi {

// A thread takes this many channels, which share their addresses and weights.
inline constexpr int kGroupChannels = 8;

// In shared memory a group is a cell: two float4s that lie `apart` from each other.
template <class Axis>
class ChannelGroup {
 public:
  __device__ ChannelGroup() {
#pragma unroll
    for (float& value : reduced_) value = Axis::kIdentity;
  }

  __device__ void Add(const float (&values)[kGroupChannels], float weight) {
#pragma unroll
    for (int i = 0; i < kGroupChannels; ++i) reduced_[i] = Axis::Reduce(reduced_[i], values[i], weight);
  }

  __device__ void Add(const float4* cell, int apart, float weight) {
    const float4 low = cell[0];
    const float4 high = cell[apart];
    Add({low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, weight);
  }

  __device__ void Keep(float4* cell, int apart) const {
    cell[0] = {reduced_[0], reduced_[1], reduced_[2], reduced_[3]};
    cell[apart] = {reduced_[4], reduced_[5], reduced_[6], reduced_[7]};
  }

  // Writes the first `channels` of the group, `stride` elements apart.
  template <class T>
  __device__ void Write(bool empty, T* pooled, int stride, int channels) const {
#pragma unroll
    for (int i = 0; i < kGroupChannels; ++i, pooled = Advance(pooled, stride)) {
      if (i < channels) StoreOnce(pooled, Narrow<T>(Axis::Finish(reduced_[i], empty)));
    }
  }

 private:
  float reduced_[kGroupChannels];
};

}  // namespace aftermath::roi
