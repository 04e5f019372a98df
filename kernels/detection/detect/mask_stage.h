// The part of a `detect` plan that makes masks from the finished detections.
#pragma once

#include <vector>

#include "kernels/core/plan.h"
#include "kernels/core/workspace.h"
#include "kernels/detection/masks/masks.h"
#include "kernels/detection/plan/settings.h"

namespace aftermath::detection {

class MaskStage {
 public:
  explicit MaskStage(ArgumentReader& reader);

  // False without the input `prototypes`; no other method but channels() may then be called.
  explicit operator bool() const { return static_cast<bool>(prototypes_); }
  [[nodiscard]] int channels() const { return prototypes_ ? static_cast<int>(prototypes_.shape[-3]) : 0; }

  // `rows` is the room for detections.
  void Configure(int images, const Extras& extras, bool oriented, const Settings& settings, int64_t rows);

  void AddOutputs(std::vector<Output>& outputs, int64_t rows) const;
  [[nodiscard]] size_t workspace_bytes(int64_t rows) const;
  // Its workspace starts at `workspace_offset`.
  [[nodiscard]] Masks Bind(const Buffers& buffers, size_t workspace_offset, int64_t rows) const;

  [[nodiscard]] Error Explain(const Fault& fault) const;
  void Enlarge(const Report& report);

 private:
  [[nodiscard]] Masks Carve(Carver& carver, int64_t rows) const;

  Input prototypes_;
  PlacementArguments placement_;
  bool on_gpu_;
  Masks masks_{};  // Without its pointers.
};

}  // namespace aftermath::detection
