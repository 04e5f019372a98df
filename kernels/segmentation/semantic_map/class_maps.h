// The maps in which classes compete, where the request's logits are not those already:
// - With queries, a class's map is the sum, in query order, of the query's probability times its mask's sigmoid.
// - A lone class becomes class 1, and competes with a class 0 that is the threshold everywhere.
#pragma once

#include <cstdint>

#include "kernels/core/cpu_context.h"
#include "kernels/core/cuda_context.h"
#include "kernels/segmentation/label_maps/softmax.h"

namespace aftermath::semantic_map {

struct ClassMaps {
  // The classes that a thread sums at once.
  static constexpr int kClassesAtOnce = 8;
  // Sums are kept this much too large, which changes no comparison and keeps their products from being subnormal.
  static constexpr float kScale = 0x1p100F;

  int images;
  label_maps::SmallMaps logits;
  label_maps::ClassLogits class_logits;
  bool has_queries;
  float threshold;  // On the scale of the maps.
  Report* report;
  float* weights;  // [images, queries, weight_stride()]: the scaled probabilities, and then zeros.

  // The channel of the first class that the request gives.
  [[nodiscard]] AFTERMATH_HD int first_channel() const { return class_logits.classes == 1 ? 1 : 0; }
  [[nodiscard]] AFTERMATH_HD int channels() const { return first_channel() + class_logits.classes; }
  [[nodiscard]] AFTERMATH_HD int weight_stride() const { return RoundUp(class_logits.classes, kClassesAtOnce); }
  [[nodiscard]] AFTERMATH_HD const float* WeightsOf(int image) const {
    return weights + int64_t{image} * class_logits.queries * weight_stride();
  }

  // `query` counts over the batch. All the QueryLanes call it.
  AFTERMATH_HD void Weigh(int64_t query) const {
    using label_maps::QueryLanes;
    const label_maps::Softmax softmax(class_logits, query, *report);
    const float best = softmax.BestProbability() * kScale;
    for (int i = QueryLanes::first(); i < weight_stride(); i += QueryLanes::kStep) {
      weights[query * weight_stride() + i] = i < class_logits.classes ? softmax.OverBest(i) * best : 0;
    }
  }
};

// Turns a held row of an image's masks into their sigmoids, and writes their sums for each class to `sums`.
void SumRow(const ClassMaps& maps, int image, float* masks, float* sums, const CpuContext& context);

// Writes [images, channels, cells].
void EnqueueClassMaps(const ClassMaps& maps, float* to, const CudaContext& context);

}  // namespace aftermath::semantic_map
