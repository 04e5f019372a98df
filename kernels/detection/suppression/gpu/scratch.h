// The GPU back end's memory and entry points.
//
// A request first takes the quick route: each image selects and sorts only as many of its best candidates as it turns
// out to need. An image that outgrows that route (too many candidates consumed, or too many kept) demands
// the sorted route for the request, which sorts everything once, stores blockers by class, and works in rounds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/workspace.h"
#include "kernels/detection/suppression/footprint.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

inline constexpr int kChunk = 1024;                   // Candidates decided together, one a thread.
inline constexpr int kTile = 32;                      // One a lane.
inline constexpr int kSelected = 4 * kChunk;          // Sorted together.
inline constexpr int kMaxWanted = kSelected * 4 / 5;  // Leaves room for a sampled pivot's error.
inline constexpr int kSmallImage = 512;               // Decided by one block alone.
// Past this many candidates, selecting again and again costs more than sorting them all.
inline constexpr int kLazySortMaxConsumed = 32768;

inline constexpr int kMaxBlockGroups = 160;  // At least the multiprocessors of most GPUs.

// In the ConflictRows of a chunk's first tiles. Tile i has i + 1 words for each candidate, rounded up to a multiple
// of 4.
AFTERMATH_HD constexpr unsigned ConflictWords(unsigned tiles) {
  return (tiles / 4 + 1) * (tiles / 4 * 2 + tiles % 4) * 4 * kTile;
}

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

// A candidate of the sorted route.
struct SortRecord {
  Key key;
  int image;
  int label;
  int original_index;
  int class_slot;  // Its class's own place in the arrays of counts and blockers.
};

// How an image's footprints are cut into cells. Any frame gives the right answer, since none reverses an order; a poor
// one rules out fewer pairs.
struct Quantizer {
  struct Axis {
    float origin;
    float scale;
  };
  Axis x;
  Axis y;
  int first_area;
};

// The cells that a footprint spans: a byte for each of its axes, and one for its group. Those of `last` have their top
// bits set.
struct alignas(8) PackedFootprint {
  unsigned first;
  unsigned last;
};

// Arrays of AxisBox or OrientedBox, with each box's class and cells.
struct LabelledBoxes {
  std::byte* boxes;
  int* labels;
  PackedFootprint* cells;
};

// The bounds within which an image stays on the quick route.
struct LazySortLimits {
  int small_image;  // Up to this many candidates need no limit but max_kept, and take few.cuh.
  int candidates;
  int consumed;
  int suppressors;
  int classes;
  int counted_classes;  // As many, if the rules need counts by class; they lie in shared memory.
  int selected;         // How many candidates a selection aims for.
};

// The values of tuning.h that kernels read.
struct Variants {
  int tiles_without_helpers;
  int largest_bucket;
  int keys_without_pivot;
  int smallest_chunk;
  bool division_free_tests;
  bool whole_chunks;
};

struct GpuScratch {
  int chunk_capacity;  // A multiple of kTile.

  FootprintMargins margins;
  LazySortLimits lazy;
  Variants variants;

  // For each team: the chunk that it is comparing, and the results.
  LabelledBoxes chunks;
  Span* suppressor_spans;
  float* max_overlaps;
  unsigned* conflicts;

  LabelledBoxes suppressors;
  KeyLists kept;
  Progress* progress;

  // The sorted route only.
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

// CudaContext::zeroed holds the teams' signals, then the candidate counts if they fit.
inline constexpr size_t kGroupSyncBytes = 64 << 10;

size_t SortBytes(int records);
void EnqueueClear(void* memory, size_t bytes, const CudaContext& context);
void EnqueueSort(const Task& task, const GpuScratch& scratch, const CudaContext& context);
void EnqueueSuppression(const Task& task, const GpuScratch& scratch, const CudaContext& context, int round);

}  // namespace aftermath::detection
