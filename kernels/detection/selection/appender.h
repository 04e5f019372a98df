// Selects candidates on the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>

#include "kernels/core/cpu_context.h"
#include "kernels/detection/selection/scan_simd.h"
#include "kernels/detection/selection/value_range.h"
#include "kernels/detection/task.h"
#include "kernels/detection/tuning.h"

namespace aftermath::detection {

// The scores that one task scans: about a hundred microseconds' worth.
inline constexpr int kScoresPerTask = 1 << 20;

// Adds one thread's candidates to their images' lists and checks their boxes, in batches, so that cache misses overlap.
class Appender {
 public:
  explicit Appender(const Task& task) : task_(task) {}
  Appender(const Appender&) = delete;
  Appender& operator=(const Appender&) = delete;
  ~Appender() { Flush(); }

  [[gnu::always_inline]] void Append(const ScoredCandidate& scored) {
    if (!scored.selected) return;
    MakeRoom(scored.candidate.image, 1);
    keys_[size_++] = task_.source.MakeKey(scored.score, scored.candidate);
  }

  // `positions` are those in `scores` of `first` and of later boxes of its class and image, all of which pass if
  // they are valid. If one is not, it appends none and returns false.
  bool TryAppendRow(const Candidate& first, AnyArray scores, ValueRange valid, std::span<const int> positions);

 private:
  static constexpr size_t kBatch = std::tuple_size_v<Positions>;

  // What is known of the current image's boxes.
  struct Seen {
    int64_t lookups = 0;
    std::optional<bool> all_finite;
  };

  void MakeRoom(int image, size_t keys) {
    if (image != image_ || size_ + keys > kBatch) Flush();
    if (std::exchange(image_, image) != image) seen_ = {};
  }
  void Flush();
  void CheckBoxes(std::span<const Key> keys);
  [[nodiscard]] bool AreSurelyFinite(int boxes) const;

  const Task& task_;
  int image_ = 0;
  Seen seen_;
  size_t size_ = 0;
  std::array<Key, kBatch> keys_;
};

// The CPU's form of EnqueueScan. `Scores` has `values`, their `size`, the `valid` range, the `min_value` that can pass,
// and Select(task, position). With `in_rows`, each class's scores for an image's boxes are consecutive, and each valid
// one is a candidate's score as it stands.
template <class Scores>
void ScanOnCpu(const Task& task, const Scores& scores, bool in_rows, const CpuContext& context) {
  const bool rows_pass_together = in_rows && task.filter.class_min_scores.size == 0 && tuning::cpu_row_appends() != 0;
  context.ForEach(CeilDiv(int64_t{scores.size}, kScoresPerTask), [&](int64_t part, int /*thread*/) {
    Appender appender(task);
    Positions storage;
    const int64_t end = std::min<int64_t>(scores.size, (part + 1) * kScoresPerTask);
    for (int64_t first = part * kScoresPerTask; first < end; first += storage.size()) {
      const auto size = static_cast<int>(std::min<int64_t>(storage.size(), end - first));
      auto rest =
          FindOutside(scores.values, static_cast<int>(first), size, scores.valid.lowest, scores.min_value, storage);
      for (bool by_rows = rows_pass_together; !rest.empty();) {
        const ScoredCandidate scored = scores.Select(task, rest.front());
        size_t taken = 1;
        if (by_rows && scored.selected) {
          const int row_end = rest.front() - scored.candidate.index + task.source.boxes_per_image;
          const size_t in_row =
              rest.back() < row_end ? rest.size() : std::ranges::lower_bound(rest, row_end) - rest.begin();
          by_rows = appender.TryAppendRow(scored.candidate, scores.values, scores.valid, rest.first(in_row));
          taken = by_rows ? in_row : 0;
        } else {
          appender.Append(scored);
        }
        rest = rest.subspan(taken);
      }
    }
  });
}

}  // namespace aftermath::detection
