#include "kernels/roi/pooling/plan.h"

#include "kernels/core/fail.h"
#include "kernels/roi/common/checks.h"
#include "kernels/roi/common/plan.h"

namespace aftermath::roi {
namespace {

// The fields of roi_pool are the first of roi_align's, so one plan reads both.
const RoiAlignSchema& Fields() { return SchemaOf<RoiAlignSchema>(); }

class PoolingPlan final : public RoiPlan<Pooling> {
 public:
  PoolingPlan(ArgumentReader& reader, Reduction reduction)
      : RoiPlan(reader.target()), features_(reader.Read(Fields().features)), rois_(reader.Read(Fields().rois)) {
    problem_.reduction = reduction;
    problem_.features = ReadFeatures(reader, features_, Fields().channels_last);
    if (rois_.shape.rank() != 2 || rois_.shape[1] != Pooling::kRoiValues) {
      throw Invalid("rois: got shape {}; expected [R,5]: image index, x1, y1, x2, y2", rois_.shape);
    }
    CheckRoiCount(rois_);
    problem_.roi_count = static_cast<int>(rois_.shape[0]);

    Binning& binning = problem_.binning;
    binning.height = reader.Read(Fields().pooled_height);
    binning.width = reader.Read(Fields().pooled_width);
    pooled_ = Fields().pooled.Sized(features_.dtype,
                                    {problem_.roi_count, problem_.features.channels, binning.height, binning.width});
    CheckValues(pooled_, problem_.roi_count, "RoI", target().limits);
    // The RoIs are still checked, but nothing is sized by bins that do not exist.
    if (pooled_.bytes() == 0) binning = {};

    const float scale = binning.sampling.scale = reader.Read(Fields().spatial_scale);
    if (scale <= 0 || !IsFinite(scale)) throw Invalid("spatial_scale: got {}; expected a finite number above 0", scale);
    if (reduction == Reduction::kMean) {
      binning.sampling.ratio = ReadSamplingRatio(reader, Fields().sampling_ratio, pooled_.capacity.elements());
      binning.sampling.aligned = reader.Read(Fields().aligned);
    }
  }

  [[nodiscard]] std::vector<Output> outputs() const override { return {pooled_}; }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    if (static_cast<FaultKind>(fault.kind) == FaultKind::kSamples) return TooManySamples(target().limits);
    const std::string got = quote(rois_, fault.position);
    if (fault.position % Pooling::kRoiValues != 0) return Invalid("{}; expected a finite coordinate", got);
    return Invalid("{}; expected an image index, a whole number from 0 to below {}", got, problem_.features.images);
  }

 private:
  [[nodiscard]] size_t gpu_scratch_bytes() const override {
    // Memory for prepared tables is set aside only where the output is several times their size.
    constexpr int kMinOutputs = 4096;
    const bool worthwhile = pooled_.capacity.elements() >= int64_t{problem_.roi_count} * kMinOutputs;
    return worthwhile ? size_t{Pooling::kPreparedBytes} * problem_.roi_count : 0;
  }

  void Bind(const Buffers& buffers, std::byte* scratch, Pooling& pooling) const override {
    pooling.features.values = buffers[features_];
    pooling.rois = buffers[rois_];
    pooling.pooled = buffers.output(Fields().pooled);
    if (gpu_scratch_bytes() > 0) pooling.prepared = scratch;
  }

  Input features_;
  Input rois_;
  Output pooled_{};
};

}  // namespace

std::unique_ptr<Plan> ReadPoolingPlan(ArgumentReader& reader, Reduction reduction) {
  return std::make_unique<PoolingPlan>(reader, reduction);
}

Arguments SamplePooling() {
  return Arguments()
      .SetInput("features", {DType::kFp32, {1, 16, 32, 32}})
      .SetInput("rois", {DType::kFp32, {4, Pooling::kRoiValues}})
      .Set("pooled_height", int64_t{7})
      .Set("pooled_width", int64_t{7});
}

}  // namespace aftermath::roi
