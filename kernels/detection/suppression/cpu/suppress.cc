// A request's suppression on the CPU: its checks, the choice of a spatial index, and its images shared among threads.
#include "kernels/detection/suppression/cpu/suppress.h"

#include <algorithm>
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
    if (AskForRows()) return;
    const int64_t max_tests = soft_tests_ > rules_.max_tests ? rules_.max_tests : INT64_MAX;
    if (!SuppressWithIndex(task_, decay, room_.memory, max_tests, kept_, context_)) Refuse();
  }

  void RunGreedy() {
    if (rules_.TooManyPairs(pairs_, task_.images)) {
      pairs_ = 0;
      for (int image = 0; image < task_.images && pairs_ <= rules_.max_tests; ++image)
        pairs_ += PairsInGroups(task_, image);
    }
    const bool too_many_pairs = rules_.TooManyPairs(pairs_, task_.images);
    const bool may_index = candidates_ > 0 && candidates_ <= room_.most_candidates;
    if (may_index && candidates_ > room_.candidates) {
      // An index has a cost for each candidate, so it is asked for only once about as much has been spent without it.
      const int64_t patience =
          std::min(rules_.max_tests, candidates_ * tuning::cpu_tests_before_index() * room_.threads);
      if (too_many_pairs || (!AskForRows() && !MeetAllSuppressors(patience))) AskForIndex();
      return;
    }
    if (!may_index && too_many_pairs) return Refuse();
    if (AskForRows()) return;
    if (may_index) {
      const int64_t max_tests = pairs_ > rules_.max_tests
                                    ? rules_.max_tests
                                    : pairs_ / std::max<int64_t>(tuning::cpu_cost_of_indexed_test(), 1);
      if (SuppressWithIndex(task_, {}, room_.memory, max_tests, kept_, context_)) return;
    }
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
  void Refuse() { task_.report->Fail(FaultKind::kTooMuchWork, 0); }

  // Asking for rows now repeats only the selection. Running out of them later would repeat the suppression too.
  bool AskForRows() {
    if (rows_ > task_.outputs.capacity) task_.report->RequestCapacity(Capacity::kRows, rows_);
    return rows_ > task_.outputs.capacity;
  }

  void AskForIndex() {
    AskForRows();
    task_.report->RequestCapacity(Capacity::kSortedCandidates, candidates_);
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
  int64_t pairs_ = 0;  // At least those within the groups, or else past the limit.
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
