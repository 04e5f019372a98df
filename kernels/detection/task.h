// One request as both back ends see it. The stages run in this order, and each reads only this:
//
// - heads/ or nms/ decodes the scores, and selection/ appends those that pass to `candidates`.
// - suppression/ orders each image's candidates and keeps the best.
// - output/ maps them back to the original image, and writes the rows.
// - masks/ traces the masks of those rows.
#pragma once

#include <cstdint>

#include "kernels/core/report.h"
#include "kernels/detection/boxes/source.h"
#include "kernels/detection/rules.h"
#include "kernels/primitives/image_placement.h"

namespace aftermath::detection {

// Of several faults, the one that is listed first is reported.
enum class FaultKind : uint8_t {
  kBoxCount,
  kBoxCountSum,
  kPlacement,
  kScore,
  kNotProbability,
  kNotLogits,
  kLabel,
  kAnchor,
  kBox,
  kTooMuchWork,  // This and the next can show only once suppression is under way.
  kBoxUnits,
};
enum class Capacity : uint8_t { kCandidatesPerImage, kRows, kSortedCandidates };
inline constexpr int kRowCounter = 0;

// Shares an array among the images: `capacity` items each, or fewer where images are known to need fewer.
struct Partition {
  int capacity;
  int items_each;
  const int* first;  // Optional: an image needs at most (first[image + 1] - first[image]) * items_each.

  [[nodiscard]] AFTERMATH_HD int Start(int image) const {
    if (first == nullptr) return image * capacity;
    return static_cast<int>(Min<int64_t>(int64_t{image} * capacity, first[image] * items_each));
  }
  [[nodiscard]] AFTERMATH_HD int Size(int image) const {
    return first == nullptr ? capacity : Start(image + 1) - Start(image);
  }
};

struct KeyLists {
  Key* keys;
  Partition partition;

  [[nodiscard]] AFTERMATH_HD Key* Of(int image) const { return keys + partition.Start(image); }
};

// Values beside each box that are copied out with it. The first may be keypoints: x, y and perhaps a confidence.
struct Extras {
  BoxRows rows;
  int first_column;
  int count;
  int keypoint_dims;
  int keypoint_values;
};

enum class BoxUnits : uint8_t { kAny, kPixels, kFractions };

// How results get back to the original image.
struct Mapping {
  BatchPlacement placement;
  bool normalized;  // Boxes and keypoints are fractions of the input, even after decoding.
  bool clip;
  BoxUnits expected_units;  // Of the boxes as they were sent.
};

struct Outputs {
  int* counts;
  AxisBox* boxes;
  float* scores;
  int* classes;
  int* indices;
  float* oriented_boxes;
  float* extras;
  float* keypoints;
  int64_t capacity;
  bool global_indices;
};

struct Task {
  int images;
  BoxSource source;
  Filter filter;
  Rules rules;
  Mapping mapping;
  Extras extras;
  KeyLists candidates;    // In any order.
  int* candidate_counts;  // Zero at first. A count beyond its list's size asks for more capacity.
  Outputs outputs;
  Report* report;

  // Reports a box that is not finite.
  AFTERMATH_HD void CheckBox(const Candidate& candidate) const {
    if (!source.HasFiniteBox(candidate)) report->Fail(FaultKind::kBox, source.Position(source.boxes, candidate, 0));
  }

  // One thread checks the images first, first + stride, and so on.
  AFTERMATH_HD_RARE void CheckPlacements(int64_t first, int64_t stride) const {
    AFTERMATH_UNROLL(1)
    for (int64_t image = first; image < images; image += stride) {
      mapping.placement.Check(static_cast<int>(image), *report, FaultKind::kPlacement);
    }
  }
};

// What selection makes of one score. The other members mean nothing unless it is `selected`.
struct ScoredCandidate {
  Candidate candidate;
  float score;
  bool selected;
};

}  // namespace aftermath::detection
