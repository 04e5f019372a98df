// Finds each quad's candidates, in one read of the small maps. A block takes 32 quads. A thread takes eight slots of
// one quad, and keeps their greatest corners in registers while the block agrees on the quad's cutoff. Only slots
// beyond the block's first eight for each warp are read twice.
#include "kernels/core/launch.cuh"
#include "kernels/segmentation/label_maps/gpu/corners.cuh"
#include "kernels/segmentation/label_maps/gpu/paint.h"

namespace aftermath::label_maps {
namespace {

constexpr int kQuadsPerBlock = kWarpSize;
// Two blocks of this size fit a multiprocessor, so one can load while the other is at a barrier. sm_75 holds one.
constexpr int kMostWarps = 20;
#if __CUDA_ARCH__ == 750
constexpr int kResidentBlocks = 1;
#else
constexpr int kResidentBlocks = 2;
#endif
constexpr int kGroupSlots = 8;  // A byte of a word of candidates.
constexpr int kGroupsPerWord = kSlotsPerWord / kGroupSlots;

struct GroupBounds {
  float least = -INFINITY;  // The best of the slots' least corners.
  float greatest[kGroupSlots] = {};
  bool saw_nan = false;
};

template <class T, bool kQueries>
struct QuadSearch {
  QuadReader<T> reader;
  const Contender* contenders;
  int slots;

  [[nodiscard]] __device__ int Channel(int slot) const { return kQueries ? contenders[slot].channel : slot; }

  // The last slot stands in for those past it, so that no load waits for a branch.
  [[nodiscard]] __device__ GroupBounds Bound(int group) const {
    GroupBounds bounds;
    if (group * kGroupSlots >= slots) return bounds;
#pragma unroll
    for (int i = 0; i < kGroupSlots; ++i) {
      const auto [a, b, c, d] = reader(Channel(Min(group * kGroupSlots + i, slots - 1)));
      bounds.least = fmaxf(bounds.least, fminf(fminf(a, b), fminf(c, d)));
      bounds.greatest[i] = fmaxf(fmaxf(a, b), fmaxf(c, d));
      bounds.saw_nan |= isnan(a);
    }
    return bounds;
  }

