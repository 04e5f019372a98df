// An image with few candidates, as at serving thresholds, in one block and without a team.
//
// A candidate goes through its rivals once, best first, and waits at one that overlaps it until that is decided. Most
// stop at their first, the best box on the same object, so few pairs are ever compared.
#pragma once

#include "kernels/detection/suppression/gpu/buckets.cuh"
#include "kernels/detection/suppression/gpu/chunk.cuh"
#include "kernels/detection/suppression/gpu/sieve.cuh"

namespace aftermath::suppression {

// Of one tile's candidates. Those that are standing but not kept are undecided.
struct alignas(8) Verdicts {
  unsigned standing;
  unsigned kept;
};

// A block's dynamic shared memory.
template <class Box>
struct FewShared {
  int4 bucket_ends[kFew];
  Key unsorted[kFew];
  Key keys[kFew];
  Box boxes[kFew];
  int groups[kFew];
  Sieve::Stored sieves[kFew / kTile];
  Verdicts boards[2][kTiles];  // A pass reads one while the next is written.
  TileWords flags;
  Frame frame;
};

enum class Verdict : uint8_t { kUndecided, kKept, kDropped };

// This thread's candidate, and how far it has got through its rivals.
template <class Box>
class Contender {
 public:
  __device__ Contender(const FewShared<Box>& shared, const Box& box, int group, const Cells& cells, int last_tile)
      : shared_(shared), box_(box), group_(group), cells_(cells) {
#pragma unroll 4
    for (int tile = last_tile; tile >= 0; --tile) tiles_ = 2 * tiles_ + (Rivals(tile) != 0 ? 1 : 0);
  }

  [[nodiscard]] __device__ bool has_rivals() const { return (rivals_ | tiles_) != 0; }

  // Compares with one rival at most: by the next pass, many of the others will have been dropped.
  __device__ Verdict Advance(const Metric& metric, const Verdicts* board) {
    rivals_ &= board[tile_].standing;
    while (rivals_ == 0 && tiles_ != 0) {
      tile_ = LowestBit(tiles_);
      tiles_ &= tiles_ - 1;
      rivals_ = Rivals(tile_) & board[tile_].standing;
    }
    if (rivals_ == 0) return Verdict::kKept;
    const unsigned best = rivals_ & (0 - rivals_);
    const int rival = tile_ * kTile + HighestBit(best);
    const bool is_kept = (board[tile_].kept & best) != 0;
    if (rival == awaited_ || Overlaps(metric, rival)) {
      awaited_ = rival;
      return is_kept ? Verdict::kDropped : Verdict::kUndecided;
    }
    rivals_ ^= best;
    return has_rivals() ? Verdict::kUndecided : Verdict::kKept;
  }

 private:
  [[nodiscard]] __device__ unsigned Rivals(int tile) const {
    return Sieve::Meeting(shared_.sieves[tile], cells_) & Before(Warp(), tile);
  }

  [[nodiscard]] __device__ bool Overlaps(const Metric& metric, int rival) const {
    const int group = shared_.groups[rival];
    return Overlap(shared_.boxes[rival], box_, metric) > metric.floor && group == group_;
  }

  const FewShared<Box>& shared_;
  Box box_;
  int group_;
  Cells cells_;
  unsigned tiles_ = 0;  // A bit for each tile whose rivals are still to come.
  int tile_ = 0;
  unsigned rivals_ = 0;
  int awaited_ = -1;
};

// Whether the candidate with this thread's rank stays. In each pass at least the best undecided one gets further; real
// detections take two to six.
template <class Box>
__device__ bool StaysAmongFew(const Rules& rules, const Closeness& closeness, FewShared<Box>& shared, int count) {
  const bool present = static_cast<int>(threadIdx.x) < count;
  const int own = min(static_cast<int>(threadIdx.x), count - 1);
  const bool idle = OwnTile() * kTile >= count;
  FitFrame(shared.boxes, count, shared.frame);
  const Footprint footprint = FootprintOf(shared.boxes[own], rules.metric, closeness);
  __syncthreads();
  const Cells cells = CellsOf(shared.frame, footprint, shared.groups[own]);
  if (!idle) Sieve(cells).Store(shared.sieves[Warp()]);
  __syncthreads();

  Contender<Box> contender(shared, shared.boxes[own], shared.groups[own], cells, idle ? -1 : OwnTile());
  Verdict verdict = present && contender.has_rivals() ? Verdict::kUndecided : Verdict::kKept;
  for (int side = 0;; side ^= 1) {
    const Verdicts of_tile{__ballot_sync(kWholeWarp, rules.all_entered_block || verdict != Verdict::kDropped),
                           __ballot_sync(kWholeWarp, rules.all_entered_block || verdict == Verdict::kKept)};
    if (Lane() == 0) shared.boards[side][Warp()] = of_tile;
    if (!AnyThread(verdict == Verdict::kUndecided)) return present && verdict == Verdict::kKept;
    if (verdict == Verdict::kUndecided) verdict = contender.Advance(rules.metric, shared.boards[side]);
  }
}

// Each of the first `count` threads gives a candidate's key; warps with none may have left. Writes the keys that stay
// to `kept`, and returns how many.
template <class Box>
__device__ int SuppressFew(const Task& task, const Closeness& closeness, FewShared<Box>& shared, int image, Key key,
                           int count, Key* kept) {
  if (count == 0) return 0;
  const bool present = static_cast<int>(threadIdx.x) < count;
  const Candidate candidate = present ? task.source.Unpack(image, key) : Candidate{};
  const Box box = present ? task.source.template Load<Box>(candidate) : Box{};
  Buckets<1> buckets(shared.bucket_ends, shared.unsorted, count);
  buckets.Fill([&](int, int) { return key; }, kFew, kFew);
  if (present) {
    const int rank = buckets.Rank(key);
    shared.keys[rank] = key;
    shared.boxes[rank] = box;
    shared.groups[rank] = task.rules.Group(candidate.label);
  }
  __syncthreads();

  const bool stays = task.rules.suppresses ? StaysAmongFew(task.rules, closeness, shared, count) : present;
  const Rank rank = RankInChunk(stays, count, shared.flags);
  if (stays && rank.before < task.rules.max_kept) kept[rank.before] = shared.keys[threadIdx.x];
  return min(rank.total, task.rules.max_kept);
}

}  // namespace aftermath::suppression
