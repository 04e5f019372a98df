// `nms`: boxes and scores in any of the frameworks' shapes, as candidates for suppression.
#include <algorithm>
#include <vector>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/detection/nms/scores.h"
#include "kernels/detection/plan/plan.h"
#include "kernels/detection/selection/appender.h"

namespace aftermath::detection {
namespace {

struct NmsSchema : DetectionSchema {
  NmsSchema() : DetectionSchema(DefaultsAre::kFixed, /*default_max_detections=*/-1) {}

  InputField boxes{this, "boxes", Accepts::kFloats, kRequired};
  InputField scores{this, "scores", Accepts::kFloats, kRequired};
  InputField labels{this, "labels", Accepts::kIntegers, kOptional};
  InputField box_counts{this, "box_counts", Accepts::kIntegers, kOptional};
  ChoiceField<BoxFormat> box_format{this, "box_format", {"XYXY", "XYWH", "CXCYWH", "CXCYWHR"}, BoxFormat::kXyxy};
  BoolField classes_last{this, "classes_last", false};
};

const NmsSchema& Fields() { return SchemaOf<NmsSchema>(); }

class NmsPlan final : public DetectionPlan {
 public:
  explicit NmsPlan(ArgumentReader& reader) : DetectionPlan(reader.target(), Fields()) {
    Tensors tensors;
    tensors.boxes = reader.Read(Fields().boxes);
    tensors.scores = reader.Read(Fields().scores);
    tensors.labels = reader.Read(Fields().labels);
    box_counts_ = reader.Read(Fields().box_counts);
    classes_last_ = reader.Read(Fields().classes_last);
    tensors.source.format = reader.Read(Fields().box_format);

    const Problem problem = ReadShapes(tensors);
    reader.CheckImages(box_counts_ ? box_counts_ : tensors.boxes, problem.images);
    Configure(reader, problem, {}, tensors);
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    const int thresholds = settings().filter().class_min_scores.size;
    switch (static_cast<FaultKind>(fault.kind)) {
      case FaultKind::kBoxCount:
        return Invalid("{}; expected 0 to {}, the number of boxes", quote(box_counts_, fault.position),
                       problem().boxes);
      case FaultKind::kBoxCountSum:
        return WrongSum(fault.position, problem().boxes);
      case FaultKind::kLabel:
        return Invalid("{}; expected 0 to {}{}", quote(tensors().labels, fault.position),
                       thresholds > 0 ? thresholds - 1 : INT32_MAX, thresholds > 0 ? ", as class_thresholds has" : "");
      default:
        return DetectionPlan::Explain(fault, quote);
    }
  }

 private:
  static Error WrongSum(int64_t sum, int64_t boxes) {
    return Invalid("box_counts: got a sum of {}; expected {}, the number of boxes", sum, boxes);
  }

  // Also sets the boxes' strides.
  Problem ReadShapes(Tensors& tensors) const {
    const Shape& boxes = tensors.boxes.shape;
    const int width = tensors.source.oriented() ? 5 : 4;
    const bool batched = !box_counts_ && boxes.rank() > 2;
    const int box_axis = batched ? 1 : 0;
    const bool box_per_class = boxes.rank() == box_axis + 3;
    if ((!box_per_class && boxes.rank() != box_axis + 2) || boxes[-1] != width) {
      if (box_counts_)
        throw Invalid("boxes: got shape {0}; expected [M,{1}] or [M,C,{1}] with box_counts", boxes, width);
      throw Invalid("boxes: got shape {0}; expected [M,{1}], [N,M,{1}] or [N,M,C,{1}]", boxes, width);
    }

    Problem problem;
    problem.images = static_cast<int>(batched ? boxes[0] : 1);
    problem.boxes = static_cast<int>(boxes[box_axis]);
    problem.candidates_per_box = problem.classes = ReadClasses(tensors, box_axis, box_per_class);
    problem.labelled = static_cast<bool>(tensors.labels);
    problem.oriented = tensors.source.oriented();
    if (box_counts_) {
      if (box_counts_.shape.rank() != 1) throw Invalid("box_counts: got shape {}; expected [N]", box_counts_.shape);
      problem.ragged = true;
      problem.images = static_cast<int>(box_counts_.shape[0]);
      if (problem.images == 0 && problem.boxes > 0) throw WrongSum(0, problem.boxes);
    }

    const int64_t box_stride = int64_t{width} * (box_per_class ? problem.classes : 1);
    tensors.source.boxes = {{},
                            static_cast<int>(Product({box_stride, problem.boxes})),
                            static_cast<int>(box_stride),
                            box_per_class ? width : 0,
                            1};
    tensors.source.angle_column = 4;
    return problem;
  }

