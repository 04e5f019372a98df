// Suppression of an image with at most kSmallImage candidates, as serving thresholds give. One block does it all in
// shared memory, with a thread for each candidate and no conflict matrix.
//
// Each thread goes through its neighbors (the better boxes that the broad phase could not rule out), best first. At one
// that overlaps it, it waits until that one is decided. Most threads stop at their first neighbor, the best box on the
// same object, so few pairs get an exact test.
#pragma once

#include "kernels/detection/suppression/gpu/broad_phase.cuh"
#include "kernels/detection/suppression/gpu/bucket_sort.cuh"
#include "kernels/detection/suppression/gpu/chunk.cuh"

namespace aftermath::detection {

// A bit for each candidate of a tile. One that is alive but not kept is still undecided.
struct alignas(8) TileStatus {
  unsigned alive;
  unsigned kept;
};

// The block's dynamic shared memory.
template <class Box>
struct SmallImageShared {
  int4 bucket_ends[kSmallImage];
  Key unsorted[kSmallImage];
  Key keys[kSmallImage];
  Box boxes[kSmallImage];
  int groups[kSmallImage];
  BitmapIndex::Stored indexes[kSmallImage / kTile];
  TileStatus statuses[2][kTiles];  // Double-buffered, so each pass needs only one barrier.
  TileWords flags;
  Quantizer quantizer;
};

enum class Status : uint8_t { kUndecided, kKept, kDropped };

// This thread's candidate, and its position in the list of its neighbors.
template <class Box>
class NeighborCursor {
 public:
  __device__ NeighborCursor(const SmallImageShared<Box>& shared, const Box& box, int group,
                            const PackedFootprint& cells, int last_tile)
      : shared_(shared), box_(box), group_(group), cells_(cells) {
#pragma unroll 4
    for (int tile = last_tile; tile >= 0; --tile) tiles_ = 2 * tiles_ + (Neighbors(tile) != 0 ? 1 : 0);
  }

  [[nodiscard]] __device__ bool has_neighbors() const { return (neighbors_ | tiles_) != 0; }

  // Tests at most one neighbor, because many of the others will have been dropped by the next pass.
  __device__ Status Advance(const Metric& metric, const TileStatus* statuses) {
    neighbors_ &= statuses[tile_].alive;
    while (neighbors_ == 0 && tiles_ != 0) {
      tile_ = LowestBit(tiles_);
      tiles_ &= tiles_ - 1;
      neighbors_ = Neighbors(tile_) & statuses[tile_].alive;
    }
    if (neighbors_ == 0) return Status::kKept;
    const unsigned best = neighbors_ & (0 - neighbors_);
    const int neighbor = tile_ * kTile + HighestBit(best);
    const bool is_kept = (statuses[tile_].kept & best) != 0;
    if (neighbor == awaited_ || Overlaps(metric, neighbor)) {
      awaited_ = neighbor;
      return is_kept ? Status::kDropped : Status::kUndecided;
    }
    neighbors_ ^= best;
    return has_neighbors() ? Status::kUndecided : Status::kKept;
  }

 private:
  [[nodiscard]] __device__ unsigned Neighbors(int tile) const {
    return BitmapIndex::Meeting(shared_.indexes[tile], cells_) & Before(Warp(), tile);
  }

  [[nodiscard]] __device__ bool Overlaps(const Metric& metric, int neighbor) const {
    const int group = shared_.groups[neighbor];
    return Overlap(shared_.boxes[neighbor], box_, metric) > metric.lowest_threshold && group == group_;
  }

  const SmallImageShared<Box>& shared_;
  Box box_;
  int group_;
  PackedFootprint cells_;
  unsigned tiles_ = 0;  // A bit for each tile that has neighbors still to be visited.
  int tile_ = 0;
  unsigned neighbors_ = 0;
  int awaited_ = -1;
};

// Whether the candidate whose rank is this thread's index survives. In each pass at least the best undecided candidate
// makes progress. Real detections take two to six passes.
template <class Box>
__device__ bool SurvivesSmallImage(const Rules& rules, const FootprintMargins& margins, SmallImageShared<Box>& shared,
                                   int count) {
  const bool present = static_cast<int>(threadIdx.x) < count;
  const int own = min(static_cast<int>(threadIdx.x), count - 1);
  const bool idle = OwnTile() * kTile >= count;
  FitQuantizer(shared.boxes, count, shared.quantizer);
  const Footprint footprint = FootprintOf(shared.boxes[own], rules.metric, margins);
  __syncthreads();
  const PackedFootprint cells = Quantize(shared.quantizer, footprint, shared.groups[own]);
  if (!idle) BitmapIndex(cells).Store(shared.indexes[Warp()]);
  __syncthreads();

  NeighborCursor<Box> cursor(shared, shared.boxes[own], shared.groups[own], cells, idle ? -1 : OwnTile());
  Status status = present && cursor.has_neighbors() ? Status::kUndecided : Status::kKept;
  for (int side = 0;; side ^= 1) {
    const TileStatus of_tile{__ballot_sync(kWholeWarp, rules.suppressed_still_suppress || status != Status::kDropped),
                             __ballot_sync(kWholeWarp, rules.suppressed_still_suppress || status == Status::kKept)};
    if (Lane() == 0) shared.statuses[side][Warp()] = of_tile;
    if (!AnyThread(status == Status::kUndecided)) return present && status == Status::kKept;
    if (status == Status::kUndecided) status = cursor.Advance(rules.metric, shared.statuses[side]);
  }
}

// Each of the first `count` threads gives one candidate's key, and warps with none may have exited. Writes the
// surviving keys to `kept` in order, and returns their number.
template <class Box>
__device__ int SuppressSmallImage(const Task& task, const FootprintMargins& margins, SmallImageShared<Box>& shared,
                                  int image, Key key, int count, Key* kept) {
  if (count == 0) return 0;
  const bool present = static_cast<int>(threadIdx.x) < count;
  const Candidate candidate = present ? task.source.Unpack(image, key) : Candidate{};
  const Box box = present ? task.source.template Load<Box>(candidate) : Box{};
  BucketSort<1> buckets(shared.bucket_ends, shared.unsorted, count);
  buckets.Fill([&](int, int) { return key; }, kSmallImage, kSmallImage);
  if (present) {
    const int rank = buckets.Rank(key);
    shared.keys[rank] = key;
    shared.boxes[rank] = box;
    shared.groups[rank] = task.rules.Group(candidate.label);
  }
  __syncthreads();

  const bool stays = task.rules.suppresses ? SurvivesSmallImage(task.rules, margins, shared, count) : present;
  const Rank rank = RankInChunk(stays, count, shared.flags);
  if (stays && rank.before < task.rules.max_kept) kept[rank.before] = shared.keys[threadIdx.x];
  return min(rank.total, task.rules.max_kept);
}

}  // namespace aftermath::detection
