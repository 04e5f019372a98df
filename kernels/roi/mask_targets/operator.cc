#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/roi/common/checks.h"
#include "kernels/roi/common/plan.h"
#include "kernels/roi/mask_targets/problem.h"

namespace aftermath::mask_targets {
namespace {

struct MaskTargetsSchema : Schema {
  InputField rois{this, "rois", Accepts::kFloats, kRequired};
  InputField masks{this, "masks", Accepts::kFloatsOrBytes, kRequired};
  InputField matches{this, "matches", Accepts::kNumbers, kRequired};
  InputField classes{this, "classes", Accepts::kNumbers, kRequired};

  IntField num_classes{this, "num_classes", {1}, kRequired};
  IntField mask_height{this, "mask_height", {1}, kRequired};
  IntField mask_width{this, "mask_width", {1}, kRequired};
  IntField sampling_ratio{this, "sampling_ratio", {-1}, 2};
  BoolField aligned{this, "aligned", false};
  BoolField compact{this, "compact", false};

  OutputField targets{this, "targets", OutputKind::kDense};
  OutputField weights{this, "weights", OutputKind::kDense};
};

const MaskTargetsSchema& Fields() { return SchemaOf<MaskTargetsSchema>(); }

class MaskTargetsPlan final : public roi::RoiPlan<Problem> {
 public:
  explicit MaskTargetsPlan(ArgumentReader& reader)
      : RoiPlan(reader.target()),
        rois_(reader.Read(Fields().rois)),
        masks_(reader.Read(Fields().masks)),
        matches_(reader.Read(Fields().matches)),
        classes_(reader.Read(Fields().classes)) {
    CheckShapes(reader);
    const auto size = [](int64_t value) { return static_cast<int>(value); };
    const int64_t images = rois_.shape[0];
    const int64_t rois = rois_.shape[1];
    problem_.masks = roi::CollapsedIfEmpty(
        {{nullptr, masks_.dtype}, images * masks_.shape[1], 1, size(masks_.shape[2]), size(masks_.shape[3])});
    problem_.masks_per_image = size(masks_.shape[1]);
    problem_.roi_count = size(images * rois);
    problem_.rois_per_image = size(rois);
    problem_.num_classes = reader.Read(Fields().num_classes);
    problem_.compact = reader.Read(Fields().compact);

    roi::Binning& binning = problem_.binning;
    binning.height = reader.Read(Fields().mask_height);
    binning.width = reader.Read(Fields().mask_width);
    const Shape once = {images, rois, binning.height, binning.width};
    const Shape per_class = {images, rois, problem_.num_classes, binning.height, binning.width};
    outputs_ = {Fields().targets.Sized(DType::kFp32, problem_.compact ? once : per_class),
                Fields().weights.Sized(DType::kFp32, problem_.compact ? matches_.shape : per_class)};
    roi::CheckValues(outputs_[0], problem_.roi_count, "RoI", target().limits);
    if (problem_.roi_count == 0) binning = {};
    binning.sampling.ratio = roi::ReadSamplingRatio(reader, Fields().sampling_ratio, once.elements());
    binning.sampling.aligned = reader.Read(Fields().aligned);
  }

  [[nodiscard]] std::vector<Output> outputs() const override { return outputs_; }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    switch (static_cast<roi::FaultKind>(fault.kind)) {
      case roi::FaultKind::kRoi:
        return Invalid("{}; expected a finite coordinate", quote(rois_, fault.position));
      case roi::FaultKind::kMatch:
        return Invalid("{}; expected a whole number below {}, the number of masks in an image",
                       quote(matches_, fault.position), problem_.masks_per_image);
      case roi::FaultKind::kClass:
        return Invalid("{}; expected a whole number below num_classes, {}", quote(classes_, fault.position),
                       problem_.num_classes);
      default:
        return roi::TooManySamples(target().limits);
    }
  }

 private:
  void CheckShapes(const ArgumentReader& reader) const {
    if (rois_.shape.rank() != 3 || rois_.shape[2] != 4) {
      throw Invalid("rois: got shape {}; expected [N,R,4]: x1, y1, x2, y2", rois_.shape);
    }
    const Shape each_roi = {rois_.shape[0], rois_.shape[1]};
    reader.CheckImages(rois_, each_roi[0]);
    roi::CheckRoiCount(rois_);
    if (masks_.shape.rank() != 4 || masks_.shape[0] != each_roi[0]) {
      throw Invalid("masks: got shape {}; expected [{},M,H,W] to match rois", masks_.shape, each_roi[0]);
    }
    roi::CheckMap(masks_, 1, masks_.shape[2], masks_.shape[3]);
    for (const Input* input : {&matches_, &classes_}) {
      if (input->shape == each_roi) continue;
      throw Invalid("{}: got shape {}; expected {} to match rois", input->name, input->shape, each_roi);
    }
  }

  void Bind(const Buffers& buffers, std::byte* /*scratch*/, Problem& problem) const override {
    problem.masks.values = buffers[masks_];
    problem.rois = buffers[rois_];
    problem.matches = buffers[matches_];
    problem.classes = buffers[classes_];
    problem.targets = buffers.output<float>(Fields().targets);
    problem.weights = buffers.output<float>(Fields().weights);
  }

  Input rois_;
  Input masks_;
  Input matches_;
  Input classes_;
  std::vector<Output> outputs_;
};

Arguments Sample() {
  return Arguments()
      .SetInput("rois", {DType::kFp32, {1, 4, 4}})
      .SetInput("masks", {DType::kFp32, {1, 2, 32, 32}})
      .SetInput("matches", {DType::kInt32, {1, 4}})
      .SetInput("classes", {DType::kInt32, {1, 4}})
      .Set("num_classes", int64_t{2})
      .Set("mask_height", int64_t{28})
      .Set("mask_width", int64_t{28});
}

}  // namespace

Operator Describe() {
  return {.name = "mask_targets", .read = ReadPlan<MaskTargetsPlan>, .sample = Sample, .schema = &Fields()};
}

}  // namespace aftermath::mask_targets
