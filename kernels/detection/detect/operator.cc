// `detect`: a detector's raw head, as candidates for suppression.
#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/detection/detect/mask_stage.h"
#include "kernels/detection/detect/schema.h"
#include "kernels/detection/heads/decode.h"
#include "kernels/detection/plan/plan.h"

namespace aftermath::detection {
namespace {

const DetectSchema& Fields() { return SchemaOf<DetectSchema>(); }

const Layout& ReadLayout(ArgumentReader& reader) { return kLayouts.at(reader.Read(Fields().layout)); }

// A logit below which the sigmoid cannot reach `floor`.
float LogitFloor(float floor) {
  constexpr int kSteps = 1 << 18;
  const auto logit = [](int step) { return static_cast<float>(2 * step - kSteps) / 2048; };
  const int first = PartitionPoint(kSteps, [&](int step) { return !(Sigmoid(logit(step)) >= floor); });
  return first == 0 ? -INFINITY : logit(first - 1);
}

// `input` must be [N, sizes...]; one image may leave out N.
void CheckPerImage(const Input& input, const Shape& batched) {
  if (!input || input.shape == batched || (batched[0] == 1 && input.shape == Shape(batched.sizes().subspan(1)))) return;
  throw Invalid("{}: got shape {}; expected {}, to match the head", input.name, input.shape, batched);
}

Extras ReadExtras(ArgumentReader& reader, bool oriented, int mask_channels) {
  Extras extras{};
  extras.keypoint_dims = reader.Read(Fields().keypoint_dims);
  extras.keypoint_values = reader.Read(Fields().num_keypoints) * extras.keypoint_dims;
  const int needed = extras.keypoint_values + (oriented ? 1 : 0);
  extras.count = reader.Read(Fields().extra_channels, std::max(needed, mask_channels));
  if (extras.count < needed) {
    throw Invalid("extra_channels: got {}; expected at least {} for the keypoints and angle", extras.count, needed);
  }
  return extras;
}

int FirstClassChannel(const Layout& layout) {
  return (layout.separate_boxes() ? 0 : 4) + (layout.scoring == Scoring::kObjectness ? 1 : 0);
}

int FirstExtraChannel(const Layout& layout, int classes) {
  const int class_channels = classes + (layout.scoring == Scoring::kSoftmax ? 1 : 0);
  return FirstClassChannel(layout) + (layout.scoring == Scoring::kScoreAndClass ? 2 : class_channels);
}

class DetectPlan final : public DetectionPlan {
 public:
  explicit DetectPlan(ArgumentReader& reader)
      : DetectionPlan(reader.target(), Fields()), layout_(ReadLayout(reader)), masks_(reader) {
    Tensors tensors;
    Problem problem;
    tensors.scores = reader.Read(Fields().head);
    problem.oriented = reader.Read(Fields().oriented);
    tensors.extras = ReadExtras(reader, problem.oriented, masks_.channels());
    ReadHead(reader, tensors, problem);
    ReadBoxes(reader, tensors, problem);
    problem.keep_classes = reader.ReadWithin(Fields().keep_classes, {0, head_.classes - 1});
    if (reader.Has(Fields().keep_classes) && problem.keep_classes.empty()) {
      throw Invalid("keep_classes: got an empty list; expected at least one class, or leave it out to keep them all");
    }
    Configure(reader, problem, {layout_.score_threshold, layout_.iou_threshold, layout_.resize, layout_.overlap},
              tensors);

    head_.size = static_cast<int>(tensors.scores.shape.elements());
    head_.floor = layout_.scoring == Scoring::kSigmoid ? LogitFloor(settings().filter().min_score)
                                                       : settings().filter().min_score;
    CheckAnchors();
    if (problem.images == 0) head_.anchors = 0;  // No limit has bounded them, and they are rounded up in 32 bits.
    if (masks_) masks_.Configure(problem.images, *tensors.extras, problem.oriented, settings(), row_capacity());
  }

