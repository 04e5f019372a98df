#include "kernels/detection/masks/plan.h"

#include <algorithm>

#include "kernels/core/fail.h"
#include "kernels/detection/masks/cpu/patch_simd.h"
#include "kernels/detection/masks/tuning.h"

namespace aftermath::detection {
namespace {

// A first guess at the room for runs. An edge of a polygon takes far more scratch than a run.
constexpr int64_t kDetectionsPerImage = 100;
constexpr int64_t kFewestMasksAtFirst = 16;
constexpr int64_t kMostRunsAtFirst = int64_t{1} << 22;
constexpr int64_t kMostPolygonEdgesAtFirst = int64_t{1} << 19;

constexpr int kMaxMapWidth = 1 << 15;

StripList CarveList(Carver& carver, int64_t rows, const StripLimits& limits) {
  return {limits, carver.Take<MaskShape>(rows), carver.Take<uint32_t>(rows), carver.Take<StripList::Progress>(1)};
}

}  // namespace

MaskPlan::MaskPlan(ArgumentReader& reader, const MaskFields& fields)
    : fields_(fields),
      on_gpu_(reader.target().device == Device::kCuda),
      channels_last_(reader.Read(fields.channels_last)) {
  masks_.format = reader.Read(fields.mask_format);
  Polygons& polygons = masks_.polygons;
  polygons.holes = reader.Read(fields.polygon_holes);
  polygons.tolerance = reader.Read(fields.polygon_tolerance);
  polygons.walks_rings = tuning::cpu_walks_rings() != 0;
  if (polygons.tolerance < 0) throw Invalid("polygon_tolerance: got {}; expected 0 or more", polygons.tolerance);
  if ((polygons.holes || polygons.tolerance > 0) && masks_.format != MaskFormat::kPolygons) {
    throw Invalid("{}: got it with another mask_format; expected POLYGONS",
                  polygons.holes ? fields.polygon_holes.name : fields.polygon_tolerance.name);
  }

  for (const IntField* field : {&fields.canvas.max_height, &fields.canvas.max_width}) {
    if (reader.Read(*field, 0) > 0 && masks_.format != MaskFormat::kDense) {
      throw Invalid("{}: got it with another mask_format; expected DENSE", field->name);
    }
  }
}

MaskMaps MaskPlan::ReadMaps(const Input& input, MapKind kind, std::string_view form) const {
  const Shape& shape = input.shape;
  if (shape.rank() != 3 && shape.rank() != 4) throw Invalid("{}: got shape {}; expected {}", input.name, shape, form);
  const int64_t channels = shape[channels_last_ ? -1 : -3];
  const int64_t height = shape[channels_last_ ? -3 : -2];
  const int64_t width = shape[channels_last_ ? -2 : -1];
  const int highest = kMaxMapHeight - (kind == MapKind::kOverBox ? 2 : 0);
  if (height < 1 || height > highest || width < 1 || width > kMaxMapWidth) {
    throw Invalid("{}: got shape {}; expected {} with h from 1 to {} and w from 1 to {}{}", input.name, shape, form,
                  highest, kMaxMapWidth, channels_last_ ? ", and the axis before h moved last" : "");
  }
  if (channels_last_ && Product({channels, height, width}) > INT32_MAX) {
    throw Exhausted("{}: shape {} is past the fixed limit of 2^31 values for an image with channels_last", input.name,
                    shape);
  }
  return {.values = {},
          .kind = kind,
          .probabilities = false,
          .height = static_cast<int>(height),
          .width = static_cast<int>(width),
          .channels = static_cast<int>(channels),
          .channel_stride = static_cast<int>(channels_last_ ? 1 : height * width),
          .cell_stride = static_cast<int>(channels_last_ ? channels : 1)};
}

void MaskPlan::Configure(ArgumentReader& reader, const Masks& request, const Input& maps,
                         const PlacementArguments& placement, int most_per_image) {
  const MaskFormat format = masks_.format;
  const Polygons polygons = masks_.polygons;
  masks_ = request;
  masks_.format = format;
  masks_.polygons = polygons;
  maps_ = maps;
  placement_ = placement;
  most_per_image_ = most_per_image;
  masks_.most_samples = reader.target().limits.samples;
  masks_.most_pairs = reader.target().limits.iou_tests;
  masks_.most_prefetched_bytes = tuning::prefetched_prototype_bytes();
  masks_.stored_flips = static_cast<uint32_t>(tuning::stored_flips());
  masks_.strips_per_round = UINT32_MAX;

  const int64_t expected =
      request.is_given ? request.capacity : request.images * std::min<int64_t>(most_per_image, kDetectionsPerImage);
  masks_.run_capacity = std::min(expected == 0 ? 0 : std::max(expected, kFewestMasksAtFirst) * tuning::runs_per_mask(),
                                 format == MaskFormat::kPolygons ? kMostPolygonEdgesAtFirst : kMostRunsAtFirst);
  if (format != MaskFormat::kDense) return;
  canvas_ = CanvasArguments(reader, fields_.canvas, placement.sizes());
  masks_.canvas = canvas_.get();
  // Dense masks are too large for a guess. Where their number depends on the data, a first attempt counts them.
  masks_.dense_capacity = request.is_given && !request.rules.selects ? request.capacity : 0;
}

void MaskPlan::AddOutputs(std::vector<Output>& outputs, int64_t rows) const {
  if (masks_.format == MaskFormat::kRuns) {
    outputs.push_back(fields_.mask_counts.Sized(DType::kInt32, {rows}, kRowCounter));
    outputs.push_back(fields_.mask_runs.Sized(DType::kInt32, {masks_.run_capacity}, kMaskRowCounter));
  } else if (masks_.format == MaskFormat::kPolygons) {
    const Shape rings{masks_.run_capacity / 2};
    outputs.push_back(fields_.ring_counts.Sized(DType::kInt32, {rows}, kRowCounter));
    outputs.push_back(fields_.ring_sizes.Sized(DType::kInt32, rings, kRingCounter));
    if (masks_.polygons.holes) outputs.push_back(fields_.ring_parents.Sized(DType::kInt32, rings, kRingCounter));
    outputs.push_back(fields_.vertices.Sized(DType::kInt32, {masks_.run_capacity, 2}, kMaskRowCounter));
  } else {
    const Shape shape{masks_.dense_capacity, masks_.canvas.height, masks_.canvas.width};
    const bool is_fixed = masks_.is_given && !masks_.rules.selects;
    outputs.push_back(fields_.masks.Sized(DType::kBool, shape, is_fixed ? Output::kFixedSize : kRowCounter));
  }
}

StripLimits MaskPlan::LimitsOfStrips(bool rescores) const {
  if (!on_gpu_) return {kCpuStripColumns, CpuPatchCells(masks_.maps.height)};
  int64_t columns = rescores ? tuning::rescored_strip_columns() : tuning::strip_columns();
  if (masks_.maps.kind == MapKind::kPrototypes) columns = tuning::prototype_strip_columns();
  return {static_cast<int>(std::clamp<int64_t>(columns, 1, kGpuStripColumns)), kGpuPatchCells};
}

SelectionScratch MaskPlan::CarveSelection(Carver& carver, int64_t rows) const {
  const int words = masks_.rules.suppresses ? CeilDiv(std::min(most_per_image_, kMaxOrderedMasks), kSignsPerWord) : 0;
  return {.words = words,
          .suppressors = carver.Take<uint32_t>(rows * words),
          .overlap_work = carver.Take<Word64>(1),
          .verdicts = carver.Take<Verdict>(rows),
          .next_suppressor = carver.Take<int>(rows),
          .kept_before = carver.Take<int>(rows + 1),
          .ranks = carver.Take<Rank>(rows)};
}

void MaskPlan::CarvePolygons(Carver& carver, int64_t rows, Polygons& polygons) const {
  const int64_t edges = masks_.run_capacity;
  polygons.scratch = {.links = carver.Take<Link>(edges),
                      .previous = carver.Take<int>(edges),
                      .rows = carver.Take<uint32_t>(edges),
                      .ring_of = carver.Take<int>(edges),
                      .stretches = carver.Take<Stretch>(edges),
                      .spare_stretches = carver.Take<Stretch>(edges),
                      .order = carver.Take<Word64>(edges / 2),
                      .rings = carver.Take<Ring>(edges / 2),
                      .vertices = carver.Take<Vertex>(edges * RingScratch::kVerticesPerEdge)};
  polygons.counts = carver.Take<PolygonCounts>(rows);
  polygons.firsts = carver.Take<PolygonCounts>(rows);
}

Masks MaskPlan::Carve(Carver& carver, int64_t rows) const {
  Masks masks = masks_;
  masks.capacity = static_cast<int>(rows);
  masks.first_instance = carver.Take<int>(int64_t{masks.images} + 1);
  masks.image_axes = carver.Take<ImageAxes>(masks.images);
  masks.kept = masks.candidates = CarveList(carver, rows, LimitsOfStrips(masks.rules.rescores));
  if (masks.is_given || masks.rules.selects) {
    masks.instances = carver.Take<Instance>(rows);
    masks.measures = carver.Take<MaskMeasures>(rows);
  }
  if (masks.rules.selects) {
    masks.kept = CarveList(carver, rows, LimitsOfStrips(false));
    masks.selection = CarveSelection(carver, rows);
  }
  if (masks.coding() == Coding::kEdges || masks.compares_pixels()) {
    masks.edges = carver.Take<uint32_t>(masks.run_capacity);
    masks.edge_spans = carver.Take<EdgeSpan>(rows);
  }
  if (masks.format == MaskFormat::kPolygons) CarvePolygons(carver, rows, masks.polygons);
  if (on_gpu_) masks.strip_summaries = carver.Take<Word64>(masks.run_capacity / Masks::kRunsPerStrip);
  return masks;
}

void MaskPlan::Bind(const Buffers& buffers, Masks& masks) const {
  masks.maps.values = buffers[maps_];
  masks.placement = placement_.Bind(buffers);
  masks.run_counts = buffers.output<int32_t>(fields_.mask_counts);
  masks.runs = buffers.output<int32_t>(fields_.mask_runs);
  masks.polygons.ring_counts = buffers.output<int32_t>(fields_.ring_counts);
  masks.polygons.ring_sizes = buffers.output<int32_t>(fields_.ring_sizes);
  masks.polygons.ring_parents = buffers.output<int32_t>(fields_.ring_parents);
  masks.polygons.vertices = buffers.output<Vertex>(fields_.vertices);
  masks.dense = buffers.output<uint8_t>(fields_.masks);
  masks.report = buffers.report;
}

Error MaskPlan::Explain(const Fault& fault, const QuoteElement& quote) const {
  switch (static_cast<MaskFault>(fault.kind)) {
    case MaskFault::kPlacement:
      return placement_.Explain(fault, quote);
    case MaskFault::kImageTooLarge:
      return Invalid("image_sizes: image {} has more than {} pixels; expected fewer, so that a mask's runs fit INT32",
                     fault.position, INT32_MAX);
    case MaskFault::kOutsideCanvas:
      return canvas_.Explain(fault, quote);
    case MaskFault::kCell:
      return Invalid(
          "{}; expected {}", quote(maps_, fault.position),
          masks_.maps.probabilities ? "a probability, from 0 to 1. Leave out probabilities for logits" : "a logit");
    case MaskFault::kTooManyToOrder:
      return Exhausted("{}: image {} is past the fixed limit of {} masks that are suppressed or rescored together",
                       maps_.name, fault.position, kMaxOrderedMasks);
    case MaskFault::kTooManyPairs:
      return PastLimit(Limit::kIouTests, "{}: the images have more pairs of masks than the limit of {} IoU tests",
                       maps_.name, masks_.most_pairs);
    case MaskFault::kTooMuchOverlap:
      return PastLimit(Limit::kSamples,
                       "{}: comparing the masks' pixels needs more than the limit of {} samples for a request; "
                       "a score threshold or a higher iou_threshold lowers the need",
                       maps_.name, masks_.most_samples);
    default:
      return PastLimit(Limit::kSamples,
                       "{}: the masks need more than the limit of {} samples for a request; {} lowers the need",
                       maps_.name, masks_.most_samples,
                       masks_.is_given ? "a score threshold" : "a score threshold or max_detections");
  }
}

void MaskPlan::Enlarge(const Report& report) {
  masks_.run_capacity = std::max(masks_.run_capacity, report.requested_capacity(kMaskRunCapacity));
  if (masks_.run_capacity > INT32_MAX) {
    throw Exhausted("{}: the masks are past the fixed limit of 2^31 runs or vertices in a request", maps_.name);
  }
  masks_.dense_capacity = std::max(masks_.dense_capacity, report.requested_capacity(Capacity::kRows));
}

}  // namespace aftermath::detection
