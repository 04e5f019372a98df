// The memory and entry points of suppression on the GPU.
//
// A request first tries a lazy sort: each image selects and sorts only as many of its best candidates as it turns out
// to need. If an image consumes or keeps too many for that, the request is planned again with a full sort, which sorts
// all candidates once, stores suppressors by class, and works in rounds. An uncapped request tries a spatial
// index over the sorted candidates first: see suppression/indexed.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/workspace.h"
#include "kernels/detection/suppression/footprint.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

inline constexpr int kChunk = 1024;                   // The candidates that are decided together, one for each thread.
inline constexpr int kTile = 32;                      // The candidates of one warp.
inline constexpr int kSelected = 4 * kChunk;          // The keys that one selection sorts in shared memory.
inline constexpr int kMaxWanted = kSelected * 4 / 5;  // The rest is a margin for the sampled pivot's error.
inline constexpr int kSmallImage = 512;               // The most candidates that small_image.cuh takes.
// Beyond this many candidates, repeated selections cost more than one full sort.
inline constexpr int kLazySortMaxConsumed = 32768;

inline constexpr int kMaxBlockGroups = 160;  // Few GPUs have more multiprocessors than this.

// The size of the conflict matrix of a chunk's first `tiles`. Tile i has i + 1 words for each candidate, rounded up to
// a multiple of 4.
AFTERMATH_HD constexpr unsigned ConflictWords(unsigned tiles) {
  return (tiles / 4 + 1) * (tiles / 4 * 2 + tiles % 4) * 4 * kTile;
}

// How many of an image's candidates have been read, have passed top_k, and have been kept.
struct Progress {
  int consumed;
  int admitted;
  int kept;
};

struct ClassCounts {
  int admitted;
  int kept;
};

struct alignas(8) Span {
  int first;
  int count;
};

// A candidate, with all that the full sort orders it by.
struct SortRecord {
  Key key;
  int image;
  int label;
  int original_index;
  int class_slot;  // Where its class starts in the arrays of counts and suppressors.
};

// Maps an image's footprints to cells from 0 to 127. The map never reverses an order, so any quantiser gives the right
// answer, and a poor one only rules out fewer pairs.
struct Quantizer {
  struct Axis {
    float origin;
    float scale;
  };
  Axis x;
  Axis y;
  int first_area;
};

// A quantised footprint: the first and last cell of its x, y, area and class group, a byte each. The bytes of `last`
// have their top bits set, for Meet().
struct alignas(8) PackedFootprint {
  unsigned first;
  unsigned last;
};

// Parallel arrays of AxisBox or OrientedBox, of classes, and of footprints.
struct LabelledBoxes {
  std::byte* boxes;
  int* labels;
  PackedFootprint* cells;
};

// The limits within which an image can do with a lazy sort.
struct LazySortLimits {
  int small_image;  // With up to this many candidates no limit but max_kept can bind, so small_image.cuh applies.
  int candidates;
  int consumed;
  int suppressors;
  int classes;
  int counted_classes;  // The size of the ClassCounts array in shared memory, or 0 if the rules need none.
  int selected;         // How many candidates a selection aims for.
};

// The values of tuning.h that kernels read.
struct Variants {
  int largest_bucket;
  int keys_without_pivot;
  int smallest_chunk;
  bool whole_chunks;
};

struct GpuScratch {
  int chunk_capacity;  // A multiple of kTile.

  FootprintMargins margins;
  LazySortLimits lazy;
  Variants variants;

  // For each block group: the chunk that it is comparing, and the results.
  LabelledBoxes chunks;
  Span* suppressor_spans;
  float* max_overlaps;
  unsigned* conflicts;

  LabelledBoxes suppressors;
  KeyLists kept;
  Progress* progress;

  // These exist only for a full sort.
  int record_count;
  SortRecord* records;
  int* first_record;
  Quantizer* quantizers;
  ClassCounts* class_counts;
  unsigned long long* totals;  // See Total.
  std::byte* sort_space;
  size_t sort_bytes;
};

enum Total : uint8_t { kRecordsListed, kPairs, kTests, kTotals };

// CudaContext::zeroed holds a GroupSync in this many bytes, and then the candidate counts if they fit.
inline constexpr size_t kGroupSyncBytes = 64 << 10;

size_t SortBytes(int records);
void EnqueueClear(void* memory, size_t bytes, const CudaContext& context);
void EnqueueSort(const Task& task, const GpuScratch& scratch, const CudaContext& context);
void EnqueueSuppression(const Task& task, const GpuScratch& scratch, const CudaContext& context, int round);

}  // namespace aftermath::detection
