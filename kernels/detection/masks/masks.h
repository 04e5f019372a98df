// One request for instance masks, as both back ends see it. Its stages run in this order:
//
// - listing.h checks the instances, which are `detect`'s rows or the caller's own, and gives each its shape.
// - If they must be chosen among, strip.h measures them, and selection.h drops, suppresses and orders them.
// - strip.h traces the masks that remain, as run lengths or as edges.
// - rings.h makes polygons of the edges, or a back end fills dense masks from them.
#pragma once

#include <cstdint>

#include "kernels/core/cpu_context.h"
#include "kernels/core/cuda_context.h"
#include "kernels/core/report.h"
#include "kernels/detection/masks/maps.h"
#include "kernels/detection/masks/rings.h"
#include "kernels/detection/masks/strip.h"
#include "kernels/detection/task.h"
#include "kernels/primitives/canvas.h"

namespace aftermath::detection {

// Numbered after those of suppression.
enum class MaskFault : uint8_t {
  kBoxCount = 100,
  kBoxCountSum,
  kPlacement,
  kImageTooLarge,
  kOutsideCanvas,
  kScore,
  kLabel,
  kBox,
  kTooManyToOrder,
  kTooManyPairs,
  kTooManySamples,
  kCell,
  kTooMuchOverlap,
};
inline constexpr int kMaskRunCapacity = 3;
inline constexpr int kMaskRowCounter = 1;  // Runs, or vertices.
inline constexpr int kRingCounter = 2;

// Ordering and suppression compare all the pairs of an image's masks.
inline constexpr int kMaxOrderedMasks = 16384;
// Stability compares the areas at this far above and below the threshold.
inline constexpr float kStabilityOffset = 1;

enum class MaskFormat : uint8_t { kRuns, kPolygons, kDense };
enum class OverlapOf : uint8_t { kBoxes, kMasks };

struct Instance {
  AxisBox box;
  float score;
  int label;
  int index;
  int image;
};

// The inputs of `instance_masks`. Each may be absent.
struct GivenInstances {
  AnyArray counts;
  AnyArray scores;
  AnyArray labels;
  AnyArray boxes;
  bool maps_boxes;  // They are in the input's pixels.
  bool map_per_class;
};

// Zero at first. Columns raise or add to each member, in any order.
struct MaskMeasures {
  uint32_t area;
  uint32_t inner_area;  // Above +kStabilityOffset.
  uint32_t outer_area;  // Above -kStabilityOffset.
  uint32_t inverted_left;
  uint32_t inverted_top;
  uint32_t right;
  uint32_t bottom;
  Word64 confidence;

  [[nodiscard]] AFTERMATH_HD AxisBox extent() const {
    if (area == 0) return {};
    return {static_cast<float>(~inverted_left), static_cast<float>(~inverted_top), static_cast<float>(right),
            static_cast<float>(bottom)};
  }
  [[nodiscard]] AFTERMATH_HD float stability() const {
    return outer_area == 0 ? 0 : static_cast<float>(inner_area) / static_cast<float>(outer_area);
  }
  [[nodiscard]] AFTERMATH_HD float mean_sigmoid() const {
    return area == 0 ? 0 : static_cast<float>(0.5 + static_cast<double>(confidence) * kConfidenceUnit / area);
  }
};

// Which instances stay, and with what box and score.
struct MaskRules {
  Filter filter;
  bool selects;  // Otherwise every instance stays, in its place.
  bool boxes_from_masks;
  bool drops_empty;
  bool rescores;
  bool tests_stability;
  bool orders;
  bool suppresses;
  bool class_agnostic;
  OverlapOf overlap_of;
  bool over_smaller;  // As in Metric.
  float min_stability;
  float iou_threshold;
};

// Masks cut into strips.
struct StripList {
  struct Progress {
    int masks;  // Both are 0 if the request cannot go on.
    uint32_t strips;
    uint32_t taken;
  };

