// Soft-NMS of images with a few thousand candidates at most, as serving thresholds give. A block takes an image, and
// each thread holds a few of its candidates. Keeping a box takes one barrier, and nothing is sorted.
#include <algorithm>

#include "kernels/detection/suppression/gpu/lazy_sort.cuh"
#include "kernels/detection/suppression/gpu/write_kept.cuh"
#include "kernels/detection/suppression/indexed.h"
#include "kernels/detection/tuning.h"
#include "kernels/primitives/team.cuh"

namespace aftermath::detection {
namespace {

constexpr int kEach = kSoftBlockCandidates / kChunk;

template <class Box>
struct SoftCandidate {
  Box box;
  Key key;  // With its current score, or 0 once it is gone.
  int label;
  int kept_in_class;
  float min_score;

  // Another candidate, or this one, has been kept.
  __device__ void Meet(const SoftCandidate& kept, const Rules& rules, const Decay& decay) {
    kept_in_class += kept.label == label ? 1 : 0;
    if (key == kept.key || kept_in_class == rules.max_per_class) key = 0;
    if (key == 0 || !rules.InOneGroup(kept.label, label)) return;
    const float score = decay.Apply(ScoreOf(key), min_score, AnyOverlap(kept.box, box, rules.metric), rules.metric);
    key = score == kGone ? 0 : WithScoreBits(key, OrderedBits(score));
  }
};

__device__ bool IsInTopK(const Task& task, int image, int count, Key key, int label) {
  if (count <= task.rules.top_k) return true;
  int better = 0;
  for (const Key* other = task.candidates.Of(image); count > 0; --count, ++other) {
    better += *other > key && task.source.Unpack(image, *other).label == label ? 1 : 0;
  }
  return better < task.rules.top_k;
}

// Keys must decide every tie, and the image must stay within an equal share of the request's tests.
__device__ bool FitsOneBlock(const Task& task, int image, int count, int most) {
  const BoxSource& source = task.source;
  if (count > most || SoftTests(count, task.rules) > task.rules.max_tests / task.images) return false;
  bool saturated = false;
  for (int i = static_cast<int>(threadIdx.x); source.labels && i < count; i += kChunk) {
    saturated |= source.Unpack(image, task.candidates.Of(image)[i]).label >= source.saturated_label();
  }
  return !AnyThread(saturated) && (!source.anchors || AnchorsAscend(source, image));
}

template <class Box>
__global__ void __launch_bounds__(kChunk, 1)
    SoftSuppressImages(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, Decay decay,
                       int most) {
  const int image = static_cast<int>(blockIdx.x);
  const int count = task.candidate_counts[image];
  if (threadIdx.x == 0) scratch.progress[image].kept = 0;
  if (count > task.candidates.partition.Size(image))
    return task.report->RequestCapacity(Capacity::kCandidatesPerImage, count);
  if (!FitsOneBlock(task, image, count, most)) return RequestFullSort(task);
  // Warps without a candidate exit, which makes every later barrier cheaper.
  const int warps = min(CeilDiv(count, kWarpSize), kTiles);
  if (Warp() >= warps) return;

  SoftCandidate<Box> own[kEach];
  own[0] = {};
  int held = 0;
  for (int i = static_cast<int>(threadIdx.x); i < count; i += kChunk) {
    const Key key = task.candidates.Of(image)[i];
    const Candidate candidate = task.source.Unpack(image, key);
    if (!IsInTopK(task, image, count, key, candidate.label)) continue;
    own[held++] = {task.source.Load<Box>(candidate), key, candidate.label, 0, MinScoreOf(task.filter, candidate.label)};
  }

  __shared__ SoftCandidate<Box> best_of_warps[2][kTiles];  // Double-buffered, so each pass needs only one barrier.
  int kept = 0;
  for (; kept < task.rules.max_kept; ++kept) {
    SoftCandidate<Box>* offered = best_of_warps[kept % 2];
    int best = 0;
    for (int i = 1; i < held; ++i) best = own[i].key > own[best].key ? i : best;
    const Key key = own[best].key;
    if (Lane() == LowestBit(__ballot_sync(kWholeWarp, key == WholeWarp::Largest(key)))) offered[Warp()] = own[best];
    __syncthreads();
    const Key of_warp = Lane() < warps ? offered[Lane()].key : 0;
    const SoftCandidate<Box> winner =
        offered[LowestBit(__ballot_sync(kWholeWarp, of_warp == WholeWarp::Largest(of_warp)))];
    if (winner.key == 0) break;
    if (threadIdx.x == 0) scratch.kept.Of(image)[kept] = winner.key;
    for (int i = 0; i < held; ++i) own[i].Meet(winner, task.rules, decay);
  }
  if (threadIdx.x == 0) scratch.progress[image].kept = kept;
}

}  // namespace

void EnqueueSoftBlocks(const Task& task, const GpuScratch& scratch, const Decay& decay, const CudaContext& context) {
  const auto most = static_cast<int>(std::min<int64_t>(tuning::soft_block_candidates(), kSoftBlockCandidates));
  Launch(task.source.oriented() ? SoftSuppressImages<OrientedBox> : SoftSuppressImages<AxisBox>,
         {static_cast<unsigned>(task.images), kChunk}, context, task, scratch, decay, most);
  EnqueueWriteKept(task, scratch, context, 0);
}

}  // namespace aftermath::detection
