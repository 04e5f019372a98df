// `instance_masks`: masks that come with their scores, as SAM's and Mask R-CNN's do.
#include <cmath>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/detection/masks/plan.h"

namespace aftermath::detection {
namespace {

enum class Denominator : uint8_t { kUnion, kSmaller };

struct InstanceMasksSchema : Schema {
  InputField mask_logits{this, "mask_logits", Accepts::kFloats, kRequired};
  InputField scores{this, "scores", Accepts::kFloats, kOptional};
  InputField labels{this, "labels", Accepts::kIntegers, kOptional};
  InputField boxes{this, "boxes", Accepts::kFloats, kOptional};
  InputField box_counts{this, "box_counts", Accepts::kIntegers, kOptional};
  PlacementFields placement{this, kRequired, Resize::kStretch};

  BoolField probabilities{this, "probabilities", false};
  FloatField score_threshold{this, "score_threshold", kOptional};
  FloatField min_stability{this, "min_stability", kOptional};
  FloatField iou_threshold{this, "iou_threshold", kOptional};
  ChoiceField<Denominator> overlap{this, "overlap", {"IOU", "IOS"}, Denominator::kUnion};
  ChoiceField<OverlapOf> overlap_of{this, "overlap_of", {"BOXES", "MASKS"}, OverlapOf::kBoxes};
  BoolField class_agnostic{this, "class_agnostic", false};

  OutputField counts{this, "counts"};
  OutputField kept_boxes{this, "boxes"};
  OutputField kept_scores{this, "scores"};
  OutputField classes{this, "classes"};
  OutputField indices{this, "indices"};
  OutputField areas{this, "areas"};
  OutputField stabilities{this, "stabilities"};
  MaskFields masks{this};
};

const InstanceMasksSchema& Fields() { return SchemaOf<InstanceMasksSchema>(); }

float ReadFraction(ArgumentReader& reader, const FloatField& field) {
  const float value = reader.Read(field, 0.0F);
  if (value < 0 || value > 1) throw Invalid("{}: got {}; expected 0 to 1", field.name, value);
  return value;
}

class InstanceMasksPlan final : public Plan {
 public:
  explicit InstanceMasksPlan(ArgumentReader& reader)
      : Plan(reader.target()),
        logits_(reader.Read(Fields().mask_logits)),
        scores_(reader.Read(Fields().scores)),
        labels_(reader.Read(Fields().labels)),
        boxes_(reader.Read(Fields().boxes)),
        box_counts_(reader.Read(Fields().box_counts)),
        masks_(reader, Fields().masks) {
    Masks request{};
    request.is_given = true;
    ReadShapes(reader, request);
    ReadRules(reader, request);

    // Boxes are in the image's pixels unless the request speaks of the model's input.
    const PlacementFields& placement = Fields().placement;
    request.given.maps_boxes = reader.Has(placement.image_rects) || reader.Has(placement.input_height) ||
                               reader.Has(placement.input_width) || reader.Read(placement.resize) != Resize::kStretch;
    const PlacementArguments::Needs needs{.images = images_,
                                          .default_resize = Resize::kStretch,
                                          .in_pixels = boxes_ && request.given.maps_boxes,
                                          .in_fractions = !boxes_};
    masks_.Configure(reader, request, logits_, PlacementArguments(reader, placement, needs), rows_);
  }

  [[nodiscard]] std::vector<Output> outputs() const override {
    std::vector<Output> outputs = {Fields().counts.Sized(DType::kInt32, {images_}),
                                   Fields().kept_boxes.Sized(DType::kFp32, {rows_, 4}, kRowCounter),
                                   Fields().kept_scores.Sized(DType::kFp32, {rows_}, kRowCounter),
                                   Fields().classes.Sized(DType::kInt32, {rows_}, kRowCounter),
                                   Fields().indices.Sized(DType::kInt32, {rows_}, kRowCounter),
                                   Fields().areas.Sized(DType::kInt32, {rows_}, kRowCounter)};
    if (tests_stability_) outputs.push_back(Fields().stabilities.Sized(DType::kFp32, {rows_}, kRowCounter));
    masks_.AddOutputs(outputs, rows_);
    return outputs;
  }

