// The plan for a raw head: one that is quantised, in several tensors, or has boxes that are still to be decoded.
#include <algorithm>
#include <cfloat>

#include "kernels/core/fail.h"
#include "kernels/detection/detect/raw_inputs.h"
#include "kernels/detection/heads/gates.h"
#include "kernels/detection/heads/raw/decode.h"
#include "kernels/detection/output/box_units.h"

namespace aftermath::detection {
namespace {

void Bind(const Buffers& buffers, Branch& branch) {
  for (Part& part : std::span(branch.parts, branch.count)) part.values.data = buffers.inputs[part.input];
}

class RawPlan final : public DetectPlan {
 public:
  RawPlan(ArgumentReader& reader, const HeadInputs& inputs)
      : DetectPlan(reader), inputs_(reader, layout(), inputs, ReadForm(reader)) {
    inputs_.Describe(scores_, boxes_);
    ReadRegression(reader);
    ReadTrimming(reader);
    if (layout().levels_are_classes && choices().classes != 1) {
      throw Invalid("num_classes: got {}; expected 1, since {} has only an objectness", choices().classes,
                    layout().name);
    }
    Problem problem;
    problem.images = inputs_.head().images;
    problem.boxes = inputs_.head().anchors;
    problem.classes = layout().levels_are_classes ? scores_.levels.count : choices().classes;
    ConfigureHead(reader, problem, DescribeTable(problem));
    SetScoring(reader);
    SetGates(scores_, settings().filter().min_score);
  }

  [[nodiscard]] size_t workspace_bytes() const override {
    Carver carver;
    std::ignore = Carve(carver);
    return DetectPlan::workspace_bytes() + carver.bytes();
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    if (fault.kind != static_cast<int>(FaultKind::kBox)) return DetectPlan::Explain(fault, quote);
    return Invalid("{}, the first value of a box that is not finite; expected finite boxes{} wherever a score passes",
                   QuoteScore(fault, quote), boxes_.anchors ? " and anchors" : "");
  }

 private:
  struct Scratch {
    float* table;
    float* class_buffers;
  };

  [[nodiscard]] int ReadBackground(ArgumentReader& reader) const {
    return reader.Read(DetectFields().background_class, layout().background_class);
  }

  [[nodiscard]] int ReadBins(ArgumentReader& reader) const {
    if (reader.Has(DetectFields().distance_bins) && layout().regression != Regression::kDistances) {
      throw Invalid("distance_bins: got it; expected none, since {} boxes are not distances", layout().name);
    }
    return reader.Read(DetectFields().distance_bins, layout().distance_bins);
  }

  [[nodiscard]] RawInputs::Form ReadForm(ArgumentReader& reader) const {
    return {choices().classes, choices().extras.count, ReadBins(reader), ReadBackground(reader),
            !masks().has_logits() || reader.Has(DetectFields().boxes.input)};
  }

  void ReadRegression(ArgumentReader& reader) {
    const DetectSchema& fields = DetectFields();
    boxes_.regression = layout().regression;
    boxes_.extras_coding = layout().extras_coding;
    boxes_.format = choices().box_format;
    boxes_.max_growth = layout().max_growth;
    boxes_.bins = ReadBins(reader);
    boxes_.needs_sigmoid = choices().activation != Activation::kNone;
    boxes_.y_first = reader.Read(fields.y_first, layout().y_first);

    std::vector<float> scales = reader.Read(fields.delta_scales);
    if (!scales.empty() && boxes_.regression != Regression::kDeltas && boxes_.regression != Regression::kDistances) {
      throw Invalid("delta_scales: got them; expected none, since {} boxes are not deltas or distances", layout().name);
    }
    if (scales.empty()) scales.assign(layout().delta_scales.begin(), layout().delta_scales.end());
    if (scales.size() != RawBoxes::kBoxValues || !std::ranges::all_of(scales, IsFinite)) {
      throw Invalid("delta_scales: got {} value(s); expected 4 finite ones, for x, y, width and height", scales.size());
    }
    boxes_.scales = {scales[0], scales[1], scales[2], scales[3]};
  }

  void ReadTrimming(ArgumentReader& reader) {
    const DetectSchema& fields = DetectFields();
    boxes_.level_top_k = reader.Read(fields.level_top_k, layout().level_top_k);
    boxes_.min_size = reader.Read(fields.min_box_size, choices().normalized ? 0 : layout().min_box_size);
    if (boxes_.min_size < 0) throw Invalid("min_box_size: got {}; expected 0 or more", boxes_.min_size);
    boxes_.in_fractions = choices().normalized;
    const PlacementFields& placement = fields.placement;
    const bool has_bounds = reader.Has(placement.image_sizes) || boxes_.in_fractions ||
                            (reader.Has(placement.input_height) && reader.Has(placement.input_width));
    boxes_.clips = reader.Read(fields.clip_first, layout().clip_first && has_bounds && reader.Read(fields.clip));
    if (boxes_.clips && !has_bounds) {
      throw Invalid("clip_first: got true; expected image_sizes, or input_height and input_width, to clip to");
    }
    if (boxes_.trims() && (choices().oriented || !boxes_.boxes)) {
      throw Invalid("{}: got it; expected it only with upright boxes", boxes_.clips ? "clip_first" : "min_box_size");
    }
  }

