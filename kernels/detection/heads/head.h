// The definition of how a detector's head gives scored candidates, for both devices. The vector loops and kernels only
// find the few anchors that are worth passing to this code.
#pragma once

#include <cmath>

#include "kernels/detection/selection/value_range.h"
#include "kernels/detection/task.h"
#include "kernels/primitives/argmax.h"

namespace aftermath::detection {

// What an anchor's score channels hold.
enum class Scoring : uint8_t {
  kPerClass,
  kTimesObjectness,     // The objectness comes before the classes, and multiplies their scores.
  kChosenClass,         // One score, then the class that the model chose.
  kRootWithCenterness,  // FCOS: the square root of a class's score times the centerness, which comes as an objectness.
};

enum class Activation : uint8_t {
  kNone,
  kSigmoid,
  kSoftmax,  // Over the classes and one more channel, for "no object".
};

// Exporters fill unused rows with -1, or with a huge negative number.
AFTERMATH_HD bool IsPadding(float value) { return value == -1 || value <= -999; }

AFTERMATH_HD float Sigmoid(float logit) { return 1 / (1 + Exp(-logit)); }

// Softmax adds its terms in fixed point, so that the order of the additions does not matter.
inline constexpr float kFixedOne = 0x1p32F;
AFTERMATH_HD unsigned long long InFixedPoint(float term) {
  return static_cast<unsigned long long>(Min(term, 1.0F) * kFixedOne);
}

// Values that are valid and too low to pass, which a scan can skip. As unsigned integers, positive floats keep their
// order, and NaNs and negative ones come after them all. So one comparison of `value - lowest` tests both ends.
struct SkippedValues {
  float lowest = 0;
  uint32_t width_bits = 0;

  // A little less than the values from `lowest` up to `end`, so that no rounding takes in another.
  static SkippedValues Between(float lowest, float end) {
    const float margin = (std::abs(lowest) + std::abs(end)) * 0x1p-20F;
    const float width = end - lowest - 2 * margin;
    return width > 0 ? SkippedValues{lowest + margin, BitCast<uint32_t>(width)} : SkippedValues{};
  }

  [[nodiscard]] AFTERMATH_HD bool Contain(float channel, float multiplier) const {
    return BitCast<uint32_t>(fmaf(channel, multiplier, -lowest)) < width_bits;
  }
};

struct Anchor {
  int image;
  int index;
};

// A class's *value* is what ranks it among its anchor's classes: its logit, or its probability times the objectness.
struct Head {
  AnyArray values;
  int size;
  float min_value;  // No lower value can give a score that passes.
  ValueRange valid;
  SkippedValues skipped;
  int anchors;
  int channels;
  int classes;
  int first_class;  // Its channel.
  int highest_anchor;
  Scoring scoring;
  Activation activation;
  bool channels_last;
  bool multi_label;

  [[nodiscard]] AFTERMATH_HD int channel_stride() const { return channels_last ? 1 : anchors; }
  [[nodiscard]] AFTERMATH_HD bool has_objectness() const { return scoring == Scoring::kTimesObjectness; }
  [[nodiscard]] AFTERMATH_HD bool has_logits() const { return activation != Activation::kNone; }

  [[nodiscard]] AFTERMATH_HD int score_channels() const {
    return scoring == Scoring::kChosenClass ? 1 : classes + (activation == Activation::kSoftmax ? 1 : 0);
  }

  // Class -1 is the objectness.
  [[nodiscard]] AFTERMATH_HD int Position(Anchor anchor, int label) const {
    return anchor.image * anchors * channels + anchor.index * (channels_last ? channels : 1) +
           (first_class + label) * channel_stride();
  }
  [[nodiscard]] AFTERMATH_HD float Channel(Anchor anchor, int label) const {
    return values.Float(Position(anchor, label));
  }

  // A scan turns every invalid value into NaN, so that ArgMax::saw_nan marks the anchors that need a closer look.
  [[nodiscard]] AFTERMATH_HD float NanIfInvalid(float value) const { return valid.Contains(value) ? value : NAN; }