  // Checks the scores and labels against the boxes.
  [[nodiscard]] int ReadClasses(const Tensors& tensors, int box_axis, bool box_per_class) const {
    const Shape& boxes = tensors.boxes.shape;
    const Shape& scores = tensors.scores.shape;
    const Shape one_each(boxes.sizes().first(box_axis + 1));
    const bool per_class = box_per_class || classes_last_ || scores.rank() != one_each.rank();

    int64_t classes = 1;
    std::vector<int64_t> expected(one_each.sizes().begin(), one_each.sizes().end());
    if (per_class) {
      if (scores.rank() == one_each.rank() + 1) classes = scores[classes_last_ ? -1 : -2];
      if (box_per_class) classes = boxes[-2];
      expected.insert(expected.begin() + box_axis + (classes_last_ ? 1 : 0), classes);
    }
    if (scores != Shape(expected)) {
      throw Invalid("scores: got shape {}; expected {} for boxes of shape {}{}", scores, Shape(expected), boxes,
                    per_class && !classes_last_ ? " (if the class axis comes last, set classes_last)" : "");
    }
    if (tensors.labels && per_class) throw Invalid("labels: got per-class scores too; expected one score for each box");
    if (tensors.labels && tensors.labels.shape != scores) {
      throw Invalid("labels: got shape {}; expected {}, that of scores", tensors.labels.shape, scores);
    }
    return static_cast<int>(classes);
  }

  [[nodiscard]] Scores BindScores(const Buffers& buffers) const {
    const Input& scores = tensors().scores;
    return {buffers[scores], static_cast<int>(scores.shape.elements()), problem().classes, classes_last_,
            settings().filter().min_score};
  }

  void SelectOnCpu(const Task& task, const Buffers& buffers, int* first_box, const CpuContext& context) const override {
    if (box_counts_) {
      const BoxCounts counts{buffers[box_counts_], first_box};
      int64_t sum = 0;
      for (int image = 0; image < task.images; sum += counts.Count(task, image++)) counts.SetFirstBox(task, image, sum);
      counts.SetFirstBox(task, task.images, sum);
    }
    const bool in_rows = !classes_last_ && !box_counts_ && !tensors().labels;
    ScanOnCpu(task, BindScores(buffers), in_rows, context);
  }

  void EnqueueSelection(const Task& task, const Buffers& buffers, int* first_box,
                        const CudaContext& context) const override {
    if constexpr (kCudaBuild) EnqueueCandidates(task, BindScores(buffers), {buffers[box_counts_], first_box}, context);
  }

  Input box_counts_;
  bool classes_last_;
};

Arguments Sample() {
  return Arguments()
      .SetInput("boxes", {DType::kFp32, {2, 256, 4}})
      .SetInput("scores", {DType::kFp32, {2, 2, 256}})
      .Set("iou_threshold", 0.5);
}

void FitSample(ArgumentReader& parameters, Arguments& inputs) {
  const int64_t thresholds = std::ssize(parameters.Read(Fields().class_thresholds));
  const int64_t classes = thresholds > 0 ? thresholds : std::max(parameters.Read(Fields().background_class), 0) + 1L;
  inputs.SetInput("boxes", {DType::kFp32, {1, 0, parameters.Read(Fields().box_format) == BoxFormat::kCxcywhr ? 5 : 4}});
  inputs.SetInput("scores",
                  {DType::kFp32, parameters.Read(Fields().classes_last) ? Shape{1, 0, classes} : Shape{1, classes, 0}});
}

}  // namespace
}  // namespace aftermath::detection

namespace aftermath::nms {

Operator Describe() {
  return {.name = "nms",
          .read = ReadPlan<detection::NmsPlan>,
          .sample = detection::Sample,
          .fit_sample = detection::FitSample,
          .schema = &detection::Fields(),
          .exact = true};
}

}  // namespace aftermath::nms
