// Chooses among measured masks. Each first learns which others would suppress it, and that is all parallel. One team
// then settles them together: a mask is dropped once one of those is kept, and kept once all are dropped, which is
// greedy suppression without a sort.
#pragma once

#include "kernels/detection/masks/listing.h"

namespace aftermath::detection {

struct JudgedInstance : Instance {
  bool passes;

  [[nodiscard]] AFTERMATH_HD Rank rank() const { return {score, label, index}; }
};

// An instance with its final box and score.
AFTERMATH_HD JudgedInstance Judge(const Masks& masks, int row) {
  const MaskRules& rules = masks.rules;
  const MaskMeasures measures = masks.measures[row];
  Instance instance = masks.instances[row];
  if (rules.boxes_from_masks) instance.box = measures.extent();
  if (rules.rescores) instance.score *= measures.mean_sigmoid();
  const bool is_stable = measures.outer_area > 0 && measures.stability() >= rules.min_stability;
  return {instance, rules.filter.Passes(instance.score, instance.label) && (is_stable || !rules.tests_stability) &&
                        (measures.area > 0 || !rules.drops_empty)};
}

template <bool kOverSmaller>
AFTERMATH_HD bool OverlapsTooMuch(const Masks& masks, int first, int second, uint32_t common) {
  const uint32_t first_area = masks.measures[first].area;
  const uint32_t second_area = masks.measures[second].area;
  const uint32_t whole = kOverSmaller ? Min(first_area, second_area) : first_area + second_area - common;
  return common > 0 && static_cast<float>(common) / static_cast<float>(whole) > masks.rules.iou_threshold;
}

// Whether the instance `other` would suppress `own`. If pixels are compared, only whether its box and area allow it.
template <bool kOverSmaller>
AFTERMATH_HD bool MaySuppress(const Masks& masks, int other, const JudgedInstance& own, int own_row) {
  const MaskRules& rules = masks.rules;
  const JudgedInstance rival = Judge(masks, other);
  if (!rival.passes || !rival.rank().Precedes(own.rank())) return false;
  if (!rules.class_agnostic && rival.label != own.label) return false;
  if (rules.overlap_of == OverlapOf::kBoxes)
    return Overlap<kOverSmaller>(rival.box, own.box, Metric{}) > rules.iou_threshold;
  const auto common = [](float a1, float a2, float b1, float b2) {
    return static_cast<uint32_t>(Max(CommonLength(a1, a2, b1, b2), 0.0F));
  };
  const uint32_t in_both_boxes = common(rival.box.x1, rival.box.x2, own.box.x1, own.box.x2) *
                                 common(rival.box.y1, rival.box.y2, own.box.y1, own.box.y2);
  return OverlapsTooMuch<kOverSmaller>(
      masks, other, own_row, Min(in_both_boxes, Min(masks.measures[other].area, masks.measures[own_row].area)));
}

// What comparing the pixels of two masks counts towards the limit on samples.
AFTERMATH_HD Word64 OverlapWork(const Masks& masks, int first, int second) {
  const EdgeSpan a = masks.edge_spans[first];
  const EdgeSpan b = masks.edge_spans[second];
  return Word64{a.end - a.begin} + (b.end - b.begin);
}

// The pixels that one of `parts` equal shares of the first mask's runs has in common with the second mask.
AFTERMATH_HD uint32_t CommonPixels(const Masks& masks, int first, int second, int part, int parts) {
  const EdgeSpan a = masks.edge_spans[first];
  const EdgeSpan b = masks.edge_spans[second];
  const uint32_t* edges = masks.edges;
  const uint32_t share = 2 * CeilDiv((a.end - a.begin) / 2, parts);
  uint32_t i = a.begin + share * part;
  const uint32_t end = Min(i + share, a.end);
  if (i >= end) return 0;
  uint32_t j = b.begin + (CountBelow(edges + b.begin, b.end - b.begin, edges[i]) & ~1U);
  uint32_t common = 0;
  while (i < end && j < b.end) {
    const uint32_t from = Max(edges[i], edges[j]);
    const uint32_t to = Min(edges[i + 1], edges[j + 1]);
    common += to > from ? to - from : 0;
    const bool first_ends = edges[i + 1] == to;
    i += first_ends ? 2 : 0;
    j += first_ends ? 0 : 2;
  }
  return common;
}

// Goes on through an instance's suppressors for as long as they are dropped.
AFTERMATH_HD Verdict Settle(const Masks& masks, int row) {
  const SelectionScratch& scratch = masks.selection;
  const int image = masks.instances[row].image;
  const int first = masks.first_instance[image];
  const int words = CeilDiv(masks.first_instance[image + 1] - first, kSignsPerWord);
  for (int word = scratch.next_suppressor[row]; word < words; ++word) {
    bool waits = false;
    for (uint32_t bits = scratch.suppressors[int64_t{row} * scratch.words + word]; bits != 0; bits &= bits - 1) {
      // Another thread may be settling it, and either of its values is right.
      const Verdict verdict = scratch.verdicts[first + word * kSignsPerWord + LowestBit(bits)];
      if (verdict == Verdict::kKept) return Verdict::kDropped;
      waits |= verdict == Verdict::kUndecided;
    }
    if (!waits) continue;
    scratch.next_suppressor[row] = word;
    return Verdict::kUndecided;
  }
  return Verdict::kKept;
}

template <class Team, class Checks>
AFTERMATH_HD void SettleAll(const Masks& masks, int count, Checks checkpoints) {
  const SelectionScratch& scratch = masks.selection;
  const Verdict if_passing = masks.rules.suppresses ? Verdict::kUndecided : Verdict::kKept;
  for (int row = Team::Index(); row < count; row += Team::Size()) {
    scratch.verdicts[row] = Judge(masks, row).passes ? if_passing : Verdict::kDropped;
    scratch.next_suppressor[row] = 0;
    checkpoints.Spend(1);
  }
  for (bool waits = masks.rules.suppresses; Team::Any(waits);) {
    waits = false;
    checkpoints.Spend(count);
    for (int row = Team::Index(); row < count; row += Team::Size()) {
      if (scratch.verdicts[row] != Verdict::kUndecided) continue;
      checkpoints.Spend(scratch.words);
      const Verdict verdict = Settle(masks, row);
      scratch.verdicts[row] = verdict;
      waits |= verdict == Verdict::kUndecided;
    }
  }
}

AFTERMATH_HD void WriteInstance(const Masks& masks, int from, const Instance& instance, int64_t row) {
  const Outputs& out = masks.outputs;
  out.boxes[row] = instance.box;
  out.scores[row] = instance.score;
  out.classes[row] = instance.label;
  out.indices[row] = instance.index;
  if (masks.areas != nullptr) masks.areas[row] = static_cast<int32_t>(masks.measures[from].area);
  if (masks.stabilities != nullptr) masks.stabilities[row] = masks.measures[from].stability();
  const auto copy = [&](const float* source, float* target, int64_t width) {
    for (int64_t i = 0; i < width; ++i) target[row * width + i] = source[from * width + i];
  };
  copy(masks.detected.extras, out.extras, masks.extra_count);
  copy(masks.detected.keypoints, out.keypoints, masks.keypoint_values);
}

// For the caller's own instances when all stay. Tracing has measured them.
template <class Team, class Checks>
AFTERMATH_HD void WriteAllInstances(const Masks& masks, Checks checkpoints) {
  for (int image = Team::Index(); image < masks.images; image += Team::Size()) {
    masks.outputs.counts[image] = masks.first_instance[image + 1] - masks.first_instance[image];
  }
  for (int row = Team::Index(); row < masks.capacity; row += Team::Size()) {
    WriteInstance(masks, row, Judge(masks, row), row);
    checkpoints.Spend(1);
  }
  if (Team::Index() == 0) masks.report->SetRows(kRowCounter, masks.capacity);
}

// The row of the outputs that a kept instance gets.
AFTERMATH_HD int RowOf(const Masks& masks, int from, const JudgedInstance& instance) {
  const SelectionScratch& scratch = masks.selection;
  if (!masks.rules.orders) return scratch.kept_before[from];
  const int first = scratch.kept_before[masks.first_instance[instance.image]];
  const int end = scratch.kept_before[masks.first_instance[instance.image + 1]];
  int row = first;
  AFTERMATH_UNROLL(4)
  for (int other = first; other < end; ++other) row += scratch.ranks[other].Precedes(instance.rank()) ? 1 : 0;
  return row;
}

// Writes the rows of the instances that stay, and lists their masks for tracing.
template <class Team, class Checks>
AFTERMATH_HD void SelectInstances(const Masks& masks, Checks checkpoints) {
  const SelectionScratch& scratch = masks.selection;
  const int count = masks.first_instance[masks.images];
  SettleAll<Team>(masks, count, checkpoints);
  const auto is_kept = [&](int row) { return row < count && scratch.verdicts[row] == Verdict::kKept; };
  const auto kept = static_cast<int>(Scan<Team>(count + 1, is_kept, [&](int row, int64_t before, int64_t own) {
    scratch.kept_before[row] = static_cast<int>(before);
    if (own != 0 && masks.rules.orders) scratch.ranks[before] = Judge(masks, row).rank();
  }));
  if (masks.format == MaskFormat::kDense && kept > masks.dense_capacity) {
    return masks.report->RequestCapacity(Capacity::kRows, kept);
  }

  for (int image = Team::Index(); image < masks.images; image += Team::Size()) {
    masks.outputs.counts[image] =
        scratch.kept_before[masks.first_instance[image + 1]] - scratch.kept_before[masks.first_instance[image]];
  }
  for (int from = Team::Index(); from < count; from += Team::Size()) {
    if (!is_kept(from)) continue;
    const JudgedInstance instance = Judge(masks, from);
    const int row = RowOf(masks, from, instance);
    WriteInstance(masks, from, instance, row);
    checkpoints.Spend(
        masks.rules.orders ? masks.first_instance[instance.image + 1] - masks.first_instance[instance.image] : 1);
    // Only the columns that hold some of the mask are traced again.
    MaskShape shape = masks.candidates.shapes[from];
    const AxisBox extent = masks.measures[from].extent();
    shape.x.begin = static_cast<int>(extent.x1);
    shape.x.end = static_cast<int>(extent.x2);
    masks.kept.shapes[row] = shape;
  }
  if (Team::Index() == 0) masks.report->SetRows(kRowCounter, kept);
  Team::Sync();
  CutIntoStrips<Team>(masks, masks.kept, kept, true,
                      [&](int row) { return masks.kept.limits.StripsOf(masks.kept.shapes[row]); });
}

}  // namespace aftermath::detection