  [[nodiscard]] std::vector<Output> outputs() const override {
    std::vector<Output> outputs = DetectionPlan::outputs();
    const Extras& extras = *tensors().extras;
    outputs.push_back(Fields().extras.Sized(DType::kFp32, {row_capacity(), extras.count}, kRowCounter));
    if (extras.keypoint_values > 0) {
      const Shape shape{row_capacity(), extras.keypoint_values / extras.keypoint_dims, extras.keypoint_dims};
      outputs.push_back(Fields().keypoints.Sized(DType::kFp32, shape, kRowCounter));
    }
    if (masks_) masks_.AddOutputs(outputs, row_capacity());
    return outputs;
  }

  [[nodiscard]] size_t workspace_bytes() const override {
    return DetectionPlan::workspace_bytes() + (masks_ ? masks_.workspace_bytes(row_capacity()) : 0);
  }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    DetectionPlan::RunOnCpu(buffers, context);
    if (masks_) TraceMasksOnCpu(BindMasks(buffers), context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override {
    DetectionPlan::Enqueue(buffers, context, round);
    if constexpr (kCudaBuild) {
      if (masks_) EnqueueMasks(BindMasks(buffers), round, context);
    }
  }

  void Enlarge(const Report& report) override {
    DetectionPlan::Enlarge(report);
    if (masks_) masks_.Enlarge(report);
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    if (fault.kind >= static_cast<int>(MaskFault::kImageTooLarge)) return masks_.Explain(fault);
    switch (static_cast<FaultKind>(fault.kind)) {
      case FaultKind::kLabel:
        return Invalid("{}; expected a class, a whole number from 0 to {}", quote(tensors().scores, fault.position),
                       head_.classes - 1);
      case FaultKind::kAnchor:
        return Invalid("{}; expected 0 to {}", quote(tensors().anchors, fault.position), head_.highest_anchor);
      default:
        return DetectionPlan::Explain(fault, quote);
    }
  }

 private:
  void ReadHead(ArgumentReader& reader, Tensors& tensors, Problem& problem) {
    const Scoring scoring = head_.scoring = layout_.scoring;
    head_.classes = reader.Read(Fields().num_classes);
    head_.multi_label = reader.Read(Fields().multi_label, scoring == Scoring::kSigmoid);
    if (head_.multi_label && scoring == Scoring::kScoreAndClass) {
      throw Invalid("multi_label: got true; expected false, since an end-to-end head has one class for each box");
    }
    head_.first_class = FirstClassChannel(layout_);
    Extras& extras = *tensors.extras;
    extras.first_column = FirstExtraChannel(layout_, head_.classes);
    head_.channels = extras.first_column + extras.count;

    const Shape& shape = tensors.scores.shape;
    if (shape.rank() != 2 && shape.rank() != 3)
      throw Invalid("head: got shape {}; expected 3 axes, or 2 for one image", shape);
    if (shape[-1] != head_.channels && shape[-2] != head_.channels) {
      throw Invalid(
          "head: got shape {}, whose last axes have sizes {} and {}; expected one to be {}, which is {} + "
          "extra_channels",
          shape, shape[-2], shape[-1], head_.channels, layout_.channels);
    }
    head_.channels_last = layout_.channels_first ? shape[-2] != head_.channels : shape[-1] == head_.channels;
    head_.anchors = static_cast<int>(shape[head_.channels_last ? -2 : -1]);
    extras.rows = {{},
                   static_cast<int>(Product({head_.anchors, head_.channels})),
                   head_.channels_last ? head_.channels : 1,
                   0,
                   head_.channel_stride()};

    problem.images = static_cast<int>(shape.rank() == 3 ? shape[0] : 1);
    problem.boxes = head_.anchors;
    problem.classes = head_.classes;
    problem.candidates_per_box = head_.multi_label ? head_.classes : 1;
    reader.CheckImages(tensors.scores, problem.images);
  }

  void ReadBoxes(ArgumentReader& reader, Tensors& tensors, Problem& problem) const {
    problem.normalized = layout_.normalized;
    problem.needs_input_size = layout_.box_format == BoxFormat::kYolox;
    if (problem.oriented && (problem.normalized || problem.needs_input_size)) {
      throw Invalid("oriented: got true; expected it only with the layouts YOLOV8, YOLOV5 and END_TO_END");
    }
    tensors.source.format = problem.oriented ? BoxFormat::kCxcywhr : layout_.box_format;
    tensors.source.angle_column = head_.channels - 1;
    if (layout_.separate_boxes()) {
      reader.Require(Fields().boxes);
      tensors.boxes = reader.Read(Fields().boxes);
      CheckPerImage(tensors.boxes, {problem.images, head_.anchors, 4});
      tensors.source.boxes = {{}, static_cast<int>(Product({head_.anchors, 4})), 4, 0, 1};
    } else {
      if (reader.Has(Fields().boxes))
        throw Invalid("boxes: this layout has its boxes in the head; expected them only with DETR and RT_DETR");
      tensors.boxes = tensors.scores;
      tensors.source.boxes = tensors.extras->rows;
    }
    tensors.anchors = reader.Read(Fields().anchor_indices);
    CheckPerImage(tensors.anchors, {problem.images, head_.anchors});
  }

  void CheckAnchors() {
    if (tensors().anchors && settings().global_indices()) {
      throw Invalid(
          "global_indices: got anchor_indices too, so an image's number of anchors is unknown; expected one of them");
    }
    head_.highest_anchor = INT32_MAX;
    if (layout_.box_format != BoxFormat::kYolox) return;
    const YoloxGrids& grids = tensors().source.grids;
    head_.highest_anchor = static_cast<int>(std::min<int64_t>(grids.Anchors() - 1, INT32_MAX));
    if (!tensors().anchors && tensors().scores.shape.elements() > 0 && head_.anchors != grids.Anchors()) {
      throw Invalid("head: got {} anchors; expected {} for an input of height {} and width {}", head_.anchors,
                    grids.Anchors(), grids.input_height, grids.input_width);
    }
  }

  [[nodiscard]] Head BindHead(const Buffers& buffers) const {
    Head head = head_;
    head.values = buffers[tensors().scores];
    return head;
  }

  [[nodiscard]] Masks BindMasks(const Buffers& buffers) const {
    return masks_.Bind(buffers, DetectionPlan::workspace_bytes(), row_capacity());
  }

  void BindOutputs(const Buffers& buffers, Outputs& outputs) const override {
    outputs.extras = buffers.output<float>(Fields().extras);
    outputs.keypoints = buffers.output<float>(Fields().keypoints);
  }

  void SelectOnCpu(const Task& task, const Buffers& buffers, int* /*first_box*/,
                   const CpuContext& context) const override {
    FindCandidates(task, BindHead(buffers), context);
  }

  void EnqueueSelection(const Task& task, const Buffers& buffers, int* /*first_box*/,
                        const CudaContext& context) const override {
    if constexpr (kCudaBuild) EnqueueCandidates(task, BindHead(buffers), context);
  }

  const Layout& layout_;
  MaskStage masks_;
  Head head_{};
};

Arguments Sample() {
  return Arguments()
      .SetInput("head", {DType::kFp32, {2, 6, 256}})
      .Set("layout", "YOLOV8")
      .Set("num_classes", int64_t{2});
}

void FitSample(ArgumentReader& parameters, Arguments& inputs) {
  const Layout& layout = ReadLayout(parameters);
  const int channels = FirstExtraChannel(layout, parameters.Read(Fields().num_classes)) +
                       ReadExtras(parameters, parameters.Read(Fields().oriented), 0).count;
  inputs.SetInput("head", {DType::kFp32, {1, 0, channels}});
  if (layout.separate_boxes()) inputs.SetInput("boxes", {DType::kFp32, {1, 0, 4}});
}

}  // namespace

}  // namespace aftermath::detection

namespace aftermath::detect {

Operator Describe() {
  return {.name = "detect",
          .read = ReadPlan<detection::DetectPlan>,
          .sample = detection::Sample,
          .fit_sample = detection::FitSample,
          .schema = &detection::Fields(),
          .exact = true};
}

}  // namespace aftermath::detect
