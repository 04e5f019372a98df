// A team's leader walks an image's candidates in order, a chunk at a time, until it has kept enough.
#pragma once

#include "kernels/detection/suppression/gpu/compare.cuh"
#include "kernels/detection/suppression/gpu/resolve.cuh"
#include "kernels/detection/suppression/gpu/select.cuh"
#include "kernels/detection/suppression/gpu/team.cuh"

namespace aftermath::suppression {

// A block's dynamic shared memory. The quick route's class counts follow it.
template <class Box>
struct Shared {
  union {
    SelectedKeys selected;
    Cells cells[kChunk];  // A chunk's, over keys that have been read by then.
  };
  union alignas(16) {
    int4 bucket_ends[kChunk];
    Chunk<Box> chunk;
  };
  TileWords flags;
  alignas(16) TileWords blocking[2];
  Frame frame;
  Progress progress;
};

// This thread's candidate in a chunk. Threads past the chunk's size hold zeros.
struct Entry {
  Key key;
  Candidate candidate;
  int slot;
};

// On the sorted route each class has its own span of blockers, and the tests are counted. On the quick route an image's
// blockers are one list.
template <class Box, bool kSorted>
class Walk {
 public:
  __device__ Walk(const Task& task, const GpuScratch& scratch, Shared<Box>& shared, Team& team, int image)
      : task_(task),
        rules_(task.rules),
        scratch_(scratch),
        shared_(shared),
        team_(team),
        exchange_(scratch, team.index()),
        image_(image),
        progress_(shared.progress) {
    SetProgress(kSorted ? scratch.progress[image] : Progress{});
  }

  [[nodiscard]] __device__ const Progress& progress() const { return progress_; }
  [[nodiscard]] __device__ int blocker_count() const {
    return all_entered_block() ? progress_.entered : progress_.kept;
  }

  [[nodiscard]] __device__ bool Finished(int candidates) const {
    return progress_.consumed >= candidates || progress_.kept >= rules_.max_kept ||
           progress_.entered >= rules_.max_entered;
  }

  // A chunk near the end takes only twice what should be enough, going by the share kept so far.
  [[nodiscard]] __device__ int NextSize(int available) const {
    const float enough = static_cast<float>(rules_.max_kept - progress_.kept) *
                         __fdividef(static_cast<float>(progress_.consumed), static_cast<float>(progress_.kept));
    return min(available,
               2 * enough < kChunk - kSmallestChunk ? static_cast<int>(2 * enough) + kSmallestChunk : kChunk);
  }

  [[nodiscard]] __device__ ClassCounts* class_counts() const {
    return kSorted ? scratch_.class_counts : reinterpret_cast<ClassCounts*>(&shared_ + 1);
  }

  // Decides the next `size` candidates. On the sorted route, returns the tests that this thread's is charged with.
  __device__ int Step(const Entry& entry, int size) {
    const bool present = static_cast<int>(threadIdx.x) < size;
    const Box box = present ? task_.source.template Load<Box>(entry.candidate) : Box{};
    shared_.chunk.boxes[threadIdx.x] = box;
    shared_.chunk.labels[threadIdx.x] = entry.candidate.label;
    ClassCounts* counts = class_counts() + entry.slot;
    const ClassCounts earlier = present && (counts_entered() || counts_kept()) ? Read(counts) : ClassCounts{};

    int entered_in_class = 0;
    if (counts_entered()) {
      entered_in_class = CountInClass(present, &counts->entered, earlier.entered, rules_.top_k);
    }
    const bool entered = present && entered_in_class < rules_.top_k;
    Rank entered_rank{static_cast<int>(threadIdx.x), size};
    if (counts_entered()) {
      entered_rank =
          all_entered_block() ? RankInChunk(entered, size, shared_.flags) : Rank{0, __syncthreads_count(entered)};
    }

    bool kept = entered && earlier.kept < rules_.max_per_class;
    const Span blockers = by_class() ? Span{entry.slot, all_entered_block() ? earlier.entered : earlier.kept}
                                     : Span{first_blocker(), blocker_count()};
    if (rules_.suppresses)
      kept = Survives(entered, kept, {blockers.first, kept ? blockers.count : 0}, earlier.kept, size);

    const int kept_in_class = counts_kept() ? CountInClass(kept, &counts->kept, earlier.kept, rules_.max_per_class) : 0;
    kept &= kept_in_class < rules_.max_per_class;
    const Rank kept_rank = RankInChunk(kept, size, shared_.flags);
    const int row = progress_.kept + kept_rank.before;
    if (kept && row < scratch_.kept.partition.capacity) scratch_.kept.Of(image_)[row] = entry.key;

    const int in_image = all_entered_block() ? progress_.entered + entered_rank.before : row;
    const int in_class = all_entered_block() ? entered_in_class : min(kept_in_class, rules_.max_per_class);
    const int blockers_before = by_class() ? in_class : in_image;
    if ((all_entered_block() ? entered : kept) && (kSorted || blockers_before < scratch_.quick.blockers)) {
      exchange_.blocker(blockers.first + blockers_before) = shared_.chunk.boxes[threadIdx.x];
      exchange_.blocker_cells(blockers.first + blockers_before) = shared_.cells[threadIdx.x];
      exchange_.blocker_label(blockers.first + blockers_before) = shared_.chunk.labels[threadIdx.x];
    }

    SetProgress({progress_.consumed + size, progress_.entered + entered_rank.total,
                 min(progress_.kept + kept_rank.total, rules_.max_kept)});
    return rules_.suppresses && entered && row < rules_.max_kept ? blockers_before : 0;
  }

