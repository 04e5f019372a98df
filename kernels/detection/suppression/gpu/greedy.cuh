// The leader's greedy suppression of one image. It takes the candidates in score order, a chunk at a time, and stops as
// soon as it has kept enough. Step() is the whole algorithm for one chunk.
#pragma once

#include "kernels/detection/suppression/gpu/block_group.cuh"
#include "kernels/detection/suppression/gpu/compare.cuh"
#include "kernels/detection/suppression/gpu/resolve.cuh"
#include "kernels/detection/suppression/gpu/top_k.cuh"

namespace aftermath::detection {

// The block's dynamic shared memory. With a lazy sort, an array of ClassCounts follows it.
template <class Box>
struct Shared {
  union {
    SelectedKeys selected;
    PackedFootprint cells[kChunk];  // The chunk's footprints, which overwrite only keys that have been read already.
  };
  union alignas(16) {
    int4 bucket_ends[kChunk];
    Chunk<Box> chunk;
  };
  TileWords flags;
  alignas(16) TileWords suppressing[2];
  Quantizer quantizer;
  Progress progress;
};

// This thread's candidate in the current chunk. Threads beyond the chunk's size hold zeros.
struct ChunkEntry {
  Key key;
  Candidate candidate;
  int class_slot;
};

// After a full sort, each class has its own span of suppressors, and IoU tests are counted against the request's limit.
// With a lazy sort, all of an image's suppressors are one list.
template <class Box, bool kFullSort>
class Greedy {
 public:
  __device__ Greedy(const Task& task, const GpuScratch& scratch, Shared<Box>& shared, BlockGroup& block_group,
                    int image)
      : task_(task),
        rules_(task.rules),
        scratch_(scratch),
        shared_(shared),
        block_group_(block_group),
        group_scratch_(scratch, block_group.index()),
        image_(image),
        progress_(shared.progress) {
    SetProgress(kFullSort ? scratch.progress[image] : Progress{});
  }

  [[nodiscard]] __device__ const Progress& progress() const { return progress_; }
  [[nodiscard]] __device__ int suppressor_count() const {
    return suppressed_still_suppress() ? progress_.admitted : progress_.kept;
  }

  [[nodiscard]] __device__ bool Finished(int candidates) const {
    return progress_.consumed >= candidates || progress_.kept >= rules_.max_kept ||
           progress_.admitted >= rules_.max_admitted;
  }

  // Near the end a full chunk would be wasted work. This takes twice as many candidates as should be enough to fill the
  // result, at the rate at which they have been kept so far.
  [[nodiscard]] __device__ int NextSize(int available) const {
    const float enough = static_cast<float>(rules_.max_kept - progress_.kept) *
                         __fdividef(static_cast<float>(progress_.consumed), static_cast<float>(progress_.kept));
    const int smallest = scratch_.variants.smallest_chunk;
    return min(available, 2 * enough < kChunk - smallest ? static_cast<int>(2 * enough) + smallest : kChunk);
  }

  [[nodiscard]] __device__ ClassCounts* class_counts() const {
    return kFullSort ? scratch_.class_counts : reinterpret_cast<ClassCounts*>(&shared_ + 1);
  }

  // Decides the next `size` candidates: applies top_k, compares, resolves, applies max_per_class, and records the kept
  // keys and the new suppressors. Returns the number of IoU tests that this thread's candidate counts as.
  __device__ int Step(const ChunkEntry& entry, int size) {
    const bool present = static_cast<int>(threadIdx.x) < size;
    const Box box = present ? task_.source.template Load<Box>(entry.candidate) : Box{};
    shared_.chunk.boxes[threadIdx.x] = box;
    shared_.chunk.labels[threadIdx.x] = entry.candidate.label;
    ClassCounts* counts = class_counts() + entry.class_slot;
    const ClassCounts earlier = present && (counts_admitted() || counts_kept()) ? Read(counts) : ClassCounts{};

    int admitted_in_class = 0;
    if (counts_admitted()) {
      admitted_in_class = CountInClass(present, &counts->admitted, earlier.admitted, rules_.top_k);
    }
    const bool admitted = present && admitted_in_class < rules_.top_k;
    Rank admitted_rank{static_cast<int>(threadIdx.x), size};
    if (counts_admitted()) {
      admitted_rank = suppressed_still_suppress() ? RankInChunk(admitted, size, shared_.flags)
                                                  : Rank{0, __syncthreads_count(admitted)};
    }

    bool kept = admitted && earlier.kept < rules_.max_per_class;
    const Span suppressors = by_class()
                                 ? Span{entry.class_slot, suppressed_still_suppress() ? earlier.admitted : earlier.kept}
                                 : Span{first_suppressor(), suppressor_count()};
    if (rules_.suppresses)
      kept = Survives(admitted, kept, {suppressors.first, kept ? suppressors.count : 0}, earlier.kept, size);

    const int kept_in_class = counts_kept() ? CountInClass(kept, &counts->kept, earlier.kept, rules_.max_per_class) : 0;
    kept &= kept_in_class < rules_.max_per_class;
    const Rank kept_rank = RankInChunk(kept, size, shared_.flags);
    const int row = progress_.kept + kept_rank.before;
    if (kept && row < scratch_.kept.partition.capacity) scratch_.kept.Of(image_)[row] = entry.key;

    const int in_image = suppressed_still_suppress() ? progress_.admitted + admitted_rank.before : row;
    const int in_class = suppressed_still_suppress() ? admitted_in_class : min(kept_in_class, rules_.max_per_class);
    const int suppressors_before = by_class() ? in_class : in_image;
    if ((suppressed_still_suppress() ? admitted : kept) &&
        (kFullSort || suppressors_before < scratch_.lazy.suppressors)) {
      group_scratch_.suppressor(suppressors.first + suppressors_before) = shared_.chunk.boxes[threadIdx.x];
      group_scratch_.suppressor_cells(suppressors.first + suppressors_before) = shared_.cells[threadIdx.x];
      group_scratch_.suppressor_label(suppressors.first + suppressors_before) = shared_.chunk.labels[threadIdx.x];
    }

    SetProgress({progress_.consumed + size, progress_.admitted + admitted_rank.total,
                 min(progress_.kept + kept_rank.total, rules_.max_kept)});
    return rules_.suppresses && admitted && row < rules_.max_kept ? suppressors_before : 0;
  }

