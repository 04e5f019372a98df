// merge_boxes: the boxes of overlapping tiles or of several models in; one box for each object out.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/detection/merge_boxes/merge.h"

namespace aftermath::merge_boxes {
namespace {

enum class OverlapRule : uint8_t { kIou, kIos };

constexpr int64_t kMostBoxes = 1 << 28;

struct MergeBoxesSchema : Schema {
  InputField boxes{this, "boxes", Accepts::kFloats, kRequired};
  InputField scores{this, "scores", Accepts::kFloats, kRequired};
  InputField labels{this, "labels", Accepts::kIntegers, kOptional};
  InputField box_counts{this, "box_counts", Accepts::kIntegers, kOptional};
  InputField tile_offsets{this, "tile_offsets", Accepts::kNumbers, kOptional};

  ChoiceField<Method> method{this, "method", {"GREEDY", "FUSION"}, Method::kGreedy};
  ChoiceField<OverlapRule> overlap{this, "overlap", {"IOU", "IOS"}, kOptional};
  FloatField iou_threshold{this, "iou_threshold", kOptional};
  FloatField score_threshold{this, "score_threshold", kOptional};
  BoolField class_agnostic{this, "class_agnostic", false};
  FloatsField weights{this, "weights"};
  ChoiceField<FusedScore> fused_score{
      this, "fused_score", {"AVG", "MAX", "BOX_AND_MODEL_AVG", "ABSENT_MODEL_AWARE_AVG"}, FusedScore::kAvg};
  BoolField allows_overflow{this, "allows_overflow", false};

  OutputField counts{this, "counts"};
  OutputField merged_boxes{this, "boxes"};
  OutputField merged_scores{this, "scores"};
  OutputField classes{this, "classes"};
  OutputField indices{this, "indices"};
  OutputField merged_into{this, "merged_into"};
};

const MergeBoxesSchema& Fields() { return SchemaOf<MergeBoxesSchema>(); }

class MergeBoxesPlan final : public Plan {
 public:
  explicit MergeBoxesPlan(ArgumentReader& reader)
      : Plan(reader.target()),
        boxes_(reader.Read(Fields().boxes)),
        scores_(reader.Read(Fields().scores)),
        labels_(reader.Read(Fields().labels)),
        box_counts_(reader.Read(Fields().box_counts)),
        offsets_(reader.Read(Fields().tile_offsets)) {
    ReadShapes(reader);
    problem_.method = reader.Read(Fields().method);
    problem_.merger.class_agnostic = reader.Read(Fields().class_agnostic);
    problem_.merger.reader.score_threshold =
        reader.Has(Fields().score_threshold) ? reader.Read(Fields().score_threshold) : NAN;
    const float threshold = reader.Read(Fields().iou_threshold, fuses() ? 0.55F : 0.5F);
    if (threshold <= 0 || threshold > 1)
      throw Invalid("iou_threshold: got {}; expected above 0 and at most 1", threshold);
    const bool over_smaller =
        reader.Read(Fields().overlap, fuses() ? OverlapRule::kIou : OverlapRule::kIos) == OverlapRule::kIos;
    if (fuses()) {
      if (over_smaller) throw Invalid("overlap: got IOS; expected IOU with the method FUSION");
      ReadFusion(reader, threshold);
      // Its scene only lists the reaches that meet.
      rules_ = {{0}, target().limits.iou_tests / Fusion::kTestsPerPair};
      return;
    }
    for (const Field* field :
         std::initializer_list<const Field*>{&Fields().weights, &Fields().fused_score, &Fields().allows_overflow}) {
      if (reader.Has(*field))
        throw Invalid("{}: got it with the method GREEDY; expected it only with FUSION", field->name);
    }
    // A scene's matches are strictly above its threshold.
    rules_ = {{.lowest_threshold = std::nextafter(threshold, 0.0F), .over_smaller = over_smaller},
              target().limits.iou_tests};
  }