 private:
  static constexpr int kSmallestChunk = 128;

  __device__ void SetProgress(Progress progress) {
    __syncthreads();
    if (threadIdx.x == 0) shared_.progress = progress;
    __syncthreads();
  }

  static __device__ ClassCounts Read(const volatile ClassCounts* counts) { return {counts->entered, counts->kept}; }

  [[nodiscard]] __device__ bool all_entered_block() const {
    return std::is_same_v<Box, OrientedBox> && rules_.all_entered_block;
  }
  [[nodiscard]] __device__ bool by_class() const { return kSorted && !rules_.class_agnostic; }
  [[nodiscard]] __device__ bool counts_entered() const {
    return kSorted ? all_entered_block() : rules_.top_k != kNoLimit;  // The sort has already applied top_k.
  }
  [[nodiscard]] __device__ bool counts_kept() const { return by_class() || rules_.counts_kept(); }
  [[nodiscard]] __device__ int first_blocker() const {
    return kSorted ? scratch_.first_record[image_] : team_.index() * scratch_.quick.blockers;
  }

  __device__ int CountInClass(bool flag, int* counter, int earlier, int limit) const {
    return RankInClass(rules_, shared_.chunk, flag, counter, earlier, limit, kSorted, shared_.flags);
  }

  // An image's first chunk sets its frame, which the sorted route keeps from round to round.
  __device__ Cells CutFootprint(int size) {
    Frame& frame = kSorted ? scratch_.frames[image_] : shared_.frame;
    const Footprint footprint = FootprintOf(shared_.chunk.boxes[threadIdx.x], rules_.metric, scratch_.closeness);
    if (progress_.consumed == 0) {
      __syncthreads();
      FitFrame(shared_.chunk.boxes, size, frame);
      __syncthreads();
    }
    return CellsOf(frame, footprint, rules_.Group(shared_.chunk.labels[threadIdx.x]));
  }

  __device__ void Compare(Span blockers, int size) {
    // With this few, the leader has a warp for each pair of tiles, and calling on helpers would only add their delay.
    constexpr int kLoneTiles = 5;
    const bool has_blockers = blocker_count() > 0;
    const int shares = size <= kLoneTiles * kTile && !has_blockers ? 1 : team_.size();
    const int own = static_cast<int>(threadIdx.x);
    const Cells cells = CutFootprint(size);
    if (own < size) shared_.cells[own] = cells;
    if (own < size && (has_blockers || shares > 1)) exchange_.blocker_span(own) = blockers;
    if (own < size && shares > 1) {
      exchange_.box(own) = shared_.chunk.boxes[own];
      exchange_.label(own) = shared_.chunk.labels[own];
      exchange_.cells(own) = cells;
    }
    team_.Lead(size, shares, [&](Sharer warp) {
      const Span spans = has_blockers ? FetchSpans(exchange_, size, warp) : Span{};
      CompareWithinChunk(rules_, shared_.chunk, shared_.cells, exchange_, size, warp);
      if (has_blockers) CompareWithBlockers(rules_, shared_.chunk, shared_.cells, exchange_, spans, warp);
    });
  }

  __device__ bool Survives(bool entered, bool alive, Span blockers, int kept_in_class, int size) {
    Compare(blockers, size);
    const float worst = blockers.count > 0 ? exchange_.worst_overlap(static_cast<int>(threadIdx.x)) : kNoOverlap;
    alive &= !(worst > rules_.threshold);
    const ConflictRow row = exchange_.conflicts(Warp());
    if (rules_.order_dependent() && !all_entered_block()) {
      return ResolveInOrder(rules_, shared_.chunk, row, size, alive, {worst, kept_in_class}, shared_.flags);
    }
    return ResolveTogether(alive, row, all_entered_block(), entered, shared_.blocking);
  }

  const Task& task_;
  const Rules& rules_;
  const GpuScratch& scratch_;
  Shared<Box>& shared_;
  Team& team_;
  Exchange<Box> exchange_;
  int image_;
  const Progress& progress_;  // In shared memory, since registers are short.
};

}  // namespace aftermath::suppression