  [[nodiscard]] __device__ unsigned Candidates(int group, const GroupBounds& bounds, float cutoff) const {
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < kGroupSlots; ++i) bits |= bounds.greatest[i] >= cutoff ? 1U << i : 0;
    return bits & ((1U << Min(Max(slots - group * kGroupSlots, 0), kGroupSlots)) - 1);
  }
};

__device__ __noinline__ void SetUpImage(const Contest& contest, const Quads& quads, int image) {
  if (threadIdx.x == 0) quads.samplers[image] = contest.SetUp(image);
  if (contest.areas == nullptr) return;
  for (int slot = static_cast<int>(threadIdx.x); slot < contest.maps.channels; slot += static_cast<int>(blockDim.x)) {
    contest.areas[contest.FirstSlot(image) + slot] = {};
  }
}

// Each image has one block that sets it up, and then the blocks of its quads.
template <class T, bool kQueries>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, kResidentBlocks)
    FindCandidates(const __grid_constant__ Contest contest, const __grid_constant__ Quads quads,
                   unsigned blocks_per_image) {
  __shared__ uint32_t least_bits[kQuadsPerBlock];
  __shared__ int found[kQuadsPerBlock];
  __shared__ int some_slot[kQuadsPerBlock];
  LetNextKernelStart();
  const SmallMaps& maps = contest.maps;
  const auto image = static_cast<int>(blockIdx.x / blocks_per_image);
  const auto block = static_cast<int>(blockIdx.x % blocks_per_image);
  if (threadIdx.x < kQuadsPerBlock) {
    least_bits[threadIdx.x] = OrderedBits(-INFINITY);
    found[threadIdx.x] = some_slot[threadIdx.x] = 0;
  }
  __syncthreads();
  AwaitPreviousKernel();
  if (block == 0) return SetUpImage(contest, quads, image);

  // Neighbouring lanes read neighbouring memory in either order of the axes.
  const auto warps = static_cast<int>(blockDim.x / kWarpSize);
  const int quad = maps.channels_last ? static_cast<int>(threadIdx.x) / warps : Lane();
  const int own_group = maps.channels_last ? static_cast<int>(threadIdx.x) % warps : Warp();
  const int cell = Min((block - 1) * kQuadsPerBlock + quad, maps.cells() - 1);
  const Lineup lineup = kQueries ? contest.lineups[image] : Lineup{maps.channels, 0};
  const QuadSearch<T, kQueries> search{{maps, image, cell / maps.width, cell % maps.width},
                                       kQueries ? contest.contenders + contest.FirstSlot(image) : nullptr,
                                       lineup.count};
  const int groups = CeilDiv(lineup.count, kSlotsPerWord) * kGroupsPerWord;

  // The thread's first group comes last, and so stays in `bounds`.
  GroupBounds bounds;
  float least = -INFINITY;
  bool saw_nan = false;
#pragma unroll 1
  for (int turn = CeilDiv(groups, warps) - 1; turn >= 0; --turn) {
    bounds = search.Bound(own_group + turn * warps);
    least = fmaxf(least, bounds.least);
    saw_nan |= bounds.saw_nan;
  }
  atomicMax(&least_bits[quad], OrderedBits(least));
  __syncthreads();

  least = FromOrderedBits(least_bits[quad]);
  const float cutoff = kQueries ? lineup.Cutoff(least) : SurelyBelow(least);
  uint32_t* words = quads.candidates + int64_t{image} * quads.words * maps.cells() + cell;
#pragma unroll 1
  for (int group = own_group; group < groups; group += warps) {
    if (group != own_group) bounds = search.Bound(group);
    const unsigned bits = search.Candidates(group, bounds, cutoff);
    reinterpret_cast<uint8_t*>(words + group / kGroupsPerWord * maps.cells())[group % kGroupsPerWord] =
        static_cast<uint8_t>(bits);
    if (bits == 0) continue;
    atomicAdd(&found[quad], __popc(bits));
    atomicMax(&some_slot[quad], group * kGroupSlots + LowestBit(bits));
  }
  __syncthreads();

  // A query decides a quad only if it also owns all of it.
  if (own_group == 0) {
    const bool is_decided = found[quad] == 1 && (!kQueries || least >= 0);
    quads.winners[int64_t{image} * maps.cells() + cell] = is_decided ? some_slot[quad] : kNoSlot;
  }
#pragma unroll 1
  for (int slot = 0; saw_nan && slot < lineup.count; ++slot) {
    const int64_t position = maps.Position(image, search.Channel(slot), cell);
    if (!IsNan(Widen(maps.values.As<T>()[position]))) continue;
    contest.report->Fail(FaultKind::kNanCell, position);
    break;
  }
}

}  // namespace

void EnqueueFindCandidates(const Contest& contest, const Quads& quads, const CudaContext& context) {
  const bool of_queries = contest.rule == Rule::kQueries;
  const int64_t most_warps = of_queries ? tuning::label_maps_query_warps() : tuning::label_maps_class_warps();
  const auto wanted_warps = Min<int64_t>(CeilDiv(contest.maps.channels, kGroupSlots), most_warps);
  const auto warps = static_cast<unsigned>(Min<int64_t>(Max<int64_t>(wanted_warps, 1), kMostWarps));
  const unsigned blocks_per_image = 1 + CeilDiv(contest.maps.cells(), kQuadsPerBlock);
  VisitFloatType(contest.maps.values.dtype, [&]<class T>(T) {
    Launch(of_queries ? FindCandidates<T, true> : FindCandidates<T, false>,
           {contest.images * blocks_per_image, warps * kWarpSize, 0, true}, context, contest, quads, blocks_per_image);
  });
}

}  // namespace aftermath::label_maps
