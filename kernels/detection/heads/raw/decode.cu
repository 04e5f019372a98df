// Decodes a raw head on the GPU, in two kernels.
//
// In the first, a block reads a tile's gated elements 16 bytes at a time, whatever their type and order, and marks the
// few cells that may pass. A warp then scores each of those. In the second, a block finishes each image's candidates.
#include "kernels/detection/heads/logit_check.h"
#include "kernels/detection/heads/raw/candidates.h"
#include "kernels/detection/heads/raw/decode.h"
#include "kernels/detection/selection/scan.cuh"
#include "kernels/primitives/team.cuh"

namespace aftermath::detection {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kTileCells = 128;
constexpr int kInFlight = 4;
constexpr int kFinishThreads = 512;

// Every GPU takes this many bytes of arguments.
static_assert(sizeof(Task) + Max(sizeof(RawScores) + 2 * sizeof(int), sizeof(RawBoxes)) <= 4096);

// The aligned vector at `first`. One that would pass the tensor's end repeats its last element.
template <class T, int kSize>
__device__ Vector<T, kSize> LoadVector(const T* values, int first, int size) {
  if (first + kSize <= size) return BitCast<Vector<T, kSize>>(__ldg(reinterpret_cast<const uint4*>(values + first)));
  Vector<T, kSize> loaded;
#pragma unroll
  for (int i = 0; i < kSize; ++i) loaded.values[i] = values[Min(first + i, size - 1)];
  return loaded;
}

// The tile's gated elements are runs in memory: one for each channel if channels come first, or else for each cell. The
// threads share the aligned vectors that cover the runs.
template <class T>
__device__ void MarkSuspects(const T* values, const RawScores& scores, const ScanTile& tile, unsigned* suspects) {
  constexpr int kSize = sizeof(uint4) / sizeof(T);
  const Part& part = scores.gated().parts[tile.part];
  const Gate gate = scores.gates[tile.part];
  const bool along_cells = part.cell_stride == 1;
  const int length = along_cells ? tile.cells : scores.gated_channels;
  const int run_stride = along_cells ? part.channel_stride : part.cell_stride;
  const int vectors_per_run = CeilDiv(length + kSize - 1, kSize);
  const int vectors = (along_cells ? scores.gated_channels : tile.cells) * vectors_per_run;
  const int start = scores.StartOf(tile);

  for (auto next = static_cast<int>(threadIdx.x); next < vectors; next += kThreads * kInFlight) {
    Vector<T, kSize> loaded[kInFlight];
    int runs[kInFlight];
    int offsets[kInFlight];  // Of each vector's first element in its run.
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      // Past the last vector it loads the first again, which changes nothing.
      const int vector = next + i * kThreads < vectors ? next + i * kThreads : next;
      runs[i] = vector / vectors_per_run;
      const int run_start = start + runs[i] * run_stride;
      offsets[i] = vector % vectors_per_run * kSize - run_start % kSize;
      loaded[i] = LoadVector<T, kSize>(values, run_start + offsets[i], part.size);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      unsigned outside = 0;
#pragma unroll
      for (int element = 0; element < kSize; ++element)
        outside |= gate.Skips(loaded[i].values[element]) ? 0 : 1U << element;
      for (; outside != 0; outside &= outside - 1) {
        const int offset = offsets[i] + LowestBit(outside);
        const int cell = along_cells ? offset : runs[i];
        if (offset >= 0 && offset < length) atomicOr(suspects + cell / kWarpSize, 1U << cell % kWarpSize);
      }
    }
  }
}

// The `Lanes` of RawScores::Select. A warp shares the anchor's classes, and reads them again at each step.
class WarpClasses {
 public:
  __device__ explicit WarpClasses(const Task& task) : task_(task) {}

  __device__ void Load(const ClassValues& values) { values_ = &values; }

  [[nodiscard]] __device__ ArgMax FindBest() const {
    ArgMax own{-INFINITY, Lane()};
    for (int label = Lane(); label < values_->count; label += kWarpSize) own.See((*values_)[label], label);
    return ArgMax::Unpack(MergeAcrossLanes(own.Pack(), kWarpSize));
  }

