// Selects candidates on the GPU.
//
// Nearly all scores fail the threshold. So a block reads a tile at memory speed and only queues the positions that
// might pass, and then examines those few with full warps.
#pragma once

#include "kernels/core/launch.cuh"
#include "kernels/detection/task.h"
#include "kernels/detection/tuning.h"
#include "kernels/primitives/bits.h"

namespace aftermath::detection {

// Appends the selected candidates of a whole warp to their images' lists, with one atomic for each image.
__device__ __forceinline__ void Append(const Task& task, const ScoredCandidate& scored) {
  if (!__any_sync(kWholeWarp, scored.selected)) return;
  const int image = scored.selected ? scored.candidate.image : -1;
  const unsigned peers = __match_any_sync(kWholeWarp, image);
  const int leader = LowestBit(peers);
  int place = 0;
  if (scored.selected && Lane() == leader) place = atomicAdd(task.candidate_counts + image, __popc(peers));
  // The box arrives while the atomic is in flight, and stays in L2 for suppression.
  if (scored.selected) task.CheckBox(scored.candidate);
  place = __shfl_sync(kWholeWarp, place, leader) + __popc(peers & LanesBelow());
  if (scored.selected && place < task.candidates.partition.Size(image)) {
    task.candidates.Of(image)[place] = task.source.MakeKey(scored.score, scored.candidate);
  }
}

inline constexpr int kScanThreads = 384;
inline constexpr int kScanLoads = 4;  // Of 16 bytes, in flight in each thread.
inline constexpr int kScanTileBytes = kScanThreads * kScanLoads * 16;

// Elements that one instruction loads.
template <class T, int kSize>
struct alignas(kSize * sizeof(T)) Vector {
  T values[kSize];
};

// Queues the offsets of the tile's elements that `scores` cannot skip.
template <class T, class Scores>
__device__ void QueueForSelection(const Scores& scores, const T* tile, int size, uint16_t* queue, int* queued) {
  constexpr int kSize = sizeof(uint4) / sizeof(T);
  const int vectors = size / kSize;
  const auto vector = [](int load) { return load * kScanThreads + static_cast<int>(threadIdx.x); };
  uint4 loaded[kScanLoads] = {};
#pragma unroll
  for (int load = 0; load < kScanLoads; ++load) {
    if (vector(load) < vectors) loaded[load] = __ldg(reinterpret_cast<const uint4*>(tile) + vector(load));
  }
  if (threadIdx.x == 0) *queued = size % kSize;
  if (static_cast<int>(threadIdx.x) < size % kSize) queue[threadIdx.x] = vectors * kSize + threadIdx.x;
  __syncthreads();

  unsigned possible = 0;
#pragma unroll
  for (int load = 0; load < kScanLoads; ++load) {
    if (vector(load) >= vectors) break;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (!scores.Skips(Widen(BitCast<Vector<T, kSize>>(loaded[load]).values[i]))) possible |= 1U << (load * kSize + i);
    }
  }
  if (possible == 0) return;
  for (int place = atomicAdd(queued, __popc(possible)); possible != 0; possible ^= 1U << HighestBit(possible)) {
    queue[place++] = vector(HighestBit(possible) / kSize) * kSize + HighestBit(possible) % kSize;
  }
}

// `Scores` has `values` and their `size`; Start(task), which each thread calls first; Skips(value), which is true only
// for a value that is valid and cannot pass; and Select(task, position) for the others.
template <class Scores>
__global__ void __launch_bounds__(kScanThreads)
    ScanScores(const __grid_constant__ Task task, const __grid_constant__ Scores scores, int tile_size) {
  __shared__ uint16_t queue[kScanTileBytes / sizeof(Fp16)];
  __shared__ int queued;
  scores.Start(task);
  const AnyArray values = scores.values;
  const int start = static_cast<int>(blockIdx.x) * tile_size;
  const int size = min(tile_size, scores.size - start);
  if (values.dtype == DType::kFp32) {
    QueueForSelection(scores, values.As<float>() + start, size, queue, &queued);
  } else if (values.dtype == DType::kFp16) {
    QueueForSelection(scores, values.As<Fp16>() + start, size, queue, &queued);
  } else {
    QueueForSelection(scores, values.As<Bf16>() + start, size, queue, &queued);
  }
  __syncthreads();

  for (int first = Warp() * kWarpSize; first < queued; first += kScanThreads) {
    Append(task, first + Lane() < queued ? scores.Select(task, start + queue[first + Lane()]) : ScoredCandidate{});
  }
}

template <class Scores>
void EnqueueScan(const Task& task, const Scores& scores, const CudaContext& context) {
  // A small input gets small tiles, so that it is spread over many multiprocessors in case many scores pass. A quarter
  // of them stay free, because suppression's blocks need whole ones to start early.
  const int share = tuning::spread_small_scans() == 0
                        ? kScanTileBytes
                        : RoundUp(scores.size / CeilDiv(context.multiprocessors * 3, 4) + 1, kScanThreads);
  const int tile_size = Min(share, kScanTileBytes / SizeOf(scores.values.dtype));
  const auto tiles = static_cast<unsigned>(CeilDiv<int64_t>(scores.size, tile_size));
  Launch(ScanScores<Scores>, {tiles, kScanThreads}, context, task, scores, tile_size);
}

}  // namespace aftermath::detection
