// `detect`: a detector's raw output, as candidates for suppression.
#include <algorithm>

#include "kernels/core/registry.h"
#include "kernels/detection/detect/grids.h"
#include "kernels/detection/detect/plan.h"

namespace aftermath::detection {
namespace {

// BoxDecoder knows YOLOX's usual grids.
bool MayBePlain(const Layout& layout) {
  return layout.regression == Regression::kNone || layout.anchors == &kYoloxPoints;
}

bool HasRawField(const ArgumentReader& reader) {
  const DetectSchema& schema = DetectFields();
  const auto first = std::ranges::find(schema.fields(), &schema.objectness.input);
  const auto last = std::ranges::find(schema.fields(), &schema.last_raw_field);
  return std::any_of(first, last + 1, [&](const Field* field) { return reader.Has(*field); });
}

bool IsPlain(const std::vector<QuantisedInput>& tensors) {
  return tensors.empty() || (tensors.size() == 1 && IsFloat(tensors[0].dtype));
}

std::unique_ptr<Plan> ReadDetect(ArgumentReader& reader) {
  const Layout& layout = ReadLayout(reader);
  const HeadInputs inputs{ReadBranch(reader, DetectFields().head), ReadBranch(reader, DetectFields().boxes)};
  const bool is_plain = MayBePlain(layout) && IsPlain(inputs.head) && IsPlain(inputs.boxes) &&
                        (layout.separate_boxes || inputs.boxes.empty()) && !HasRawField(reader);
  return is_plain ? PlanPlainHead(reader, inputs) : PlanRawHead(reader, inputs);
}

Arguments Sample() {
  return Arguments()
      .SetInput("head", {DType::kFp32, {2, 6, 256}})
      .Set("layout", "YOLOV8")
      .Set("num_classes", int64_t{2});
}

// Sets an input without anchors, of the type and levels that the parameters describe.
void SetEmpty(ArgumentReader& parameters, const BranchFields& fields, int channels, Arguments& inputs) {
  const std::vector<int32_t> zero_points = parameters.Read(fields.zero_points);
  const size_t levels =
      std::min<size_t>(std::max(parameters.Read(fields.scales).size(), zero_points.size()), kMaxLevels);
  inputs.Unset(fields.input.name);
  for (size_t level = 0; level < std::max<size_t>(levels, 1); ++level) {
    const int zero_point =
        level < zero_points.size() ? zero_points[level] : parameters.Read(fields.quantisation.zero_point, 0);
    const DType bytes = zero_point < 0 ? DType::kInt8 : DType::kUint8;
    inputs.SetInput(levels == 0 ? fields.input.name : fields.input.level_names[level],
                    {HasQuantisation(parameters, fields) ? bytes : DType::kFp32, {1, 0, channels}});
  }
}

// A preset may leave the anchors, or the input's size, to each request.
void FitAnchors(ArgumentReader& parameters, const Layout& layout, Arguments& inputs) {
  const DetectSchema& fields = DetectFields();
  const bool has_own = layout.anchors != nullptr && layout.anchors != &kCentredAnchors;
  const bool are_sent = !has_own || parameters.Read(fields.normalized, false);
  if (are_sent && FindGridParameter(parameters) == nullptr) inputs.SetInput("anchors", {DType::kFp32, {0, 4}});
  for (const IntField* size : {&fields.placement.input_height, &fields.placement.input_width}) {
    if (!parameters.Has(*size)) inputs.Set(size->name, int64_t{1});
  }
}

void FitSample(ArgumentReader& parameters, Arguments& inputs) {
  const DetectSchema& fields = DetectFields();
  const Layout& layout = ReadLayout(parameters);
  const int box_channels = 4 * parameters.Read(fields.distance_bins, layout.distance_bins);
  const int classes = parameters.Read(fields.num_classes);
  SetEmpty(parameters, fields.head,
           (layout.separate_boxes ? 0 : box_channels) + (layout.has_objectness() ? 1 : 0) +
               layout.ScoreChannels(classes) + ReadExtras(parameters, layout, 0).count,
           inputs);
  if (layout.separate_boxes) SetEmpty(parameters, fields.boxes, box_channels, inputs);
  if (!MayBePlain(layout)) FitAnchors(parameters, layout, inputs);
  if (!parameters.Read(fields.rescore)) return;
  static constexpr int32_t kSize[] = {1, 1};
  const bool channels_last = parameters.Read(fields.masks.channels_last);
  const int zero_point = parameters.Read(fields.mask_logits_quantisation.zero_point, 0);
  const DType bytes = zero_point < 0 ? DType::kInt8 : DType::kUint8;
  inputs.SetInput("mask_logits", {parameters.Has(fields.mask_logits_quantisation.scale) ? bytes : DType::kFp32,
                                  channels_last ? Shape{1, 1, 0} : Shape{0, 1, 1}});
  inputs.SetInput("image_sizes", {DType::kInt32, {2}, kSize});
}

}  // namespace
}  // namespace aftermath::detection

namespace aftermath::detect {

Operator Describe() {
  return {.name = "detect",
          .read = detection::ReadDetect,
          .sample = detection::Sample,
          .fit_sample = detection::FitSample,
          .schema = &detection::DetectFields(),
          .exact = true};
}

}  // namespace aftermath::detect
