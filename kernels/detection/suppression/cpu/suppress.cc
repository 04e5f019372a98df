// A request's suppression on the CPU: its checks, the choice of a spatial index, and its images shared among threads.
#include "kernels/detection/suppression/cpu/suppress.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "kernels/detection/output/write.h"
#include "kernels/detection/suppression/cpu/greedy.h"
#include "kernels/detection/suppression/cpu/indexed.h"

namespace aftermath::detection {
namespace {

// Fewer candidates than this are not worth waking another thread for.
constexpr int64_t kCandidatesPerTask = 2048;

// See Rules::TooManyPairs.
int64_t PairsInGroups(const Task& task, int image) {
  const Rules& rules = task.rules;
  int64_t admitted = 0;
  int64_t pairs = 0;
  for (const ClassSize& size :
       ClassSizes(task.source, image, std::span(task.candidates.Of(image), task.candidate_counts[image]))) {
    admitted += std::min(size.candidates, rules.top_k);
    pairs += Pairs(std::min({size.candidates, rules.top_k, rules.max_per_class}));
  }
  return rules.class_agnostic ? Pairs(admitted) : pairs;
}

// Whether few of a sample of the image's boxes touch each other.
template <class Box>
bool IsSpreadOut(const Task& task, int image) {
  constexpr int kSamples = 64;
  const int64_t count = task.candidate_counts[image];
  std::array<AxisBox, kSamples> samples;
  int touching = 0;
  for (int i = 0; i < kSamples; ++i) {
    const Key key = task.candidates.Of(image)[i * count / kSamples];
    const AxisBox box = samples[i] = Hull(task.source.Load<Box>(task.source.Unpack(image, key)));
    touching += static_cast<int>(std::ranges::count_if(
        std::span(samples).first(i), [&](const AxisBox& other) { return Overlap(other, box, Metric{}) > 0; }));
  }
  return touching <= tuning::cpu_touching_samples();
}

class Suppression {
 public:
  Suppression(const Task& task, const IndexRoom& room, const CpuContext& context)
      : task_(task), rules_(task.rules), room_(room), context_(context), kept_(task.images) {
    for (int image = 0; image < task.images; ++image) {
      const int count = task.candidate_counts[image];
      if (count > task.candidates.partition.Size(image))
        task.report->RequestCapacity(Capacity::kCandidatesPerImage, count);
      candidates_ += count;
      rows_ += std::min(count, rules_.max_kept);
      pairs_ += Pairs(count);
      soft_tests_ += SoftTests(count, rules_);
    }
  }

  void RunSoft(const Decay& decay) {
    if (candidates_ > room_.candidates) return AskForIndex();
    if (!has_rows()) return AskForRows();
    const int64_t max_tests = soft_tests_ > rules_.max_tests ? rules_.max_tests : INT64_MAX;
    if (!SuppressWithIndex(task_, decay, room_.memory, max_tests, kept_, context_)) Refuse();
  }

  void RunGreedy() {
    const bool too_many_pairs = HasTooManyPairs();
    const bool may_index = candidates_ > 0 && candidates_ <= room_.most_candidates;
    if (may_index && candidates_ > room_.candidates) {
      if (too_many_pairs) return AskForIndex();
      if (!has_rows()) return AskForRows();
      if (!MeetAllSuppressors(TestsBeforeIndex())) AskForIndex();
      return;
    }
    if (!may_index && too_many_pairs) return Refuse();
    if (!has_rows()) return AskForRows();
    if (may_index && SuppressWithIndex(task_, {}, room_.memory, rules_.max_tests, kept_, context_)) return;
    if (too_many_pairs || !MeetAllSuppressors(rules_.max_tests)) Refuse();
  }

  template <class Box>
  void Write() const {
    int64_t row = 0;
    for (int image = 0; image < task_.images; row += kept_[image++]) {
      WriteImage<Box>(task_, image, task_.candidates.Of(image), kept_[image], row, {0, 1});
    }
  }

 private:
  [[nodiscard]] bool HasTooManyPairs() const {
    if (!rules_.TooManyPairs(pairs_, task_.images)) return false;
    int64_t pairs = 0;
    for (int image = 0; image < task_.images && pairs <= rules_.max_tests; ++image)
      pairs += PairsInGroups(task_, image);
    return rules_.TooManyPairs(pairs, task_.images);
  }

  void Refuse() const { task_.report->Fail(FaultKind::kTooMuchWork, 0); }

  // Asking for rows now repeats only the selection. Running out of them later would repeat the suppression too.
  void AskForRows() const {
    if (!has_rows()) task_.report->RequestCapacity(Capacity::kRows, rows_);
  }
  [[nodiscard]] bool has_rows() const { return rows_ <= task_.outputs.capacity; }

  void AskForIndex() const {
    AskForRows();
    task_.report->RequestCapacity(Capacity::kSortedCandidates, candidates_);
  }

  // An index has a cost for each candidate, and saves little in a crowd. So short of the limit, it is asked for only
  // if the boxes are spread out, and once about as much has been spent without it.
  [[nodiscard]] int64_t TestsBeforeIndex() const {
    const int64_t tests = candidates_ * tuning::cpu_tests_before_index() * room_.threads;
    if (tests >= std::min(pairs_, rules_.max_tests)) return rules_.max_tests;
    const std::span counts(task_.candidate_counts, task_.images);
    const auto fullest = static_cast<int>(std::ranges::max_element(counts) - counts.begin());
    const bool spread_out =
        task_.source.oriented() ? IsSpreadOut<OrientedBox>(task_, fullest) : IsSpreadOut<AxisBox>(task_, fullest);
    return spread_out ? tests : rules_.max_tests;
  }

  // Returns false if it gave up at `max_tests`.
  bool MeetAllSuppressors(int64_t max_tests) {
    const int64_t parts = std::min<int64_t>(task_.images, 1 + candidates_ / kCandidatesPerTask);
    std::atomic<int64_t> tests = 0;
    context_.ForEach(parts, [&](int64_t part, int /*thread*/) {
      WorkMeter meter(context_, tests, max_tests);
      const auto run = [&](auto greedy) {
        for (int64_t image = part; image < task_.images && tests <= max_tests; image += parts) {
          kept_[image] = greedy.Run(static_cast<int>(image));
        }
      };
      task_.source.oriented() ? run(CpuGreedy<OrientedBox>(task_, meter)) : run(CpuGreedy<AxisBox>(task_, meter));
    });
    return tests <= max_tests;
  }

  const Task& task_;
  const Rules& rules_;
  const IndexRoom& room_;
  const CpuContext& context_;
  std::vector<int> kept_;
  int64_t candidates_ = 0;
  int64_t rows_ = 0;
  int64_t pairs_ = 0;  // Whatever their classes.
  int64_t soft_tests_ = 0;
};

}  // namespace

void SuppressOnCpu(const Task& task, const Decay& decay, const IndexRoom& room, const CpuContext& context) {
  if (task.mapping.placement) task.CheckPlacements(0, 1);
  if (task.report->failed()) return;
  Suppression suppression(task, room, context);
  if (task.report->stopped()) return;
  decay ? suppression.RunSoft(decay) : suppression.RunGreedy();
  if (task.report->stopped()) return;
  task.source.oriented() ? suppression.Write<OrientedBox>() : suppression.Write<AxisBox>();
}

}  // namespace aftermath::detection