  [[nodiscard]] size_t workspace_bytes() const override {
    Carver carver;
    std::ignore = masks_.Carve(carver, rows_);
    return carver.bytes();
  }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    MakeMasksOnCpu(Bind(buffers), context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override {
    if constexpr (kCudaBuild) EnqueueMasks(Bind(buffers), round, context);
  }

  [[nodiscard]] bool Resume(const Report& stopped, const Buffers& buffers, const CudaContext& context,
                            const Checkpoint& checkpoint) const override {
    if constexpr (kCudaBuild) return ResumeMasks(Bind(buffers), stopped, context, checkpoint);
    return false;
  }

  void Enlarge(const Report& report) override { masks_.Enlarge(report); }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    switch (static_cast<MaskFault>(fault.kind)) {
      case MaskFault::kBoxCount:
        return Invalid("{}; expected 0 to {}, the number of masks", quote(box_counts_, fault.position), rows_);
      case MaskFault::kBoxCountSum:
        return WrongSum(fault.position);
      case MaskFault::kScore:
        return Invalid("{}; expected a number", quote(scores_, fault.position));
      case MaskFault::kLabel:
        return Invalid("{}; expected 0 to {}", quote(labels_, fault.position), highest_label_);
      case MaskFault::kBox:
        return Invalid("{0}; expected -{1} to {1}", quote(boxes_, fault.position), BatchPlacement::kMaxSize);
      default:
        return masks_.Explain(fault, quote);
    }
  }

 private:
  [[nodiscard]] Error WrongSum(int64_t sum) const {
    return Invalid("box_counts: got a sum of {}; expected {}, the number of masks", sum, rows_);
  }

  void ReadShapes(ArgumentReader& reader, Masks& request) {
    request.maps = masks_.ReadMaps(logits_, boxes_ ? MapKind::kOverBox : MapKind::kOverInput, "[K,h,w] or [K,C,h,w]");
    request.maps.probabilities = reader.Read(Fields().probabilities);
    const bool has_class_axis = logits_.shape.rank() == 4;
    const int64_t rows = has_class_axis ? logits_.shape[0] : request.maps.channels;
    if (rows > kMaxElements) throw Exhausted("mask_logits: {} masks are past the fixed limit of 2^30", rows);
    request.capacity = rows_ = static_cast<int>(rows);
    // With one channel the labels only name the classes.
    request.given.map_per_class = has_class_axis && request.maps.channels != 1;
    if (has_class_axis && !request.given.map_per_class) {
      request.maps.channel_stride = request.maps.height * request.maps.width;
    }
    if (request.given.map_per_class) {
      if (!labels_ || request.maps.channels == 0) {
        throw Invalid("mask_logits: got shape {}; expected [K,h,w], or [K,C,h,w] with labels that choose among the C",
                      logits_.shape);
      }
      highest_label_ = request.maps.channels - 1;
    }

    const auto check = [](const Input& input, const Shape& expected) {
      if (!input || input.shape == expected) return;
      throw Invalid("{}: got shape {}; expected {}, to match mask_logits", input.name, input.shape, expected);
    };
    check(scores_, {rows_});
    check(labels_, {rows_});
    check(boxes_, {rows_, 4});
    if (box_counts_) {
      if (box_counts_.shape.rank() != 1) throw Invalid("box_counts: got shape {}; expected [N]", box_counts_.shape);
      reader.CheckImages(box_counts_, box_counts_.shape[0]);
      images_ = static_cast<int>(box_counts_.shape[0]);
      if (images_ == 0 && rows_ > 0) throw WrongSum(0);
    }
    request.images = images_;
  }