  [[nodiscard]] __device__ Word64 SumTerms(float highest) const {
    Word64 sum = 0;
    for (int label = Lane(); label < values_->count; label += kWarpSize) {
      sum += InFixedPoint(Exp((*values_)[label] - highest));
    }
    for (int step = 1; step < kWarpSize; step *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, step);
    return sum;
  }

  __device__ void AppendOne(const ScoredCandidate& candidate) const {
    Append(task_, Lane() == 0 ? candidate : ScoredCandidate{});
  }

  template <class Offer>
  __device__ void AppendEach(float lowest, const Offer& offer) const {
    for (int first = 0; first < values_->count; first += kWarpSize) {
      const int label = first + Lane();
      const float value = label < values_->count ? (*values_)[label] : NAN;
      Append(task_, value >= lowest ? offer(label, value) : ScoredCandidate{});
    }
  }

 private:
  const Task& task_;
  const ClassValues* values_ = nullptr;
};

__global__ void __launch_bounds__(kThreads, 4)
    SelectInRawTiles(const __grid_constant__ Task task, const __grid_constant__ RawScores scores, int tile_cells,
                     int tiles_per_image) {
  __shared__ unsigned suspects[kTileCells / kWarpSize];
  const auto index = static_cast<int>(blockIdx.x % tiles_per_image);
  const ScanTile tile = scores.TileAt(static_cast<int>(blockIdx.x / tiles_per_image), index, tile_cells);
  const bool is_gated = !scores.gates[tile.part].is_empty();
  if (index == 0 && Warp() == 0 && scores.has_logits()) CheckLogits(task, scores, tile.image);
  if (threadIdx.x < kTileCells / kWarpSize) suspects[threadIdx.x] = is_gated ? 0 : kWholeWarp;
  __syncthreads();
  if (is_gated) {
    VisitElements(scores.gated().parts[tile.part].values,
                  [&](const auto* values) { MarkSuspects(values, scores, tile, suspects); });
  }
  __syncthreads();

  WarpClasses classes(task);
  for (int cell = Warp(); cell < tile.cells; cell += kWarps) {
    if ((suspects[cell / kWarpSize] >> cell % kWarpSize & 1) != 0)
      scores.Select(task, scores.AnchorOf(tile, cell), classes);
  }
}

// Several threads may write the row of one anchor, but all write the same values.
__global__ void __launch_bounds__(kFinishThreads)
    FinishRawCandidates(const __grid_constant__ Task task, const __grid_constant__ RawBoxes boxes) {
  __shared__ LevelSelection selection;
  LetNextKernelStart();
  ImageCandidates<WholeBlock>(task, boxes, static_cast<int>(blockIdx.x), selection).Finish();
}

__global__ void __launch_bounds__(kThreads)
    Dequantise(AnyArray from, Quantisation quantisation, float* to, int64_t size) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < size) to[i] = VisitElements(from, [&](const auto* values) { return quantisation.Value(values[i]); });
}

}  // namespace

void EnqueueDecode(const Task& task, const RawScores& scores, const RawBoxes& boxes, const CudaContext& context) {
  if (task.images == 0 || scores.anchors == 0) return;
  // Without a gate every anchor is scored, so each gets a warp.
  const int tile_cells = scores.gates[0].is_empty() ? kWarps : kTileCells;
  const int tiles_per_image = scores.TilesPerImage(tile_cells);
  Launch(SelectInRawTiles, {static_cast<unsigned>(task.images * tiles_per_image), kThreads}, context,
         WithoutBoxes(task), scores, tile_cells, tiles_per_image);
  Launch(FinishRawCandidates, {static_cast<unsigned>(task.images), kFinishThreads}, context, task, boxes);
}

void EnqueueDequantise(AnyArray from, Quantisation quantisation, float* to, int64_t size, const CudaContext& context) {
  Launch(Dequantise, {static_cast<unsigned>(CeilDiv(size, kThreads)), kThreads}, context, from, quantisation, to, size);
}

}  // namespace aftermath::detection
