#include "kernels/segmentation/panoptic/plan.h"

#include <algorithm>
#include <random>

#include "kernels/core/fail.h"

namespace aftermath::panoptic {
namespace {

constexpr int64_t kMaxPixels = int64_t{1} << 30;

// Tables are cleared for every request, so they start small: one entry for every few hundred pixels. A small batch gets
// more, which costs it little.
constexpr uint32_t kPixelsPerRegion = 512;
constexpr uint32_t kPixelsPerPair = 128;

constexpr EntryCounts kMinPerBatch{8192, 32768};
// A run that overflows cannot tell by how much, and a further run costs more than a few megabytes of tables. So they
// grow in large steps.
constexpr uint32_t kGrowth = 8;
constexpr uint32_t kMinPerGrownBatch = 1 << 19;

uint32_t SlotsFor(uint32_t entries) { return 2 * entries; }

uint32_t Salt() {
  static const uint32_t salt = std::random_device()();
  return salt;
}

}  // namespace

uint32_t MergePlan::CapacityPerImage(uint32_t wanted, uint32_t min_per_batch, uint32_t images, uint32_t most) {
  constexpr uint32_t kMinPerImage = 16;
  return std::min(std::max({wanted, kMinPerImage, min_per_batch / std::max(images, 1U)}), most);
}

MergePlan::MergePlan(ArgumentReader& reader, const MergeSchema& schema, const InputField& semantic)
    : Plan(reader.target()), schema_(schema), semantic_(reader.Read(semantic)), labels_(reader, schema) {
  parameters_.label_divisor = labels_.label_divisor();
  parameters_.stuff_area_limit = reader.Read(schema.stuff_area_limit);
  parameters_.void_label = labels_.void_label();
  parameters_.void_label_given = labels_.void_label_given();
  parameters_.ignore_instance_zero = reader.Read(schema.ignore_instance_zero);
  ids_per_class_ = reader.Read(schema.ids_per_class);
}

void MergePlan::SetShape(const ArgumentReader& reader, const Shape& shape) {
  const int64_t images = shape.rank() == 3 ? shape[0] : 1;
  reader.CheckImages(semantic_, images);
  if (shape.elements() > kMaxPixels) {
    throw Exhausted("semantic: {} pixels are past the limit of {} in a batch; send fewer images at a time",
                    shape.elements(), kMaxPixels);
  }
  shape_ = shape;
  maps_.images = static_cast<uint32_t>(images);
  if (shape.elements() == 0) return;
  maps_.height = static_cast<uint32_t>(shape[-2]);
  maps_.width = static_cast<uint32_t>(shape[-1]);

  const uint32_t pixels = maps_.image_pixels();
  max_entries_ = {std::min(pixels, kMaxPairs + kMaxClass), std::min(pixels, kMaxPairs)};
  capacity_ = {CapacityPerImage(pixels / kPixelsPerRegion, kMinPerBatch.regions, maps_.images, max_entries_.regions),
               CapacityPerImage(pixels / kPixelsPerPair, kMinPerBatch.pairs, maps_.images, max_entries_.pairs)};
}

void MergePlan::Enlarge(const Report& report) {
  const auto grow = [&](Capacity room, uint32_t& capacity, uint32_t most) {
    if (report.requested_capacity(room) > 0)
      capacity = CapacityPerImage(capacity * kGrowth, kMinPerGrownBatch, maps_.images, most);
  };
  grow(Capacity::kRegions, capacity_.regions, max_entries_.regions);
  grow(Capacity::kPairs, capacity_.pairs, max_entries_.pairs);
}

std::vector<Output> MergePlan::outputs() const {
  std::vector<Output> outputs{schema_.panoptic.Sized(DType::kInt32, shape_)};
  if (with_segments()) {
    outputs.push_back(schema_.segment_counts.Sized(DType::kInt32, {maps_.images}));
    outputs.push_back(schema_.segments.Sized(DType::kInt32, {segment_capacity(), Segments::kColumns}, 0));
  }
  return outputs;
}

std::span<const std::byte> MergePlan::constants() const { return labels_.constants(); }

void MergePlan::CarveZeroed(Carver& carver, Tables& tables) const {
  const int64_t images = maps_.images;
  const size_t start = carver.bytes();
  tables.entry_counts = carver.Take<EntryCounts>(images);
  tables.high_classes = carver.Take<HighClasses>(1);
  tables.regions = carver.Take<Region>(images * tables.slots.regions);
  tables.pairs = carver.Take<Pair>(images * tables.slots.pairs);
  if (with_segments()) tables.boxes = carver.Take<BoundingBox>(images * tables.slots.regions);
  tables.zeroed_bytes = carver.bytes() - start;
}

Merge MergePlan::Carve(Carver& carver, std::byte* zeroed) const {
  Merge merge{};
  Tables& tables = merge.tables;
  tables.capacity = capacity_;
  tables.slots = {SlotsFor(capacity_.regions), SlotsFor(capacity_.pairs)};
  CarveZeroed(carver, tables);
  if (zeroed != nullptr && tables.zeroed_bytes <= CudaContext::kZeroedBytes) {
    Carver zeroed_carver(zeroed);
    CarveZeroed(zeroed_carver, tables);
  }
  tables.used_slots = carver.Take<uint32_t>(segment_capacity());
  merge.run_starts = carver.Take<uint64_t>(RoundUp(maps_.pixels(), Merge::kChunkPixels) / 64);
  merge.sort_keys = carver.Take<PairKey>(segment_capacity());
  merge.labels = carver.Take<int32_t>(int64_t{maps_.images} * tables.slots.regions);
  if (with_segments()) merge.segments.order = carver.Take<uint32_t>(segment_capacity());
  return merge;
}

Merge MergePlan::Bind(Carver& carver, const Buffers& buffers, std::byte* zeroed) const {
  Merge merge = Carve(carver, zeroed);
  merge.maps = maps_;
  merge.parameters = parameters_;
  merge.semantic = buffers[semantic_];
  merge.panoptic = buffers.output<int32_t>(schema_.panoptic);
  merge.report = buffers.report;
  merge.tables.salt = Salt();
  merge.tables.ids_per_class = ids_per_class_;
  merge.max_entries = max_entries_;
  merge.things = labels_.BindThings(buffers);
  if (with_segments()) {
    merge.segments.counts = buffers.output<int32_t>(schema_.segment_counts);
    merge.segments.rows = buffers.output<int32_t>(schema_.segments);
  }
  return merge;
}

Error MergePlan::Explain(const Fault& fault, const QuoteElement& quote) const {
  switch (static_cast<FaultKind>(fault.kind)) {
    case FaultKind::kBadClass:
      return Invalid("{}; expected a class from 0 to {}", quote(semantic_, fault.position), kMaxClass);
    case FaultKind::kTooManyPairs:
      return Invalid("semantic: image {} has more than {} distinct pairs of a thing class and an instance",
                     fault.position, kMaxPairs);
    case FaultKind::kAmbiguousVoid:
      return Invalid(
          "void_label: this parameter is required, since semantic has both class {0} and class {1}; give {0} if that "
          "class is void, and otherwise a label that is no class, such as -1",
          kDefaultVoidLabel, fault.position);
    case FaultKind::kNumberTooLarge:
      return labels_.NumberTooLarge(fault);
    case FaultKind::kLabelTooLarge:
      return labels_.LabelTooLarge(fault);
    default:
      return Invalid("void_label: got {}; expected one within INT32 when multiplied by {}, as image {} has void pixels",
                     parameters_.void_label, parameters_.label_divisor, fault.position);
  }
}

}  // namespace aftermath::panoptic
