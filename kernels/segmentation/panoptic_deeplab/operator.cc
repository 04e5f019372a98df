// panoptic_deeplab: a Panoptic-DeepLab model's three heads in, panoptic labels out.
#include <algorithm>
#include <bit>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/segmentation/panoptic/plan.h"
#include "kernels/segmentation/panoptic_deeplab/deeplab.h"
#include "kernels/segmentation/tuning.h"

namespace aftermath::panoptic_deeplab {
namespace {

constexpr int kMaxWindow = 255;
// The first capacity for peaks. Even noise has fewer under a window of 9.
constexpr uint32_t kPixelsPerPeak = 64;
constexpr uint32_t kMinPeaksPerBatch = 16384;

struct DeeplabSchema : panoptic::MergeSchema {
  InputField semantic{this, "semantic", Accepts::kNumbers, kRequired};
  InputField centers{this, "centers", Accepts::kFloats, kRequired};
  InputField offsets{this, "offsets", Accepts::kFloats, kRequired};

  IntField nms_kernel{this, "nms_kernel", {1, kMaxWindow}, kRequired};
  FloatField center_threshold{this, "center_threshold", 0.1F};
  LimitField max_centers{this, "max_centers"};
  BoolField channels_last{this, "channels_last", false};

  OutputField segment_scores{this, "segment_scores"};
};

const DeeplabSchema& Fields() { return SchemaOf<DeeplabSchema>(); }

class PanopticDeeplabPlan final : public panoptic::MergePlan {
 public:
  explicit PanopticDeeplabPlan(ArgumentReader& reader)
      : MergePlan(reader, Fields(), Fields().semantic),
        heat_(reader.Read(Fields().centers)),
        offsets_(reader.Read(Fields().offsets)),
        channels_last_(reader.Read(Fields().channels_last)),
        threshold_(reader.Read(Fields().center_threshold)),
        window_(reader.Read(Fields().nms_kernel)),
        max_centers_(reader.Read(Fields().max_centers)) {
    if (window_ % 2 == 0) throw Invalid("nms_kernel: got {}; expected an odd number", window_);
    const Shape shape = ReadSemanticShape();
    if (heat_.shape != shape && heat_.shape != WithChannels(shape, 1)) {
      throw Invalid("centers: got shape {}; expected {} or {}", heat_.shape, shape, WithChannels(shape, 1));
    }
    if (offsets_.shape != WithChannels(shape, 2)) {
      throw Invalid("offsets: got shape {}; expected {}", offsets_.shape, WithChannels(shape, 2));
    }
    SetShape(reader, shape);
    const uint32_t pixels = maps().image_pixels();
    peak_capacity_ = CapacityPerImage(pixels / kPixelsPerPeak, kMinPeaksPerBatch, maps().images, pixels);
  }

  [[nodiscard]] std::vector<Output> outputs() const override {
    std::vector<Output> outputs = MergePlan::outputs();
    if (with_segments()) outputs.push_back(Fields().segment_scores.Sized(DType::kFp32, {segment_capacity()}, 0));
    return outputs;
  }