  // What an anchor's channels are multiplied by to give their values.
  [[nodiscard]] AFTERMATH_HD float Multiplier(float objectness) const {
    return has_logits() && !IsNan(objectness) ? 1 : NanIfInvalid(objectness);
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate SelectClass(const Task& task, Anchor anchor, int label) const {
    return SelectValue(task, anchor, label, CheckedValue(task, anchor, label));
  }

  // `best` is what a scan found among the anchor's classes.
  [[nodiscard]] AFTERMATH_HD ScoredCandidate SelectBest(const Task& task, Anchor anchor, ArgMax best) const {
    if (best.saw_nan) best = CheckedBest(task, anchor);
    return best.saw_nan ? ScoredCandidate{} : SelectValue(task, anchor, best.index, best.value);
  }

  // For Scoring::kChosenClass.
  [[nodiscard]] AFTERMATH_HD ScoredCandidate SelectChosen(const Task& task, Anchor anchor) const {
    const double label = Channel(anchor, 1);
    const float value = CheckedValue(task, anchor, 0);
    // A class between 0 and 1 is the second score of a head in another layout, whether or not the first one passes.
    if (!(value >= min_value) && !(label > 0 && label < 1)) return {};
    const float score = Activate(anchor, value);
    if (label >= 0 && label < classes && label == trunc(label)) {
      return SelectScore(task, anchor, static_cast<int>(label), score);
    }
    task.report->Fail(FaultKind::kLabel, Position(anchor, 1));
    return {};
  }

  // For a scan of all the head's elements, in which every class of an anchor may be a candidate.
  [[nodiscard]] AFTERMATH_HD bool Skips(float element) const {
    return !has_objectness() && skipped.Contain(element, 1);
  }
  [[nodiscard]] AFTERMATH_HD ScoredCandidate Select(const Task& task, unsigned position) const {
    const unsigned within = position % (anchors * channels);
    const unsigned inner = channels_last ? channels : anchors;
    const Anchor anchor{static_cast<int>(position / (anchors * channels)),
                        static_cast<int>(channels_last ? within / inner : within % inner)};
    const int label = static_cast<int>(channels_last ? within % inner : within / inner) - first_class;
    return label >= 0 && label < classes ? SelectClass(task, anchor, label) : ScoredCandidate{};
  }

  // `Lanes` are the threads that share the anchor. They all call this together, and then `append` together.
  template <class Lanes, class Append>
  AFTERMATH_HD void SelectSoftmax(const Task& task, Anchor anchor, Append append) const {
    const auto logit = [&](int label) { return Channel(anchor, label); };
    const ArgMax best = Lanes::FindBest(*this, anchor);
    const float highest = Max(best.value, logit(classes));

    if (best.saw_nan || !IsFinite(highest) || IsNan(logit(classes))) {
      for (int label = Lanes::Index(); label <= classes; label += Lanes::kCount) {
        if (!IsNan(best.saw_nan ? logit(label) : logit(label) - highest)) continue;
        task.report->Fail(FaultKind::kScore, Position(anchor, label));
      }
      return;
    }
    const float best_term = Exp(best.value - highest);
    if (best_term < task.filter.min_score) return;  // The sum is at least 1, so no probability is higher.
    const float total = static_cast<float>(Lanes::SumTerms(*this, anchor, highest)) / kFixedOne;
    if (!multi_label) {
      return append(Lanes::Index() == 0 ? SelectScore(task, anchor, best.index, best_term / total) : ScoredCandidate{});
    }
    for (int first = 0; first < classes; first += Lanes::kCount) {
      const int label = first + Lanes::Index();
      append(label < classes ? SelectScore(task, anchor, label, Exp(logit(label) - highest) / total)
                             : ScoredCandidate{});
    }
  }

 private:
  // NaN for padding, and for a value that it reports as a fault.
  [[nodiscard]] AFTERMATH_HD float CheckedValue(const Task& task, Anchor anchor, int label) const {
    const float objectness = has_objectness() ? Channel(anchor, -1) : 1;
    const float channel = Channel(anchor, label);
    const float value = channel * Multiplier(objectness);
    if (valid.Contains(value)) return value;
    if (!has_logits() && IsPadding(objectness)) return NAN;
    if (IsNan(channel * objectness)) {
      task.report->Fail(FaultKind::kScore, Position(anchor, IsNan(objectness) ? -1 : label));
    } else if (!valid.Contains(objectness) || !IsPadding(channel)) {
      task.report->Fail(FaultKind::kNotProbability, Position(anchor, valid.Contains(objectness) ? label : -1));
    }
    return NAN;
  }

  // The best of the anchor's valid classes. `saw_nan` says that it has none.
  [[nodiscard]] AFTERMATH_HD_RARE ArgMax CheckedBest(const Task& task, Anchor anchor) const {
    ArgMax best{.saw_nan = true};
    AFTERMATH_UNROLL(1)
    for (int label = 0; label < classes; ++label) {
      const float value = CheckedValue(task, anchor, label);
      if (IsNan(value)) continue;
      if (best.saw_nan) best = {value, label};
      best.See(value, label);
    }
    return best;
  }

  [[nodiscard]] AFTERMATH_HD_RARE float ScoreOfLogit(Anchor anchor, float logit) const {
    return has_objectness() ? Sigmoid(logit) * Sigmoid(Channel(anchor, -1)) : Sigmoid(logit);
  }

  [[nodiscard]] AFTERMATH_HD float Activate(Anchor anchor, float value) const {
    return has_logits() ? ScoreOfLogit(anchor, value) : value;
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate SelectValue(const Task& task, Anchor anchor, int label,
                                                         float value) const {
    return value >= min_value ? SelectScore(task, anchor, label, Activate(anchor, value)) : ScoredCandidate{};
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate SelectScore(const Task& task, Anchor anchor, int label,
                                                         float score) const {
    if (!task.filter.Passes(score, label)) return {};
    const Candidate candidate{anchor.image, label, anchor.index};
    const int64_t original_index = task.source.OriginalIndex(candidate);
    if (original_index >= 0 && original_index <= highest_anchor) return {candidate, score, true};
    task.report->Fail(FaultKind::kAnchor, task.source.FirstBox(anchor.image) + anchor.index);
    return {};
  }
};

}  // namespace aftermath::detection
