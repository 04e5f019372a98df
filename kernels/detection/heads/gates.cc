#include "kernels/detection/heads/gates.h"

#include <algorithm>
#include <cfloat>

namespace aftermath::detection {
namespace {

// A little less than a positive bound, so that no rounding gets past it.
float JustBelow(float bound) { return bound * (1 - 0x1p-16F); }

// Skips the part's values from `lowest` up to `end`.
Gate MakeGate(const Part& part, float lowest, float end) {
  if (!(end > lowest)) return {};
  if (IsFloat(part.values.dtype)) return {SkippedBelow(lowest, end), 0, 0};
  const int least = part.values.dtype == DType::kInt8 ? INT8_MIN : 0;
  const auto bytes_below = [&](float bound) {
    return PartitionPoint(UINT8_MAX + 1, [&](int i) { return part.quantisation.OfByte(least + i) < bound; });
  };
  const int first = bytes_below(lowest);
  return {{}, static_cast<uint8_t>(least + first), static_cast<uint32_t>(bytes_below(end) - first)};
}

}  // namespace

float MinLogit(float min_score) {
  constexpr int kSteps = 1 << 18;
  const auto logit = [](int step) { return static_cast<float>(2 * step - kSteps) / 2048; };
  const int first = PartitionPoint(kSteps, [&](int step) { return !(Sigmoid(logit(step)) >= min_score); });
  return first == 0 ? -INFINITY : logit(first - 1);
}

SkippedValues SkippedBelow(float lowest, float end) {
  // Logits that lie further below the threshold, which are rare, take the slower path.
  constexpr float kSkippedLogits = 256;
  return SkippedValues::Between(std::max(lowest, end - kSkippedLogits), end);
}

void SetGates(RawScores& scores, float min_score) {
  if (scores.activation == Activation::kSoftmax) {
    constexpr float kMargin = 1.0F / 1024;
    scores.min_value = min_score > FLT_MIN ? Log(min_score) - kMargin : -INFINITY;
    return;
  }
  const bool is_root = scores.scoring == Scoring::kRootWithCenterness;
  const float min_product = is_root && min_score > 0 ? JustBelow(min_score * min_score) : min_score;
  scores.min_value = scores.has_logits() ? MinLogit(min_product) : min_product;
  float lowest = scores.valid.lowest;
  float end = scores.min_value;
  if (scores.objectness && !scores.has_logits()) {
    // The other factor may lie a little outside 0 to 1.
    end = JustBelow(end / kProbabilities.highest);
    if (min_product <= kRoundingSlack * kRoundingSlack) lowest = 0;
  }
  const bool gates_classes = &scores.gated() == &scores.classes;
  const bool skips_first = gates_classes && scores.excluded == 0 && scores.channels > 1;
  const bool skips_last = gates_classes && scores.excluded == scores.channels - 1 && scores.channels > 1;
  scores.first_gated = skips_first ? 1 : 0;
  scores.gated_channels = gates_classes ? scores.channels - (skips_first || skips_last ? 1 : 0) : 1;
  for (int i = 0; i < scores.gated().count; ++i) scores.gates[i] = MakeGate(scores.gated().parts[i], lowest, end);
}

}  // namespace aftermath::detection
