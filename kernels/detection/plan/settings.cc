#include "kernels/detection/plan/settings.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/core/fail.h"
#include "kernels/detection/output/box_units.h"

namespace aftermath::detection {
namespace {

// eta lowers a threshold only while it is above this.
constexpr float kDecayStop = 0.5F;

int LimitOrNone(int64_t count) { return static_cast<int>(std::min<int64_t>(count, kNoLimit)); }

}  // namespace

Settings::Settings(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem,
                   const Defaults& defaults)
    : global_indices_(reader.Read(schema.global_indices)) {
  ReadSoftNms(reader, schema);
  ReadFilter(reader, schema, problem, defaults);
  ReadLimits(reader, schema, problem);
  ReadOverlap(reader, schema, problem, defaults);
  ReadEta(reader, schema, problem);
  if (!rules_.suppresses) decay_ = {};
  ReadMapping(reader, schema, problem, defaults);
}

template <class T>
Table<T> Settings::AddTable(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  tables_.insert(tables_.end(), bytes.begin(), bytes.end());
  return {nullptr, static_cast<int>(values.size())};
}

void Settings::Bind(const Buffers& buffers, Task& task) const {
  task.filter = filter_;
  task.rules = rules_;
  task.mapping = mapping_;
  task.mapping.placement = placement_.Bind(buffers);
  task.outputs.global_indices = global_indices_;
  const std::byte* next = buffers.constants;
  const auto bind = [&]<class T>(Table<T>& table) {
    table.values = reinterpret_cast<const T*>(next);
    next += table.size * sizeof(T);
  };
  bind(task.filter.class_min_scores);
  bind(task.filter.keep_classes);
  bind(task.rules.decayed_thresholds);
}

void Settings::ReadSoftNms(ArgumentReader& reader, const DetectionSchema& schema) {
  decay_ = {reader.Read(schema.soft_nms), reader.Read(schema.sigma)};
  if (decay_.sigma <= 0 || !IsFinite(decay_.sigma))
    throw Invalid("sigma: got {}; expected a finite number above 0", decay_.sigma);
}

void Settings::ReadFilter(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem,
                          const Defaults& defaults) {
  const auto min_score_above = [&](const Field& field, float threshold) {
    if (problem.probabilities && threshold > 1) {
      throw Invalid("{}: got {}; expected at most 1, since scores are probabilities", field.name, threshold);
    }
    if (decay_ && threshold < 0) {
      throw Invalid("{}: got {}; expected at least 0 with soft_nms, which would raise a negative score", field.name,
                    threshold);
    }
    return MinScoreAbove(threshold);
  };
  std::vector<float> by_class = reader.Read(schema.class_thresholds);
  if (by_class.empty()) {
    const std::optional<float> fallback = decay_ ? defaults.score_threshold.value_or(0.0F) : defaults.score_threshold;
    filter_.min_score = fallback || reader.Has(schema.score_threshold)
                            ? min_score_above(schema.score_threshold, reader.Read(schema.score_threshold, fallback))
                            : -INFINITY;
  } else {
    if (reader.Has(schema.score_threshold))
      throw Invalid("class_thresholds: got score_threshold too; expected one of them");
    if (!problem.labelled && std::ssize(by_class) != problem.classes) {
      throw Invalid("class_thresholds: got {} values; expected {}, one for each class", by_class.size(),
                    problem.classes);
    }
    filter_.min_score = min_score_above(schema.class_thresholds, std::ranges::min(by_class));
    for (float& threshold : by_class) threshold = min_score_above(schema.class_thresholds, threshold);
  }
  filter_.class_min_scores = AddTable(by_class);

  std::vector<int> keep_classes = problem.keep_classes;
  std::ranges::sort(keep_classes);
  filter_.keep_classes = AddTable(keep_classes);

  const bool any_class = problem.labelled || problem.classes == 0;
  filter_.background_class =
      reader.ReadWithin(schema.background_class, {-1, any_class ? kIntMax : problem.classes - 1});
}

void Settings::ReadLimits(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem) {
  rules_.top_k = reader.Read(schema.top_k);
  rules_.max_per_class = reader.Read(schema.max_per_class);
  const int max_detections = max_detections_ = reader.Read(schema.max_detections);
  const int64_t classes = problem.labelled ? kNoLimit : std::max(problem.classes, 1);
  rules_.max_admitted = LimitOrNone(classes * rules_.top_k);
  rules_.max_kept = std::min({max_detections, rules_.max_admitted, LimitOrNone(classes * rules_.max_per_class)});
  rules_.class_bits = std::bit_width(static_cast<uint32_t>(classes - 1));
  rules_.class_agnostic = reader.Read(schema.class_agnostic);
  rules_.max_tests = reader.target().limits.iou_tests;

  // A limit that cannot bind need not be counted.
  if (rules_.top_k >= problem.boxes) rules_.top_k = kNoLimit;
  if (rules_.max_per_class >= std::min(max_detections, problem.boxes)) rules_.max_per_class = kNoLimit;
}

void Settings::ReadOverlap(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem,
                           const Defaults& defaults) {
  // The Gaussian weight applies to every overlap, so it needs no threshold, and one that is given has no effect.
  const bool lowers_all = decay_.kind == SoftNms::kGaussian;
  const float given = reader.Read(schema.iou_threshold, lowers_all ? 0.0F : defaults.iou_threshold);
  if (given < 0 || given > 1) throw Invalid("iou_threshold: got {}; expected 0 to 1", given);
  const float threshold = lowers_all ? 0 : given;
  const bool pixel_inclusive = reader.Read(schema.pixel_inclusive);
  if (pixel_inclusive && problem.oriented)
    throw Invalid("pixel_inclusive: got true; expected false for oriented boxes");
  const OverlapRule overlap =
      reader.Read(schema.overlap, problem.oriented && !decay_ ? defaults.overlap : OverlapRule::kIou);
  const bool gaussian = overlap == OverlapRule::kProbIou;
  if (gaussian && !problem.oriented) throw Invalid("overlap: got PROB_IOU; expected IOU or IOS for upright boxes");
  if (gaussian && decay_) throw Invalid("overlap: got PROB_IOU; expected IOU or IOS with soft_nms");

  // ProbIoU is 1 - sqrt(1 - exp(closeness)), so its threshold is turned into one on closeness.
  const float likeness = threshold * (2 - threshold);
  const float closeness = likeness > 0 ? Log(likeness) : -INFINITY;
  rules_.threshold = gaussian ? closeness : threshold;
  rules_.metric = {rules_.threshold, pixel_inclusive ? 1.0F : 0.0F, gaussian, overlap == OverlapRule::kIos};
  rules_.suppresses = threshold < 1;
  rules_.suppressed_still_suppress = gaussian;
}

void Settings::ReadEta(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem) {
  const float eta = reader.Read(schema.eta);
  if (eta <= 0 || eta > 1) throw Invalid("eta: got {}; expected above 0 and at most 1", eta);
  if (eta < 1 && rules_.class_agnostic) throw Invalid("eta: got {}; expected 1 with class_agnostic", eta);
  if (eta < 1 && rules_.metric.gaussian) throw Invalid("eta: got {}; expected 1 with PROB_IOU", eta);
  if (eta < 1 && decay_) throw Invalid("eta: got {}; expected 1 with soft_nms", eta);
  if (eta == 1 || rules_.threshold <= kDecayStop) return;

  const int most_kept = std::min({problem.boxes, rules_.max_kept, rules_.max_per_class});
  std::vector<float> thresholds = {rules_.threshold};
  while (thresholds.back() > kDecayStop && std::ssize(thresholds) < most_kept) {
    thresholds.push_back(thresholds.back() * eta);
  }
  rules_.decayed_thresholds = AddTable(thresholds);
  rules_.metric.lowest_threshold = thresholds.back();
  rules_.suppresses = true;
}

void Settings::ReadMapping(ArgumentReader& reader, const DetectionSchema& schema, const Problem& problem,
                           const Defaults& defaults) {
  placement_ = PlacementArguments(reader, schema.placement,
                                  {.images = problem.images,
                                   .default_resize = defaults.resize,
                                   .in_pixels = !problem.normalized,
                                   .in_fractions = problem.normalized || problem.has_masks,
                                   .keep_aspect_ratio = problem.oriented});
  mapping_.normalized = problem.normalized;
  mapping_.clip = reader.Read(schema.clip);
  // Without mapping, results are in the boxes' own units, whatever those are.
  const int shorter_side = std::min(placement_.input_height(), placement_.input_width());
  const bool tiny_input = shorter_side > 0 && shorter_side < kSmallestCheckedInput;
  mapping_.expected_units = placement_ && !tiny_input ? problem.box_units : BoxUnits::kAny;
}

}  // namespace aftermath::detection