  [[nodiscard]] std::vector<Output> outputs() const override {
    const int rows = problem_.merger.size();
    return {Fields().counts.Sized(DType::kInt32, {1}),
            Fields().merged_boxes.Sized(DType::kFp32, {rows, 4}, 0),
            Fields().merged_scores.Sized(DType::kFp32, {rows}, 0),
            Fields().classes.Sized(DType::kInt32, {rows}, 0),
            Fields().indices.Sized(DType::kInt32, {rows}, 0),
            Fields().merged_into.Sized(DType::kInt32, scores_.shape)};
  }

  [[nodiscard]] size_t workspace_bytes() const override {
    Carver carver;
    std::ignore = Carve(carver);
    return carver.bytes();
  }

  [[nodiscard]] std::span<const std::byte> constants() const override { return std::as_bytes(std::span(weights_)); }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    MergeOnCpu(Bind(buffers), context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override {
    if constexpr (kCudaBuild) EnqueueMerge(Bind(buffers), context, round);
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    const int size = problem_.merger.size();
    switch (static_cast<FaultKind>(fault.kind)) {
      case FaultKind::kBoxCount:
        return Invalid("{}; expected 0 to {}, the number of rows", quote(box_counts_, fault.position),
                       scores_.shape[-1]);
      case FaultKind::kBoxCountSum:
        return Invalid("box_counts: got a sum of {}; expected {}, the number of boxes", fault.position, size);
      case FaultKind::kOffset:
        return Invalid("{}; expected a finite number", quote(offsets_, fault.position));
      case FaultKind::kScore:
        return Invalid(
            "{}; expected {}", quote(scores_, fault.position),
            fuses() ? "0 or more, and finite times its weight, since fusion weighs boxes by it" : "a number");
      case FaultKind::kLabel:
        return Invalid("{}; expected 0 to {}", quote(labels_, fault.position), INT32_MAX);
      case FaultKind::kBox:
        return Invalid("{}; expected a finite number{}", quote(boxes_, fault.position),
                       offsets_ ? ", also with its tile's offset" : "");
      case FaultKind::kTooDense:
        break;
    }
    return PastLimit(Limit::kIouTests,
                     "boxes: so many lie near each other that {} them is past the limit of {} IoU tests",
                     fuses() ? "fusing" : "merging", target().limits.iou_tests);
  }

 private:
  [[nodiscard]] bool fuses() const { return problem_.method == Method::kFusion; }

  void ReadShapes(const ArgumentReader& reader) {
    const Shape& shape = boxes_.shape;
    if (shape.rank() < 2 || shape.rank() > 3 || shape[-1] != 4) {
      throw Invalid("boxes: got shape {}; expected [M,4] or [T,M,4]", shape);
    }
    const Shape each(shape.sizes().first(shape.rank() - 1));
    for (const Input* input : {&scores_, &labels_}) {
      if (!*input || input->shape == each) continue;
      throw Invalid("{}: got shape {}; expected {} for boxes of shape {}", input->name, input->shape, each, shape);
    }
    if (each.elements() > kMostBoxes)
      throw Exhausted("boxes: shape {} is past the limit of {} boxes", shape, kMostBoxes);

    const bool padded = shape.rank() == 3;
    if (box_counts_ && (box_counts_.shape.rank() != 1 || (padded && box_counts_.shape[0] != shape[0]))) {
      throw Invalid("box_counts: got shape {}; expected [T], a count for each tile or model of boxes",
                    box_counts_.shape);
    }
    int64_t sources = padded ? shape[0] : 1;
    if (box_counts_) sources = box_counts_.shape[0];
    reader.CheckImages(box_counts_ ? box_counts_ : boxes_, sources);
    if (const Shape expected{sources, 2}; offsets_ && offsets_.shape != expected) {
      throw Invalid("tile_offsets: got shape {}; expected {}, x and y for each tile{}", offsets_.shape, expected,
                    padded || box_counts_ ? "" : " (box_counts says which boxes are whose)");
    }
    CandidateReader& candidates = problem_.merger.reader;
    candidates.size = static_cast<int>(each.elements());
    candidates.sources = static_cast<int>(sources);
    candidates.rows_per_source = padded ? static_cast<int>(shape[1]) : CandidateReader::kRagged;
  }

  void ReadFusion(ArgumentReader& reader, float threshold) {
    const int sources = problem_.merger.reader.sources;
    weights_ = reader.Read(Fields().weights);
    if (!weights_.empty() && std::ssize(weights_) != sources) {
      throw Invalid("weights: got {}; expected {}, one for each model of box_counts or [T,M,4] boxes", weights_.size(),
                    sources);
    }
    for (const float weight : weights_) {
      if (weight <= 0 || !IsFinite(weight)) throw Invalid("weights: got {}; expected finite numbers above 0", weight);
    }
    problem_.merger.reader.scores_are_weights = true;
    problem_.fusion = {threshold,
                       reader.Read(Fields().fused_score),
                       reader.Read(Fields().allows_overflow),
                       weights_.empty() ? sources : std::accumulate(weights_.begin(), weights_.end(), 0.0),
                       weights_.empty() ? 1 : std::ranges::max(weights_),
                       nullptr};
    if (problem_.fusion.allows_overflow && problem_.fusion.rule != FusedScore::kAvg) {
      throw Invalid("allows_overflow: got it with another fused_score; expected it only with AVG");
    }
  }

  [[nodiscard]] Problem Carve(Carver& carver) const {
    Problem problem = problem_;
    Merger& merger = problem.merger;
    const int size = merger.size();
    merger.reader.ends = carver.Take<int>(merger.reader.sources);
    merger.scene = CarveScene(carver, size, rules_, target().device);
    merger.candidates = carver.Take<Candidate>(size);
    merger.keys = carver.Take<Word64>(size);
    merger.leaders = carver.Take<int>(size);
    merger.joined = carver.Take<AxisBox>(size);
    merger.rows = carver.Take<int>(size);
    merger.clusters = carver.Take<Word64>(size);
    if (fuses()) problem.fusion.by_slot = carver.Take<Cluster>(size);
    if constexpr (kCudaBuild) {
      if (target().device == Device::kCpu || size == 0) return problem;
      if (!fuses()) problem.claims = carver.Take<Word64>(size);
      problem.sort_bytes = SortBytes(size);
      problem.sort_space = carver.Take<std::byte>(static_cast<int64_t>(problem.sort_bytes));
    }
    return problem;
  }

  [[nodiscard]] Problem Bind(const Buffers& buffers) const {
    Carver carver(buffers.workspace);
    Problem problem = Carve(carver);
    CandidateReader& reader = problem.merger.reader;
    reader.boxes = buffers[boxes_];
    reader.scores = buffers[scores_];
    reader.labels = buffers[labels_];
    reader.box_counts = buffers[box_counts_];
    reader.offsets = buffers[offsets_];
    reader.weights = weights_.empty() ? nullptr : reinterpret_cast<const float*>(buffers.constants);
    reader.report = buffers.report;
    problem.merger.out = {buffers.output<int>(Fields().counts),          buffers.output<AxisBox>(Fields().merged_boxes),
                          buffers.output<float>(Fields().merged_scores), buffers.output<int>(Fields().classes),
                          buffers.output<int>(Fields().indices),         buffers.output<int>(Fields().merged_into)};
    return problem;
  }

  Input boxes_;
  Input scores_;
  Input labels_;
  Input box_counts_;
  Input offsets_;
  std::vector<float> weights_;
  detection::SceneRules rules_{};
  Problem problem_{};
};

Arguments& SetSampleInputs(Arguments& arguments, int64_t sources) {
  return arguments.SetInput("boxes", {DType::kFp32, {sources, 64, 4}})
      .SetInput("scores", {DType::kFp32, {sources, 64}});
}

Arguments Sample() {
  Arguments arguments;
  return SetSampleInputs(arguments, 2);
}

void FitSample(ArgumentReader& parameters, Arguments& inputs) {
  SetSampleInputs(inputs, std::max<int64_t>(std::ssize(parameters.Read(Fields().weights)), 1));
}

}  // namespace

Operator Describe() {
  return {.name = "merge_boxes",
          .read = ReadPlan<MergeBoxesPlan>,
          .sample = Sample,
          .fit_sample = FitSample,
          .schema = &Fields(),
          .exact = true};
}

}  // namespace aftermath::merge_boxes
