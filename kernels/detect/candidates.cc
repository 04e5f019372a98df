// A head's candidates on the CPU. Vectors find the few anchors with a value that may pass; plain code does the rest.
#include "kernels/detect/candidates.h"

#include <algorithm>
#include <array>

#include "kernels/detect/vectors.h"
#include "kernels/suppression/cpu.h"

namespace aftermath::detect {
namespace {

template <class T>
Best FindBest(const Head& head, Anchor anchor) {
  const T* first = head.values.As<T>() + head.Position(anchor, 0);
  const float objectness = head.Objectness(anchor);
  Best best;
  for (int label = 0; label < head.classes; ++label) {
    best.See(Widen(first[label * head.channel_stride()]) * objectness, label);
  }
  return best;
}

void OfferAnchors(const Task& task, const Head& head, Anchor first, int count, suppression::Appender& appender) {
  const auto append = [&](const Offer& offer) { appender.Append(offer); };
  if (head.scoring == Scoring::kSoftmax) {
    for (int i = 0; i < count; ++i) head.OfferSoftmax<OneLane>(task, {first.image, first.index + i}, append);
    return;
  }
  std::array<int, kAnchorsPerPass> possible;
  for (const int index : std::span(possible).first(FindPossibleAnchors(head, first, count, possible.data()))) {
    const Anchor anchor{first.image, index};
    if (head.multi_label) {
      for (int label = 0; label < head.classes; ++label) append(head.OfferClass(task, anchor, label));
    } else {
      const Best best = VisitFloatType(head.values.dtype, [&]<class T>(T) { return FindBest<T>(head, anchor); });
      append(head.OfferBest(task, anchor, best));
    }
  }
}

}  // namespace

void FindCandidates(const Task& task, const Head& head, const CpuContext& context) {
  const bool channels_suffice = head.scoring == Scoring::kScores || head.scoring == Scoring::kSigmoid;
  if (head.scoring == Scoring::kScoreAndClass || (head.multi_label && channels_suffice)) {
    return suppression::ScanOnCpu(task, head, head.floor, context);
  }
  const int64_t passes_per_image = CeilDiv(head.anchors, kAnchorsPerPass);
  const int64_t passes = task.images * passes_per_image;
  const int64_t parts = std::min(passes, CeilDiv<int64_t>(head.size, suppression::kScoresPerTask));
  context.ForEach(parts, [&](int64_t part, int /*thread*/) {
    suppression::Appender appender(task);
    for (int64_t pass = part * passes / parts; pass < (part + 1) * passes / parts; ++pass) {
      const Anchor first{static_cast<int>(pass / passes_per_image),
                         static_cast<int>(pass % passes_per_image) * kAnchorsPerPass};
      OfferAnchors(task, head, first, std::min(kAnchorsPerPass, head.anchors - first.index), appender);
    }
  });
}

}  // namespace aftermath::detect
