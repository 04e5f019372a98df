// Greedy suppression of one image at a time on the CPU. Admit and Decide are the definition of the operation.
#pragma once

#include <algorithm>
#include <span>
#include <unordered_map>
#include <vector>

#include "kernels/detection/suppression/cpu/chunk.h"
#include "kernels/detection/suppression/cpu/ranking.h"
#include "kernels/detection/suppression/cpu/work_meter.h"

namespace aftermath::detection {

template <class Box>
class CpuGreedy {
 public:
  CpuGreedy(const Task& task, WorkMeter& meter) : task_(task), meter_(meter), chunk_(task, meter) {}

  // Moves the image's kept keys to the front of its list, and returns how many there are.
  int Run(int image) {
    const Rules& rules = task_.rules;
    const std::span keys(task_.candidates.Of(image), task_.candidate_counts[image]);
    Ranking ranking(task_.source, image, keys);
    classes_.clear();
    large_labels_ = Numbers();  // clear() would wipe all the buckets of an earlier, larger image.
    chunk_.ForgetSuppressors();
    int admitted = 0;
    int kept = 0;
    while (ranking.remaining() > 0 && kept < rules.max_kept && admitted < rules.max_admitted && !meter_.exceeded()) {
      Admit(image, ranking, std::min(NextChunkSize(admitted, kept), ranking.remaining()));
      admitted += static_cast<int>(candidates_.size());
      chunk_.Load(image, candidates_, classes_.size(), ranking.remaining() == 0);
      kept = Decide(keys, kept);
      meter_.Spend(candidates_.size());
    }
    meter_.Settle();
    return kept;
  }

 private:
  using Numbers = std::unordered_map<int, int>;

  struct Class {
    int admitted = 0;
    int kept = 0;
  };

  // Work on candidates beyond the last kept one is wasted, so a chunk holds about as many as will fill the result, at
  // the rate so far. But every chunk costs a step for each earlier suppressor and class, so chunks grow with what came
  // before.
  [[nodiscard]] size_t NextChunkSize(int64_t admitted, int64_t kept) const {
    constexpr int64_t kSpare = 32;
    constexpr int64_t kCached = 6144;  // Their footprints fit the nearest cache.
    const int64_t missing = task_.rules.max_kept - kept;
    const int64_t likely =
        kept == 0 ? missing * 5 / 4 : std::min(missing * admitted / kept, std::max(2 * missing, admitted));
    const int64_t most = std::max<int64_t>(kCached, (chunk_.suppressor_count() + classes_.size()) / 4);
    return std::min({std::max(likely + kSpare, admitted / 8), most, task_.rules.max_admitted - admitted});
  }

  // Takes the next candidates that are among their class's top_k.
  void Admit(int image, Ranking& ranking, size_t wanted) {
    const BoxSource source = task_.source;  // A copy stays in registers.
    const int top_k = task_.rules.top_k;
    candidates_.clear();
    candidates_.reserve(wanted);
    while (candidates_.size() < wanted && ranking.remaining() > 0) {
      for (const Key key : ranking.Take(wanted - candidates_.size())) {
        const int class_number = NumberOf(source.Unpack(image, key).label);
        Class& of_class = classes_[class_number];
        if (of_class.admitted == top_k) continue;
        ++of_class.admitted;
        candidates_.emplace_back(key, class_number, 0);
      }
    }
  }

  // Appends the chunk's kept candidates to the first `kept` keys, and returns their new number.
  int Decide(std::span<Key> keys, int kept) {
    const Rules rules = task_.rules;
    for (const ChunkCandidate& candidate : candidates_) {
      Class& of_class = classes_[candidate.class_number];
      meter_.Count(chunk_.SuppressorsOf(candidate));
      const bool keep =
          chunk_.MaxOverlap(candidate) <= rules.Threshold(of_class.kept) && of_class.kept < rules.max_per_class;
      if (!keep && !rules.suppressed_still_suppress) continue;
      if (rules.suppresses) chunk_.AddSuppressor(candidate);
      if (keep) {
        ++of_class.kept;
        keys[kept++] = candidate.key;
      }
      if (kept == rules.max_kept || meter_.exceeded()) break;
    }
    return kept;
  }

  // A class's place in `classes_`.
  int NumberOf(int label) {
    constexpr int kSmallLabels = 2048;
    int number = label;
    if (label >= kSmallLabels) [[unlikely]] {
      number = large_labels_.try_emplace(label, kSmallLabels + large_labels_.size()).first->second;
    }
    if (number >= std::ssize(classes_)) classes_.resize(number + 1);
    return number;
  }

  const Task& task_;
  WorkMeter& meter_;
  std::vector<Class> classes_;
  Numbers large_labels_;
  std::vector<ChunkCandidate> candidates_;
  CpuChunk<Box> chunk_;
};

}  // namespace aftermath::detection
