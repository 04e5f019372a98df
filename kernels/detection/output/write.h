// The last stage: maps an image's kept candidates back to the original image, and writes them as rows of the outputs.
#pragma once

#include "kernels/detection/output/box_units.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

// One thread takes the items first, first + stride, and so on.
struct ThreadRange {
  int first;
  int stride;
};

struct ImageMap {
  AxisMap x;
  AxisMap y;
};

AFTERMATH_HD_RARE ImageMap MapOf(const Mapping& mapping, int image) {
  const ImagePlacement placement = mapping.placement.Of(image);
  return {AxisMap::Of(placement.x, mapping.normalized), AxisMap::Of(placement.y, mapping.normalized)};
}

AFTERMATH_HD_RARE AxisBox MapBox(ImageMap map, AxisBox box, bool clip) {
  return {map.x(box.x1, clip), map.y(box.y1, clip), map.x(box.x2, clip), map.y(box.y2, clip)};
}

// The two scales differ only by rounding, so the sides take their mean and the angle stays.
AFTERMATH_HD_RARE BoxValues MapOrientedBox(ImageMap map, BoxValues box) {
  const float scale = (map.x.scale() + map.y.scale()) / 2;
  return {map.x(box.x, false), map.y(box.y, false), box.width * scale, box.height * scale};
}

// The payload of a NaN depends on the device that converted it, and both must give the same bits.
AFTERMATH_HD float Canonical(float value) { return IsNan(value) ? BitCast<float>(0x7fc00000U) : value; }

AFTERMATH_HD void WriteOrientedBox(const Task& task, const ImageMap& map, const Candidate& candidate, float* row) {
  BoxValues box = task.source.LoadDecoded(candidate);
  if (task.mapping.placement) box = MapOrientedBox(map, box);
  row[0] = box.x;
  row[1] = box.y;
  row[2] = fabsf(box.width);
  row[3] = fabsf(box.height);
  row[4] = task.source.Angle(candidate);
}

template <class Box>
AFTERMATH_HD void WriteRow(const Task& task, const ImageMap& map, const Candidate& candidate, float score,
                           int64_t row) {
  const Outputs& out = task.outputs;
  AxisBox box = Hull(task.source.Load<Box>(candidate));
  if constexpr (std::is_same_v<Box, OrientedBox>) WriteOrientedBox(task, map, candidate, out.oriented_boxes + 5 * row);
  if (task.mapping.placement) box = MapBox(map, box, task.mapping.clip);
  out.boxes[row] = box;
  out.scores[row] = score;
  out.classes[row] = candidate.label;
  out.indices[row] = static_cast<int>(task.source.OriginalIndex(candidate) +
                                      (out.global_indices ? task.source.FirstBox(candidate.image) : 0));
}

AFTERMATH_HD void WriteExtra(const Task& task, const ImageMap& map, const Candidate& candidate, int64_t row,
                             int extra) {
  const Extras& extras = task.extras;
  float value = extras.rows.values.Float(task.source.Position(extras.rows, candidate, extras.first_column + extra));
  task.outputs.extras[row * extras.count + extra] = Canonical(value);
  if (extra >= extras.keypoint_values) return;
  if (const int axis = extra % extras.keypoint_dims; axis < 2) {
    value = task.source.decoder.DecodePoint(value, axis);
    if (task.mapping.placement) value = axis == 0 ? map.x(value, task.mapping.clip) : map.y(value, task.mapping.clip);
  }
  task.outputs.keypoints[row * extras.keypoint_values + extra] = Canonical(value);
}

AFTERMATH_HD_RARE void WriteExtras(const Task& task, int image, const Key* kept, int count, int64_t first_row,
                                   ThreadRange range) {
  const ImageMap map = task.mapping.placement ? MapOf(task.mapping, image) : ImageMap{};
  for (int64_t i = range.first; i < int64_t{count} * task.extras.count; i += range.stride) {
    const int64_t row = i / task.extras.count;
    WriteExtra(task, map, task.source.Unpack(image, kept[row]), first_row + row,
               static_cast<int>(i % task.extras.count));
  }
}

// Writes an image's `count` rows from `first_row` on. The last image also reports the total number of rows.
template <class Box>
AFTERMATH_HD void WriteImage(const Task& task, int image, const Key* kept, int count, int64_t first_row,
                             ThreadRange range) {
  const bool fits = first_row + count <= task.outputs.capacity;
  if (range.first == 0) {
    task.outputs.counts[image] = count;
    if (image == task.images - 1) task.report->SetRows(kRowCounter, first_row + count);
    if (!fits) task.report->RequestCapacity(Capacity::kRows, first_row + count);
  }
  if (!fits) return;
  if (range.first < count) {
    const ImageMap map = task.mapping.placement ? MapOf(task.mapping, image) : ImageMap{};
    AFTERMATH_UNROLL(1)
    for (int i = range.first; i < count; i += range.stride) {
#ifndef __CUDA_ARCH__
      if (i + kKeysPrefetchedAhead < count) task.source.PrefetchBox(image, kept[i + kKeysPrefetchedAhead]);
#endif
      WriteRow<Box>(task, map, task.source.Unpack(image, kept[i]), ScoreOf(kept[i]), first_row + i);
    }
  }
  // The last thread is the least likely to have rows to write.
  if (task.mapping.expected_units != BoxUnits::kAny && count > 0 && range.first == range.stride - 1) {
    CheckBoxUnits(task, image, kept, count);
  }
  if (task.extras.count > 0) WriteExtras(task, image, kept, count, first_row, range);
}

}  // namespace aftermath::detection
