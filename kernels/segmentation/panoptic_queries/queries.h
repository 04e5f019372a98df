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
using label_maps::QueryLanes;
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

  // `query` counts over the batch. All the QueryLanes call it.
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

  // Gives a slot its label, and returns whether it is the first of a segment. All the QueryLanes call it.
  [[nodiscard]] AFTERMATH_HD bool Label(int image, int slot) const {
    const int64_t first = FirstSlot(image);
    const int class_id = contenders[first + slot].class_id;
    int remaining = 0;  // Of its class: 2 for each earlier slot, and 1 for itself.
    for (int other = QueryLanes::first(); other <= slot; other += QueryLanes::kStep) {
      const QueryTally tally = tallies[first + other];
      if (contenders[first + other].class_id == class_id && Remains(tally)) remaining += other < slot ? 2 : 1;
    }
    remaining = QueryLanes::Sum(remaining);
    SlotLabel result{void_value, false};
    if (remaining % 2 == 1) {
      const int earlier = remaining / 2;
      const int number = things.Bit(class_id) != 0 ? earlier + 1 : 0;
      const int64_t label = int64_t{class_id} * label_divisor + number;
      if (number >= label_divisor || label > INT32_MAX) {
        report->Fail(
            number >= label_divisor ? label_maps::FaultKind::kNumberTooLarge : label_maps::FaultKind::kLabelTooLarge,
            int64_t{image} << panoptic::kClassBits | class_id);
      }
      result = {static_cast<int32_t>(label), label != void_value && (number > 0 || earlier == 0)};
    }
    if (QueryLanes::first() == 0) labels[first + slot] = result;
    return result.is_listed;
  }

  [[nodiscard]] AFTERMATH_HD int32_t LabelOf(int image, int slot) const {
    return slot == label_maps::kNoSlot ? void_value : labels[FirstSlot(image) + slot].label;
  }

  // Writes the segment that a slot is the first of, if any. The image's segments start at `first_row`. All the
  // QueryLanes call it.
  AFTERMATH_HD void WriteSegment(int image, int slot, int64_t first_row) const {
    const int64_t first = FirstSlot(image);
    const SlotLabel own = labels[first + slot];
    if (!own.is_listed) return;
    int lower_labels = 0;
    QueryTally sum{};
    uint32_t score_bits = 0;  // Positive floats are in the order of their bits.
    const int64_t end = first + lineups[image].count;
    for (int64_t other = first + QueryLanes::first(); other < end; other += QueryLanes::kStep) {
      const SlotLabel theirs = labels[other];
      if (theirs.is_listed && theirs.label < own.label) ++lower_labels;
      if (theirs.label != own.label) continue;
      sum.Add<NonAtomic>(tallies[other]);
      score_bits = Max(score_bits, BitCast<uint32_t>(contenders[other].score));
    }
    const int64_t row = first_row + QueryLanes::Sum(lower_labels);
    const auto score = BitCast<float>(QueryLanes::Largest(score_bits));
    const uint32_t columns[kSegmentColumns] = {static_cast<uint32_t>(own.label),
                                               static_cast<uint32_t>(contenders[first + slot].class_id),
                                               QueryLanes::Sum(fill ? sum.won : sum.won_and_own),
                                               ~QueryLanes::Largest(sum.box.inverted_x1),
                                               ~QueryLanes::Largest(sum.box.inverted_y1),
                                               QueryLanes::Largest(sum.box.x2),
                                               QueryLanes::Largest(sum.box.y2)};
    if (QueryLanes::first() != 0) return;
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
