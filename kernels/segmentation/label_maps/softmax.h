// The softmax over each query's classes, with the same bits on both devices.
#pragma once

#include <cstdint>

#include "kernels/primitives/argmax.h"
#include "kernels/segmentation/label_maps/contest.h"
#include "kernels/segmentation/label_maps/query_lanes.h"

namespace aftermath::label_maps {

// [images, queries, classes + 1], where the last means "no object".
struct ClassLogits {
  AnyArray values;
  int queries;
  int classes;
};

// All the QueryLanes make it and call BestProbability, since they share the classes.
class Softmax {
 public:
  // `query` counts over the batch.
  AFTERMATH_HD Softmax(const ClassLogits& logits, int64_t query, Report& report)
      : values_(logits.values), start_(query * (logits.classes + 1)), count_(logits.classes + 1) {
    best_.index = QueryLanes::first();
    for (int i = QueryLanes::first(); i < count_; i += QueryLanes::kStep) {
      const float logit = values_.Float(start_ + i);
      if (IsNan(logit)) report.Fail(FaultKind::kNanClassLogit, start_ + i);
      best_.See(Saturate(IsNan(logit) ? 0 : logit), i);
    }
#ifdef __CUDA_ARCH__
    best_ = ArgMax::Unpack(MergeAcrossLanes(best_.Pack(), kWarpSize));
#endif
  }

  [[nodiscard]] AFTERMATH_HD int best_class() const { return best_.index; }

  // The sum is in fixed point, so its order does not matter.
  [[nodiscard]] AFTERMATH_HD float BestProbability() const {
    constexpr float kOne = 0x1p40F;
    int64_t sum = 0;
    for (int i = QueryLanes::first(); i < count_; i += QueryLanes::kStep)
      sum += static_cast<int64_t>(OverBest(i) * kOne);
    return kOne / Max(static_cast<float>(QueryLanes::Sum(sum)), kOne);
  }

  // A class's probability over that of the best.
  [[nodiscard]] AFTERMATH_HD float OverBest(int class_id) const {
    return FloatExp(Min(0.0F, Saturate(values_.Float(start_ + class_id)) - best_.value));
  }

 private:
  AnyArray values_;
  int64_t start_;
  int count_;
  ArgMax best_;
};

}  // namespace aftermath::label_maps
