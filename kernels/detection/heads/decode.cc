// A head's candidates on the CPU. Vectors find the few values that may pass; plain code does the rest.
#include "kernels/detection/heads/decode.h"

#include <algorithm>

#include "kernels/detection/heads/head_simd.h"
#include "kernels/detection/selection/appender.h"

namespace aftermath::detection {
namespace {

// The CPU gives an anchor's softmax one thread.
struct OneLane {
  static constexpr int kCount = 1;
  static int Index() { return 0; }
  static Best FindBest(const Head& head, Anchor anchor) { return FindBestLogit(head, anchor); }
  static uint64_t SumTerms(const Head& head, Anchor anchor, float highest) {
    return SumSoftmaxTerms(head, anchor, highest);
  }
};

void OfferChosen(const Task& task, const Head& head, Anchor first, int count, Appender& appender) {
  for (int i = 0; i < count; ++i) {
    const Anchor anchor{first.image, first.index + i};
    if (!(head.Value(anchor, 0) < head.floor)) appender.Append(head.OfferChosen(task, anchor));
  }
}

void OfferSoftmaxes(const Task& task, const Head& head, Anchor first, int count, Appender& appender) {
  const auto append = [&](const ScoredCandidate& offer) { appender.Append(offer); };
  for (int i = 0; i < count; ++i) head.OfferSoftmax<OneLane>(task, {first.image, first.index + i}, append);
}

void OfferScores(const Task& task, const Head& head, Anchor first, int count, Appender& appender) {
  Bests bests;
  FindBests(head, first, count, bests);
  Positions room;
  for (const int i : FindNotBelow({bests.values.data()}, 0, count, head.floor, room)) {
    const Anchor anchor{first.image, first.index + i};
    if (head.multi_label) {
      for (int label = 0; label < head.classes; ++label) appender.Append(head.OfferClass(task, anchor, label));
    } else {
      appender.Append(head.OfferBest(task, anchor, {bests.values[i], bests.labels[i], IsNan(bests.values[i])}));
    }
  }
}

void OfferAnchors(const Task& task, const Head& head, Anchor first, int count, Appender& appender) {
  if (head.scoring == Scoring::kScoreAndClass) return OfferChosen(task, head, first, count, appender);
  (head.scoring == Scoring::kSoftmax ? OfferSoftmaxes : OfferScores)(task, head, first, count, appender);
}

}  // namespace

void FindCandidates(const Task& task, const Head& head, const CpuContext& context) {
  if (head.multi_label && (head.scoring == Scoring::kScores || head.scoring == Scoring::kSigmoid)) {
    const bool in_rows = head.scoring == Scoring::kScores && !head.channels_last && !task.source.anchors;
    return ScanOnCpu(task, head, head.floor, in_rows, context);
  }
  const int64_t passes_per_image = CeilDiv(head.anchors, kAnchorsPerPass);
  const int64_t passes = task.images * passes_per_image;
  const int64_t parts = std::min(passes, CeilDiv<int64_t>(head.size, kScoresPerTask));
  context.ForEach(parts, [&](int64_t part, int /*thread*/) {
    Appender appender(task);
    for (int64_t pass = part * passes / parts; pass < (part + 1) * passes / parts; ++pass) {
      const Anchor first{static_cast<int>(pass / passes_per_image),
                         static_cast<int>(pass % passes_per_image) * kAnchorsPerPass};
      OfferAnchors(task, head, first, std::min(kAnchorsPerPass, head.anchors - first.index), appender);
    }
  });
}

}  // namespace aftermath::detection
