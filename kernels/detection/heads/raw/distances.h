// Distances that a head gives as distributions: for each side of a box, logits over the distances 0 to bins - 1.
#pragma once

#include "kernels/detection/heads/raw/branch.h"
#include "kernels/primitives/float_exp.h"

namespace aftermath::detection {

inline constexpr int kMaxDistanceBins = 32;

// The mean of a side's softmax, or NaN if one of its logits is not finite.
template <class T>
AFTERMATH_HD float MeanDistance(const T* values, const Row& side, int bins) {
  const auto logit = [&](int bin) { return side.part.quantisation.Value(values[side.Position(bin)]); };
  float highest = logit(0);
  float zero_if_finite = 0;
  AFTERMATH_UNROLL(8)
  for (int bin = 0; bin < bins; ++bin) {
    highest = Max(highest, logit(bin));
    zero_if_finite += logit(bin) * 0;
  }
  // A bin is in as many of the tails as its distance.
  float tail = 0;
  float weighted = zero_if_finite;
  for (int bin = bins - 1; bin >= 0; --bin) {
    weighted += tail;
    tail += FloatExp(logit(bin) - highest);
  }
  return weighted / tail;
}

struct ScalarDistances {
  static AFTERMATH_HD BoxValues Means(const Row& row, int bins) {
    return VisitElements(row.part.values, [&](const auto* values) {
      const auto mean = [&](int side) { return MeanDistance(values, row.From(side * bins), bins); };
      return BoxValues{mean(0), mean(1), mean(2), mean(3)};
    });
  }
};

// The same bits on the CPU, with a side in each lane of a vector.
struct VectorDistances {
  static BoxValues Means(const Row& row, int bins);
};

}  // namespace aftermath::detection