  StripLimits limits;
  MaskShape* shapes;
  uint32_t* strip_ends;
  Progress* progress;
};

// Where a mask's edges lie in Masks::edges.
struct EdgeSpan {
  uint32_t begin;
  uint32_t end;
};

// What a traced mask is stored as. An edge is x * (height + 1) + y, so a mask's edges ascend, and the even ones start
// runs.
enum class Coding : uint8_t { kRunLengths, kEdges };

// An instance's place in the order of the results.
struct Rank {
  float score;
  int label;
  int index;

  [[nodiscard]] AFTERMATH_HD bool Precedes(const Rank& other) const {
    if (score != other.score) return score > other.score;
    return label != other.label ? label < other.label : index < other.index;
  }
};

enum class Verdict : uint8_t { kDropped, kUndecided, kKept };

struct SelectionScratch {
  int words;              // In each row of `suppressors`.
  uint32_t* suppressors;  // For each instance, a bit for each of its image that would suppress it.
  Word64* overlap_work;
  Verdict* verdicts;
  int* next_suppressor;  // The word at which each instance waits.
  int* kept_before;
  Rank* ranks;  // Of the kept instances.
};

struct Masks {
  // Room for runs brings room for strips with it.
  static constexpr int64_t kRunsPerStrip = 16;

  MaskMaps maps;
  BatchPlacement placement;
  Canvas canvas;
  int images;
  int capacity;  // For instances. The caller's own are exactly this many.
  bool is_given;
  GivenInstances given;
  Outputs detected;
  int extra_count;
  int keypoint_values;
  MaskRules rules;
  MaskFormat format;
  int64_t most_samples;
  int64_t most_pairs;

  Outputs outputs;
  int32_t* areas;
  float* stabilities;
  int32_t* run_counts;
  int32_t* runs;
  int64_t run_capacity;  // And for edges, and for vertices.
  Polygons polygons;
  uint8_t* dense;
  int64_t dense_capacity;
  Report* report;

  int* first_instance;  // Of each image, and one more for the end.
  ImageAxes* image_axes;
  Instance* instances;
  MaskMeasures* measures;  // Absent if nothing needs them.
  StripList candidates;
  StripList kept;  // The same list unless the rules select.
  SelectionScratch selection;
  uint32_t* edges;
  EdgeSpan* edge_spans;

  // For the GPU.
  Word64* strip_summaries;
  int64_t most_prefetched_bytes;
  uint32_t stored_flips;
  uint32_t strips_per_round;

  [[nodiscard]] AFTERMATH_HD Coding coding() const {
    return format == MaskFormat::kRuns ? Coding::kRunLengths : Coding::kEdges;
  }
  [[nodiscard]] AFTERMATH_HD bool compares_pixels() const {
    return rules.suppresses && rules.overlap_of == OverlapOf::kMasks;
  }

  [[nodiscard]] AFTERMATH_HD Outline OutlineOf(int row) const {
    const EdgeSpan span = edge_spans[row];
    return {edges + span.begin, static_cast<int>(span.end - span.begin), kept.shapes[row].y.size + 1};
  }

  [[nodiscard]] AFTERMATH_HD Patch PatchAt(float level, const float* cells, const uint32_t* signs) const {
    return {cells, signs, level, maps.highest_outside()};
  }

  // Reports the cells of a column of a strip's patch that hold no logit or probability.
  AFTERMATH_HD_RARE void ReportCells(int64_t map, int first_row, int rows, int column) const {
    AFTERMATH_UNROLL(1)
    for (int row = first_row; row < first_row + rows; ++row) {
      const int offset = maps.Offset(row, column);
      if (offset < 0 || maps.valid().Contains(maps.values.Float(map + offset))) continue;
      return report->Fail(MaskFault::kCell, map + offset);
    }
  }
};

// Both follow `detect`'s suppression, if any. On the GPU they do nothing if it has stopped, or goes on after `round`.
void MakeMasksOnCpu(const Masks& masks, const CpuContext& context);
void EnqueueMasks(const Masks& masks, int round, const CudaContext& context);
// For Plan::Resume.
bool ResumeMasks(const Masks& masks, const Report& stopped, const CudaContext& context, const Checkpoint& checkpoint);

}  // namespace aftermath::detection
