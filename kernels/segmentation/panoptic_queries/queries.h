// The steps of panoptic_queries before and after the contest for the pixels, which both back ends call.
#pragma once

#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/primitives/atomics.h"
#include "kernels/segmentation/label_maps/softmax.h"
#include "kernels/segmentation/panoptic/faults.h"
#include "kernels/segmentation/panoptic/thing_set.h"

namespace aftermath::panoptic_queries {

using label_maps::Contender;
using label_maps::Lineup;
using label_maps::QueryTally;

struct ScoredQuery {
  int class_id;
  float score;  // 0 unless the query stays.
};

struct SlotLabel {
  int32_t label;
  bool is_listed;  // The slot is the first of a segment.
};

struct Queries {
  static constexpr int kSegmentColumns = 7;

  int images;
  label_maps::ClassLogits class_logits;
  float score_threshold;
  float overlap_threshold;
  int32_t label_divisor;
  int32_t void_value;
  bool fill;
  Report* report;

  ScoredQuery* scored;    // [images, queries]
  Lineup* lineups;        // [images]
  Contender* contenders;  // [images, queries], as are the next two.
  QueryTally* tallies;
  SlotLabel* labels;

  int32_t* panoptic;  // [images, pixels]. It holds each pixel's slot until the slots have their labels.
  int pixels;
  // Null unless the segments are wanted.
  int32_t* segment_counts;
  int32_t* segments;
  float* segment_scores;

  panoptic::ThingSet things;

  [[nodiscard]] AFTERMATH_HD int64_t FirstSlot(int image) const { return int64_t{image} * class_logits.queries; }

  // `query` counts over the batch. On the GPU a whole warp calls it.
  [[nodiscard]] AFTERMATH_HD ScoredQuery Score(int64_t query) const {
    const label_maps::Softmax softmax(class_logits, query, *report);
    if (softmax.best_class() >= class_logits.classes) return {};
    const float score = softmax.BestProbability();
    return {softmax.best_class(), score > score_threshold ? score : 0};
  }

  AFTERMATH_HD void Enter(int image, int slot, int query, const ScoredQuery& staying) const {
    contenders[FirstSlot(image) + slot] = Contender::Of(query, staying.class_id, staying.score);
    tallies[FirstSlot(image) + slot] = {};
  }

  // The ratio is rounded as the threshold was, so that 4 of 5 is not below 0.8.
  [[nodiscard]] AFTERMATH_HD bool Remains(const QueryTally& tally) const {
    return tally.won_and_own > 0 && static_cast<float>(static_cast<double>(tally.won) / tally.own) >= overlap_threshold;
  }

  // Gives a slot its label, and returns whether it is the first of a segment.
  [[nodiscard]] AFTERMATH_HD bool Label(int image, int slot) const {
    const int64_t first = FirstSlot(image);
    SlotLabel result{void_value, false};
    if (Remains(tallies[first + slot])) {
      const int class_id = contenders[first + slot].class_id;
      int earlier = 0;
      for (int64_t other = first; other < first + slot; ++other) {
        if (contenders[other].class_id == class_id && Remains(tallies[other])) ++earlier;
      }
      const int number = things.Bit(class_id) != 0 ? earlier + 1 : 0;
      const int64_t label = int64_t{class_id} * label_divisor + number;
      if (number >= label_divisor || label > INT32_MAX) {
        report->Fail(
            number >= label_divisor ? label_maps::FaultKind::kNumberTooLarge : label_maps::FaultKind::kLabelTooLarge,
            int64_t{image} << panoptic::kClassBits | class_id);
      }
      result = {static_cast<int32_t>(label), label != void_value && (number > 0 || earlier == 0)};
    }
    labels[first + slot] = result;
    return result.is_listed;
  }

  [[nodiscard]] AFTERMATH_HD int32_t LabelOf(int image, int slot) const {
    return slot == label_maps::kNoSlot ? void_value : labels[FirstSlot(image) + slot].label;
  }

  // Writes the segment that a slot is the first of, if any. The image's segments start at `first_row`.
  AFTERMATH_HD void WriteSegment(int image, int slot, int64_t first_row) const {
    const int64_t first = FirstSlot(image);
    const SlotLabel own = labels[first + slot];
    if (!own.is_listed) return;
    int64_t row = first_row;
    QueryTally sum{};
    float score = 0;
    const int64_t end = first + lineups[image].count;
    for (int64_t other = first; other < end; ++other) {
      if (labels[other].is_listed && labels[other].label < own.label) ++row;
      if (labels[other].label != own.label) continue;
      sum.Add<NonAtomic>(tallies[other]);
      score = Max(score, contenders[other].score);
    }
    const uint32_t columns[kSegmentColumns] = {static_cast<uint32_t>(own.label),
                                               static_cast<uint32_t>(contenders[first + slot].class_id),
                                               fill ? sum.won : sum.won_and_own,
                                               ~sum.box.inverted_x1,
                                               ~sum.box.inverted_y1,
                                               sum.box.x2,
                                               sum.box.y2};
    for (int i = 0; i < kSegmentColumns; ++i) segments[row * kSegmentColumns + i] = static_cast<int32_t>(columns[i]);
    segment_scores[row] = score;
  }
};

// Finds the queries that stay. Comes before the contest.
void EnqueueLineups(const Queries& queries, const CudaContext& context);
// Turns the contest's slots into labels, and lists the segments.
void EnqueueLabels(const Queries& queries, const CudaContext& context);

// Turns `count` of an image's slots into labels, on the CPU.
void Relabel(const Queries& queries, int image, int32_t* pixels, int64_t count);

}  // namespace aftermath::panoptic_queries
