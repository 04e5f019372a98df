// The merge of a class map and an instance map into panoptic labels: its definition, which both back ends call.
//
// Both make three passes over the batch as one flat array:
// 1. Cut it into runs of equal pixels, and count the runs in the tables of tables.h. Keep a bit for each pixel that
// starts a run. Park the slots of the runs' regions at the front of the piece of output that the runs cover.
// 2. Sort each image's regions, which gives each its label.
// 3. Paint each run with its region's label.
// So the inputs are read once, and the output is written little more than once.
#pragma once

#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/element.h"
#include "kernels/core/report.h"
#include "kernels/primitives/bits.h"
#include "kernels/segmentation/panoptic/maps.h"
#include "kernels/segmentation/panoptic/tables.h"
#include "kernels/segmentation/panoptic/thing_set.h"

namespace aftermath {
class CpuContext;
}

namespace aftermath::panoptic {

struct MergeParameters {
  int32_t label_divisor;
  uint32_t stuff_area_limit;
  int32_t void_label;
  bool void_label_given;
  bool ignore_instance_zero;
};

// The outputs that describe segments. All are null unless those are wanted.
struct Segments {
  static constexpr int kColumns = 7;

  int32_t* counts;
  int32_t* rows;
  uint32_t* order;  // [images, capacity.regions]: the slot of each segment, by ascending label.
  // Optional. Instance i of an image scores instance_scores[image * scores_per_image + i - 1].
  float* scores;
  const float* instance_scores;
  uint32_t scores_per_image;
};

// Sorts after every other region's key.
inline constexpr PairKey kVoidKey = ~PairKey{0};

struct Merge {
  // Run-start bits are stored for whole chunks of this many pixels.
  static constexpr uint32_t kChunkPixels = 4096;

  Maps maps;
  MergeParameters parameters;
  AnyArray semantic;
  AnyArray instance;  // May be `panoptic` itself.
  int32_t* panoptic;
  Segments segments;
  Report* report;

  Tables tables;
  EntryCounts max_entries;  // The most entries that an image of this size can need within the limit on pairs.
  uint64_t* run_starts;     // A bit for each pixel, in an order of the back end's choosing.
  PairKey* sort_keys;       // [images, capacity.regions]
  int32_t* labels;          // The final label of each slot of Tables::regions.
  ThingSet things;

  // No run crosses a multiple of this: the end of an image, or of a row if bounding boxes are wanted.
  [[nodiscard]] AFTERMATH_HD uint32_t run_period() const {
    return tables.boxes != nullptr ? maps.width : maps.image_pixels();
  }

  // The key of the pixel at `position`. A faulty pixel is reported, and goes on as stuff.
  [[nodiscard]] AFTERMATH_HD PairKey KeyOf(uint32_t label, uint32_t id, uint32_t position) const {
    const uint32_t thing = -things.Bit(label);
    if ((label >> kClassBits | (id & thing & kThingBit)) != 0) {
      report->Fail(label > kMaxClass ? FaultKind::kBadClass : FaultKind::kBadInstance, position);
      return StuffKey(0);
    }
    return StuffKey(label) ^ (RegionOf(StuffKey(label) ^ ThingKey(label, id)) & thing);
  }

  [[nodiscard]] AFTERMATH_HD BoundingBox BoxOfRun(uint32_t position_in_image, uint32_t length) const {
    if (tables.boxes == nullptr) return {};
    const uint32_t y = position_in_image / maps.width;
    const uint32_t x = position_in_image - y * maps.width;
    return {~x, ~y, x + length, y + 1};
  }

  // Whether an image's entries all fit its tables. If not, asks for larger ones, or reports the limit on pairs.
  [[nodiscard]] AFTERMATH_HD bool CheckFits(uint32_t image, const EntryCounts& count) const {
    const EntryCounts& capacity = tables.capacity;
    if (count.regions <= capacity.regions && count.pairs <= capacity.pairs) return true;
    if (count.regions > capacity.regions && capacity.regions < max_entries.regions)
      report->RequestCapacity(Capacity::kRegions, 1);
    if (count.pairs > capacity.pairs && capacity.pairs < max_entries.pairs)
      report->RequestCapacity(Capacity::kPairs, 1);
    report->Fail(FaultKind::kTooManyPairs, image);
    return false;
  }

