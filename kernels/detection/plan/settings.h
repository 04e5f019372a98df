// The parameters that every suppressing operator takes, read and checked.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/core/plan.h"
#include "kernels/detection/plan/schema.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

// What the operator has learnt from its own arguments.
struct Problem {
  int images = 0;
  int boxes = 0;               // In each image, or in all the images of a ragged batch.
  int candidates_per_box = 1;  // The most candidates that a box can give.
  int classes = 1;             // Ignored if there are labels.
  bool labelled = false;
  bool ragged = false;
  bool oriented = false;
  bool normalized = false;  // See Mapping::normalized.
  bool has_masks = false;
  bool probabilities = false;  // The scores are, so the thresholds must be too.
  BoxUnits box_units = BoxUnits::kAny;
  std::vector<int> keep_classes;
};

struct Defaults {
  std::optional<float> score_threshold;
  std::optional<float> iou_threshold;
  std::optional<Resize> resize;
  std::optional<OverlapRule> overlap;
};

class Settings {
 public:
  Settings() = default;
  Settings(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem, const Defaults& defaults);

  // The tables in these two have no pointers until Bind().
  [[nodiscard]] const Filter& filter() const { return filter_; }
  [[nodiscard]] const Rules& rules() const { return rules_; }
  [[nodiscard]] const Decay& decay() const { return decay_; }
  [[nodiscard]] int max_detections() const { return max_detections_; }
  [[nodiscard]] const PlacementArguments& placement() const { return placement_; }
  [[nodiscard]] BoxUnits expected_units() const { return mapping_.expected_units; }
  [[nodiscard]] bool global_indices() const { return global_indices_; }
  [[nodiscard]] std::span<const std::byte> constants() const { return tables_; }

  void Bind(const Buffers& buffers, Task& task) const;

 private:
  void ReadSoftNms(ArgumentReader& reader, const DetectionSchema& schema);
  void ReadFilter(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem,
                  const Defaults& defaults);
  void ReadLimits(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem);
  void ReadOverlap(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem,
                   const Defaults& defaults);
  void ReadEta(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem);
  void ReadMapping(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem,
                   const Defaults& defaults);
  template <class T>
  Table<T> AddTable(const std::vector<T>& values);

  Filter filter_{};
  Rules rules_{};
  Decay decay_;
  int max_detections_ = kNoLimit;
  PlacementArguments placement_;
  Mapping mapping_{};
  bool global_indices_ = false;
  std::vector<std::byte> tables_;  // The classes' minimum scores, keep_classes, and the decayed thresholds.
};

}  // namespace aftermath::detection
