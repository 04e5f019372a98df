#include "kernels/roi/pooling_plan.h"

#include "kernels/core/fail.h"
#include "kernels/roi/checks.h"

namespace aftermath::roi {
namespace {

class PoolingPlan final : public Plan {
 public:
  PoolingPlan(ArgumentReader& reader, Reduction reduction)
      : Plan(reader.target()),
        features_(reader.Required("features", Accepts::kFloats)),
        rois_(reader.Required("rois", Accepts::kFloats)) {
    pooling_.reduction = reduction;
    pooling_.features = ReadFeatures(reader, features_);
    if (rois_.shape.rank() != 2 || rois_.shape[1] != Pooling::kRoiValues) {
      throw Invalid("rois: got shape {}; expected [R,5]: image index, x1, y1, x2, y2", rois_.shape);
    }
    CheckRoiCount(rois_, rois_.shape[0]);
    pooling_.roi_count = static_cast<int>(rois_.shape[0]);
    pooling_.budget = Budget::For(target().limits.samples, pooling_.roi_count);

    Binning& binning = pooling_.binning;
    binning.height = ReadSize(reader, "pooled_height");
    binning.width = ReadSize(reader, "pooled_width");
    pooled_ = {
        "pooled", features_.dtype, {pooling_.roi_count, pooling_.features.channels, binning.height, binning.width}};
    CheckValues(pooled_, pooling_.roi_count, "RoI", target().limits);
    // The RoIs are still checked, but nothing is sized by bins that do not exist.
    if (pooled_.bytes() == 0) binning = {};

    const float scale = binning.sampling.scale = reader.Float("spatial_scale", 1);
    if (scale <= 0 || !IsFinite(scale)) throw Invalid("spatial_scale: got {}; expected a finite number above 0", scale);
    if (reduction == Reduction::kMean) {
      binning.sampling.ratio = ReadSamplingRatio(reader, -1, pooled_.capacity.elements());
      binning.sampling.aligned = reader.Bool("aligned");
    }
  }

  [[nodiscard]] std::vector<Output> outputs() const override { return {pooled_}; }

  [[nodiscard]] size_t workspace_bytes() const override {
    if constexpr (kCudaBuild) {
      if (target().device == Device::kCuda) return GpuWorkspaceBytes(pooling_);
    }
    return CpuWorkspaceBytes(pooling_, target().threads);
  }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    PoolOnCpu(Bind(buffers), buffers.workspace, target().threads, context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override {
    if constexpr (kCudaBuild) PoolOnGpu(Bind(buffers), buffers.workspace, round, context);
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    if (static_cast<Flaw>(fault.kind) == Flaw::kSamples) return TooManySamples(target().limits);
    const std::string got = quote(rois_, fault.position);
    if (fault.position % Pooling::kRoiValues != 0) return Invalid("{}; expected a finite coordinate", got);
    return Invalid("{}; expected an image index, a whole number from 0 to below {}", got, pooling_.features.images);
  }

 private:
  [[nodiscard]] Pooling Bind(const Buffers& buffers) const {
    Pooling pooling = pooling_;
    pooling.features.values = buffers[features_];
    pooling.rois = buffers[rois_];
    pooling.pooled = buffers.outputs[0];
    pooling.report = buffers.report;
    return pooling;
  }

  Input features_;
  Input rois_;
  Output pooled_{};
  Pooling pooling_;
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
