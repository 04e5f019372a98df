// How `nms` turns a score into a candidate, on either device.
#pragma once

#include "kernels/core/cuda_context.h"
#include "kernels/detection/selection/value_range.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

// The `Scores` of ScanOnCpu and EnqueueScan.
struct Scores {
  AnyArray values;
  int size;
  int classes;
  bool classes_last;
  float min_value;
  ValueRange valid{};

  [[nodiscard]] AFTERMATH_HD bool Skips(float score) const { return score < min_value; }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate Select(const Task& task, int position) const {
    const float score = values.Float(position);
    if (IsNan(score)) task.report->Fail(FaultKind::kScore, position);
    if (!(score >= min_value)) return {};

    Candidate candidate = Locate(task, position);
    if (task.source.labels) {
      const int64_t label = task.source.labels.Integer(position);
      const int thresholds = task.filter.class_min_scores.size;
      if (label < 0 || label > (thresholds > 0 ? thresholds - 1 : INT32_MAX)) {
        task.report->Fail(FaultKind::kLabel, position);
        return {};
      }
      candidate.label = static_cast<int>(label);
    }
    return {candidate, score, task.filter.Passes(score, candidate.label)};
  }

 private:
  [[nodiscard]] AFTERMATH_HD Candidate Locate(const Task& task, unsigned position) const {
    const unsigned boxes = task.source.boxes_per_image;
    const unsigned within = position % (boxes * classes);
    const unsigned inner = classes_last ? classes : boxes;
    const auto label = static_cast<int>(classes_last ? within % inner : within / inner);
    const auto box = static_cast<int>(classes_last ? within / inner : within % inner);
    const int* first_box = task.source.first_box;
    if (first_box == nullptr) return {static_cast<int>(position / (boxes * classes)), label, box};
    const int image = PartitionPoint(task.images, [&](int i) { return first_box[i + 1] <= box; });
    return {image, label, box - first_box[image]};
  }
};

// A ragged batch's images as ranges of its boxes. Whatever the counts, the ranges cover the boxes in order.
struct BoxCounts {
  AnyArray counts;
  int* first_box;

  [[nodiscard]] AFTERMATH_HD int64_t Count(const Task& task, int image) const {
    const int64_t count = counts.Integer(image);
    if (count >= 0 && count <= task.source.boxes_per_image) return count;
    task.report->Fail(FaultKind::kBoxCount, image);
    return 0;
  }

  // `sum` is that of the counts before `image`, which runs up to the number of images.
  AFTERMATH_HD void SetFirstBox(const Task& task, int image, int64_t sum) const {
    const int64_t boxes = task.source.boxes_per_image;
    first_box[image] = static_cast<int>(image == task.images ? boxes : Min(sum, boxes));
    if (image == task.images && sum != boxes) task.report->Fail(FaultKind::kBoxCountSum, Min(sum, kSaturatedSize - 1));
  }
};

void EnqueueCandidates(const Task& task, const Scores& scores, const BoxCounts& box_counts, const CudaContext& context);

}  // namespace aftermath::detection
