// What the plans of `detect` share: the choices that a layout and the parameters make, masks, outputs and errors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/detection/detect/mask_stage.h"
#include "kernels/detection/detect/quantisation.h"
#include "kernels/detection/plan/plan.h"

namespace aftermath::detection {

const Layout& ReadLayout(ArgumentReader& reader);

// How many extra channels there are, and which are keypoints.
Extras ReadExtras(ArgumentReader& reader, const Layout& layout, int mask_channels);

// The inputs that hold the scores and boxes, which decide the kind of plan.
struct HeadInputs {
  std::vector<QuantisedInput> head;
  std::vector<QuantisedInput> boxes;
};

// A head of floats that the later stages read where it lies.
std::unique_ptr<Plan> PlanPlainHead(ArgumentReader& reader, const HeadInputs& inputs);
// Any head.
std::unique_ptr<Plan> PlanRawHead(ArgumentReader& reader, const HeadInputs& inputs);

class DetectPlan : public DetectionPlan {
 public:
  [[nodiscard]] std::vector<Output> outputs() const override;
  [[nodiscard]] size_t workspace_bytes() const override;
  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override;
  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override;
  [[nodiscard]] bool Resume(const Report& stopped, const Buffers& buffers, const CudaContext& context,
                            const Checkpoint& checkpoint) const override;
  SinglePass PrepareSinglePass() override;
  void Enlarge(const Report& report) override;
  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override;

 protected:
  struct Choices {
    Activation activation;
    int classes;
    bool multi_label;
    bool oriented;
    bool normalized;
    BoxFormat box_format;  // Of what the head's regression gives.
    Extras extras;
  };

  explicit DetectPlan(ArgumentReader& reader);

  // The derived constructor calls this once it knows the head's sizes, and where boxes and extra channels will lie.
  void ConfigureHead(ArgumentReader& reader, Problem problem, Tensors tensors);
  void BindOwn(const Buffers& buffers, Task& task) const override;

  // `input` must be [N, sizes...]; one image may leave out N.
  static void CheckPerImage(const Input& input, const Shape& batched);

  // For error messages.
  [[nodiscard]] virtual std::string QuoteScore(const Fault& fault, const QuoteElement& quote) const = 0;
  [[nodiscard]] virtual std::string Readings() const = 0;
  [[nodiscard]] virtual int highest_anchor() const = 0;

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const MaskStage& masks() const { return masks_; }
  [[nodiscard]] const Choices& choices() const { return choices_; }

 private:
  void ReadScoring(ArgumentReader& reader);
  void ReadBoxFormat(ArgumentReader& reader);
  [[nodiscard]] Masks BindMasks(const Buffers& buffers) const;

  const Layout& layout_;
  MaskStage masks_;
  Choices choices_{};
};

}  // namespace aftermath::detection