 private:
  __device__ void SetProgress(Progress progress) {
    __syncthreads();
    if (threadIdx.x == 0) shared_.progress = progress;
    __syncthreads();
  }

  static __device__ ClassCounts Read(const volatile ClassCounts* counts) { return {counts->admitted, counts->kept}; }

  [[nodiscard]] __device__ bool suppressed_still_suppress() const {
    return std::is_same_v<Box, OrientedBox> && rules_.suppressed_still_suppress;
  }
  [[nodiscard]] __device__ bool by_class() const { return kFullSort && !rules_.class_agnostic; }
  [[nodiscard]] __device__ bool counts_admitted() const {
    // A full sort has applied top_k already.
    return kFullSort ? suppressed_still_suppress() : rules_.top_k != kNoLimit;
  }
  [[nodiscard]] __device__ bool counts_kept() const { return by_class() || rules_.counts_kept(); }
  [[nodiscard]] __device__ int first_suppressor() const {
    return kFullSort ? scratch_.first_record[image_] : block_group_.index() * scratch_.lazy.suppressors;
  }

  __device__ int CountInClass(bool flag, int* counter, int earlier, int limit) const {
    return RankInClass(rules_, shared_.chunk, flag, counter, earlier, limit, kFullSort, shared_.flags);
  }

  // The image's first chunk fixes its quantiser. After a full sort that must last from round to round.
  __device__ PackedFootprint QuantizeFootprint(int size) {
    Quantizer& quantizer = kFullSort ? scratch_.quantizers[image_] : shared_.quantizer;
    const Footprint footprint = FootprintOf(shared_.chunk.boxes[threadIdx.x], rules_.metric, scratch_.margins);
    if (progress_.consumed == 0) {
      __syncthreads();
      FitQuantizer(shared_.chunk.boxes, size, quantizer);
      __syncthreads();
    }
    return Quantize(quantizer, footprint, rules_.Group(shared_.chunk.labels[threadIdx.x]));
  }

  __device__ void Compare(Span suppressors, int size) {
    const bool has_suppressors = suppressor_count() > 0;
    const bool has_helpers = block_group_.size() > 1;
    const int own = static_cast<int>(threadIdx.x);
    const PackedFootprint cells = QuantizeFootprint(size);
    if (own < size) shared_.cells[own] = cells;
    if (own < size && (has_suppressors || has_helpers)) group_scratch_.suppressor_span(own) = suppressors;
    if (own < size && has_helpers) {
      group_scratch_.box(own) = shared_.chunk.boxes[own];
      group_scratch_.label(own) = shared_.chunk.labels[own];
      group_scratch_.cells(own) = cells;
    }
    block_group_.Lead(size, [&](GroupWarp warp) {
      const Span spans = has_suppressors ? FetchSpans(group_scratch_, size, warp) : Span{};
      CompareWithinChunk(rules_, shared_.chunk, shared_.cells, group_scratch_, size, warp);
      if (has_suppressors) CompareWithSuppressors(rules_, shared_.chunk, shared_.cells, group_scratch_, spans, warp);
    });
  }

  // Whether no earlier box suppresses this thread's candidate. The whole block calls it.
  __device__ bool Survives(bool admitted, bool alive, Span suppressors, int kept_in_class, int size) {
    Compare(suppressors, size);
    const float max_overlap =
        suppressors.count > 0 ? group_scratch_.max_overlap(static_cast<int>(threadIdx.x)) : kNoOverlap;
    alive &= !(max_overlap > rules_.threshold);
    const ConflictRow row = group_scratch_.conflicts(Warp());
    if (rules_.order_dependent() && !suppressed_still_suppress()) {
      return ResolveInOrder(rules_, shared_.chunk, row, size, alive, {max_overlap, kept_in_class}, shared_.flags);
    }
    return ResolveTogether(alive, row, suppressed_still_suppress(), admitted, shared_.suppressing);
  }

  const Task& task_;
  const Rules& rules_;
  const GpuScratch& scratch_;
  Shared<Box>& shared_;
  BlockGroup& block_group_;
  GroupScratch<Box> group_scratch_;
  int image_;
  const Progress& progress_;  // It lies in shared memory, because 1,024 threads have only 64 registers each.
};

}  // namespace aftermath::detection
