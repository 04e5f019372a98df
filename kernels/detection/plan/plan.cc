#include "kernels/detection/plan/plan.h"

#include <algorithm>
#include <bit>

#include "kernels/core/fail.h"
#include "kernels/detection/suppression/cpu/suppress.h"
#include "kernels/detection/tuning.h"

namespace aftermath::detection {
namespace {

// First guesses at capacities; data that needs more enlarges the plan. Even evaluation thresholds pass well under an
// eighth of the scores, and large batches seldom average more rows than a detector's usual cap.
constexpr int64_t kFreeCandidates = 1 << 18;
constexpr int64_t kScoresPerCandidate = 8;
constexpr int64_t kRowsPerImage = 100;
constexpr int64_t kImagesWithManyRows = 32;

// The lazy sort runs in one launch, so its work is bounded by letting an image keep only this many. An image of upright
// boxes in a small batch has enough helpers to keep all that it consumes.
constexpr int kLazySortMaxKept = 8192;
constexpr int kLazySortMaxCountedClasses = 4096;
// Real detectors' candidates are consumed at up to about this many for each one kept.
constexpr int64_t kConsumedPerKept = 8;

// A request's index, sort and rows take less than this for each candidate.
constexpr int64_t kBytesPerIndexedCandidate = 256;

// A key has this many bits for a candidate's class and index.
constexpr int kKeyPositionBits = 32;

constexpr int64_t kZeroedCounts = (CudaContext::kZeroedBytes - kGroupSyncBytes) / sizeof(int);

}  // namespace

void DetectionPlan::Configure(ArgumentReader& reader, const Problem& problem, const Defaults& defaults,
                              const Tensors& tensors) {
  problem_ = problem;
  tensors_ = tensors;
  settings_ = Settings(reader, schema_, problem, defaults);
  tensors_.source.boxes_per_image = problem.boxes;
  tensors_.source.index_bits = std::bit_width(static_cast<uint32_t>(std::max(problem.boxes - 1, 1)));
  tensors_.source.decoder.input_height = settings_.placement().input_height();
  tensors_.source.decoder.input_width = settings_.placement().input_width();
  const bool keys_hold_classes = problem.labelled || problem.boxes == 0 ||
                                 tensors_.source.index_bits + settings_.rules().class_bits <= kKeyPositionBits;
  if (std::max(tensors.scores.shape.elements(), tensors.boxes.shape.elements()) > kMaxElements || !keys_hold_classes) {
    throw Exhausted("{}: shape {} with {} classes is past the fixed limit of 2^30 scores or coordinates in a request",
                    tensors.scores.name, tensors.scores.shape, problem.classes);
  }

  const int64_t images = std::max(problem.images, 1);
  const bool all_pass = settings_.filter().min_score == -INFINITY;
  const int64_t guess = std::max(kFreeCandidates / images, most_per_image() / kScoresPerCandidate);
  candidates_per_image_ = all_pass ? most_per_image() : std::min(most_per_image(), guess);
  rows_ = std::min({most_in_batch(), images * settings_.rules().max_kept,
                    lazy_sort_max_kept() * std::min(images, kImagesWithManyRows) + kRowsPerImage * images});

  // A low cap stops suppression sooner than an index is built. And an index cannot count what each class has kept.
  const Rules& rules = settings_.rules();
  const bool uncapped = rules.max_kept > kLazySortMaxKept || Pairs(rules.max_kept) > rules.max_tests / images;
  if (uncapped && rules.suppresses && !rules.counts_kept()) {
    most_indexed_ = target().limits.request_bytes / kBytesPerIndexedCandidate;
  }
  if (settings_.decay()) cpu_indexed_ = static_cast<int>(std::min(most_in_batch(), int64_t{kSoftBlockCandidates}));
}

bool DetectionPlan::indexes_on_gpu() const {
  return records_ > 0 && (settings_.decay() || (records_ <= most_indexed_ && !too_dense_for_index_));
}

int DetectionPlan::lazy_sort_max_kept() const {
  return problem_.images <= tuning::images_with_long_lists() && !problem_.oriented ? kLazySortMaxConsumed
                                                                                   : kLazySortMaxKept;
}

void DetectionPlan::Enlarge(const Report& report) {
  candidates_per_image_ = std::max(candidates_per_image_, report.requested_capacity(Capacity::kCandidatesPerImage));
  rows_ = std::max(rows_, report.requested_capacity(Capacity::kRows));
  const auto sorted = static_cast<int>(report.requested_capacity(Capacity::kSortedCandidates));
  if (sorted == 0) return;
  if (target().device == Device::kCpu) {
    cpu_indexed_ = std::max(cpu_indexed_, sorted);
  } else if (sorted <= records_) {
    too_dense_for_index_ = true;
  } else if constexpr (kCudaBuild) {
    records_ = sorted;
    sort_bytes_ = SortBytes(records_);
    rows_ = std::min<int64_t>(records_, int64_t{problem_.images} * settings_.rules().max_kept);
  }
}

SinglePass DetectionPlan::PrepareSinglePass() {
  if (settings_.max_detections() == kNoLimit) {
    throw Invalid("max_detections: got no limit; expected the number of rows that the fixed-size form gives an image");
  }
  candidates_per_image_ = most_per_image();
  most_indexed_ = 0;
  if (settings_.decay()) {
    cpu_indexed_ =
        static_cast<int>(std::min(most_in_batch(), target().limits.request_bytes / kBytesPerIndexedCandidate));
  }
  rows_ = std::min(most_in_batch(), int64_t{problem_.images} * settings_.rules().max_kept);
  return {.zeroed_bytes = kGroupSyncBytes + std::min<int64_t>(problem_.images, kZeroedCounts) * sizeof(int),
          .counts = &schema_.counts,
          .rows_per_image = settings_.max_detections()};
}

std::vector<Output> DetectionPlan::outputs() const {
  std::vector<Output> outputs = {schema_.counts.Sized(DType::kInt32, {problem_.images}),
                                 schema_.kept_boxes.Sized(DType::kFp32, {rows_, 4}, kRowCounter),
                                 schema_.kept_scores.Sized(DType::kFp32, {rows_}, kRowCounter),
                                 schema_.classes.Sized(DType::kInt32, {rows_}, kRowCounter),
                                 schema_.indices.Sized(DType::kInt32, {rows_}, kRowCounter)};
  if (problem_.oriented) outputs.push_back(schema_.oriented_boxes.Sized(DType::kFp32, {rows_, 5}, kRowCounter));
  return outputs;
}

KeyLists DetectionPlan::CarveLists(Carver& carver, int64_t capacity, const int* first_box) const {
  return {carver.Take<Key>(std::min(capacity * problem_.images, most_in_batch())),
          {static_cast<int>(capacity), problem_.candidates_per_box, problem_.ragged ? first_box : nullptr}};
}

GpuScratch DetectionPlan::CarveForGpu(Carver& carver, const int* first_box) const {
  const Rules& rules = settings_.rules();
  const int64_t block_groups = std::min(problem_.images, kMaxBlockGroups);
  const auto take_boxes = [&](int64_t count) {
    const int64_t box_bytes = problem_.oriented ? sizeof(OrientedBox) : sizeof(AxisBox);
    return LabelledBoxes{carver.Take<std::byte>(count * box_bytes), carver.Take<int>(count),
                         carver.Take<PackedFootprint>(count)};
  };

  GpuScratch gpu{};
  gpu.chunk_capacity = static_cast<int>(RoundUp(std::min<int64_t>(candidates_per_image_, kChunk), kTile));
  gpu.variants = {.largest_bucket = static_cast<int>(tuning::largest_bucket()),
                  .keys_without_pivot = static_cast<int>(tuning::keys_without_pivot()),
                  .smallest_chunk = static_cast<int>(std::max<int64_t>(tuning::smallest_chunk(), 1)),
                  .whole_chunks = tuning::whole_chunks() != 0};
  gpu.margins = FootprintMargins::Of(rules.metric, problem_.oriented);
  gpu.chunks = take_boxes(block_groups * gpu.chunk_capacity);
  gpu.suppressor_spans = carver.Take<Span>(block_groups * gpu.chunk_capacity);
  gpu.max_overlaps = carver.Take<float>(block_groups * gpu.chunk_capacity);
  gpu.conflicts = carver.Take<unsigned>(block_groups * ConflictWords(gpu.chunk_capacity / kTile));
  gpu.progress = carver.Take<Progress>(problem_.images);

  if (records_ > 0) {
    gpu.record_count = records_;
    gpu.records = carver.Take<SortRecord>(records_);
    gpu.first_record = carver.Take<int>(int64_t{problem_.images} + 1);
    gpu.quantizers = carver.Take<Quantizer>(problem_.images);
    gpu.class_counts = carver.Take<ClassCounts>(records_);
    gpu.totals = carver.Take<unsigned long long>(kTotals);
    gpu.sort_space = carver.Take<std::byte>(static_cast<int64_t>(sort_bytes_));
    gpu.sort_bytes = sort_bytes_;
    if (!indexes_on_gpu()) gpu.suppressors = take_boxes(records_);
    gpu.kept = {carver.Take<Key>(std::min<int64_t>(records_, int64_t{problem_.images} * rules.max_kept)),
                {rules.max_kept, 1, gpu.first_record}};
    return gpu;
  }

  gpu.lazy = LimitsOfLazySort();
  gpu.kept = CarveLists(carver, std::min(gpu.lazy.suppressors, rules.max_kept), first_box);
  if (!settings_.decay()) gpu.suppressors = take_boxes(block_groups * gpu.lazy.suppressors);
  return gpu;
}

SoftScene DetectionPlan::CarveIndex(Carver& carver, int candidates) const {
  return CarveIndexed(carver, candidates, problem_.images, SceneRulesOf(settings_.rules(), problem_.oriented),
                      settings_.decay(), target().device);
}

GpuIndexed DetectionPlan::CarveIndexForGpu(Carver& carver) const {
  GpuIndexed indexed{};
  indexed.soft = CarveIndex(carver, records_);
  if (settings_.decay()) return indexed;
  if constexpr (kCudaBuild) indexed.scan_bytes = ScanBytes(records_);
  indexed.kept_before = carver.Take<int>(int64_t{records_} + 1);
  indexed.scan_space = carver.Take<std::byte>(static_cast<int64_t>(indexed.scan_bytes));
  return indexed;
}

LazySortLimits DetectionPlan::LimitsOfLazySort() const {
  const Rules& rules = settings_.rules();
  LazySortLimits limits{};
  limits.candidates = kNoLimit;
  limits.consumed = static_cast<int>(std::min<int64_t>(tuning::lazy_sort_candidates(), kLazySortMaxConsumed));
  limits.suppressors = static_cast<int>(std::min<int64_t>(
      {candidates_per_image_, lazy_sort_max_kept(), rules.suppressed_still_suppress ? kNoLimit : rules.max_kept}));
  limits.selected = static_cast<int>(std::clamp<int64_t>(kConsumedPerKept * rules.max_kept, kChunk, kMaxWanted));
  limits.classes = problem_.labelled ? tensors_.source.saturated_label() : problem_.classes;
  if (rules.top_k != kNoLimit || rules.counts_kept()) {
    limits.counted_classes = limits.classes = std::min(limits.classes, kLazySortMaxCountedClasses);
  }
  // With no cap to stop it early, a long list need not even be started.
  if (rules.max_kept > kLazySortMaxKept && rules.max_admitted > kLazySortMaxConsumed)
    limits.candidates = kLazySortMaxConsumed;
  limits.small_image =
      rules.decayed_thresholds.size > 0
          ? 0
          : std::min({static_cast<int>(std::min<int64_t>(tuning::small_image_candidates(), kSmallImage)), rules.top_k,
                      rules.max_per_class});
  if (!rules.suppresses) return limits;

  // Only the full sort counts IoU tests and refuses too many, so here each image must stay within an equal share of
  // them.
  const int64_t tests = rules.max_tests / std::max(problem_.images, 1);
  const int all_pairs_fit = PartitionPoint(kNoLimit, [&](int boxes) { return Pairs(boxes + int64_t{1}) <= tests; });
  if (rules.max_kept > all_pairs_fit) limits.candidates = std::min(limits.candidates, all_pairs_fit);
  limits.consumed = static_cast<int>(
      std::min<int64_t>(limits.consumed, std::max<int64_t>(all_pairs_fit, tests / (limits.suppressors + kChunk))));
  limits.small_image = std::min({limits.small_image, limits.candidates, limits.consumed});
  return limits;
}

DetectionPlan::Scratch DetectionPlan::Carve(Carver& carver) const {
  Scratch scratch{};
  scratch.first_box = carver.Take<int>(int64_t{problem_.images} + 1);
  scratch.candidate_counts = carver.Take<int>(problem_.images);
  scratch.candidates = CarveLists(carver, candidates_per_image_, scratch.first_box);
  if (target().device == Device::kCuda) {
    scratch.gpu = CarveForGpu(carver, scratch.first_box);
    if (indexes_on_gpu()) scratch.gpu_index = CarveIndexForGpu(carver);
  } else if (cpu_indexed_ > 0 || settings_.decay()) {
    // It is cut up anew once the number of candidates is known.
    scratch.cpu_index = carver.Take<std::byte>(0);
    std::ignore = CarveIndex(carver, cpu_indexed_);
  }
  return scratch;
}

size_t DetectionPlan::workspace_bytes() const {
  Carver carver;
  std::ignore = Carve(carver);
  return carver.bytes();
}

Task DetectionPlan::Bind(const Buffers& buffers, const Scratch& scratch) const {
  Task task{};
  task.images = problem_.images;
  task.source = tensors_.source;
  task.source.boxes.values = buffers[tensors_.boxes];
  task.source.labels = buffers[tensors_.labels];
  task.source.anchors = buffers[tensors_.anchors];
  task.source.first_box = problem_.ragged ? scratch.first_box : nullptr;
  task.extras = tensors_.extras.value_or(Extras{});
  task.extras.rows.values = buffers[tensors_.scores];
  task.candidates = scratch.candidates;
  task.candidate_counts = scratch.candidate_counts;
  task.report = buffers.report;

  task.outputs = schema_.BindRows(buffers);
  settings_.Bind(buffers, task);
  BindOwn(buffers, task);
  task.outputs.capacity = rows_;
  return task;
}

void DetectionPlan::RunOnCpu(const Buffers& buffers, const CpuContext& context) const {
  Carver carver(buffers.workspace);
  const Scratch scratch = Carve(carver);
  const Task task = Bind(buffers, scratch);
  std::fill_n(task.candidate_counts, task.images, 0);
  SelectOnCpu(task, buffers, scratch.first_box, context);
  const int threads = std::clamp(problem_.images, 1, target().threads);
  SuppressOnCpu(task, settings_.decay(), {scratch.cpu_index, cpu_indexed_, most_indexed_, threads}, context);
}

void DetectionPlan::Enqueue(const Buffers& buffers, const CudaContext& context, int round) const {
  if constexpr (kCudaBuild) {
    Carver carver(buffers.workspace);
    const Scratch scratch = Carve(carver);
    Task task = Bind(buffers, scratch);
    const bool counts_are_zeroed = task.images <= kZeroedCounts;
    if (counts_are_zeroed) task.candidate_counts = reinterpret_cast<int*>(context.zeroed + kGroupSyncBytes);
    if (round == 0) {
      if (!counts_are_zeroed) EnqueueClear(task.candidate_counts, task.images * sizeof(int), context);
      EnqueueSelection(task, buffers, scratch.first_box, context);
      if (records_ > 0) EnqueueSort(task, scratch.gpu, context);
    }
    const Decay& decay = settings_.decay();
    if (indexes_on_gpu()) {
      decay ? EnqueueSoftScene(task, scratch.gpu, scratch.gpu_index.soft, context, round)
            : EnqueueSceneSuppression(task, scratch.gpu, scratch.gpu_index, context, round);
    } else if (decay && task.images > 0) {
      EnqueueSoftBlocks(task, scratch.gpu, decay, context);
    } else {
      EnqueueSuppression(task, scratch.gpu, context, round);
    }
  }
}

std::string DetectionPlan::WhichPairsCount() const {
  if (settings_.decay() || most_in_batch() <= most_indexed_)
    return ", even among only the boxes that lie near each other";
  if (settings_.rules().counts_kept()) return ", since with eta or max_per_class distant boxes are tested too";
  if (most_indexed_ == 0) return "";
  return fmt::format(", and the limit on its bytes lets it skip distant boxes only up to {} candidates", most_indexed_);
}

Error DetectionPlan::Explain(const Fault& fault, const QuoteElement& quote) const {
  switch (static_cast<FaultKind>(fault.kind)) {
    case FaultKind::kPlacement:
      return settings_.placement().Explain(fault, quote);
    case FaultKind::kScore:
      return Invalid("{}; expected a value that gives a score", quote(tensors_.scores, fault.position));
    case FaultKind::kBox:
      return Invalid("{}{}: box {} is not finite; expected finite coordinates wherever a score passes",
                     tensors_.boxes.name, tensors_.boxes.shape.Unravel(fault.position),
                     fault.position / tensors_.source.boxes.box_stride % problem_.boxes);
    default:
      return PastLimit(Limit::kIouTests,
                       "suppression needs more than the limit of {} IoU tests for a request{}; "
                       "a score threshold, top_k or max_detections lowers the need",
                       settings_.rules().max_tests, WhichPairsCount());
  }
}

}  // namespace aftermath::detection