  // Later stages read the table of decoded rows as they would a plain head.
  [[nodiscard]] Tensors DescribeTable(const Problem& problem) {
    const int row = RoundUp(RawBoxes::kBoxValues + choices().extras.count, RawBoxes::kBoxValues);
    const Shape table{problem.images, problem.boxes, inputs_.box_classes(), row};
    table_size_ = table.elements();
    Tensors tensors;
    tensors.scores = {{DType::kFp32, {problem.images, problem.boxes, choices().classes}},
                      DetectFields().head.input.name};
    tensors.boxes = {{DType::kFp32, table}, inputs_.name_of_boxes()};
    tensors.source.boxes = {{},
                            static_cast<int>(Product({problem.boxes, inputs_.box_classes(), row})),
                            static_cast<int>(Product({inputs_.box_classes(), row})),
                            boxes_.per_class ? row : 0,
                            1};
    tensors.source.format = boxes_.trims() ? BoxFormat::kXyxy : boxes_.format;
    tensors.source.angle_column = RawBoxes::kBoxValues + choices().extras.count - 1;
    tensors.extras = choices().extras;
    tensors.extras->rows = tensors.source.boxes;
    tensors.extras->first_column = RawBoxes::kBoxValues;
    return tensors;
  }

  void SetScoring(ArgumentReader& reader) {
    scores_.scoring = layout().scoring;
    scores_.activation = choices().activation;
    scores_.multi_label = choices().multi_label;
    scores_.levels_are_classes = layout().levels_are_classes;
    scores_.labels = choices().classes;
    const bool softmax = scores_.activation == Activation::kSoftmax;
    scores_.valid = scores_.has_logits() ? ValueRange{-INFINITY, softmax ? FLT_MAX : INFINITY} : kProbabilities;
    // A background that shares an anchor's probability nearly always has most of it, so it is left out of the choice.
    const bool shares = softmax || layout().activation == Activation::kSoftmax;
    scores_.excluded = layout().no_object ? choices().classes : -1;
    if (shares && !layout().no_object) scores_.excluded = ReadBackground(reader);
    if (choices().classes == 1 && scores_.excluded == 0 && !reader.Has(DetectFields().background_class)) {
      throw Invalid("num_classes: got 1; expected it to count {}'s background too, or background_class -1",
                    layout().name);
    }
  }

  [[nodiscard]] Scratch Carve(Carver& carver) const {
    const int64_t threads = target().device == Device::kCpu
                                ? std::min<int64_t>(target().threads, int64_t{problem().images} * scores_.anchors)
                                : 0;
    return {carver.Take<float>(table_size_), carver.Take<float>(threads * ClassBufferSize(scores_))};
  }

  [[nodiscard]] Scratch ScratchIn(const Buffers& buffers) const {
    Carver carver(buffers.workspace + DetectPlan::workspace_bytes());
    return Carve(carver);
  }

  void BindOwn(const Buffers& buffers, Task& task) const override {
    DetectPlan::BindOwn(buffers, task);
    task.extras.rows.values = {ScratchIn(buffers).table, DType::kFp32};
    if (boxes_.boxes) task.source.boxes.values = task.extras.rows.values;
    // That check samples all the anchors, whose rows are not written. RawBoxes::checks_pixels takes its place.
    if (task.mapping.expected_units == BoxUnits::kPixels) task.mapping.expected_units = BoxUnits::kAny;
  }

  [[nodiscard]] RawScores BindScores(const Buffers& buffers) const {
    RawScores scores = scores_;
    for (Branch* branch : {&scores.classes, &scores.objectness}) detection::Bind(buffers, *branch);
    return scores;
  }

  [[nodiscard]] RawBoxes BindBoxes(const Buffers& buffers, const Scratch& scratch) const {
    RawBoxes boxes = boxes_;
    for (Branch* branch : {&boxes.boxes, &boxes.extras, &boxes.anchors}) detection::Bind(buffers, *branch);
    boxes.table = scratch.table;
    boxes.checks_pixels = settings().expected_units() == BoxUnits::kPixels;
    return boxes;
  }

  void SelectOnCpu(const Task& task, const Buffers& buffers, int* /*first_box*/,
                   const CpuContext& context) const override {
    const Scratch scratch = ScratchIn(buffers);
    DecodeOnCpu(task, BindScores(buffers), BindBoxes(buffers, scratch), scratch.class_buffers, context);
  }

  void EnqueueSelection(const Task& task, const Buffers& buffers, int* /*first_box*/,
                        const CudaContext& context) const override {
    if constexpr (kCudaBuild) EnqueueDecode(task, BindScores(buffers), BindBoxes(buffers, ScratchIn(buffers)), context);
  }

  [[nodiscard]] std::string Readings() const override { return inputs_.Readings(); }
  [[nodiscard]] int highest_anchor() const override { return scores_.highest_anchor; }
  [[nodiscard]] std::string QuoteScore(const Fault& fault, const QuoteElement& quote) const override {
    const Input& input = inputs()[fault.position >> Part::kPositionBits];
    return quote(input, static_cast<uint32_t>(fault.position)) + (IsQuantised(input.dtype) ? " before its scale" : "");
  }

  RawInputs inputs_;
  RawScores scores_{};
  RawBoxes boxes_{};
  int64_t table_size_ = 0;
};

}  // namespace

std::unique_ptr<Plan> PlanRawHead(ArgumentReader& reader, const HeadInputs& inputs) {
  return std::make_unique<RawPlan>(reader, inputs);
}

}  // namespace aftermath::detection
