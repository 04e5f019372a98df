// The CPU back end's entry points.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/core/workers.h"
#include "kernels/suppression/task.h"
#include "kernels/suppression/vectors.h"

namespace aftermath::suppression {

// Scores in one task of a gather: about a hundred microseconds' worth.
inline constexpr int kScoresPerTask = 1 << 20;

// Adds one thread's candidates to their images' lists, in batches, so that their boxes' cache misses overlap.
class Appender {
 public:
  explicit Appender(const Task& task) : task_(task) {}
  Appender(const Appender&) = delete;
  Appender& operator=(const Appender&) = delete;
  ~Appender() { Flush(); }

  [[gnu::always_inline]] void Append(const Offer& offer) {
    if (!offer.accepted) return;
    if (offer.candidate.image != image_ || size_ == kBatch) Flush();

    image_ = offer.candidate.image;
    labels_[size_] = offer.candidate.label;
    indices_[size_] = offer.candidate.index;
    scores_[size_++] = offer.score;
  }

 private:
  static constexpr size_t kBatch = 256;

  void Flush();

  const Task& task_;
  int image_ = 0;
  size_t size_ = 0;
  std::array<float, kBatch> scores_;
  std::array<int, kBatch> labels_;
  std::array<int, kBatch> indices_;
};

// The twin of EnqueueScan, for the same Scores.
template <class Scores>
void ScanOnCpu(const Task& task, const Scores& scores, float floor, const CpuContext& context) {
  context.ForEach(CeilDiv(int64_t{scores.size}, kScoresPerTask), [&](int64_t part, int /*thread*/) {
    Appender appender(task);
    std::array<int, 4096> possible;
    const int64_t end = std::min<int64_t>(scores.size, (part + 1) * kScoresPerTask);
    for (int64_t first = part * kScoresPerTask; first < end; first += possible.size()) {
      const auto size = static_cast<int>(std::min<int64_t>(possible.size(), end - first));
      const int found = FindNotBelow(scores.values, static_cast<int>(first), size, floor, possible.data());
      for (int i = 0; i < found; ++i) appender.Append(scores.Consider(task, possible[i]));
    }
  });
}

// Suppresses the gathered candidates and writes the outputs.
void SuppressOnCpu(const Task& task, const CpuContext& context);

}  // namespace aftermath::suppression
