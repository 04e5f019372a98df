#include "kernels/detection/detect/raw_inputs.h"

#include <algorithm>

#include "kernels/core/fail.h"

namespace aftermath::detection {
namespace {

constexpr int kBoxValues = RawBoxes::kBoxValues;

std::string NoRemedy(int64_t /*found*/) { return ""; }

// [...,A,C,4] as [...,A,C*4], if the tensor has a box for each of some classes.
Shape WithClassesMerged(const Shape& shape, const PlacedInput& head, int classes) {
  const bool has_class_axis = shape.rank() == 4 || (shape.rank() == 3 && head.images == 1);
  if (!has_class_axis || shape[-1] != kBoxValues || shape[-3] != head.anchors) return shape;
  if (shape[-2] != classes && shape[-2] != classes - 1) return shape;
  Shape merged(shape.sizes().first(shape.rank() - 1));
  merged[-1] *= kBoxValues;
  return merged;
}

}  // namespace

RawInputs::RawInputs(ArgumentReader& reader, const Layout& layout, const HeadInputs& inputs, const Form& form)
    : layout_(layout), form_(form), extras_first_(reader.Read(DetectFields().extras_first)) {
  const DetectSchema& fields = DetectFields();
  std::vector<QuantisedInput> objectness = ReadBranch(reader, fields.objectness);
  std::vector<QuantisedInput> extras = ReadBranch(reader, fields.extra_values);
  if (!objectness.empty() && !layout.has_objectness()) {
    throw Invalid("objectness: got it; expected none, since {} scores have no such factor", layout.name);
  }
  if (!extras.empty() && form.extra_channels == 0) {
    throw Invalid(
        "extras: got it with no extra channels; expected num_keypoints, oriented, prototypes or extra_channels");
  }
  ReadAnchors(reader);

  const bool is_partial = reader.Has(fields.anchor_indices);
  const ShapeReader shapes(grids_, origin_, {!layout.channels_first, reader.Read(fields.masks.channels_last)},
                           is_partial);
  PlaceHead(shapes, inputs, !objectness.empty(), !extras.empty());
  PlaceBoxes(shapes, inputs.boxes);
  objectness_ = shapes.Place(std::move(objectness), {1, "the objectness", NoRemedy});
  extras_ = shapes.Place(std::move(extras), {form.extra_channels, "extra_channels", [](int64_t found) {
                                               return fmt::format(". It fits extra_channels {}", found);
                                             }});
  for (const PlacedInput* input : {&boxes_, &objectness_, &extras_}) CheckMatches(*input, head_);
  if (anchors_) MatchAnchors(is_partial);
}

void RawInputs::ReadAnchors(ArgumentReader& reader) {
  const DetectSchema& fields = DetectFields();
  const Field* grid_parameter = FindGridParameter(reader);
  const bool are_sent = reader.Has(fields.anchors);
  if (layout_.regression == Regression::kNone) {
    if (!are_sent && grid_parameter == nullptr) return;
    throw Invalid("{}: got it, but {} boxes are already decoded; expected a layout such as YOLOV8_RAW or ANCHORS",
                  are_sent ? fields.anchors.name : grid_parameter->name, layout_.name);
  }
  if (!are_sent && layout_.anchors != nullptr) {
    grids_ = ReadGrids(reader, *layout_.anchors, origin_);
    return;
  }
  reader.Require(fields.anchors);
  if (!layout_.separate_boxes) throw Invalid("anchors: got them; expected none, since {} makes its own", layout_.name);
  if (grid_parameter != nullptr) throw Invalid("{}: got anchors too; expected one of them", grid_parameter->name);
  std::vector<QuantisedInput> tensors;
  for (const Input& tensor : reader.Read(fields.anchors)) {
    if (tensor.shape.rank() < 2 || tensor.shape.rank() > 3 || tensor.shape[-1] != kBoxValues) {
      throw Invalid("{}: got shape {}; expected [A,4] or [N,A,4]", tensor.name, tensor.shape);
    }
    tensors.push_back({tensor, {}});
  }
  anchors_are_shared_ = tensors[0].shape.rank() == 2;
  anchors_ = ShapeReader(grids_, origin_, {true, true}, reader.Has(fields.anchor_indices) && !anchors_are_shared_)
                 .Place(std::move(tensors), {kBoxValues, "the corners", NoRemedy});
}

void RawInputs::PlaceHead(const ShapeReader& shapes, const HeadInputs& inputs, bool has_objectness, bool has_extras) {
  if (inputs.head.size() > 1 && layout_.regression == Regression::kNone) {
    std::string list;
    for (const Input& level : inputs.head) list += fmt::format("{}{}", list.empty() ? "" : ", ", level.shape);
    throw Invalid("head: got a list of {}; expected one tensor for the layout {}, such as a model's first output{}",
                  list, layout_.name, ReadingsOf(inputs.head));
  }
  if (inputs.head[0].shape.rank() > 3 && layout_.regression == Regression::kNone) {
    throw Invalid("head: got shape {}; expected 3 axes, or 2 for one image{}", inputs.head[0].shape,
                  ReadingsOf(inputs.head));
  }
  box_channels_ = form_.has_boxes && inputs.boxes.empty() ? kBoxValues * form_.distance_bins : 0;
  objectness_channels_ = layout_.has_objectness() && !has_objectness ? 1 : 0;
  extra_channels_ = has_extras ? 0 : form_.extra_channels;
  const int fixed = box_channels_ + objectness_channels_ + layout_.ScoreChannels(0);
  const bool has_classes = layout_.scoring != Scoring::kChosenClass;
  const std::string meaning =
      fmt::format("{}{}{}", fixed > 0 ? fmt::format("{}{}", fixed, has_classes ? " + " : "") : "",
                  has_classes ? "num_classes" : "", has_extras ? "" : " + extra_channels");
  const auto remedy = [&](int64_t found) {
    const std::string others = ReadingsOf(inputs.head);
    const int64_t classes = found - fixed - extra_channels_;
    return !others.empty() || !has_classes || classes < 1 ? others : fmt::format(". It fits num_classes {}", classes);
  };
  head_ = shapes.Place(
      inputs.head,
      {box_channels_ + objectness_channels_ + layout_.ScoreChannels(form_.classes) + extra_channels_, meaning, remedy});
}

void RawInputs::PlaceBoxes(const ShapeReader& shapes, std::vector<QuantisedInput> boxes) {
  if (layout_.regression == Regression::kDeltas && boxes.size() == 1 && head_.is_flat()) {
    Shape& shape = boxes[0].shape;
    shape = WithClassesMerged(shape, head_, form_.classes);
    // Detectron2 has the background last, and no box for it.
    const int fewest = form_.classes - (form_.background_class == form_.classes - 1 ? 1 : 0);
    const bool is_per_class = shape.rank() >= 2 && shape[-2] == head_.anchors && shape[-1] % kBoxValues == 0 &&
                              shape[-1] / kBoxValues >= std::max(fewest, 2) && shape[-1] / kBoxValues <= form_.classes;
    if (is_per_class) box_classes_ = static_cast<int>(shape[-1] / kBoxValues);
  }
  const bool has_distances = layout_.regression == Regression::kDistances;
  const auto remedy = [&](int64_t found) {
    return has_distances && found % kBoxValues == 0 ? fmt::format(". It fits distance_bins {}", found / kBoxValues)
                                                    : "";
  };
  boxes_ = shapes.Place(std::move(boxes), {kBoxValues * form_.distance_bins * box_classes_,
                                           has_distances ? "4 * distance_bins" : "a box", remedy});
}

void RawInputs::MatchAnchors(bool is_partial) {
  if (anchors_.images == 1) {
    anchors_.images = head_.images;
    for (Part& part : anchors_.branch.parts) part.image_stride = 0;
  }
  if (is_partial && anchors_are_shared_ && anchors_.anchors > 0) return;
  CheckMatches(anchors_, head_);
}

std::string_view RawInputs::name_of_boxes() const {
  if (anchors_) return anchors_.name();
  return (boxes_ ? boxes_ : head_).name();
}

Levels RawInputs::FindLevels() const {
  if (grids_) return grids_.levels;
  const PlacedInput* finest = &head_;
  for (const PlacedInput* input : {&boxes_, &objectness_, &extras_, &anchors_}) {
    if (finest->branch.count == 1 && *input) finest = input;
  }
  return finest->levels();
}

void RawInputs::Describe(RawScores& scores, RawBoxes& boxes) const {
  const int after_objectness = box_channels_ + objectness_channels_;
  scores.channels = layout_.scoring == Scoring::kChosenClass ? 1 : layout_.ScoreChannels(form_.classes);
  scores.anchors = head_.anchors;
  scores.classes = head_.From(after_objectness + (extras_first_ ? extra_channels_ : 0));
  scores.objectness = objectness_channels_ > 0 ? head_.From(box_channels_) : objectness_.branch;
  boxes.boxes = box_channels_ > 0 ? head_.branch : boxes_.branch;
  boxes.extras = extra_channels_ > 0
                     ? head_.From(after_objectness + (extras_first_ ? 0 : layout_.ScoreChannels(form_.classes)))
                     : extras_.branch;
  boxes.anchors = anchors_.branch;
  boxes.anchors_are_shared = anchors_are_shared_;
  boxes.per_class = box_classes_ > 1;
  boxes.grids = grids_;
  boxes.levels = scores.levels = FindLevels();
  const int highest_sent = anchors_are_shared_ ? anchors_.anchors - 1 : INT32_MAX;
  boxes.highest_anchor = scores.highest_anchor = grids_ ? grids_.anchors() - 1 : highest_sent;
}

std::string RawInputs::ReadingsOf(const std::vector<QuantisedInput>& head) const {
  if (box_channels_ == 0 && layout_.regression != Regression::kNone) return "";
  return UsualReadings(head[0].shape, head.size() > 1, form_.classes, layout_.separate_boxes);
}

}  // namespace aftermath::detection
