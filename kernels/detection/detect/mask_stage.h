// The part of a `detect` plan that makes masks from the finished detections.
#pragma once

#include <vector>

#include "kernels/detection/heads/raw/branch.h"
#include "kernels/detection/masks/plan.h"
#include "kernels/detection/plan/settings.h"

namespace aftermath::detection {

class MaskStage {
 public:
  explicit MaskStage(ArgumentReader& reader);

  // False without `prototypes` or `mask_logits`; only the next two methods may then be called.
  explicit operator bool() const { return static_cast<bool>(maps_); }
  [[nodiscard]] int coefficients() const { return has_prototypes() ? request_.maps.channels : 0; }
  [[nodiscard]] bool has_logits() const { return maps_ && !has_prototypes(); }

  void Configure(ArgumentReader& reader, const Problem& problem, const Extras& extras, const Settings& settings);

  [[nodiscard]] bool is_dense() const { return plan_.format() == MaskFormat::kDense; }

  // In these, `rows` is the room for detections.
  void AddOutputs(std::vector<Output>& outputs, int64_t rows) const { plan_.AddOutputs(outputs, rows); }
  [[nodiscard]] size_t workspace_bytes(int64_t rows) const;
  // `Masks::detected` is where suppression must write. That is scratch if the masks change the rows.
  [[nodiscard]] Masks Bind(const Buffers& buffers, size_t workspace_offset, int64_t rows,
                           const Settings& settings) const;

  void RunOnCpu(const Buffers& buffers, const Masks& masks, const CpuContext& context) const;
  // Comes before the first round of EnqueueMasks.
  void EnqueueMaps(const Buffers& buffers, const Masks& masks, const CudaContext& context) const;

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const {
    return plan_.Explain(fault, quote);
  }
  void Enlarge(const Report& report) { plan_.Enlarge(report); }

 private:
  [[nodiscard]] bool has_prototypes() const { return maps_ && request_.maps.kind == MapKind::kPrototypes; }
  void CheckPrototypes(const Problem& problem, const Extras& extras) const;
  void ReadRules(ArgumentReader& reader, const Problem& problem, const Settings& settings);
  [[nodiscard]] Masks Carve(Carver& carver, int64_t rows) const;

  MaskPlan plan_;
  Input maps_;
  Quantisation quantisation_;
  Masks request_{};
};

}  // namespace aftermath::detection
