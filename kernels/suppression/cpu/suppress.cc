// Greedy suppression on the CPU. Walk::Run is the definition of the operation.
#include "kernels/suppression/cpu/suppress.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <span>
#include <unordered_map>
#include <vector>

#include "kernels/suppression/cpu/blockers.h"
#include "kernels/suppression/cpu/ranking.h"
#include "kernels/suppression/emit.h"

namespace aftermath::suppression {
namespace {

// The work between two looks at the deadline and the limit, in IoU tests; a candidate costs some besides its own.
constexpr int64_t kTestsBetweenChecks = 1 << 21;
constexpr int64_t kCandidateCost = 64;
// Clipping two polygons takes as long as this many tests of upright boxes.
constexpr int64_t kOrientedTestCost = 256;
// Fewer candidates than this are not worth waking another thread for.
constexpr int64_t kCandidatesPerTask = 2048;
constexpr size_t kFirstBlockBytes = 32 << 10;

template <class Box>
class Walk {
 public:
  Walk(const Task& task, const CpuContext& context, std::atomic<int64_t>& request_tests)
      : task_(task), context_(context), request_tests_(request_tests) {}

  // Moves the image's kept keys to the front of its list, and returns how many there are.
  [[gnu::noinline]] int Run(int image) {
    const Rules rules = task_.rules;  // A copy stays in registers.
    const std::span keys(task_.candidates.Of(image), task_.candidate_counts[image]);
    Ranking ranking(task_.source, image, keys);
    Upcoming<Box> upcoming(task_, image, keys);
    int entered = 0;
    int kept = 0;
    for (size_t next = 0; next < keys.size() && kept < rules.max_kept && entered < rules.max_entered; ++next) {
      const Key key = ranking.At(next);
      const Candidate candidate = task_.source.Unpack(image, key);
      Class& of_class = ClassOf(candidate.label);
      if (of_class.entered == rules.top_k) continue;
      ++of_class.entered;
      ++entered;

      bool keep = of_class.kept < rules.max_per_class;
      if (rules.suppresses) {
        Blockers<Box>& blockers = rules.class_agnostic ? all_blockers_ : of_class.blockers;
        if (!Charge(blockers.size())) break;
        upcoming.MoveTo(next, ranking.sorted());
        keep = keep && !blockers.Suppress(upcoming,
                                          {rules.Threshold(of_class.kept), rules.metric.pixel, rules.metric.gaussian});
        if (keep || rules.all_entered_block) blockers.Add(upcoming);
      }
      if (!keep) continue;
      ++of_class.kept;
      keys[kept++] = key;
    }
    Settle();
    return kept;
  }

 private:
  struct Class {
    int entered = 0;
    int kept = 0;
    Blockers<Box> blockers;

    explicit Class(std::pmr::memory_resource& memory) : blockers(memory) {}
  };

  Class& ClassOf(int label) {
    constexpr int kListedClasses = 2048;
    if (label >= kListedClasses) return other_classes_.try_emplace(label, memory_).first->second;
    while (label >= std::ssize(classes_)) classes_.emplace_back(memory_);
    return classes_[label];
  }

  // False once the request is past its limit.
  bool Charge(int tests) {
    tests_ += tests;
    effort_ += tests * (std::is_same_v<Box, AxisBox> ? 1 : kOrientedTestCost) + kCandidateCost;
    return effort_ < kTestsBetweenChecks || Settle();
  }

  bool Settle() {
    context_.Check();
    const bool allowed = (request_tests_ += tests_) <= task_.rules.max_tests;
    if (!allowed) task_.report->Fail(FaultKind::kTooMuchWork, 0);
    tests_ = effort_ = 0;
    return allowed;
  }

  const Task& task_;
  const CpuContext& context_;
  std::atomic<int64_t>& request_tests_;
  int64_t tests_ = 0;
  int64_t effort_ = 0;
  // Most classes need a few small, aligned blocks, which malloc is slow to give and to take back.
  std::pmr::monotonic_buffer_resource memory_{kFirstBlockBytes};
  std::vector<Class> classes_;
  std::unordered_map<int, Class> other_classes_;
  Blockers<Box> all_blockers_{memory_};
};

// See Rules::TooManyPairs.
int64_t PairsInGroups(const Task& task, int image) {
  const Rules& rules = task.rules;
  std::unordered_map<int, int> sizes;
  for (const Key key : std::span(task.candidates.Of(image), task.candidate_counts[image])) {
    ++sizes[task.source.Unpack(image, key).label];
  }
  int64_t entered = 0;
  int64_t pairs = 0;
  for (const auto& [label, size] : sizes) {
    entered += std::min(size, rules.top_k);
    pairs += Pairs(std::min({size, rules.top_k, rules.max_per_class}));
  }
  return rules.class_agnostic ? Pairs(entered) : pairs;
}

// Reports whatever stands in the way of suppression.
void CheckCandidates(const Task& task) {
  int64_t rows = 0;
  int64_t pairs = 0;
  for (int image = 0; image < task.images; ++image) {
    const int count = task.candidate_counts[image];
    if (count > task.candidates.partition.Size(image)) task.report->Demand(Room::kCandidatesPerImage, count);
    rows += std::min(count, task.rules.max_kept);
    pairs += Pairs(count);
  }
  if (task.report->demanding()) return;
  if (task.rules.TooManyPairs(pairs, task.images)) {
    pairs = 0;
    for (int image = 0; image < task.images && pairs <= task.rules.max_tests; ++image)
      pairs += PairsInGroups(task, image);
    if (task.rules.TooManyPairs(pairs, task.images)) return task.report->Fail(FaultKind::kTooMuchWork, 0);
  }
  // Asking now repeats only the gather; running out of rows later would repeat the suppression.
  if (rows > task.outputs.capacity) task.report->Demand(Room::kRows, rows);
}

template <class Box>
void SuppressAndEmit(const Task& task, const CpuContext& context) {
  const int64_t candidates = std::reduce(task.candidate_counts, task.candidate_counts + task.images, int64_t{0});
  const int64_t parts = std::min<int64_t>(task.images, 1 + candidates / kCandidatesPerTask);
  std::atomic<int64_t> tests = 0;
  std::vector<int> kept(task.images);
  context.ForEach(parts, [&](int64_t part, int /*thread*/) {
    for (int64_t image = part; image < task.images && tests <= task.rules.max_tests; image += parts) {
      kept[image] = Walk<Box>(task, context, tests).Run(static_cast<int>(image));
    }
  });
  if (task.report->failed()) return;

  int64_t row = 0;
  for (int image = 0; image < task.images; row += kept[image++]) {
    EmitImage<Box>(task, image, task.candidates.Of(image), kept[image], row, {0, 1});
  }
}

}  // namespace

void SuppressOnCpu(const Task& task, const CpuContext& context) {
  if (task.fit.sizes) task.CheckImageSizes(0, 1);
  if (!task.report->failed()) CheckCandidates(task);
  if (task.report->stopped()) return;
  if (task.source.oriented()) {
    SuppressAndEmit<OrientedBox>(task, context);
  } else {
    SuppressAndEmit<AxisBox>(task, context);
  }
}

}  // namespace aftermath::suppression
