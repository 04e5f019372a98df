#include "kernels/detection/detect/mask_stage.h"

#include <algorithm>

#include "kernels/core/fail.h"
#include "kernels/detection/detect/schema.h"
#include "kernels/detection/tuning.h"

namespace aftermath::detection {
namespace {

// A first guess: a hundred masks for each image, each up to a thousand columns of several runs.
constexpr int64_t kMasksPerImage = 100;
constexpr int64_t kRunsPerMask = 8192;
constexpr int64_t kMostRunsAtFirst = int64_t{1} << 22;

}  // namespace

MaskStage::MaskStage(ArgumentReader& reader)
    : prototypes_(reader.Read(SchemaOf<DetectSchema>().prototypes)), on_gpu_(reader.target().device == Device::kCuda) {
  if (!prototypes_) return;
  const Shape& shape = prototypes_.shape;
  if (shape.rank() != 3 && shape.rank() != 4) throw Invalid("prototypes: got shape {}; expected [N,E,h,w]", shape);
  if (shape[-3] < 1 || std::min(shape[-2], shape[-1]) < 1 || std::max(shape[-2], shape[-1]) > kMaxPrototypeSide) {
    throw Invalid("prototypes: got shape {}; expected [N,E,h,w] with E positive, and h and w from 1 to {}", shape,
                  kMaxPrototypeSide);
  }
  masks_.channels = channels();
  masks_.height = static_cast<int>(shape[-2]);
  masks_.width = static_cast<int>(shape[-1]);
  masks_.most_samples = reader.target().limits.samples;
}

void MaskStage::Configure(int images, const Extras& extras, bool oriented, const Settings& settings, int64_t rows) {
  const Shape& shape = prototypes_.shape;
  if ((shape.rank() == 4 ? shape[0] : 1) != images || channels() != extras.count) {
    throw Invalid("prototypes: got shape {}; expected [{},{},h,w], to match the head and extra_channels", shape, images,
                  extras.count);
  }
  if (oriented || extras.keypoint_values > 0) {
    throw Invalid("prototypes: got keypoints or an angle too; expected extra channels that are all mask coefficients");
  }
  placement_ = settings.placement();
  if (!placement_) throw Invalid("image_sizes: this input is required with prototypes");
  masks_.images = images;
  masks_.most_prefetched_bytes = tuning::prefetched_prototype_bytes();
  masks_.stored_flips = static_cast<uint32_t>(tuning::stored_flips());
  masks_.run_capacity = std::min(std::min(rows, kMasksPerImage * images) * kRunsPerMask, kMostRunsAtFirst);
}

void MaskStage::AddOutputs(std::vector<Output>& outputs, int64_t rows) const {
  const auto& schema = SchemaOf<DetectSchema>();
  outputs.push_back(schema.mask_counts.Sized(DType::kInt32, {rows}, kRowCounter));
  outputs.push_back(schema.mask_runs.Sized(DType::kInt32, {masks_.run_capacity}, kMaskRowCounter));
}

Masks MaskStage::Carve(Carver& carver, int64_t rows) const {
  Masks masks = masks_;
  if (!on_gpu_) return masks;
  masks.image_ends = carver.Take<uint32_t>(masks.images);
  masks.shapes = carver.Take<MaskShape>(rows);
  masks.strip_ends = carver.Take<uint32_t>(rows);
  masks.strip_summaries = carver.Take<unsigned long long>(masks.run_capacity / Masks::kRunsPerStrip);
  masks.progress = carver.Take<Masks::Progress>(1);
  return masks;
}

size_t MaskStage::workspace_bytes(int64_t rows) const {
  Carver carver;
  std::ignore = Carve(carver, rows);
  return carver.bytes();
}

Masks MaskStage::Bind(const Buffers& buffers, size_t workspace_offset, int64_t rows) const {
  const auto& schema = SchemaOf<DetectSchema>();
  Carver carver(buffers.workspace + workspace_offset);
  Masks masks = Carve(carver, rows);
  masks.prototypes = buffers[prototypes_];
  masks.placement = placement_.Bind(buffers);
  masks.counts = buffers.output<int>(schema.counts);
  masks.boxes = buffers.output<AxisBox>(schema.kept_boxes);
  masks.coefficients = buffers.output<float>(schema.extras);
  masks.run_counts = buffers.output<int32_t>(schema.mask_counts);
  masks.runs = buffers.output<int32_t>(schema.mask_runs);
  masks.report = buffers.report;
  return masks;
}

Error MaskStage::Explain(const Fault& fault) const {
  if (fault.kind == static_cast<int>(MaskFault::kImageTooLarge)) {
    return Invalid("image_sizes: image {} has more than {} pixels; expected fewer, so that a mask's runs fit INT32",
                   fault.position, INT32_MAX);
  }
  return PastLimit(Limit::kSamples,
                   "prototypes: the masks need more than the limit of {} samples for a request; "
                   "a score threshold or max_detections lowers the need",
                   masks_.most_samples);
}

void MaskStage::Enlarge(const Report& report) {
  masks_.run_capacity = std::max(masks_.run_capacity, report.requested_capacity(kMaskRunCapacity));
}

}  // namespace aftermath::detection
