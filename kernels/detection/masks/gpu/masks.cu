// The order of the stages on the GPU, and the kernels that list and select. Each may start while the one before it
// runs, and does nothing if the request has stopped or needs another round.
#include "kernels/detection/masks/gpu/kernels.h"
#include "kernels/detection/masks/gpu/rounds.h"
#include "kernels/detection/masks/selection.h"
#include "kernels/detection/masks/tuning.h"
#include "kernels/primitives/reduce.cuh"
#include "kernels/primitives/team.cuh"

namespace aftermath::detection {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kSelectingThreads = 512;
constexpr int kComparingBlocksPerMultiprocessor = 4;

// The same in all of a block's threads.
__device__ __forceinline__ bool GoesOn(const Masks& masks, int round) {
  LetNextKernelStart();
  AwaitPreviousKernel();
  return !AnyThread(masks.report->stopped() || masks.report->continues_after(round));
}

__global__ void __launch_bounds__(kThreads) ListMasks(const __grid_constant__ Masks masks, int round) {
  // This may come before the wait: the inputs were complete before the request's first kernel, which never starts
  // early.
  LetNextKernelStart();
  PlaceImages<WholeBlock>(masks);
  ListInstances<WholeBlock>(masks, GoesOn(masks, round), NoCheckpoints{});
}

// Leaves in `rivals`, a word for each warp, only the masks from `first` on whose pixels overlap the mask `row` enough.
// The warps take the pairs in turn. Returns false if the request is past its limit.
template <bool kOverSmaller>
__device__ __forceinline__ bool ComparePixels(const Masks& masks, int row, int first, bool is_rival, uint32_t* rivals) {
  __shared__ int listed[kThreads];
  const auto own = static_cast<int>(threadIdx.x);
  const auto [through, count] = BlockPrefixSum(is_rival ? 1 : 0);
  if (count == 0) return true;
  if (is_rival) listed[through - 1] = own;
  const Word64 work = BlockPrefixSum(is_rival ? OverlapWork(masks, row, first + own) : 0).total;
  if (AnyThread(own == 0 &&
                static_cast<int64_t>(Atomic::Add(*masks.selection.overlap_work, work)) > masks.most_samples)) {
    masks.report->Fail(MaskFault::kTooMuchOverlap, 0);
    return false;
  }
  for (int i = Warp(); i < count; i += kWarps) {
    const int other = first + listed[i];
    const int common = WarpSum(static_cast<int>(CommonPixels(masks, row, other, Lane(), kWarpSize)));
    if (Lane() == 0 && !OverlapsTooMuch<kOverSmaller>(masks, row, other, common)) {
      atomicAnd(&rivals[listed[i] / kWarpSize], ~(1U << listed[i] % kWarpSize));
    }
  }
  return true;
}

// A block takes an instance, and its threads the others of that image.
template <bool kOverSmaller>
__global__ void __launch_bounds__(kThreads) FindSuppressors(const __grid_constant__ Masks masks, int round) {
  __shared__ uint32_t rivals[kWarps];
  if (!GoesOn(masks, round)) return;
  const SelectionScratch& scratch = masks.selection;
  const int count = masks.first_instance[masks.images];
  for (int64_t index = blockIdx.x; index < count; index += gridDim.x) {
    const auto row = static_cast<int>(index);
    const JudgedInstance own = Judge(masks, row);
    if (!own.passes) continue;
    const int begin = masks.first_instance[own.image];
    const int end = masks.first_instance[own.image + 1];
    for (int first = begin; first < end; first += kThreads) {
      const int other = first + static_cast<int>(threadIdx.x);
      const bool is_rival = other < end && MaySuppress<kOverSmaller>(masks, other, own, row);
      const uint32_t word = __ballot_sync(kWholeWarp, is_rival);
      if (Lane() == 0) rivals[Warp()] = word;
      if (masks.compares_pixels() && !ComparePixels<kOverSmaller>(masks, row, first, is_rival, rivals)) return;
      __syncthreads();
      if (Lane() == 0 && other < end) {
        scratch.suppressors[index * scratch.words + (other - begin) / kWarpSize] = rivals[Warp()];
      }
    }
  }
}

__global__ void __launch_bounds__(kSelectingThreads) SelectMasks(const __grid_constant__ Masks masks, int round) {
  if (GoesOn(masks, round)) SelectInstances<WholeBlock>(masks, NoCheckpoints{});
}

__global__ void __launch_bounds__(kThreads) WriteAllMasks(const __grid_constant__ Masks masks, int round) {
  if (GoesOn(masks, round)) WriteAllInstances<WholeBlock>(masks, NoCheckpoints{});
}

// Enqueues the stages of an ordinary request without a wait. MaskRounds has the same methods.
struct OneRound {
  const Masks& masks;
  const CudaContext& context;
  int round;

  void Measure() const { EnqueueMeasuring(masks, round, context); }
  void Trace(const StripList& list, Coding coding, MaskMeasures* measures) const {
    EnqueueTracing(masks, list, coding, measures, round, context);
  }
  static void EndRound() {}
};

template <class Rounds>
void EnqueueAfterListing(const Masks& masks, int round, const CudaContext& context, const Rounds& rounds) {
  if (masks.rules.selects) {
    rounds.Measure();
    if (masks.compares_pixels()) rounds.Trace(masks.candidates, Coding::kEdges, nullptr);
    if (masks.rules.suppresses) {
      const int blocks = Min(Max(masks.capacity, 1), context.multiprocessors * kComparingBlocksPerMultiprocessor);
      Launch(masks.rules.over_smaller ? FindSuppressors<true> : FindSuppressors<false>,
             {static_cast<uint32_t>(blocks), kThreads, 0, true}, context, masks, round);
      rounds.EndRound();
    }
    Launch(SelectMasks, {1, kSelectingThreads, 0, true}, context, masks, round);
    rounds.EndRound();
  }
  const bool writes_all = masks.is_given && !masks.rules.selects;
  rounds.Trace(masks.kept, masks.coding(), writes_all ? masks.measures : nullptr);
  if (writes_all) Launch(WriteAllMasks, {1, kThreads, 0, true}, context, masks, round);
  if (masks.format == MaskFormat::kPolygons) EnqueuePolygons(masks, context);
  if (masks.format == MaskFormat::kDense) EnqueueDenseMasks(masks, context);
}

}  // namespace

void EnqueueMasks(const Masks& masks, int round, const CudaContext& context) {
  Masks in_one_round = masks;
  in_one_round.most_samples = Min(masks.most_samples, tuning::mask_samples_per_round());
  Launch(ListMasks, {1, kThreads, 0, !masks.is_given}, context, in_one_round, round);
  EnqueueAfterListing(masks, round, context, OneRound{masks, context, round});
}

bool ResumeMasks(const Masks& masks, const Report& stopped, const CudaContext& context, const Checkpoint& checkpoint) {
  if (stopped.fault().kind != static_cast<int>(MaskFault::kTooManySamples)) return false;
  const MaskRounds rounds(masks, context, checkpoint);
  rounds.Restart(stopped);
  Launch(ListMasks, {1, kThreads}, context, masks, kLastRound);
  rounds.EndRound();
  EnqueueAfterListing(masks, kLastRound, context, rounds);
  return true;
}

}  // namespace aftermath::detection
