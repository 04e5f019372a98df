#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/roi/common/checks.h"
#include "kernels/roi/common/plan.h"
#include "kernels/roi/rotated_ps_roi_align/problem.h"

namespace aftermath::rotated_ps_roi_align {
namespace {

struct RotatedSchema : Schema {
  InputField features{this, "features", Accepts::kFloats, kRequired};
  InputField rois{this, "rois", Accepts::kFloats, kRequired};
  InputField orders{this, "orders", Accepts::kIntegers, kOptional};

  IntField grid_height{this, "grid_height", {1}, kRequired};
  IntField grid_width{this, "grid_width", {1}, kRequired};
  ChoiceField<Mode> mode{this, "mode", {"MAX", "MEAN"}, Mode::kMax};
  BoolField channels_last{this, "channels_last", false};

  OutputField pooled{this, "pooled", OutputKind::kDense};
  OutputField argmax{this, "argmax", OutputKind::kDense};
};

const RotatedSchema& Fields() { return SchemaOf<RotatedSchema>(); }

// One thread takes a bin's samples in order, and the rest of its block, up to 1,024 threads, may have to wait for it.
SampleCost GpuSampleCost(double channels) { return {channels, Max(channels, 1024.0)}; }

class RotatedPlan final : public roi::RoiPlan<Problem> {
 public:
  explicit RotatedPlan(ArgumentReader& reader)
      : RoiPlan(reader.target()),
        features_(reader.Read(Fields().features)),
        rois_(reader.Read(Fields().rois)),
        orders_(reader.Read(Fields().orders)) {
    problem_.features = roi::ReadFeatures(reader, features_, Fields().channels_last);
    CheckShapes();
    problem_.rois_per_image = static_cast<int>(rois_.shape[1]);
    problem_.roi_count = static_cast<int>(rois_.shape[0] * rois_.shape[1]);
    problem_.max_bin_samples = static_cast<double>(roi::MaxBinSamples(target().limits));
    problem_.mode = reader.Read(Fields().mode);

    const int height = reader.Read(Fields().grid_height);
    const int width = reader.Read(Fields().grid_width);
    const int64_t bins = int64_t{height} * width;
    const int channels = problem_.features.channels;
    if (channels % bins != 0) {
      throw Invalid(
          "grid_height, grid_width: got {} by {}; expected a product that divides the {} channels of features", height,
          width, channels);
    }
    problem_.bank = static_cast<int>(channels / bins);
    output_shape_ = {rois_.shape[0], rois_.shape[1], bins, problem_.bank};
    roi::CheckValues(Fields().argmax.Sized(DType::kInt32, output_shape_), 1, "request", target().limits);
    if (channels == 0) return;  // The RoIs are still checked, as if they had one bin.
    problem_.down = {height, 1.0 / height};
    problem_.across = {width, 1.0 / width};
    problem_.cost = target().device == Device::kCpu ? CpuSampleCost(problem_) : GpuSampleCost(channels);
  }

  [[nodiscard]] std::vector<Output> outputs() const override {
    return {Fields().pooled.Sized(features_.dtype, output_shape_), Fields().argmax.Sized(DType::kInt32, output_shape_)};
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    switch (static_cast<roi::FaultKind>(fault.kind)) {
      case roi::FaultKind::kRoi:
        return Invalid("{}; expected a finite coordinate", quote(rois_, fault.position));
      case roi::FaultKind::kOrder:
        return Invalid("{}; expected a corner from 0 to 3, or -1", quote(orders_, fault.position));
      case roi::FaultKind::kBinSamples:
        return roi::TooManyBinSamples(
            fmt::format("rois{}: the quad", Shape{rois_.shape[0], rois_.shape[1]}.Unravel(fault.position)),
            target().limits);
      default:
        return roi::TooManySamples(target().limits);
    }
  }

 private:
  void CheckShapes() const {
    const int64_t images = problem_.features.images;
    if (rois_.shape.rank() != 3 || rois_.shape[0] != images || rois_.shape[2] != Quad::kValues) {
      throw Invalid("rois: got shape {}; expected [{},R,8]: four corners as y, x", rois_.shape, images);
    }
    const Shape each_roi = {images, rois_.shape[1]};
    roi::CheckRoiCount(rois_);
    if (orders_ && orders_.shape != each_roi) {
      throw Invalid("orders: got shape {}; expected {} to match rois", orders_.shape, each_roi);
    }
  }

  void Bind(const Buffers& buffers, std::byte* /*scratch*/, Problem& problem) const override {
    problem.features.values = buffers[features_];
    problem.rois = buffers[rois_];
    problem.orders = buffers[orders_];
    problem.pooled = buffers.output(Fields().pooled);
    problem.argmax = buffers.output<int32_t>(Fields().argmax);
  }

  Input features_;
  Input rois_;
  Input orders_;
  Shape output_shape_;
};

Arguments Sample() {
  return Arguments()
      .SetInput("features", {DType::kFp32, {1, 18, 16, 16}})
      .SetInput("rois", {DType::kFp32, {1, 4, Quad::kValues}})
      .Set("grid_height", int64_t{3})
      .Set("grid_width", int64_t{3});
}

void FitSample(ArgumentReader& parameters, Arguments& inputs) {
  const int64_t bins = int64_t{parameters.Read(Fields().grid_height)} * parameters.Read(Fields().grid_width);
  inputs.SetInput("features", {DType::kFp32,
                               parameters.Read(Fields().channels_last) ? Shape{1, 1, 1, bins} : Shape{1, bins, 1, 1}});
}

}  // namespace

Operator Describe() {
  return {.name = "rotated_ps_roi_align",
          .read = ReadPlan<RotatedPlan>,
          .sample = Sample,
          .fit_sample = FitSample,
          .schema = &Fields()};
}

}  // namespace aftermath::rotated_ps_roi_align
