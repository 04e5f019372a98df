// How `detect` turns a head's values into candidates, on either device.
#pragma once

#include "kernels/detection/task.h"

namespace aftermath::detection {

// What the channels that follow an anchor's box mean.
enum class Scoring : uint8_t {
  kScores,
  kObjectness,     // It comes first, and multiplies the scores.
  kScoreAndClass,  // The model has chosen.
  kSigmoid,
  kSoftmax,  // Over one more channel than there are classes.
};

AFTERMATH_HD float Sigmoid(float logit) { return 1 / (1 + Exp(-logit)); }

// Softmax adds its terms in fixed point, so that their order does not matter.
inline constexpr float kFixedOne = 0x1p32F;
AFTERMATH_HD unsigned long long InFixedPoint(float term) {
  return static_cast<unsigned long long>(Min(term, 1.0F) * kFixedOne);
}

// An anchor's best class so far. Classes are seen in ascending order, so the lowest wins a tie.
struct Best {
  float value = -INFINITY;
  int label = 0;
  bool saw_nan = false;

  AFTERMATH_HD void See(float other, int other_label) {
    saw_nan |= other != other;  // NOLINT(misc-redundant-expression): one instruction on both devices.
    if (other > value) {
      value = other;
      label = other_label;
    }
  }

  // Threads combine their bests by taking the largest of these.
  [[nodiscard]] AFTERMATH_HD unsigned long long Pack() const {
    return saw_nan ? ~0ULL : static_cast<unsigned long long>(OrderedBits(value)) << 32 | ~static_cast<uint32_t>(label);
  }

  static AFTERMATH_HD Best Unpack(unsigned long long packed) {
    return {FromOrderedBits(static_cast<uint32_t>(packed >> 32)), static_cast<int>(~packed), packed == ~0ULL};
  }
};

struct Anchor {
  int image;
  int index;
};

// A class's value is its channel times the objectness, before any activation.
struct Head {
  AnyArray values;
  int size;
  float floor;  // No value below this can pass.
  int anchors;
  int channels;
  int classes;
  int first_class;  // Its channel.
  int highest_anchor;
  Scoring scoring;
  bool channels_last;
  bool multi_label;

  [[nodiscard]] AFTERMATH_HD int channel_stride() const { return channels_last ? 1 : anchors; }
  [[nodiscard]] AFTERMATH_HD bool has_objectness() const { return scoring == Scoring::kObjectness; }

  [[nodiscard]] AFTERMATH_HD int Position(Anchor anchor, int label) const {
    return anchor.image * anchors * channels + anchor.index * (channels_last ? channels : 1) +
           (first_class + label) * channel_stride();
  }

  [[nodiscard]] AFTERMATH_HD float Objectness(Anchor anchor) const {
    return has_objectness() ? values.Float(Position(anchor, -1)) : 1;
  }

  [[nodiscard]] AFTERMATH_HD float Value(Anchor anchor, int label) const {
    return values.Float(Position(anchor, label)) * Objectness(anchor);
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate OfferClass(const Task& task, Anchor anchor, int label) const {
    const float value = Value(anchor, label);
    if (IsNan(value)) ReportNan(task, anchor, label);
    return OfferValue(task, anchor, label, value);
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate OfferBest(const Task& task, Anchor anchor, const Best& best) const {
    if (!best.saw_nan) return OfferValue(task, anchor, best.label, best.value);
    int label = 0;
    while (label + 1 < classes && !IsNan(Value(anchor, label))) ++label;
    ReportNan(task, anchor, label);
    return {};
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate OfferChosen(const Task& task, Anchor anchor) const {
    const float score = values.Float(Position(anchor, 0));
    if (IsNan(score)) task.report->Fail(FaultKind::kScore, Position(anchor, 0));
    if (!(score >= floor)) return {};
    const double label = values.Float(Position(anchor, 1));
    if (label >= 0 && label < classes && label == trunc(label)) {
      return OfferScore(task, anchor, static_cast<int>(label), score);
    }
    task.report->Fail(FaultKind::kLabel, Position(anchor, 1));
    return {};
  }

  // For a scan of the whole head, in which every class may be a candidate.
  [[nodiscard]] AFTERMATH_HD ScoredCandidate Select(const Task& task, unsigned position) const {
    const unsigned within = position % (anchors * channels);
    const unsigned inner = channels_last ? channels : anchors;
    const Anchor anchor{static_cast<int>(position / (anchors * channels)),
                        static_cast<int>(channels_last ? within / inner : within % inner)};
    const int label = static_cast<int>(channels_last ? within % inner : within / inner) - first_class;
    if (scoring == Scoring::kScoreAndClass) return label == 0 ? OfferChosen(task, anchor) : ScoredCandidate{};
    return label >= 0 && label < classes ? OfferClass(task, anchor, label) : ScoredCandidate{};
  }

  // Lanes are the threads that share the anchor. All call this together, and then `append` together.
  template <class Lanes, class Append>
  AFTERMATH_HD void OfferSoftmax(const Task& task, Anchor anchor, Append append) const {
    const auto logit = [&](int label) { return values.Float(Position(anchor, label)); };
    const Best best = Lanes::FindBest(*this, anchor);
    const float highest = Max(best.value, logit(classes));

    if (best.saw_nan || !IsFinite(highest) || IsNan(logit(classes))) {
      for (int label = Lanes::Index(); label <= classes; label += Lanes::kCount) {
        if (!IsNan(best.saw_nan ? logit(label) : logit(label) - highest)) continue;
        task.report->Fail(FaultKind::kScore, Position(anchor, label));
      }
      return;
    }
    const float best_term = Exp(best.value - highest);
    if (best_term < floor) return;  // No class's share can be more.
    const float total = static_cast<float>(Lanes::SumTerms(*this, anchor, highest)) / kFixedOne;
    if (!multi_label)
      return append(Lanes::Index() == 0 ? OfferScore(task, anchor, best.label, best_term / total) : ScoredCandidate{});
    for (int first = 0; first < classes; first += Lanes::kCount) {
      const int label = first + Lanes::Index();
      append(label < classes ? OfferScore(task, anchor, label, Exp(logit(label) - highest) / total)
                             : ScoredCandidate{});
    }
  }

 private:
  AFTERMATH_HD void ReportNan(const Task& task, Anchor anchor, int label) const {
    task.report->Fail(FaultKind::kScore, Position(anchor, IsNan(Objectness(anchor)) ? -1 : label));
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate OfferValue(const Task& task, Anchor anchor, int label, float value) const {
    if (!(value >= floor)) return {};
    return OfferScore(task, anchor, label, scoring == Scoring::kSigmoid ? Sigmoid(value) : value);
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate OfferScore(const Task& task, Anchor anchor, int label, float score) const {
    if (!task.filter.Passes(score, label)) return {};
    const Candidate candidate{anchor.image, label, anchor.index};
    const int64_t name = task.source.OriginalIndex(candidate);
    if (name >= 0 && name <= highest_anchor) return {candidate, score, true};
    task.report->Fail(FaultKind::kAnchor, task.source.FirstBox(anchor.image) + anchor.index);
    return {};
  }
};

}  // namespace aftermath::detection
