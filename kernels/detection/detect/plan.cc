#include "kernels/detection/detect/plan.h"

#include <fmt/ranges.h>

#include "kernels/core/fail.h"

namespace aftermath::detection {
namespace {

bool HasOwnBoxes(const Layout& layout) { return layout.regression == Regression::kNone; }
bool TakesAngle(const Layout& layout) {
  const bool turns_distances =
      layout.extras_coding == ExtrasCoding::kYolov8 || layout.extras_coding == ExtrasCoding::kYolo26;
  return turns_distances || (HasOwnBoxes(layout) && !layout.normalized);
}
bool TakesMaskLogits(const Layout& layout) { return layout.separate_boxes && HasOwnBoxes(layout); }
bool TakesSoftmax(const Layout& layout) { return layout.scoring == Scoring::kPerClass && !layout.levels_are_classes; }

Error OnlyWith(std::string_view field, std::string_view got, bool (*holds)(const Layout&)) {
  return Invalid("{}: got {}; expected it only with the layouts {}", field, got, fmt::join(LayoutNames(holds), ", "));
}

}  // namespace

const Layout& ReadLayout(ArgumentReader& reader) { return kLayouts.at(reader.Read(DetectFields().layout)); }

Extras ReadExtras(ArgumentReader& reader, const Layout& layout, int mask_channels) {
  const DetectSchema& fields = DetectFields();
  const bool has_landmarks = layout.num_keypoints > 0;
  const int usual_keypoints = has_landmarks && reader.Has(fields.extra_values.input) ? layout.num_keypoints : 0;
  Extras extras{};
  extras.keypoint_dims = reader.Read(fields.keypoint_dims, has_landmarks ? 2 : 3);
  extras.keypoint_values = reader.Read(fields.num_keypoints, usual_keypoints) * extras.keypoint_dims;
  const int needed = extras.keypoint_values + (reader.Read(fields.oriented) ? 1 : 0);
  extras.count = reader.Read(fields.extra_channels, std::max(needed, mask_channels));
  if (extras.count < needed) {
    throw Invalid("extra_channels: got {}; expected at least {} for the keypoints and angle", extras.count, needed);
  }
  return extras;
}

DetectPlan::DetectPlan(ArgumentReader& reader)
    : DetectionPlan(reader.target(), DetectFields()), layout_(ReadLayout(reader)), masks_(reader) {
  choices_.oriented = reader.Read(DetectFields().oriented);
  choices_.extras = ReadExtras(reader, layout_, masks_.coefficients());
  ReadScoring(reader);
  ReadBoxFormat(reader);
  if (masks_.has_logits() && !TakesMaskLogits(layout_)) {
    throw Invalid("mask_logits: got the layout {}; expected them only with {}", layout_.name,
                  fmt::join(LayoutNames(TakesMaskLogits), ", "));
  }
  if (layout_.separate_boxes && !masks_.has_logits()) reader.Require(DetectFields().boxes.input);
}

void DetectPlan::ReadScoring(ArgumentReader& reader) {
  const DetectSchema& fields = DetectFields();
  const bool softmax = reader.Read(fields.softmax, layout_.activation == Activation::kSoftmax);
  if (softmax && !TakesSoftmax(layout_)) throw OnlyWith("softmax", "true", TakesSoftmax);
  const bool logits = reader.Read(fields.logits, layout_.logits || (softmax && reader.Has(fields.softmax)));
  if (logits) choices_.activation = softmax ? Activation::kSoftmax : Activation::kSigmoid;
  choices_.classes = reader.Read(fields.num_classes);
  choices_.multi_label = reader.Read(fields.multi_label, layout_.multi_label);
  if (choices_.multi_label && layout_.scoring == Scoring::kChosenClass) {
    throw Invalid("multi_label: got true; expected false, since an end-to-end head has one class for each box");
  }
}

void DetectPlan::ReadBoxFormat(ArgumentReader& reader) {
  const DetectSchema& fields = DetectFields();
  choices_.normalized = reader.Read(fields.normalized, layout_.normalized);
  if (choices_.oriented && !TakesAngle(layout_)) throw OnlyWith("oriented", "true", TakesAngle);
  if (reader.Has(fields.box_format) && !HasOwnBoxes(layout_)) throw OnlyWith("box_format", "it", HasOwnBoxes);
  if (layout_.anchors != nullptr && choices_.normalized && !reader.Has(fields.anchors)) {
    throw Invalid("normalized: got true; expected false, since {} boxes are relative to grids", layout_.name);
  }
  const BoxFormat upright = layout_.regression == Regression::kDistances ? BoxFormat::kXyxy : layout_.box_format;
  choices_.box_format = reader.Read(fields.box_format, choices_.oriented ? BoxFormat::kCxcywhr : upright);
  if (choices_.oriented != (choices_.box_format == BoxFormat::kCxcywhr)) {
    throw Invalid("box_format: got {}; expected CXCYWHR exactly if oriented is set",
                  fields.box_format.choices[static_cast<size_t>(choices_.box_format)]);
  }
}

void DetectPlan::CheckPerImage(const Input& input, const Shape& batched) {
  if (!input || input.shape == batched || (batched[0] == 1 && input.shape == Shape(batched.sizes().subspan(1)))) return;
  throw Invalid("{}: got shape {}; expected {}, to match the head", input.name, input.shape, batched);
}

void DetectPlan::ConfigureHead(ArgumentReader& reader, Problem problem, Tensors tensors) {
  const DetectSchema& fields = DetectFields();
  reader.CheckImages(tensors.scores, problem.images);
  problem.oriented = choices_.oriented;
  problem.has_masks = static_cast<bool>(masks_);
  problem.probabilities = true;
  problem.candidates_per_box = choices_.multi_label ? choices_.classes : 1;

  const PlacementFields& placement = fields.placement;
  const bool has_input_size = reader.Has(placement.input_height) && reader.Has(placement.input_width);
  const bool on_grids = tensors.source.decoder.coding == BoxCoding::kGridOffsets;
  if (!has_input_size && (on_grids || (choices_.normalized && problem.oriented))) {
    throw Invalid("{}: this parameter is required with {}",
                  (reader.Has(placement.input_height) ? placement.input_width : placement.input_height).name,
                  on_grids ? "this layout" : "normalized oriented boxes");
  }
  // A layout that is in pixels by default goes back to them before suppression, so it gives the same answers.
  const bool to_pixels = choices_.normalized && !layout_.normalized && has_input_size;
  if (to_pixels) tensors.source.decoder.coding = BoxCoding::kFractions;
  problem.normalized = choices_.normalized && !to_pixels;
  const bool has_units =
      HasOwnBoxes(layout_) ? !masks_.has_logits() || reader.Has(fields.boxes.input) : reader.Has(fields.anchors);
  if (has_units) problem.box_units = choices_.normalized ? BoxUnits::kFractions : BoxUnits::kPixels;

  tensors.anchors = reader.Read(fields.anchor_indices);
  CheckPerImage(tensors.anchors, {problem.images, problem.boxes});
  problem.keep_classes = reader.ReadWithin(fields.keep_classes, {0, problem.classes - 1});
  if (reader.Has(fields.keep_classes) && problem.keep_classes.empty()) {
    throw Invalid("keep_classes: got an empty list; expected at least one class, or leave it out to keep them all");
  }
  Configure(reader, problem, {layout_.score_threshold, layout_.iou_threshold, layout_.resize, layout_.overlap},
            tensors);
  if (tensors.anchors && settings().global_indices()) {
    throw Invalid(
        "global_indices: got anchor_indices too, so an image's number of anchors is unknown; expected one of them");
  }
  if (masks_) masks_.Configure(reader, problem, *tensors.extras, settings());
}

std::vector<Output> DetectPlan::outputs() const {
  std::vector<Output> outputs = DetectionPlan::outputs();
  const Extras& extras = choices_.extras;
  outputs.push_back(DetectFields().extras.Sized(DType::kFp32, {row_capacity(), extras.count}, kRowCounter));
  if (extras.keypoint_values > 0) {
    const Shape shape{row_capacity(), extras.keypoint_values / extras.keypoint_dims, extras.keypoint_dims};
    outputs.push_back(DetectFields().keypoints.Sized(DType::kFp32, shape, kRowCounter));
  }
  if (masks_) masks_.AddOutputs(outputs, row_capacity());
  return outputs;
}

size_t DetectPlan::workspace_bytes() const {
  return DetectionPlan::workspace_bytes() + (masks_ ? masks_.workspace_bytes(row_capacity()) : 0);
}

Masks DetectPlan::BindMasks(const Buffers& buffers) const {
  return masks_.Bind(buffers, DetectionPlan::workspace_bytes(), row_capacity(), settings());
}

void DetectPlan::BindOwn(const Buffers& buffers, Task& task) const {
  task.outputs.extras = buffers.output<float>(DetectFields().extras);
  task.outputs.keypoints = buffers.output<float>(DetectFields().keypoints);
  if (masks_) task.outputs = BindMasks(buffers).detected;
}

void DetectPlan::RunOnCpu(const Buffers& buffers, const CpuContext& context) const {
  DetectionPlan::RunOnCpu(buffers, context);
  if (masks_) masks_.RunOnCpu(buffers, BindMasks(buffers), context);
}

void DetectPlan::Enqueue(const Buffers& buffers, const CudaContext& context, int round) const {
  if (!masks_) return DetectionPlan::Enqueue(buffers, context, round);
  const Masks masks = BindMasks(buffers);
  if (round == 0) masks_.EnqueueMaps(buffers, masks, context);
  DetectionPlan::Enqueue(buffers, context, round);
  if constexpr (kCudaBuild) EnqueueMasks(masks, round, context);
}

bool DetectPlan::Resume(const Report& stopped, const Buffers& buffers, const CudaContext& context,
                        const Checkpoint& checkpoint) const {
  if constexpr (kCudaBuild) return masks_ && ResumeMasks(BindMasks(buffers), stopped, context, checkpoint);
  return false;
}

SinglePass DetectPlan::PrepareSinglePass() {
  if (masks_ && masks_.is_dense()) {
    throw Invalid("masks: its size depends on the data, so only the form that waits can give it");
  }
  return DetectionPlan::PrepareSinglePass();
}

void DetectPlan::Enlarge(const Report& report) {
  DetectionPlan::Enlarge(report);
  if (masks_) masks_.Enlarge(report);
}

Error DetectPlan::Explain(const Fault& fault, const QuoteElement& quote) const {
  if (fault.kind >= static_cast<int>(MaskFault::kBoxCount)) return masks_.Explain(fault, quote);
  switch (static_cast<FaultKind>(fault.kind)) {
    case FaultKind::kScore:
      return Invalid("{}; expected a value that gives a score", QuoteScore(fault, quote));
    case FaultKind::kNotProbability:
      return Invalid(
          "{}; expected a probability, from 0 to 1. Set logits if the scores need a sigmoid, and send a quantised "
          "head as bytes, with head_scale. Otherwise check layout and num_classes{}",
          QuoteScore(fault, quote), Readings());
    case FaultKind::kNotLogits:
      return Invalid(
          "{}, and the image's other scores are probabilities too; expected logits. Set logits to false if "
          "the model applies its own {}",
          QuoteScore(fault, quote), choices_.activation == Activation::kSoftmax ? "softmax" : "sigmoid");
    case FaultKind::kLabel:
      return Invalid(
          "{}; expected a class, a whole number from 0 to {}. A head with a score for each class has the layout "
          "YOLOV8, as Ultralytics exports YOLO26 and YOLOv10 unless nms=False",
          QuoteScore(fault, quote), choices_.classes - 1);
    case FaultKind::kBoxUnits:
      // The boxes that are checked in a raw head have no place in any input.
      return Invalid("{}, {}",
                     tensors().boxes ? quote(tensors().boxes, fault.position)
                                     : fmt::format("{}: got a candidate", tensors().boxes.name),
                     problem().box_units == BoxUnits::kPixels
                         ? "and the image's boxes all look like fractions of the input; expected its pixels. Set "
                           "normalized if they run from 0 to 1"
                         : "in a box that looks like pixels; expected fractions of the input. Set normalized to false "
                           "if the boxes are in its pixels");
    case FaultKind::kAnchor:
      return Invalid("{}; expected 0 to {}", quote(tensors().anchors, fault.position), highest_anchor());
    default:
      return DetectionPlan::Explain(fault, quote);
  }
}

}  // namespace aftermath::detection
