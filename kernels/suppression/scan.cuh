// Gathering candidates on the GPU.
//
// Nearly all scores fail the threshold, so a block reads a tile at memory speed, only notes which elements might pass,
// and then deals with those few, packed into full warps.
#pragma once

#include "kernels/core/launch.cuh"
#include "kernels/suppression/task.h"

namespace aftermath::suppression {

// Adds the accepted offers of a whole warp to their images' lists, with one atomic for each image.
__device__ __forceinline__ void Append(const Task& task, const Offer& offer) {
  const int image = offer.accepted ? offer.candidate.image : -1;
  const unsigned peers = __match_any_sync(kWholeWarp, image);
  const int leader = __ffs(static_cast<int>(peers)) - 1;
  int place = 0;
  if (offer.accepted && Lane() == leader) place = atomicAdd(task.candidate_counts + image, __popc(peers));
  // The box arrives while the atomic is in flight, and stays in L2 for suppression.
  if (offer.accepted) task.CheckBox(offer.candidate);
  place = __shfl_sync(kWholeWarp, place, leader) + __popc(peers & LanesBelow());
  if (offer.accepted && place < task.candidates.partition.Size(image)) {
    task.candidates.Of(image)[place] = task.source.MakeKey(offer.score, offer.candidate);
  }
}

inline constexpr int kScanThreads = 256;
inline constexpr int kScanLoads = 4;  // Of 16 bytes, in flight in each thread.
inline constexpr int kScanTileBytes = kScanThreads * kScanLoads * 16;

template <class T>
struct alignas(16) Packet {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];
};

// Queues the offsets of the tile's elements that are not below the floor, NaNs among them.
template <class T>
__device__ void QueuePossibles(const T* tile, int size, float floor, uint16_t* queue, int* queued) {
  constexpr int kSize = Packet<T>::kSize;
  const auto offset = [](int bit) { return (bit / kSize * kScanThreads + threadIdx.x) * kSize + bit % kSize; };
  unsigned possible = 0;
  if (size * sizeof(T) == kScanTileBytes) {
    uint4 loaded[kScanLoads];
#pragma unroll
    for (int load = 0; load < kScanLoads; ++load) {
      loaded[load] = __ldg(reinterpret_cast<const uint4*>(tile) + load * kScanThreads + threadIdx.x);
    }
#pragma unroll
    for (int bit = 0; bit < kScanLoads * kSize; ++bit) {
      if (!(Widen(BitCast<Packet<T>>(loaded[bit / kSize]).values[bit % kSize]) < floor)) possible |= 1U << bit;
    }
  } else {
#pragma unroll
    for (int bit = 0; bit < kScanLoads * kSize; ++bit) {
      const bool inside = static_cast<int>(offset(bit)) < size;
      if (!(Widen(tile[inside ? offset(bit) : 0]) < floor) && inside) possible |= 1U << bit;
    }
  }
  if (possible == 0) return;
  for (int place = atomicAdd(queued, __popc(possible)); possible != 0; possible &= possible - 1) {
    queue[place++] = offset(__ffs(static_cast<int>(possible)) - 1);
  }
}

// Scores has `values`, `size`, a `floor` below which no value matters, and `Offer Consider(task, position)`.
template <class Scores>
__global__ void __launch_bounds__(kScanThreads)
    ScanScores(const __grid_constant__ Task task, const __grid_constant__ Scores scores) {
  __shared__ uint16_t queue[kScanTileBytes / sizeof(Fp16)];
  __shared__ int queued;
  LetNextKernelStart();
  if (threadIdx.x == 0) queued = 0;
  __syncthreads();

  const AnyArray values = scores.values;
  const int tile_size = values.dtype == DType::kFp32 ? kScanTileBytes / 4 : kScanTileBytes / 2;
  const int start = static_cast<int>(blockIdx.x) * tile_size;
  const int size = min(tile_size, scores.size - start);
  if (values.dtype == DType::kFp32) {
    QueuePossibles(values.As<float>() + start, size, scores.floor, queue, &queued);
  } else if (values.dtype == DType::kFp16) {
    QueuePossibles(values.As<Fp16>() + start, size, scores.floor, queue, &queued);
  } else {
    QueuePossibles(values.As<Bf16>() + start, size, scores.floor, queue, &queued);
  }
  __syncthreads();

  for (int first = Warp() * kWarpSize; first < queued; first += kScanThreads) {
    Append(task, first + Lane() < queued ? scores.Consider(task, start + queue[first + Lane()]) : Offer{});
  }
}

template <class Scores>
void EnqueueScan(const Task& task, const Scores& scores, const CudaContext& context) {
  const auto tiles = static_cast<unsigned>(CeilDiv(int64_t{scores.size} * SizeOf(scores.values.dtype), kScanTileBytes));
  Launch(ScanScores<Scores>, {tiles, kScanThreads}, context, task, scores);
}

}  // namespace aftermath::suppression
