// The first stage: one team checks the images and instances, gives each instance its shape, and cuts it into strips.
#pragma once

#include "kernels/detection/masks/masks.h"
#include "kernels/primitives/team.h"

namespace aftermath::detection {

// The cells that a mask reads, and those that its columns pass, a word of signs at least. Rescoring adds its pixels.
AFTERMATH_HD int64_t SamplesOf(const Masks& masks, const MaskShape& shape) {
  if (shape.empty()) return 0;
  const int64_t columns = shape.x.end - shape.x.begin;
  const int64_t cells = Min<int64_t>(shape.x.cells(), 2 * columns) * shape.y.cells();
  return cells * (masks.maps.kind == MapKind::kPrototypes ? masks.maps.channels : 1) +
         columns * (Max(shape.y.cells(), kSignsPerWord) + (masks.rules.rescores ? shape.y.end - shape.y.begin : 0));
}

// Leaves the list empty if its masks will be traced and there is no room for that.
template <class Team, class Strips>
AFTERMATH_HD void CutIntoStrips(const Masks& masks, const StripList& list, int count, bool will_be_traced,
                                const Strips& strips_of) {
  int64_t strips = Scan<Team>(count, strips_of, [&](int mask, int64_t before, int64_t own) {
    list.strip_ends[mask] = static_cast<uint32_t>(before + own);
    if (masks.run_counts != nullptr) masks.run_counts[mask] = 0;
  });
  if (strips > INT32_MAX) {
    masks.report->Fail(MaskFault::kTooManySamples, 0);
    strips = count = 0;
  } else if (will_be_traced && masks.strip_summaries != nullptr) {
    if (strips * Masks::kRunsPerStrip > masks.run_capacity) {
      masks.report->RequestCapacity(kMaskRunCapacity, strips * Masks::kRunsPerStrip);
      strips = count = 0;
    }
    for (int strip = Team::Index(); strip < strips; strip += Team::Size()) masks.strip_summaries[strip] = 0;
  }
  if (Team::Index() == 0) *list.progress = {count, static_cast<uint32_t>(strips), 0};
}

AFTERMATH_HD int64_t CountOfImage(const Masks& masks, int image) {
  if (!masks.is_given) return masks.detected.counts[image];
  if (!masks.given.counts) return masks.capacity;
  const int64_t count = masks.given.counts.Integer(image);
  if (count >= 0 && count <= masks.capacity) return count;
  masks.report->Fail(MaskFault::kBoxCount, image);
  return 0;
}

// Fills `first_instance`. Whatever the counts, the images' ranges cover the instances in order.
template <class Team>
AFTERMATH_HD int ListImages(const Masks& masks) {
  const int64_t sum = Scan<Team>(
      masks.images, [&](int image) { return CountOfImage(masks, image); },
      [&](int image, int64_t before, int64_t /*own*/) {
        masks.first_instance[image] = static_cast<int>(Min<int64_t>(before, masks.capacity));
      });
  const int count = masks.is_given ? masks.capacity : static_cast<int>(sum);
  if (Team::Index() == 0) {
    masks.first_instance[masks.images] = count;
    if (sum != count) masks.report->Fail(MaskFault::kBoxCountSum, Min(sum, kSaturatedSize - 1));
  }
  Team::Sync();
  return count;
}

// Reads each image's size once, since the sender can change a shared input. It needs no detection, so the GPU does it
// while suppression runs. A barrier must follow.
template <class Team>
AFTERMATH_HD void PlaceImages(const Masks& masks) {
  for (int image = Team::Index(); image < masks.images; image += Team::Size()) {
    const ImagePlacement where = masks.placement.Of(image);
    ImageAxes axes{.x = {}, .y = {}, .x_map = AxisMap::Of(where.x, false), .y_map = AxisMap::Of(where.y, false)};
    axes.x.size = where.x.size;
    axes.y.size = where.y.size;
    if (masks.maps.kind != MapKind::kOverBox) {
      axes.x = MaskAxis::OverInput(where.x, masks.maps.width);
      axes.y = MaskAxis::OverInput(where.y, masks.maps.height);
    }
    masks.image_axes[image] = axes;
  }
  Team::Lanes::Sync();
}

// Returns the pairs of its masks that will be compared.
AFTERMATH_HD int64_t CheckImage(const Masks& masks, int image) {
  if (masks.is_given) masks.placement.Check(image, *masks.report, MaskFault::kPlacement);
  const int height = masks.image_axes[image].y.size;
  const int width = masks.image_axes[image].x.size;
  // A run's length is INT32, which bounds an image's pixels.
  if (int64_t{height} * width > INT32_MAX) masks.report->Fail(MaskFault::kImageTooLarge, image);
  if (masks.format == MaskFormat::kDense) {
    const ImagePlacement sized{.x = {0, 0, width, 0}, .y = {0, 0, height, 0}};
    masks.canvas.Check(image, sized, *masks.report, MaskFault::kOutsideCanvas);
  }
  if (!masks.rules.orders) return 0;
  const int count = masks.first_instance[image + 1] - masks.first_instance[image];
  if (count > kMaxOrderedMasks) masks.report->Fail(MaskFault::kTooManyToOrder, image);
  return Pairs(count);
}

// The box that a mask is pasted into, with its corners sorted.
AFTERMATH_HD AxisBox ReadGivenBox(const Masks& masks, int row, const ImageAxes& axes) {
  const auto read = [&](int column, const AxisMap& map) {
    const float value = masks.given.boxes.Float(int64_t{4} * row + column);
    if (fabsf(value) <= BatchPlacement::kMaxSize) return masks.given.maps_boxes ? map(value, false) : value;
    masks.report->Fail(MaskFault::kBox, int64_t{4} * row + column);
    return 0.0F;
  };
  const AxisBox box{read(0, axes.x_map), read(1, axes.y_map), read(2, axes.x_map), read(3, axes.y_map)};
  return {Min(box.x1, box.x2), Min(box.y1, box.y2), Max(box.x1, box.x2), Max(box.y1, box.y2)};
}

AFTERMATH_HD Instance ReadGiven(const Masks& masks, int image, int row, const ImageAxes& axes) {
  const GivenInstances& given = masks.given;
  const float score = given.scores ? given.scores.Float(row) : 1;
  int64_t label = given.labels ? given.labels.Integer(row) : 0;
  if (IsNan(score)) masks.report->Fail(MaskFault::kScore, row);
  if (label < 0 || label > (given.map_per_class ? masks.maps.channels - 1 : INT32_MAX)) {
    masks.report->Fail(MaskFault::kLabel, row);
    label = 0;
  }
  return {given.boxes ? ReadGivenBox(masks, row, axes) : AxisBox{}, score, static_cast<int>(label),
          row - masks.first_instance[image], image};
}

AFTERMATH_HD int64_t MapStart(const Masks& masks, const Instance& instance, int row) {
  const MaskMaps& maps = masks.maps;
  if (masks.is_given) return masks.given.map_per_class ? maps.Start(row, instance.label) : maps.Start(0, row);
  if (maps.kind == MapKind::kPrototypes) return maps.Start(instance.image, 0);
  return maps.Start(instance.image, masks.detected.global_indices ? instance.index % maps.channels : instance.index);
}

AFTERMATH_HD MaskShape MaskShapeOf(const Masks& masks, const Instance& instance, int row, const ImageAxes& axes) {
  const MaskMaps& maps = masks.maps;
  const int64_t map = MapStart(masks, instance, row);
  const AxisBox box = instance.box;
  if (maps.kind == MapKind::kOverInput) return {map, axes.x, axes.y};
  if (maps.kind == MapKind::kPrototypes) return {map, axes.x.Within(box.x1, box.x2), axes.y.Within(box.y1, box.y2)};
  return {map, MaskAxis::OverBox(axes.x.size, maps.width, box.x1, box.x2),
          MaskAxis::OverBox(axes.y.size, maps.height, box.y1, box.y2)};
}

// Returns its shape, which is empty if its score rules it out.
AFTERMATH_HD MaskShape ListInstance(const Masks& masks, int row) {
  const int image = PartitionPoint(masks.images - 1, [&](int i) { return masks.first_instance[i + 1] <= row; });
  const ImageAxes axes = masks.image_axes[image];
  const Outputs& detected = masks.detected;
  const Instance instance = masks.is_given ? ReadGiven(masks, image, row, axes)
                                           : Instance{detected.boxes[row], detected.scores[row], detected.classes[row],
                                                      detected.indices[row], image};
  MaskShape shape = MaskShapeOf(masks, instance, row, axes);
  if (masks.is_given && !masks.rules.filter.Passes(instance.score, instance.label)) shape.x.end = shape.x.begin;
  masks.candidates.shapes[row] = shape;
  if (masks.measures != nullptr) {
    masks.instances[row] = instance;
    masks.measures[row] = {};
  }
  return shape;
}

// Follows PlaceImages. `goes_on` is false if an earlier stage has stopped the request or is not finished. The lists
// then stay empty.
template <class Team, class Checks>
AFTERMATH_HD void ListInstances(const Masks& masks, bool goes_on, Checks checkpoints) {
  Report& report = *masks.report;
  if (Team::Index() == 0) {
    *masks.candidates.progress = *masks.kept.progress = {};
    if (masks.compares_pixels()) *masks.selection.overlap_work = 0;
    report.SetRows(kMaskRowCounter, 0);
    report.SetRows(kRingCounter, 0);
  }
  if (!goes_on) return;
  const int count = ListImages<Team>(masks);
  // The last threads take the images, since the first have instances to read meanwhile.
  int64_t pairs = 0;
  for (int image = Team::Size() - 1 - Team::Index(); image < masks.images; image += Team::Size()) {
    pairs += CheckImage(masks, image);
  }
  Team::Lanes::Sync();
  int64_t samples = 0;
  CutIntoStrips<Team>(masks, masks.candidates, count, !masks.rules.selects || masks.compares_pixels(), [&](int row) {
    checkpoints.Spend(1);
    const MaskShape shape = ListInstance(masks, row);
    samples = Min(samples + SamplesOf(masks, shape), kSaturatedSize / Team::Size());
    return masks.candidates.limits.StripsOf(shape);
  });
  if (masks.rules.orders && Team::Sum(pairs).total > masks.most_pairs) report.Fail(MaskFault::kTooManyPairs, 0);
  if (Team::Sum(samples).total > masks.most_samples) report.Fail(MaskFault::kTooManySamples, 0);
  if (masks.format == MaskFormat::kDense && !masks.rules.selects && count > masks.dense_capacity) {
    report.RequestCapacity(Capacity::kRows, count);
  }
  Team::Sync();
  if (Team::Index() == 0 && report.stopped()) *masks.candidates.progress = {};
}

}  // namespace aftermath::detection