  [[nodiscard]] size_t workspace_bytes() const override {
    Carver carver;
    Carve(carver);
    CarveDeeplab(carver);
    return carver.bytes();
  }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    const auto [deeplab, merge] = BindAll(buffers, nullptr);
    GroupOnCpu(deeplab, context);
    if (!buffers.report->stopped()) MergeOnCpu(merge, target().threads > 1, context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override {
    if constexpr (kCudaBuild) {
      const auto [deeplab, merge] = BindAll(buffers, context.zeroed);
      if (round == 0) {
        ClearTables(merge, context);
        EnqueueBestClasses(deeplab, context);
        EnqueueCenters(deeplab, context);
      }
      EnqueueGrouping(deeplab, round, context);
      if (round == rounds_ - 1) EnqueueMerge(merge, context);
    }
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    switch (static_cast<FaultKind>(fault.kind)) {
      case FaultKind::kNanLogit:
        return Invalid("{}; expected a number", quote(semantic(), fault.position));
      case FaultKind::kNanHeat:
        return Invalid("{}; expected a number", quote(heat_, fault.position));
      case FaultKind::kNanOffset:
        return Invalid("{}; expected a number under a thing pixel", quote(offsets_, fault.position));
      case FaultKind::kTooMuchWork:
        return PastLimit(
            Limit::kCenterTests,
            "centers: pixels times centres, which max_centers or a higher center_threshold would lower, are past "
            "the limit of {} for a request",
            target().limits.center_tests);
      default:
        return MergePlan::Explain(fault, quote);
    }
  }

  void Enlarge(const Report& report) override {
    MergePlan::Enlarge(report);
    peak_capacity_ = std::max(peak_capacity_, static_cast<uint32_t>(report.requested_capacity(Capacity::kPeaks)));
    rounds_ = std::max(rounds_, static_cast<int>(report.requested_capacity(Capacity::kRounds)));
  }

 private:
  [[nodiscard]] bool has_logits() const { return IsFloat(semantic().dtype); }

  [[nodiscard]] Shape WithChannels(const Shape& map, int64_t channels) const {
    return channels_last_ ? Shape{map[0], map[1], map[2], channels} : Shape{map[0], channels, map[1], map[2]};
  }

  // Returns [N,H,W].
  Shape ReadSemanticShape() {
    const Shape& shape = semantic().shape;
    if (shape.rank() != (has_logits() ? 4 : 3)) {
      throw Invalid("semantic: got {} of shape {}; expected integer labels [N,H,W] or float logits {}",
                    Name(semantic().dtype), shape, channels_last_ ? "[N,H,W,C]" : "[N,C,H,W]");
    }
    if (!has_logits()) return shape;
    const int64_t classes = shape[channels_last_ ? 3 : 1];
    if (classes < 1 || classes > panoptic::kMaxClass + 1) {
      throw Invalid("semantic: got {} classes in shape {}; expected 1 to {}", classes, shape, panoptic::kMaxClass + 1);
    }
    labels().CheckVoidLabel(classes);
    classes_ = static_cast<uint32_t>(classes);
    return channels_last_ ? Shape{shape[0], shape[1], shape[2]} : Shape{shape[0], shape[2], shape[3]};
  }

  [[nodiscard]] Planes PlanesOf(const AnyArray& values, uint32_t channels) const {
    return {values, channels, channels_last_ ? channels : 1, channels_last_ ? 1 : maps().image_pixels()};
  }

  Deeplab CarveDeeplab(Carver& carver) const {
    const int64_t images = maps().images;
    const int radius = window_ / 2;
    const int side = std::min(static_cast<int>(std::bit_floor(radius + 1U)), Cells::kMaxSide);
    Deeplab deeplab{};
    deeplab.maps = maps();
    deeplab.cells = {radius,
                     side,
                     CeilDiv(radius, side),
                     static_cast<int>(CeilDiv(maps().height, side)),
                     static_cast<int>(CeilDiv(maps().width, side)),
                     threshold_,
                     nullptr};
    deeplab.max_centers = max_centers_;
    deeplab.peak_capacity = peak_capacity_;
    deeplab.max_tests = target().limits.center_tests;
    deeplab.center_capacity = static_cast<uint32_t>(
        std::min<int64_t>({max_centers_, peak_capacity_, deeplab.max_tests / std::max(maps().image_pixels(), 1U)}));
    deeplab.rounds = rounds_;
    deeplab.few_centers = static_cast<uint32_t>(tuning::deeplab_few_centers());

    if (has_logits()) deeplab.best_classes = carver.Take<uint16_t>(maps().pixels());
    deeplab.cells.maxima = carver.Take<float>(images * deeplab.cells.per_image());
    deeplab.tests = carver.Take<Word64>(1);
    deeplab.peak_counts = carver.Take<uint32_t>(images);
    deeplab.peaks = carver.Take<PeakKey>(images * peak_capacity_);
    if (const auto chunks = CeilDiv<int64_t>(peak_capacity_, ChunkOfPeaks(max_centers_)); chunks > 1) {
      deeplab.selected_peaks = carver.Take<PeakKey>(images * chunks * max_centers_);
    }
    deeplab.center_counts = carver.Take<uint32_t>(images);
    deeplab.center_positions = carver.Take<uint32_t>(images * deeplab.center_capacity);
    deeplab.centers = carver.Take<Point>(images * deeplab.center_capacity);
    if (with_segments()) deeplab.center_scores = carver.Take<float>(images * deeplab.center_capacity);
    return deeplab;
  }

  [[nodiscard]] std::pair<Deeplab, panoptic::Merge> BindAll(const Buffers& buffers, std::byte* zeroed) const {
    Carver carver(buffers.workspace);
    panoptic::Merge merge = Bind(carver, buffers, zeroed);
    Deeplab deeplab = CarveDeeplab(carver);
    if (has_logits()) {
      deeplab.logits = PlanesOf(merge.semantic, classes_);
      merge.semantic = {deeplab.best_classes, DType::kUint16};
    }
    deeplab.heat = buffers[heat_];
    deeplab.offsets = PlanesOf(buffers[offsets_], 2);
    deeplab.report = buffers.report;
    deeplab.classes = merge.semantic;
    deeplab.instances = merge.panoptic;
    deeplab.things = merge.things;

    merge.instance = {deeplab.instances, DType::kInt32};
    // Only thing pixels of an image without centres have instance 0.
    merge.parameters.ignore_instance_zero = true;
    if (with_segments()) {
      merge.segments.scores = buffers.output<float>(Fields().segment_scores);
      merge.segments.instance_scores = deeplab.center_scores;
      merge.segments.scores_per_image = deeplab.center_capacity;
    }
    return {deeplab, merge};
  }

  Input heat_;
  Input offsets_;
  bool channels_last_;
  float threshold_;
  int window_;
  uint32_t max_centers_;
  uint32_t classes_ = 0;
  uint32_t peak_capacity_ = 0;
  int rounds_ = 1;
};

Arguments Sample() {
  return Arguments()
      .SetInput("semantic", {DType::kFp32, {1, 2, 8, 8}})
      .SetInput("centers", {DType::kFp32, {1, 8, 8}})
      .SetInput("offsets", {DType::kFp32, {1, 2, 8, 8}})
      .Set("thing_ids", std::vector<int64_t>{0})
      .Set("nms_kernel", 3)
      .Set("with_segments", true);
}

// These shapes suit either place of the channel axis.
void FitSample(ArgumentReader& /*parameters*/, Arguments& inputs) {
  const TensorView two_channels{DType::kFp32, {1, 2, 2, 2}};
  inputs.SetInput("semantic", two_channels).SetInput("offsets", two_channels);
  inputs.SetInput("centers", {DType::kFp32, {1, 2, 2}});
}

}  // namespace

Operator Describe() {
  return {.name = "panoptic_deeplab",
          .read = ReadPlan<PanopticDeeplabPlan>,
          .sample = Sample,
          .fit_sample = FitSample,
          .schema = &Fields(),
          .exact = true};
}

}  // namespace aftermath::panoptic_deeplab
