#include "kernels/detection/detect/mask_stage.h"

#include <algorithm>

#include "kernels/core/fail.h"
#include "kernels/detection/detect/quantisation.h"
#include "kernels/detection/heads/raw/decode.h"

namespace aftermath::detection {
namespace {

// Quantised maps are read as floats, from the workspace.
float* FloatsOf(const Masks& masks) { return const_cast<float*>(masks.maps.values.As<float>()); }

int64_t ImagesOf(const Input& maps) { return maps.shape.rank() == 4 ? maps.shape[0] : 1; }

}  // namespace

MaskStage::MaskStage(ArgumentReader& reader) : plan_(reader, DetectFields().masks) {
  const Input prototypes = reader.Read(DetectFields().prototypes);
  const Input logits = reader.Read(DetectFields().mask_logits);
  request_.rules.rescores = reader.Read(DetectFields().rescore);
  if (prototypes && logits) throw Invalid("mask_logits: got prototypes too; expected one of them");
  if (!logits && request_.rules.rescores) throw Invalid("mask_logits: this input is required with rescore");
  maps_ = prototypes ? prototypes : logits;
  const Quantisation of_prototypes = ReadQuantisation(reader, DetectFields().prototypes_quantisation, prototypes);
  const Quantisation of_logits = ReadQuantisation(reader, DetectFields().mask_logits_quantisation, logits);
  quantisation_ = prototypes ? of_prototypes : of_logits;
  if (!maps_) return;
  request_.maps = prototypes ? plan_.ReadMaps(maps_, MapKind::kPrototypes, "[N,E,h,w]")
                             : plan_.ReadMaps(maps_, MapKind::kOverInput, "[N,A,h,w]");
  if (prototypes && (coefficients() < 1 || coefficients() > kMaxChannels)) {
    throw Invalid("prototypes: got shape {}; expected [N,E,h,w] with E from 1 to {}", maps_.shape, kMaxChannels);
  }
}

void MaskStage::CheckPrototypes(const Problem& problem, const Extras& extras) const {
  if (ImagesOf(maps_) != problem.images || coefficients() != extras.count) {
    throw Invalid("prototypes: got shape {}; expected {} images of {} channels, to match the head and extra_channels",
                  maps_.shape, problem.images, extras.count);
  }
  if (problem.oriented || extras.keypoint_values > 0) {
    throw Invalid("prototypes: got keypoints or an angle too; expected extra channels that are all mask coefficients");
  }
}

// Without boxes, suppression sees only empty ones and keeps them all. The masks' extents then take their place.
void MaskStage::ReadRules(ArgumentReader& reader, const Problem& problem, const Settings& settings) {
  if (ImagesOf(maps_) != problem.images || request_.maps.channels != problem.boxes) {
    throw Invalid("mask_logits: got shape {}; expected {} images of {} masks, to match the head", maps_.shape,
                  problem.images, problem.boxes);
  }
  if (reader.Has(DetectFields().anchor_indices)) {
    throw Invalid("anchor_indices: got mask_logits too; expected the whole head with those");
  }
  MaskRules& rules = request_.rules;
  rules.boxes_from_masks = rules.drops_empty = !reader.Has(DetectFields().boxes.input);
  rules.suppresses = rules.boxes_from_masks && settings.rules().suppresses;
  rules.iou_threshold = settings.rules().threshold;
  rules.over_smaller = settings.rules().metric.over_smaller;
  rules.class_agnostic = settings.rules().class_agnostic;
  rules.selects = rules.boxes_from_masks || rules.rescores;
  rules.orders = rules.rescores || rules.suppresses;
  if (rules.suppresses &&
      (reader.Read(DetectFields().pixel_inclusive) || reader.Read(DetectFields().eta) < 1 || settings.decay())) {
    throw Invalid("boxes: this input is required with pixel_inclusive, eta or soft_nms");
  }
}

void MaskStage::Configure(ArgumentReader& reader, const Problem& problem, const Extras& extras,
                          const Settings& settings) {
  has_prototypes() ? CheckPrototypes(problem, extras) : ReadRules(reader, problem, settings);
  if (!settings.placement()) throw Invalid("image_sizes: this input is required with {}", maps_.name);
  request_.images = problem.images;
  request_.extra_count = extras.count;
  request_.keypoint_values = extras.keypoint_values;
  const int64_t candidates = int64_t{problem.boxes} * problem.candidates_per_box;
  plan_.Configure(reader, request_, maps_, settings.placement(),
                  static_cast<int>(std::min<int64_t>(candidates, settings.rules().max_kept)));
}

Masks MaskStage::Carve(Carver& carver, int64_t rows) const {
  Masks masks = plan_.Carve(carver, rows);
  if (IsQuantised(maps_.dtype)) masks.maps.values = {carver.Take<float>(maps_.shape.elements()), DType::kFp32};
  if (!masks.rules.selects) return masks;
  Outputs& detected = masks.detected;
  detected.counts = carver.Take<int>(masks.images);
  detected.boxes = carver.Take<AxisBox>(rows);
  detected.scores = carver.Take<float>(rows);
  detected.classes = carver.Take<int>(rows);
  detected.indices = carver.Take<int>(rows);
  detected.extras = carver.Take<float>(rows * masks.extra_count);
  detected.keypoints = carver.Take<float>(rows * masks.keypoint_values);
  return masks;
}

size_t MaskStage::workspace_bytes(int64_t rows) const {
  Carver carver;
  std::ignore = Carve(carver, rows);
  return carver.bytes();
}

Masks MaskStage::Bind(const Buffers& buffers, size_t workspace_offset, int64_t rows, const Settings& settings) const {
  Carver carver(buffers.workspace + workspace_offset);
  Masks masks = Carve(carver, rows);
  const AnyArray dequantised = masks.maps.values;
  plan_.Bind(buffers, masks);
  if (IsQuantised(maps_.dtype)) masks.maps.values = dequantised;
  Task task{};
  settings.Bind(buffers, task);
  masks.rules.filter = task.filter;
  masks.outputs = DetectFields().BindRows(buffers);
  masks.outputs.extras = buffers.output<float>(DetectFields().extras);
  masks.outputs.keypoints = buffers.output<float>(DetectFields().keypoints);
  if (!masks.rules.selects) masks.detected = masks.outputs;
  masks.detected.global_indices = settings.global_indices();
  return masks;
}

void MaskStage::RunOnCpu(const Buffers& buffers, const Masks& masks, const CpuContext& context) const {
  if (IsQuantised(maps_.dtype)) DequantiseOnCpu(buffers[maps_], quantisation_, FloatsOf(masks), maps_.shape.elements());
  MakeMasksOnCpu(masks, context);
}

void MaskStage::EnqueueMaps(const Buffers& buffers, const Masks& masks, const CudaContext& context) const {
  if constexpr (kCudaBuild) {
    if (!IsQuantised(maps_.dtype)) return;
    EnqueueDequantise(buffers[maps_], quantisation_, FloatsOf(masks), maps_.shape.elements(), context);
  }
}

}  // namespace aftermath::detection
