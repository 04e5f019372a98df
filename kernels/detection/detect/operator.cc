// `detect`: a detector's raw head, as candidates for suppression.
#include <fmt/ranges.h>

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

bool TakesAngle(const Layout& layout) { return !layout.normalized && layout.box_coding == BoxCoding::kNone; }
bool HasSeparateBoxes(const Layout& layout) { return layout.separate_boxes; }

// A logit below which the sigmoid cannot reach `min_score`.
float MinLogit(float min_score) {
  constexpr int kSteps = 1 << 18;
  const auto logit = [](int step) { return static_cast<float>(2 * step - kSteps) / 2048; };
  const int first = PartitionPoint(kSteps, [&](int step) { return !(Sigmoid(logit(step)) >= min_score); });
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

class DetectPlan final : public DetectionPlan {
 public:
  explicit DetectPlan(ArgumentReader& reader)
      : DetectionPlan(reader.target(), Fields()), layout_(ReadLayout(reader)), masks_(reader) {
    Tensors tensors;
    Problem problem;
    tensors.scores = reader.Read(Fields().head);
    problem.oriented = reader.Read(Fields().oriented);
    tensors.extras = ReadExtras(reader, problem.oriented, masks_.coefficients());
    problem.has_masks = static_cast<bool>(masks_);
    problem.probabilities = true;
    ReadScoring(reader);
    ReadHead(reader, tensors, problem);
    ReadBoxCoding(reader, tensors, problem);
    ReadBoxes(reader, tensors, problem);
    problem.keep_classes = reader.ReadWithin(Fields().keep_classes, {0, head_.classes - 1});
    if (reader.Has(Fields().keep_classes) && problem.keep_classes.empty()) {
      throw Invalid("keep_classes: got an empty list; expected at least one class, or leave it out to keep them all");
    }
    Configure(reader, problem, {layout_.score_threshold, layout_.iou_threshold, layout_.resize, layout_.overlap},
              tensors);

    head_.size = static_cast<int>(tensors.scores.shape.elements());
    SetValueRanges();
    CheckAnchors();
    if (problem.images == 0) head_.anchors = 0;  // No limit has bounded them, and they are rounded up in 32 bits.
    if (masks_) masks_.Configure(reader, problem, *tensors.extras, settings());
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
    if (masks_) MakeMasksOnCpu(BindMasks(buffers), context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override {
    DetectionPlan::Enqueue(buffers, context, round);
    if constexpr (kCudaBuild) {
      if (masks_) EnqueueMasks(BindMasks(buffers), round, context);
    }
  }

  [[nodiscard]] bool Resume(const Report& stopped, const Buffers& buffers, const CudaContext& context,
                            const Checkpoint& checkpoint) const override {
    if constexpr (kCudaBuild) return masks_ && ResumeMasks(BindMasks(buffers), stopped, context, checkpoint);
    return false;
  }

  SinglePass PrepareSinglePass() override {
    if (masks_ && masks_.is_dense()) {
      throw Invalid("masks: its size depends on the data, so only the form that waits can give it");
    }
    return DetectionPlan::PrepareSinglePass();
  }

  void Enlarge(const Report& report) override {
    DetectionPlan::Enlarge(report);
    if (masks_) masks_.Enlarge(report);
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    if (fault.kind >= static_cast<int>(MaskFault::kBoxCount)) return masks_.Explain(fault, quote);
    const auto element = [&] { return quote(tensors().scores, fault.position); };
    switch (static_cast<FaultKind>(fault.kind)) {
      case FaultKind::kNotProbability:
        return Invalid(
            "{}; expected a probability, from 0 to 1. Set logits if the scores need a sigmoid, and dequantise a "
            "quantised head. Otherwise check layout and num_classes{}",
            element(), Readings(tensors().scores.shape));
      case FaultKind::kNotLogits:
        return Invalid(
            "{}, and the image's other scores are probabilities too; expected logits. Set logits to false if "
            "the model applies its own {}",
            element(), head_.activation == Activation::kSoftmax ? "softmax" : "sigmoid");
      case FaultKind::kLabel:
        return Invalid(
            "{}; expected a class, a whole number from 0 to {}. A head with a score for each class has the layout "
            "YOLOV8, as Ultralytics exports YOLO26 and YOLOv10 unless nms=False",
            element(), head_.classes - 1);
      case FaultKind::kBoxUnits:
        return Invalid(
            "{}, {}", quote(tensors().boxes, fault.position),
            problem().box_units == BoxUnits::kPixels
                ? "and the image's boxes all look like fractions of the input; expected its pixels. Set "
                  "normalized if they run from 0 to 1"
                : "in a box that looks like pixels; expected fractions of the input. Set normalized to false "
                  "if the boxes are in its pixels");
      case FaultKind::kAnchor:
        return Invalid("{}; expected 0 to {}", quote(tensors().anchors, fault.position), head_.highest_anchor);
      default:
        return DetectionPlan::Explain(fault, quote);
    }
  }

 private:
  // Ends an error message with the usual readings of a head of this shape.
  [[nodiscard]] std::string Readings(const Shape& shape) const {
    const std::vector<std::string> readings = UsualReadings(shape, head_.classes, layout_.separate_boxes);
    return readings.empty() ? "" : fmt::format(". This shape fits {}", fmt::join(readings, "; or "));
  }

  void ReadScoring(ArgumentReader& reader) {
    head_.scoring = layout_.scoring;
    head_.activation = reader.Read(Fields().logits, layout_.logits) ? layout_.activation : Activation::kNone;
    head_.classes = reader.Read(Fields().num_classes);
    head_.first_class = layout_.first_class_channel();
    head_.multi_label = reader.Read(Fields().multi_label, layout_.multi_label);
    if (head_.multi_label && head_.scoring == Scoring::kChosenClass) {
      throw Invalid("multi_label: got true; expected false, since an end-to-end head has one class for each box");
    }
  }

  void SetValueRanges() {
    // Scans skip logits down to this far below the threshold. Lower ones, which are rare, take the slower path.
    constexpr float kSkippedLogits = 256;
    const float min_score = settings().filter().min_score;
    head_.valid = head_.has_logits() ? ValueRange{} : kProbabilities;
    head_.min_value = head_.has_logits() ? MinLogit(min_score) : min_score;
    head_.skipped =
        SkippedValues::Between(std::max(head_.valid.lowest, head_.min_value - kSkippedLogits), head_.min_value);
  }

  void ReadHead(ArgumentReader& reader, Tensors& tensors, Problem& problem) {
    Extras& extras = *tensors.extras;
    extras.first_column = layout_.FirstExtraChannel(head_.classes);
    head_.channels = extras.first_column + extras.count;

    const Shape& shape = tensors.scores.shape;
    if (shape.rank() != 2 && shape.rank() != 3)
      throw Invalid("head: got shape {}; expected 3 axes, or 2 for one image", shape);
    if (shape[-1] != head_.channels && shape[-2] != head_.channels) {
      throw Invalid(
          "head: got shape {}, whose last axes have sizes {} and {}; expected one to be {}, which is {}{} + "
          "extra_channels{}",
          shape, shape[-2], shape[-1], head_.channels, layout_.FirstExtraChannel(0),
          head_.scoring == Scoring::kChosenClass ? "" : " + num_classes", Readings(shape));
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

  // Chooses how the boxes are decoded.
  void ReadBoxCoding(ArgumentReader& reader, Tensors& tensors, Problem& problem) const {
    const bool on_grids = layout_.box_coding == BoxCoding::kGridOffsets;
    const bool normalized = reader.Read(Fields().normalized, layout_.normalized);
    if (problem.oriented && !TakesAngle(layout_)) {
      throw Invalid("oriented: got true; expected it only with the layouts {}",
                    fmt::join(LayoutNames(TakesAngle), ", "));
    }
    if (normalized && on_grids)
      throw Invalid("normalized: got true; expected false, since {} boxes are relative to grids", layout_.name);

    const PlacementFields& placement = Fields().placement;
    const bool has_input_size = reader.Has(placement.input_height) && reader.Has(placement.input_width);
    if (!has_input_size && (on_grids || (normalized && problem.oriented))) {
      throw Invalid("{}: this parameter is required with {}",
                    (reader.Has(placement.input_height) ? placement.input_width : placement.input_height).name,
                    on_grids ? "this layout" : "normalized oriented boxes");
    }
    // A layout that is in pixels by default goes back to them before suppression, so it gives the same answers.
    const bool to_pixels = normalized && !layout_.normalized && has_input_size;
    tensors.source.decoder.coding = to_pixels ? BoxCoding::kFractions : layout_.box_coding;
    tensors.source.format = problem.oriented ? BoxFormat::kCxcywhr : layout_.box_format;
    tensors.source.angle_column = head_.channels - 1;
    problem.normalized = normalized && !to_pixels;
    const bool has_boxes = !masks_.has_logits() || reader.Has(Fields().boxes);
    if (!on_grids && has_boxes) problem.box_units = normalized ? BoxUnits::kFractions : BoxUnits::kPixels;
  }

  void ReadBoxes(ArgumentReader& reader, Tensors& tensors, const Problem& problem) const {
    if (layout_.separate_boxes) {
      if (!masks_.has_logits()) reader.Require(Fields().boxes);
      tensors.boxes = reader.Read(Fields().boxes);
      CheckPerImage(tensors.boxes, {problem.images, head_.anchors, 4});
      tensors.source.boxes = {{}, static_cast<int>(Product({head_.anchors, 4})), 4, 0, 1};
    } else {
      if (masks_.has_logits()) {
        throw Invalid("mask_logits: got the layout {}; expected them only with {}", layout_.name,
                      fmt::join(LayoutNames(HasSeparateBoxes), ", "));
      }
      if (reader.Has(Fields().boxes))
        throw Invalid("boxes: this layout has its boxes in the head; expected them only with {}",
                      fmt::join(LayoutNames(HasSeparateBoxes), ", "));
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
    if (layout_.box_coding != BoxCoding::kGridOffsets) return;
    const BoxDecoder& grids = tensors().source.decoder;
    head_.highest_anchor = static_cast<int>(std::min<int64_t>(grids.GridAnchors() - 1, INT32_MAX));
    if (!tensors().anchors && tensors().scores.shape.elements() > 0 && head_.anchors != grids.GridAnchors()) {
      throw Invalid("head: got {} anchors; expected {} for an input of height {} and width {}", head_.anchors,
                    grids.GridAnchors(), grids.input_height, grids.input_width);
    }
  }

  [[nodiscard]] Head BindHead(const Buffers& buffers) const {
    Head head = head_;
    head.values = buffers[tensors().scores];
    return head;
  }

  [[nodiscard]] Masks BindMasks(const Buffers& buffers) const {
    return masks_.Bind(buffers, DetectionPlan::workspace_bytes(), row_capacity(), settings());
  }

  void BindOwn(const Buffers& buffers, Task& task) const override {
    Outputs& outputs = task.outputs;
    outputs.extras = buffers.output<float>(Fields().extras);
    outputs.keypoints = buffers.output<float>(Fields().keypoints);
    if (masks_) outputs = BindMasks(buffers).detected;
  }

  void SelectOnCpu(const Task& task, const Buffers& buffers, int* /*first_box*/,
                   const CpuContext& context) const override {
    DecodeOnCpu(task, BindHead(buffers), context);
  }

  void EnqueueSelection(const Task& task, const Buffers& buffers, int* /*first_box*/,
                        const CudaContext& context) const override {
    if constexpr (kCudaBuild) EnqueueDecode(task, BindHead(buffers), context);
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
  const int channels = layout.FirstExtraChannel(parameters.Read(Fields().num_classes)) +
                       ReadExtras(parameters, parameters.Read(Fields().oriented), 0).count;
  inputs.SetInput("head", {DType::kFp32, {1, 0, channels}});
  if (layout.separate_boxes) inputs.SetInput("boxes", {DType::kFp32, {1, 0, 4}});
  if (!parameters.Read(Fields().rescore)) return;
  static constexpr int32_t kSize[] = {1, 1};
  const bool channels_last = parameters.Read(Fields().masks.channels_last);
  inputs.SetInput("mask_logits", {DType::kFp32, channels_last ? Shape{1, 1, 0} : Shape{0, 1, 1}});
  inputs.SetInput("image_sizes", {DType::kInt32, {2}, kSize});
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