  void ReadRules(ArgumentReader& reader, Masks& request) {
    MaskRules& rules = request.rules;
    const bool tests_scores = reader.Has(Fields().score_threshold);
    if (tests_scores && !scores_) throw Invalid("scores: this input is required with score_threshold");
    rules.filter.min_score = tests_scores ? MinScoreAbove(reader.Read(Fields().score_threshold)) : -INFINITY;
    rules.filter.background_class = -1;

    rules.tests_stability = tests_stability_ = reader.Has(Fields().min_stability);
    rules.min_stability = ReadFraction(reader, Fields().min_stability);
    if (rules.tests_stability && (boxes_ || request.maps.probabilities)) {
      throw Invalid("min_stability: got {} too; expected logits that cover the model's input",
                    boxes_ ? "boxes" : "probabilities");
    }

    rules.orders = reader.Has(Fields().iou_threshold);
    rules.iou_threshold = ReadFraction(reader, Fields().iou_threshold);
    rules.suppresses = rules.orders && rules.iou_threshold < 1;
    rules.over_smaller = reader.Read(Fields().overlap) == Denominator::kSmaller;
    rules.overlap_of = reader.Read(Fields().overlap_of);
    rules.class_agnostic = reader.Read(Fields().class_agnostic);
    if (!rules.orders && (rules.over_smaller || rules.overlap_of == OverlapOf::kMasks)) {
      throw Invalid("iou_threshold: this parameter is required with {}", rules.over_smaller ? "overlap" : "overlap_of");
    }
    rules.boxes_from_masks = true;
    rules.selects = tests_scores || rules.tests_stability || rules.orders;
  }

  [[nodiscard]] Masks Bind(const Buffers& buffers) const {
    Carver carver(buffers.workspace);
    Masks masks = masks_.Carve(carver, rows_);
    masks_.Bind(buffers, masks);
    masks.given.counts = buffers[box_counts_];
    masks.given.scores = buffers[scores_];
    masks.given.labels = buffers[labels_];
    masks.given.boxes = buffers[boxes_];
    masks.outputs.counts = buffers.output<int>(Fields().counts);
    masks.outputs.boxes = buffers.output<AxisBox>(Fields().kept_boxes);
    masks.outputs.scores = buffers.output<float>(Fields().kept_scores);
    masks.outputs.classes = buffers.output<int>(Fields().classes);
    masks.outputs.indices = buffers.output<int>(Fields().indices);
    masks.areas = buffers.output<int32_t>(Fields().areas);
    masks.stabilities = buffers.output<float>(Fields().stabilities);
    return masks;
  }

  Input logits_;
  Input scores_;
  Input labels_;
  Input boxes_;
  Input box_counts_;
  MaskPlan masks_;
  int images_ = 1;
  int rows_ = 0;
  int highest_label_ = INT32_MAX;
  bool tests_stability_ = false;
};

Arguments Sample() {
  static constexpr int32_t kSize[] = {64, 64};
  return Arguments()
      .SetInput("mask_logits", {DType::kFp32, {2, 16, 16}})
      .SetInput("image_sizes", {DType::kInt32, {1, 2}, kSize});
}

void FitSample(ArgumentReader& parameters, Arguments& inputs) {
  if (parameters.Has(Fields().score_threshold)) inputs.SetInput("scores", {DType::kFp32, {2}});
  if (parameters.Read(Fields().masks.channels_last)) inputs.SetInput("mask_logits", {DType::kFp32, {16, 16, 2}});
}

}  // namespace
}  // namespace aftermath::detection

namespace aftermath::instance_masks {

Operator Describe() {
  return {.name = "instance_masks",
          .read = ReadPlan<detection::InstanceMasksPlan>,
          .sample = detection::Sample,
          .fit_sample = detection::FitSample,
          .schema = &detection::Fields(),
          .exact = true};
}

}  // namespace aftermath::instance_masks
