// One kernel, with a block for each keypoint. The block reads its map once, 16 bytes a thread at a time where the map's
// cells are adjacent and aligned, and then refines the peak from the cache.
#include "kernels/core/launch.cuh"
#include "kernels/detection/keypoints/decode.h"
#include "kernels/primitives/team.cuh"

namespace aftermath::keypoints {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

template <class T>
struct alignas(16) Packet {
  static constexpr int kSize = 16 / sizeof(T);
  T cells[kSize];
};

// Of the cells that this thread reads.
template <class T>
__device__ __forceinline__ ArgMax OwnPeak(const Map& map) {
  constexpr int kSize = Packet<T>::kSize;
  if (map.stride != 1 || map.cells() % kSize != 0) return map.Peak<T>(WholeBlock::Index(), kThreads);
  const auto* packets = reinterpret_cast<const Packet<T>*>(map.values.As<T>() + map.start);
  ArgMax peak;
#pragma unroll 3
  for (int i = WholeBlock::Index(); i < map.cells() / kSize; i += kThreads) {
    const Packet<T> packet = packets[i];
#pragma unroll
    for (int cell = 0; cell < kSize; ++cell) peak.See(Widen(packet.cells[cell]), i * kSize + cell);
  }
  return peak;
}

// `by_warp` is this call's own shared memory.
__device__ __forceinline__ ArgMax BlockPeak(const Map& map, Word64* by_warp) {
  ArgMax own;
  if (map.values.dtype == DType::kFp32) {
    own = OwnPeak<float>(map);
  } else {
    own = map.values.dtype == DType::kFp16 ? OwnPeak<Fp16>(map) : OwnPeak<Bf16>(map);
  }
  const Word64 of_warp = WholeWarp::Largest(own.Pack());
  if (Lane() == 0) by_warp[Warp()] = of_warp;
  __syncthreads();
  return ArgMax::Unpack(MergeAcrossLanes(by_warp[Lane() % kWarps], kWarps));
}

__global__ void __launch_bounds__(kThreads) DecodeKeypoints(const __grid_constant__ Decoder decoder) {
  __shared__ Word64 by_warp[2][kWarps];
  __shared__ Window window;
  LetNextKernelStart();
  const auto keypoint = static_cast<int>(blockIdx.x);
  const ArgMax peak = BlockPeak(decoder.heatmaps.Of(keypoint), by_warp[0]);
  const ArgMax y_peak = decoder.simcc_y ? BlockPeak(decoder.simcc_y.Of(keypoint), by_warp[1]) : ArgMax{};
  decoder.Decode<WholeBlock>(keypoint, peak, y_peak, window);
}

}  // namespace

void EnqueueDecode(const Decoder& decoder, const CudaContext& context) {
  Launch(DecodeKeypoints, {static_cast<unsigned>(decoder.count), kThreads}, context, decoder);
}

}  // namespace aftermath::keypoints
