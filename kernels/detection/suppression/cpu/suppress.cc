// A request's suppression on the CPU: its checks, and its images shared among threads.
#include "kernels/detection/suppression/cpu/suppress.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <span>
#include <unordered_map>
#include <vector>

#include "kernels/detection/output/write.h"
#include "kernels/detection/suppression/cpu/greedy.h"

namespace aftermath::detection {
namespace {

// Fewer candidates than this are not worth waking another thread for.
constexpr int64_t kCandidatesPerTask = 2048;

// See Rules::TooManyPairs.
int64_t PairsInGroups(const Task& task, int image) {
  const Rules& rules = task.rules;
  std::unordered_map<int, int> sizes;
  for (const Key key : std::span(task.candidates.Of(image), task.candidate_counts[image])) {
    ++sizes[task.source.Unpack(image, key).label];
  }
  int64_t admitted = 0;
  int64_t pairs = 0;
  for (const auto& [label, size] : sizes) {
    admitted += std::min(size, rules.top_k);
    pairs += Pairs(std::min({size, rules.top_k, rules.max_per_class}));
  }
  return rules.class_agnostic ? Pairs(admitted) : pairs;
}

// Reports too little capacity or too much work, before any suppression is done.
void CheckCandidates(const Task& task) {
  int64_t rows = 0;
  int64_t pairs = 0;
  for (int image = 0; image < task.images; ++image) {
    const int count = task.candidate_counts[image];
    if (count > task.candidates.partition.Size(image))
      task.report->RequestCapacity(Capacity::kCandidatesPerImage, count);
    rows += std::min(count, task.rules.max_kept);
    pairs += Pairs(count);
  }
  if (task.report->overflowed()) return;
  if (task.rules.TooManyPairs(pairs, task.images)) {
    pairs = 0;
    for (int image = 0; image < task.images && pairs <= task.rules.max_tests; ++image)
      pairs += PairsInGroups(task, image);
    if (task.rules.TooManyPairs(pairs, task.images)) return task.report->Fail(FaultKind::kTooMuchWork, 0);
  }
  // Asking for rows here repeats only the selection. Running out of them later would repeat the suppression too.
  if (rows > task.outputs.capacity) task.report->RequestCapacity(Capacity::kRows, rows);
}

template <class Box>
void SuppressAndWrite(const Task& task, const CpuContext& context) {
  const int64_t candidates = std::reduce(task.candidate_counts, task.candidate_counts + task.images, int64_t{0});
  const int64_t parts = std::min<int64_t>(task.images, 1 + candidates / kCandidatesPerTask);
  std::atomic<int64_t> tests = 0;
  std::vector<int> kept(task.images);
  context.ForEach(parts, [&](int64_t part, int /*thread*/) {
    WorkMeter meter(task, context, tests);
    CpuGreedy<Box> greedy(task, meter);
    for (int64_t image = part; image < task.images && tests <= task.rules.max_tests; image += parts) {
      kept[image] = greedy.Run(static_cast<int>(image));
    }
  });
  if (task.report->failed()) return;

  int64_t row = 0;
  for (int image = 0; image < task.images; row += kept[image++]) {
    WriteImage<Box>(task, image, task.candidates.Of(image), kept[image], row, {0, 1});
  }
}

}  // namespace

void SuppressOnCpu(const Task& task, const CpuContext& context) {
  if (task.mapping.placement) task.CheckPlacements(0, 1);
  if (!task.report->failed()) CheckCandidates(task);
  if (task.report->stopped()) return;
  if (task.source.oriented()) {
    SuppressAndWrite<OrientedBox>(task, context);
  } else {
    SuppressAndWrite<AxisBox>(task, context);
  }
}

}  // namespace aftermath::detection
