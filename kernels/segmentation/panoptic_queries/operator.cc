// panoptic_queries: the class and mask logits of a Mask2Former's queries in, panoptic labels at the image's size out.
#include <algorithm>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/segmentation/label_maps/cpu/paint.h"
#include "kernels/segmentation/label_maps/gpu/paint.h"
#include "kernels/segmentation/label_maps/plan.h"
#include "kernels/segmentation/panoptic/label_arguments.h"
#include "kernels/segmentation/panoptic_queries/queries.h"

namespace aftermath::panoptic_queries {
namespace {

using label_maps::Contest;

constexpr int kMaxQueries = 4096;  // Numbering compares every pair of them.

struct PanopticQueriesSchema : panoptic::LabelSchema {
  label_maps::ContestFields contest{this, "mask_logits", kRequired};
  FloatField score_threshold{this, "score_threshold", 0.8F};
  FloatField overlap_threshold{this, "overlap_threshold", 0.8F};
  BoolField fill{this, "fill", false};
  OutputField segment_scores{this, "segment_scores"};
};

const PanopticQueriesSchema& Fields() { return SchemaOf<PanopticQueriesSchema>(); }

float ReadFraction(ArgumentReader& reader, const FloatField& field) {
  const float value = reader.Read(field);
  if (value < 0 || value > 1) throw Invalid("{}: got {}; expected 0 to 1", field.name, value);
  return value;
}

void LineUpOnCpu(const Queries& queries, int image) {
  int count = 0;
  float lowest = 1;
  float highest = 0;
  for (int query = 0; query < queries.class_logits.queries; ++query) {
    const ScoredQuery& scored = queries.scored[queries.FirstSlot(image) + query];
    if (scored.score == 0) continue;
    queries.Enter(image, count++, query, scored);
    lowest = std::min(lowest, scored.score);
    highest = std::max(highest, scored.score);
  }
  queries.lineups[image] = Lineup::Of(count, lowest, highest);
}

void LabelOnCpu(const Queries& queries, const CpuContext& context) {
  int64_t rows = 0;
  for (int image = 0; image < queries.images; ++image) {
    context.Check();
    int segments = 0;
    for (int slot = 0; slot < queries.lineups[image].count; ++slot) segments += queries.Label(image, slot) ? 1 : 0;
    if (queries.segments == nullptr) continue;
    for (int slot = 0; slot < queries.lineups[image].count; ++slot) queries.WriteSegment(image, slot, rows);
    rows += queries.segment_counts[image] = segments;
  }
  queries.report->SetRows(0, rows);

  constexpr int64_t kPixelsPerTask = 1 << 18;
  const int64_t tasks_per_image = CeilDiv(int64_t{queries.pixels}, kPixelsPerTask);
  context.ForEach(queries.images * tasks_per_image, [&](int64_t task, int /*thread*/) {
    const int64_t image = task / tasks_per_image;
    const int64_t start = task % tasks_per_image * kPixelsPerTask;
    Relabel(queries, static_cast<int>(image), queries.panoptic + image * queries.pixels + start,
            std::min(kPixelsPerTask, queries.pixels - start));
  });
}

struct Problem {
  Queries queries;
  Contest contest;
};

class PanopticQueriesPlan final : public label_maps::ContestPlan {
 public:
  explicit PanopticQueriesPlan(ArgumentReader& reader)
      : ContestPlan(reader, Fields().contest),
        labels_(reader, Fields()),
        score_threshold_(ReadFraction(reader, Fields().score_threshold)),
        overlap_threshold_(ReadFraction(reader, Fields().overlap_threshold)),
        fill_(reader.Read(Fields().fill)),
        queries_(BindClassLogits(nullptr).queries) {
    if (queries_ > kMaxQueries)
      throw Invalid("mask_logits: got {} queries; expected at most {}", queries_, kMaxQueries);
    labels_.CheckVoidLabel(classes());
    if (!std::in_range<int32_t>(void_value())) {
      throw Invalid("void_label: got {}; expected one within INT32 when multiplied by {}", labels_.void_label(),
                    labels_.label_divisor());
    }
    CheckChannels(queries_);
    CheckSamples(Product({images(), queries_, queries_}), "the pairs of its queries");
  }

  [[nodiscard]] std::vector<Output> outputs() const override {
    std::vector<Output> outputs{Fields().panoptic.Sized(DType::kInt32, canvas_shape())};
    const int64_t rows = int64_t{images()} * queries_;
    if (labels_.with_segments()) {
      outputs.push_back(Fields().segment_counts.Sized(DType::kInt32, {images()}));
      outputs.push_back(Fields().segments.Sized(DType::kInt32, {rows, Queries::kSegmentColumns}, 0));
    }
    outputs.push_back(map_sizes());
    if (labels_.with_segments()) outputs.push_back(Fields().segment_scores.Sized(DType::kFp32, {rows}, 0));
    return outputs;
  }

