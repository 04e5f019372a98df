// Decodes a head on the CPU. Vector loops find the few anchors that may pass, and head.h does the rest.
#include "kernels/detection/heads/decode.h"

#include <algorithm>

#include "kernels/detection/heads/head_simd.h"
#include "kernels/detection/heads/logit_check.h"
#include "kernels/detection/selection/appender.h"

namespace aftermath::detection {
namespace {

// The `Lanes` of Head::SelectSoftmax. On the CPU one thread has the whole anchor.
struct OneLane {
  static constexpr int kCount = 1;
  static int Index() { return 0; }
  static ArgMax FindBest(const Head& head, Anchor anchor) { return FindBestLogit(head, anchor); }
  static uint64_t SumTerms(const Head& head, Anchor anchor, float highest) {
    return SumSoftmaxTerms(head, anchor, highest);
  }
};

void SelectAmongClasses(const Task& task, const Head& head, Anchor first, int count, Appender& appender) {
  BestClasses best;
  FindBestClasses(head, first, count, best);
  Positions positions;
  for (const int i : FindOutside({best.values.data()}, 0, count, -INFINITY, head.min_value, positions)) {
    const Anchor anchor{first.image, first.index + i};
    if (head.multi_label) {
      for (int label = 0; label < head.classes; ++label) appender.Append(head.SelectClass(task, anchor, label));
    } else {
      appender.Append(head.SelectBest(task, anchor, {best.values[i], best.labels[i], IsNan(best.values[i])}));
    }
  }
}

void SelectAnchors(const Task& task, const Head& head, Anchor first, int count, Appender& appender) {
  const auto append = [&](const ScoredCandidate& candidate) { appender.Append(candidate); };
  if (head.scoring == Scoring::kChosenClass) {
    const Head copy = head;  // A copy stays in registers.
    for (int i = 0; i < count; ++i) append(copy.SelectChosen(task, {first.image, first.index + i}));
  } else if (head.activation == Activation::kSoftmax) {
    for (int i = 0; i < count; ++i) head.SelectSoftmax<OneLane>(task, {first.image, first.index + i}, append);
  } else {
    SelectAmongClasses(task, head, first, count, appender);
  }
}

}  // namespace

void DecodeOnCpu(const Task& task, const Head& head, const CpuContext& context) {
  if (head.has_logits()) {
    for (int image = 0; image < task.images; ++image) CheckLogits(task, head, image);
  }
  if (head.multi_label && !head.has_objectness() && head.activation != Activation::kSoftmax) {
    const bool in_rows = !head.has_logits() && !head.channels_last && !task.source.anchors;
    return ScanOnCpu(task, head, in_rows, context);
  }
  const int64_t passes_per_image = CeilDiv(head.anchors, kAnchorsPerPass);
  const int64_t passes = task.images * passes_per_image;
  const int64_t parts = std::min(passes, CeilDiv<int64_t>(head.size, kScoresPerTask));
  context.ForEach(parts, [&](int64_t part, int /*thread*/) {
    Appender appender(task);
    for (int64_t pass = part * passes / parts; pass < (part + 1) * passes / parts; ++pass) {
      const Anchor first{static_cast<int>(pass / passes_per_image),
                         static_cast<int>(pass % passes_per_image) * kAnchorsPerPass};
      SelectAnchors(task, head, first, std::min(kAnchorsPerPass, head.anchors - first.index), appender);
    }
  });
}

}  // namespace aftermath::detection
