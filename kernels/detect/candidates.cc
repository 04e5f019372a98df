// A head's candidates on the CPU. Vectors find the few values that may pass; plain code does the rest.
#include "kernels/detect/candidates.h"

#include <algorithm>
#include <vector>

#include "kernels/detect/vectors.h"
#include "kernels/suppression/cpu.h"

namespace aftermath::detect {
namespace {

// Long enough for the prefetcher, and short enough that the anchors' bests stay in L1.
constexpr int kAnchorsPerPass = 2048;

void OfferAnchors(const Task& task, const Head& head, Anchor first, int count, suppression::Appender& appender) {
  const auto append = [&](const Offer& offer) { appender.Append(offer); };
  if (head.scoring == Scoring::kSoftmax) {
    for (int i = 0; i < count; ++i) head.OfferSoftmax<OneLane>(task, {first.image, first.index + i}, append);
    return;
  }
  std::vector<Best> bests(count);
  SeePossibleValues(head, first, bests);
  for (int i = 0; i < count; ++i) {
    if (bests[i].value < head.floor && !bests[i].saw_nan) continue;
    const Anchor anchor{first.image, first.index + i};
    if (head.multi_label) {
      for (int label = 0; label < head.classes; ++label) append(head.OfferClass(task, anchor, label));
    } else {
      append(head.OfferBest(task, anchor, bests[i]));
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