  [[nodiscard]] size_t workspace_bytes() const override {
    Carver carver;
    return ContestBytes(carver, Bind(carver, nullptr).contest);
  }

  [[nodiscard]] std::span<const std::byte> constants() const override { return labels_.constants(); }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    Carver carver(buffers.workspace);
    const Problem problem = Bind(carver, &buffers);
    const Queries& queries = problem.queries;
    ForEachQuery(context, [&](int64_t query) { queries.scored[query] = queries.Score(query); });
    for (int image = 0; image < images(); ++image) LineUpOnCpu(queries, image);
    const auto make_row = [&](int image, int y, float* row, int /*thread*/) {
      CopyRow(problem.contest.maps, image, y, queries.contenders + queries.FirstSlot(image),
              queries.lineups[image].count, row, *queries.report);
    };
    label_maps::CpuPainter(carver, problem.contest, target().threads).Paint(make_row, context);
    if (!queries.report->failed()) LabelOnCpu(queries, context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const override {
    if constexpr (kCudaBuild) {
      Carver carver(buffers.workspace);
      const auto [queries, contest] = Bind(carver, &buffers);
      const label_maps::Quads quads(carver, contest);
      if (round == 0) {
        EnqueueLineups(queries, context);
        EnqueueFindCandidates(contest, quads, context);
      }
      EnqueuePaint(contest, quads, round, context);
      if (round + 1 == label_maps::Tiles(contest).rounds()) EnqueueLabels(queries, context);
    }
  }

  SinglePass PrepareSinglePass() override {
    return {.rounds = label_maps::Tiles(BindContest(label_maps::Rule::kQueries, nullptr)).rounds(), .zeroed_bytes = 0};
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    const auto kind = static_cast<label_maps::FaultKind>(fault.kind);
    if (kind == label_maps::FaultKind::kNumberTooLarge) return labels_.NumberTooLarge(fault);
    if (kind == label_maps::FaultKind::kLabelTooLarge) return labels_.LabelTooLarge(fault);
    return ContestPlan::Explain(fault, quote);
  }

 private:
  [[nodiscard]] int64_t void_value() const { return int64_t{labels_.void_label()} * labels_.label_divisor(); }

  [[nodiscard]] Problem Bind(Carver& carver, const Buffers* buffers) const {
    Problem problem{{}, BindContest(label_maps::Rule::kQueries, buffers)};
    auto& [queries, contest] = problem;
    const int64_t slots = int64_t{images()} * queries_;
    queries.images = images();
    queries.class_logits = BindClassLogits(buffers);
    queries.score_threshold = score_threshold_;
    queries.overlap_threshold = overlap_threshold_;
    queries.label_divisor = labels_.label_divisor();
    queries.void_value = static_cast<int32_t>(void_value());
    queries.report = contest.report;
    queries.pixels = static_cast<int>(contest.canvas.pixels());
    queries.scored = carver.Take<ScoredQuery>(slots);
    queries.labels = carver.Take<SlotLabel>(slots);
    contest.fill = queries.fill = fill_;
    contest.lineups = queries.lineups = carver.Take<Lineup>(images());
    contest.contenders = queries.contenders = carver.Take<Contender>(slots);
    contest.tallies = queries.tallies = carver.Take<QueryTally>(slots);
    if (buffers == nullptr) return problem;
    queries.things = labels_.BindThings(*buffers);
    contest.slots = queries.panoptic = buffers->output<int32_t>(Fields().panoptic);
    queries.segment_counts = buffers->output<int32_t>(Fields().segment_counts);
    queries.segments = buffers->output<int32_t>(Fields().segments);
    queries.segment_scores = buffers->output<float>(Fields().segment_scores);
    return problem;
  }

  panoptic::LabelArguments labels_;
  float score_threshold_;
  float overlap_threshold_;
  bool fill_;
  int queries_;
};

Arguments Sample() {
  return PanopticQueriesPlan::Sample(Fields().contest)
      .SetInput("class_logits", {DType::kFp32, {1, 1, 2}})
      .Set("thing_ids", std::vector<int64_t>{0})
      .Set("with_segments", true);
}

}  // namespace

Operator Describe() {
  return {.name = "panoptic_queries",
          .read = ReadPlan<PanopticQueriesPlan>,
          .sample = Sample,
          .schema = &Fields(),
          .exact = true};
}

}  // namespace aftermath::panoptic_queries
