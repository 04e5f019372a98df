// The merge of a class map and an instance map into panoptic labels: its definition, which both back ends call.
//
// Both make three passes over the batch as one flat array. The first cuts it into runs of equal pixels and counts the
// runs in the tables; it keeps a bit for each pixel that starts a run, and each run's region at the front of the
// chunk of output that the runs cover. The second numbers each image's regions. The third paints the runs. So the
// inputs are read once and the output is written once.
#pragma once

#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/element.h"
#include "kernels/core/report.h"
#include "kernels/primitives/bits.h"
#include "kernels/segmentation/panoptic/tables.h"

namespace aftermath {
class CpuContext;
}

namespace aftermath::panoptic {

// A batch of maps. It has at most 2^30 pixels, so that positions and slots fit 32 bits.
struct Maps {
  uint32_t images;
  uint32_t height;
  uint32_t width;

  [[nodiscard]] AFTERMATH_HD uint32_t image_pixels() const { return height * width; }
  [[nodiscard]] AFTERMATH_HD uint32_t pixels() const { return images * image_pixels(); }
};

// Any integer as 32 bits; one that does not fit stays too large for a class or an instance.
template <class T>
AFTERMATH_HD uint32_t Saturated(T value) {
  if constexpr (sizeof(T) > sizeof(uint32_t)) return static_cast<uint32_t>(Min<uint64_t>(value, UINT32_MAX));
  return static_cast<uint32_t>(value);
}

// Calls `visit` with a pointer to the elements of an integer map.
template <class Visit>
AFTERMATH_HD void VisitLabels(const AnyArray& map, const Visit& visit) {
  if (map.dtype == DType::kInt32) return visit(map.As<int32_t>());
  if (map.dtype == DType::kInt64) return visit(map.As<int64_t>());
  return map.dtype == DType::kUint16 ? visit(map.As<uint16_t>()) : visit(map.As<uint8_t>());
}

// The thing classes, a bit each. Ordinary classes travel with the kernel's arguments, which saves a copy.
struct ThingSet {
  static constexpr uint32_t kInlineWords = 64;

  uint32_t lowest;
  uint32_t range;  // No thing is at or above lowest + range.
  bool gapless;    // Every class in the range is a thing.
  const uint32_t* extra_words;
  uint32_t words[kInlineWords];

  [[nodiscard]] AFTERMATH_HD bool MayContain(uint32_t label) const { return label - lowest < range; }

  // 1 for a thing, else 0. Arithmetic, since noise would defeat a branch.
  [[nodiscard]] AFTERMATH_HD uint32_t Bit(uint32_t label) const {
    const uint32_t possible = MayContain(label);
    if (gapless) return possible;
    const uint32_t word = label / 32 & -possible;
    return (word < kInlineWords ? words[word] : extra_words[word - kInlineWords]) >> (label % 32) & possible;
  }
};

struct MergeParameters {
  int32_t label_divisor;
  uint32_t stuff_area_limit;
  int32_t void_label;
  bool void_label_given;
  bool ignore_instance_zero;
};

// Null unless segments are wanted.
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
  EntryCounts max_entries;  // No image of this size that keeps to the limit on pairs has more entries.
  uint64_t* run_starts;     // A bit for each pixel, in an order of the back end's choosing.
  PairKey* sort_keys;       // [images, capacity.regions]
  int32_t* labels;          // Beside each region.
  ThingSet things;

  // Runs stop at multiples of this: images' ends, and rows' too where boxes are wanted.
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

  // Whether an image's tables hold all of it. If not, asks for more room or reports it.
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

  // A region's final class above its id. Labels ascend as these keys do.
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

  // Labels the region in `slot`. Of the image's sort keys, `row` are below its own and `class_row` of a lower class.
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