  // A batch with a class above the default void label has so many classes that the default is likely one of them.
  AFTERMATH_HD void CheckVoidLabel() const {
    if (parameters.void_label_given) return;
    const HighClasses seen = *tables.high_classes;
    if (seen.default_void != 0 && seen.highest != 0) report->Fail(FaultKind::kAmbiguousVoid, seen.highest);
  }

  // A region's final class in the high word and its id in the low word. Labels ascend as these keys do.
  [[nodiscard]] AFTERMATH_HD PairKey SortKey(const Region& region) const {
    if (IsThing(region.key)) {
      const uint32_t instance = tables.InstanceOf(region);
      if (parameters.ignore_instance_zero && instance == kThingBit) return kVoidKey;
      return ThingKey(kMaxClass - static_cast<uint32_t>(region.vote & kMaxClass), instance);
    }
    const uint32_t label = region.key - 1;
    const bool is_void =
        region.area <= parameters.stuff_area_limit || static_cast<int32_t>(label) == parameters.void_label;
    return is_void ? kVoidKey : StuffKey(label);
  }

  // Labels the region in `slot`. `row` of the image's sort keys are below `key`, and `class_row` have a lower class.
  AFTERMATH_HD void Label(uint32_t image, uint32_t slot, PairKey key, uint32_t row, uint32_t class_row) const {
    const bool is_void = key == kVoidKey;
    const int64_t number = IsThing(key) && !is_void ? row - class_row + 1 : 0;
    const int64_t label = (is_void ? parameters.void_label : int64_t{ClassOf(key)}) * parameters.label_divisor + number;
    labels[slot] = static_cast<int32_t>(label);
    if (!is_void && segments.order != nullptr) segments.order[size_t{image} * tables.capacity.regions + row] = slot;

    if (number < parameters.label_divisor && label == static_cast<int32_t>(label)) return;
    const FaultKind kind = number >= parameters.label_divisor ? FaultKind::kNumberTooLarge : FaultKind::kLabelTooLarge;
    report->Fail(is_void ? FaultKind::kVoidTooLarge : kind,
                 is_void ? image : int64_t{image} << kClassBits | ClassOf(key));
  }

  // Writes an image's segment `index` as row `row` of the outputs.
  AFTERMATH_HD void WriteSegment(uint32_t image, uint32_t index, size_t row) const {
    const uint32_t slot = segments.order[size_t{image} * tables.capacity.regions + index];
    const Region region = tables.regions[slot];
    const BoundingBox box = tables.boxes[slot];
    const PairKey key = SortKey(region);
    const auto label = static_cast<uint32_t>(labels[slot]);
    const uint32_t columns[Segments::kColumns] = {label,  ClassOf(key), region.area, ~box.inverted_x1, ~box.inverted_y1,
                                                  box.x2, box.y2};
    for (int i = 0; i < Segments::kColumns; ++i) {
      segments.rows[row * Segments::kColumns + i] = static_cast<int32_t>(columns[i]);
    }
    if (segments.scores == nullptr) return;
    const size_t scored = size_t{image} * segments.scores_per_image + (key & kMaxInstance) - 1;
    segments.scores[row] = IsThing(region.key) ? segments.instance_scores[scored] : 0;
  }
};

// The lowest key of a key's class.
AFTERMATH_HD PairKey ClassStart(PairKey key) { return key >> 32 << 32; }

void MergeOnCpu(const Merge& merge, bool threaded, const CpuContext& context);
// Zeroes the tables, unless they lie in CudaContext::zeroed. Comes at any time before EnqueueMerge.
void ClearTables(const Merge& merge, const CudaContext& context);
void EnqueueMerge(const Merge& merge, const CudaContext& context);

}  // namespace aftermath::panoptic
