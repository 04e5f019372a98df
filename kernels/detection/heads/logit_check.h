// Notices a head that is said to hold logits, but has been through its activation already.
#pragma once

#include "kernels/detection/heads/head.h"

namespace aftermath::detection {

// One thread samples the image's anchors. True logits nearly always settle it at the first one, by being negative.
template <class AnyHead>
AFTERMATH_HD_RARE void CheckLogits(const Task& task, const AnyHead& head, int image) {
  constexpr int kMaxSampledValues = 8192;
  constexpr float kSumSlack = 0.02F;
  // A few logits may well lie between 0 and 1, but not this many with none outside.
  constexpr int kSigmoidEvidence = 64;

  const bool softmax = head.activation == Activation::kSoftmax;
  const int channels = head.score_channels();
  // A sender that left anchors out may have left out all those with a negative logit.
  if (channels > kMaxSampledValues || (!softmax && task.source.anchors)) return;
  int evidence = 0;
  AFTERMATH_UNROLL(1)
  for (int index = 0; index < head.anchors; index += CeilDiv(head.anchors, kMaxSampledValues / channels)) {
    float sum = 0;
    AFTERMATH_UNROLL(1)
    for (int label = 0; label < channels; ++label) {
      const float value = head.Channel({image, index}, label);
      if (!(value >= 0 && value <= 1)) return;
      sum += value;
      evidence += value > 0 && value < 1 ? 1 : 0;
    }
    if (softmax && sum > 0 && fabsf(sum - 1) > kSumSlack) return;  // A row of zeros is padding.
  }
  if (evidence >= (softmax ? 1 : kSigmoidEvidence)) {
    task.report->Fail(FaultKind::kNotLogits, head.Position({image, 0}, 0));
  }
}

}  // namespace aftermath::detection
