// Turning an image's kept keys into rows of the outputs.
#pragma once

#include "kernels/detection/task.h"

namespace aftermath::detection {

// The items first, first + stride, ... are one thread's share.
struct ThreadRange {
  int first;
  int stride;
};

// A NaN's payload depends on the device that converted it.
AFTERMATH_HD float Canonical(float value) { return IsNan(value) ? BitCast<float>(0x7fc00000U) : value; }

AFTERMATH_HD void WriteOrientedBox(const Task& task, const ImageMap& map, const Candidate& candidate, float* row) {
  const BoxValues box = task.source.LoadValues(candidate);
  const bool mapped = static_cast<bool>(task.fit.sizes);
  row[0] = mapped ? map.x.Unclipped(box.x) : box.x;
  row[1] = mapped ? map.y.Unclipped(box.y) : box.y;
  row[2] = fabsf(mapped ? map.x.Length(box.width) : box.width);
  row[3] = fabsf(mapped ? map.y.Length(box.height) : box.height);
  row[4] = task.source.Angle(candidate);
}

AFTERMATH_HD_RARE AxisBox Clipped(ImageMap map, AxisBox box) {
  return {map.x.Clipped(box.x1), map.y.Clipped(box.y1), map.x.Clipped(box.x2), map.y.Clipped(box.y2)};
}

template <class Box>
AFTERMATH_HD void WriteRow(const Task& task, const ImageMap& map, int image, Key key, int64_t row) {
  const Outputs& out = task.outputs;
  const Candidate candidate = task.source.Unpack(image, key);
  AxisBox box;
  if constexpr (std::is_same_v<Box, OrientedBox>) {
    box = Hull(task.source.Load<OrientedBox>(candidate));
    WriteOrientedBox(task, map, candidate, out.oriented_boxes + 5 * row);
  } else {
    box = task.source.Load<AxisBox>(candidate);
  }
  if (task.fit.sizes) box = Clipped(map, box);
  out.boxes[row] = box;
  out.scores[row] = FromOrderedBits(ScoreBits(key));
  out.classes[row] = candidate.label;
  out.indices[row] =
      static_cast<int>(task.source.OriginalIndex(candidate) + (out.global_indices ? task.source.FirstBox(image) : 0));
}

AFTERMATH_HD void WriteExtra(const Task& task, const ImageMap& map, const Candidate& candidate, int64_t row,
                             int extra) {
  const Extras& extras = task.extras;
  float value = extras.rows.values.Float(task.source.Position(extras.rows, candidate, extras.first_column + extra));
  task.outputs.extras[row * extras.count + extra] = Canonical(value);
  if (extra >= extras.keypoint_values) return;
  const int dim = extra % extras.keypoint_dims;
  if (task.fit.sizes && dim < 2) value = dim == 0 ? map.x.Clipped(value) : map.y.Clipped(value);
  task.outputs.keypoints[row * extras.keypoint_values + extra] = Canonical(value);
}

AFTERMATH_HD_RARE void WriteExtras(const Task& task, int image, const Key* kept, int count, int64_t first_row,
                                   ThreadRange share) {
  const ImageMap map = task.fit.sizes ? task.fit.Map(image) : ImageMap{};
  for (int64_t i = share.first; i < int64_t{count} * task.extras.count; i += share.stride) {
    const int64_t row = i / task.extras.count;
    WriteExtra(task, map, task.source.Unpack(image, kept[row]), first_row + row,
               static_cast<int>(i % task.extras.count));
  }
}

// Writes `count` rows from `first_row` on. The last image also reports how many rows there are.
template <class Box>
AFTERMATH_HD void WriteImage(const Task& task, int image, const Key* kept, int count, int64_t first_row,
                             ThreadRange share) {
  const bool fits = first_row + count <= task.outputs.capacity;
  if (share.first == 0) {
    task.outputs.counts[image] = count;
    if (image == task.images - 1) task.report->SetRows(kRowCounter, first_row + count);
    if (!fits) task.report->RequestCapacity(Capacity::kRows, first_row + count);
  }
  if (!fits) return;
  if (share.first < count) {
    const ImageMap map = task.fit.sizes ? task.fit.Map(image) : ImageMap{};
    AFTERMATH_UNROLL(1)
    for (int i = share.first; i < count; i += share.stride) WriteRow<Box>(task, map, image, kept[i], first_row + i);
  }
  if (task.extras.count > 0) WriteExtras(task, image, kept, count, first_row, share);
}

}  // namespace aftermath::detection
