// semantic_map: small maps of logits, or of query masks, in; each pixel's class at the image's size out.
#include <algorithm>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/segmentation/label_maps/cpu/paint.h"
#include "kernels/segmentation/label_maps/gpu/paint.h"
#include "kernels/segmentation/label_maps/plan.h"
#include "kernels/segmentation/semantic_map/class_maps.h"

namespace aftermath::semantic_map {
namespace {

using label_maps::Contest;
using label_maps::CpuPainter;
using label_maps::RowStride;
using label_maps::Rule;

constexpr int kMostClassesInBytes = 255;

struct SemanticMapSchema : Schema {
  OutputField labels{this, "labels", OutputKind::kLabelMap};
  label_maps::ContestFields contest{this, "logits", kOptional};
  IntField num_classes{this, "num_classes", {1, label_maps::kMaxChannels}, kOptional};
  FloatField threshold{this, "threshold", 0.0F};
  BoolField with_areas{this, "with_areas", false};
  BoolField with_confidence{this, "with_confidence", false};
  OutputField areas{this, "areas"};
  OutputField confidence{this, "confidence", OutputKind::kDense};
};

const SemanticMapSchema& Fields() { return SchemaOf<SemanticMapSchema>(); }

// A request, and where its scratch memory lies.
struct Problem {
  ClassMaps class_maps;
  Contest contest;
  float* made;  // On the GPU, the class maps if they are not the logits. On the CPU, each thread's row of masks.
};

class SemanticMapPlan final : public label_maps::ContestPlan {
 public:
  explicit SemanticMapPlan(ArgumentReader& reader)
      : ContestPlan(reader, Fields().contest),
        threshold_(reader.Read(Fields().threshold)),
        with_areas_(reader.Read(Fields().with_areas)),
        with_confidence_(reader.Read(Fields().with_confidence)) {
    if (const int declared = reader.Read(Fields().num_classes, classes()); declared != classes()) {
      throw Invalid("num_classes: got {}; expected {}, which is what {} have", declared, classes(),
                    has_queries() ? "class_logits" : "logits");
    }
    if (classes() > 1 && reader.Has(Fields().threshold)) {
      throw Invalid("threshold: got one with {} classes; expected it only with one class", classes());
    }
    if (classes() == 1 && has_queries() && with_confidence_) {
      throw Invalid("with_confidence: got class_logits of one class; expected several, or logits without queries");
    }
    CheckChannels(channels());
    if (!has_queries()) return;
    const label_maps::SmallMaps masks = BindContest(Rule::kClasses, nullptr).maps;
    CheckSamples(Product({images(), masks.channels, masks.cells(), classes()}), "its elements times the classes");
  }

  [[nodiscard]] std::vector<Output> outputs() const override {
    std::vector<Output> outputs{Fields().labels.Sized(in_bytes() ? DType::kUint8 : DType::kInt32, canvas_shape()),
                                map_sizes()};
    if (with_areas_) outputs.push_back(Fields().areas.Sized(DType::kInt32, {images(), channels()}));
    if (with_confidence_) outputs.push_back(Fields().confidence.Sized(DType::kFp32, canvas_shape()));
    return outputs;
  }

  [[nodiscard]] size_t workspace_bytes() const override {
    Carver carver;
    return ContestBytes(carver, Bind(carver, nullptr).contest);
  }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    Carver carver(buffers.workspace);
    const Problem problem = Bind(carver, &buffers);
    const ClassMaps& maps = problem.class_maps;
    if (has_queries()) ForEachQuery(context, [&](int64_t query) { maps.Weigh(query); });
    const int64_t stride = RowStride(maps.logits.width);
    const auto make_row = [&](int image, int y, float* row, int thread) {
      if (maps.first_channel() > 0) std::fill_n(row, maps.logits.width, maps.threshold);
      float* classes = row + maps.first_channel() * stride;
      float* given = has_queries() ? problem.made + thread * stride * maps.logits.channels : classes;
      CopyRow(maps.logits, image, y, nullptr, maps.logits.channels, given, *maps.report);
      if (has_queries()) SumRow(maps, image, given, classes, context);
    };
    CpuPainter(carver, problem.contest, target().threads).Paint(make_row, context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override {
    if constexpr (kCudaBuild) {
      Carver carver(buffers.workspace);
      const Problem problem = Bind(carver, &buffers);
      const label_maps::Quads quads(carver, problem.contest);
      if (round == 0) {
        EnqueueClassMaps(problem.class_maps, problem.made, context);
        EnqueueFindCandidates(problem.contest, quads, context);
      }
      EnqueuePaint(problem.contest, quads, round, context);
    }
  }

  SinglePass PrepareSinglePass() override {
    Carver carver;
    return {.rounds = label_maps::Tiles(Bind(carver, nullptr).contest).rounds(), .zeroed_bytes = 0};
  }

 private:
  [[nodiscard]] int channels() const { return std::max(classes(), 2); }
  [[nodiscard]] bool in_bytes() const { return classes() <= kMostClassesInBytes; }

  [[nodiscard]] Problem Bind(Carver& carver, const Buffers* buffers) const {
    Contest contest = BindContest(with_confidence_ ? Rule::kConfidence : Rule::kClasses, buffers);
    const label_maps::SmallMaps logits = contest.maps;
    const float threshold = Saturate(has_queries() ? threshold_ * ClassMaps::kScale : threshold_);
    ClassMaps maps{images(), logits, BindClassLogits(buffers), has_queries(), threshold, contest.report, nullptr};
    float* made = nullptr;
    if (has_queries()) maps.weights = carver.Take<float>(Product({images(), logits.channels, maps.weight_stride()}));
    contest.maps.channels = channels();
    if (target().device == Device::kCpu && has_queries()) {
      const int64_t threads = CpuPainter::Threads(contest, target().threads);
      made = carver.Take<float>(Product({threads, logits.channels, RowStride(logits.width)}));
    } else if (target().device == Device::kCuda && (has_queries() || classes() == 1)) {
      made = carver.Take<float>(Product({images(), channels(), logits.cells()}));
      contest.maps = {{made, DType::kFp32}, channels(), logits.height, logits.width, false};
    }
    contest.slots_are_bytes = in_bytes();
    contest.maps_are_logits = !has_queries();
    if (buffers != nullptr) {
      contest.slots = buffers->output(Fields().labels);
      contest.areas = buffers->output<label_maps::ClassTally>(Fields().areas);
      contest.confidence = buffers->output<float>(Fields().confidence);
    }
    return {maps, contest, made};
  }

  float threshold_;
  bool with_areas_;
  bool with_confidence_;
};

Arguments Sample() { return SemanticMapPlan::Sample(Fields().contest).Set("with_areas", true); }

// The number of classes decides the type of the labels, which a preset's metadata lists.
void FitSample(ArgumentReader& parameters, Arguments& inputs) {
  const int classes = parameters.Read(Fields().num_classes, 1);
  const bool channels_last = parameters.Read(Fields().contest.channels_last);
  inputs.SetInput("logits", {DType::kFp32, channels_last ? Shape{1, 1, 1, classes} : Shape{1, classes, 1, 1}});
}

}  // namespace

Operator Describe() {
  return {.name = "semantic_map",
          .read = ReadPlan<SemanticMapPlan>,
          .sample = Sample,
          .fit_sample = FitSample,
          .schema = &Fields(),
          .exact = true};
}

}  // namespace aftermath::semantic_map
