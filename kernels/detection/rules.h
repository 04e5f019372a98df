// Which scores make candidates, and which candidates are kept.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/detection/boxes/geometry.h"
#include "kernels/primitives/bits.h"

namespace aftermath::detection {

inline constexpr int kNoLimit = INT32_MAX;

enum class OverlapRule : uint8_t { kIou, kProbIou, kIos };

template <class T>
struct Table {
  const T* values;
  int size;
};

// A minimum score is the lowest that passes: the float after the threshold, -infinity if there is no threshold, or NaN
// if nothing can pass.
inline float MinScoreAbove(float threshold) {
  return threshold == INFINITY ? NAN : std::nextafter(threshold, INFINITY);
}

struct Filter {
  float min_score;  // The lowest of any class.
  Table<float> class_min_scores;
  Table<int> keep_classes;  // Ascending.
  int background_class;

  [[nodiscard]] AFTERMATH_HD float MinScore(int label) const {
    return class_min_scores.size > 0 ? class_min_scores.values[label] : min_score;
  }

  [[nodiscard]] AFTERMATH_HD bool Passes(float score, int label) const {
    if (!(score >= MinScore(label))) return false;
    if (label == background_class) return false;
    if (keep_classes.size == 0) return true;
    const int place = PartitionPoint(keep_classes.size, [&](int i) { return keep_classes.values[i] < label; });
    return place < keep_classes.size && keep_classes.values[place] == label;
  }
};

AFTERMATH_HD int64_t Pairs(int64_t boxes) { return boxes * (boxes - 1) / 2; }

// A candidate is admitted if it is among its class's top_k. Its suppressors are the earlier kept boxes of its class
// group, which is its class, or the whole image under class_agnostic.
struct Rules {
  Metric metric;
  bool suppresses;  // False when no overlap can pass the threshold.
  bool class_agnostic;
  bool suppressed_still_suppress;  // Ultralytics' rule for oriented boxes: every admitted box is a suppressor.
  float threshold;
  Table<float> decayed_thresholds;  // Indexed by the boxes kept in the class. The last holds from then on.
  int top_k;
  int max_per_class;
  int max_admitted;  // In an image, as far as the limits and the number of classes imply.
  int max_kept;      // Likewise.
  int class_bits;
  int64_t max_tests;

  [[nodiscard]] AFTERMATH_HD int Group(int label) const { return class_agnostic ? 0 : label; }
  // Comparing two Group()s instead makes the GPU's kernel spill more, and up to 3% slower.
  [[nodiscard]] AFTERMATH_HD bool InOneGroup(int label, int other) const { return class_agnostic || label == other; }

  [[nodiscard]] AFTERMATH_HD float Threshold(int kept_in_class) const {
    if (decayed_thresholds.size == 0) return threshold;
    return decayed_thresholds.values[Min(kept_in_class, decayed_thresholds.size - 1)];
  }

  [[nodiscard]] AFTERMATH_HD bool counts_kept() const {
    return decayed_thresholds.size > 0 || max_per_class != kNoLimit;
  }

  // Whether a candidate's fate depends on how many of its class were kept, in a way that cannot be applied afterwards.
  [[nodiscard]] AFTERMATH_HD bool order_dependent() const {
    return decayed_thresholds.size > 0 || (class_agnostic && max_per_class != kNoLimit);
  }

  // A request is refused before it starts if it would pass the limit were no candidate suppressed. `pairs` counts the
  // pairs within each group, after top_k and, within a class, max_per_class.
  [[nodiscard]] AFTERMATH_HD bool TooManyPairs(int64_t pairs, int images) const {
    return suppresses && pairs > max_tests && Pairs(max_kept) > max_tests / images;
  }
};

}  // namespace aftermath::detection
