// What the plans of panoptic_merge and panoptic_deeplab share: the merge's parameters, outputs, capacities and errors.
#pragma once

#include <vector>

#include "kernels/core/plan.h"
#include "kernels/core/workspace.h"
#include "kernels/segmentation/panoptic/label_arguments.h"
#include "kernels/segmentation/panoptic/merge.h"
#include "kernels/segmentation/panoptic/schema.h"

namespace aftermath::panoptic {

class MergePlan : public Plan {
 public:
  [[nodiscard]] std::vector<Output> outputs() const override;
  [[nodiscard]] std::span<const std::byte> constants() const override;
  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override;
  void Enlarge(const Report& report) override;

 protected:
  // Reads the merge's parameters and the input `semantic`. The derived plan then calls SetShape.
  MergePlan(ArgumentReader& reader, const MergeSchema& schema, const InputField& semantic);

  // A capacity for each image: what is wanted, or more in a tiny image or a small batch, and at most `most`.
  static uint32_t CapacityPerImage(uint32_t wanted, uint32_t min_per_batch, uint32_t images, uint32_t most);

  // `shape` is [N,H,W] or [H,W].
  void SetShape(const ArgumentReader& reader, const Shape& shape);

  // Takes the merge's scratch memory.
  Merge Carve(Carver& carver, std::byte* zeroed = nullptr) const;
  // Fills in everything but the instance map. `zeroed` is CudaContext::zeroed, or null on the CPU.
  Merge Bind(Carver& carver, const Buffers& buffers, std::byte* zeroed = nullptr) const;

  [[nodiscard]] const Input& semantic() const { return semantic_; }
  [[nodiscard]] const Maps& maps() const { return maps_; }
  [[nodiscard]] bool with_segments() const { return labels_.with_segments(); }
  [[nodiscard]] const LabelArguments& labels() const { return labels_; }
  [[nodiscard]] int64_t segment_capacity() const { return int64_t{maps_.images} * capacity_.regions; }

 private:
  void CarveZeroed(Carver& carver, Tables& tables) const;

  const MergeSchema& schema_;
  Input semantic_;
  LabelArguments labels_;
  MergeParameters parameters_{};
  bool ids_per_class_ = false;
  Shape shape_;
  Maps maps_{};
  EntryCounts capacity_{};
  EntryCounts max_entries_{};
};

}  // namespace aftermath::panoptic
