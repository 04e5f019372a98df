#include "kernels/detection/selection/appender.h"

#include <atomic>
#include <utility>

namespace aftermath::detection {

bool Appender::TryAppendRow(const Candidate& first, AnyArray scores, ValueRange valid, std::span<const int> positions) {
  MakeRoom(first.image, positions.size());
  const BoxSource source = task_.source;  // A copy stays in registers.
  const int row_start = positions.front() - first.index;
  const std::span keys(&keys_[size_], positions.size());
  unsigned invalid = 0;  // Without a branch on them, the compiler makes vectors of the loop.
  VisitFloatType(scores.dtype, [&, first, valid]<class T>(T) {
    for (size_t i = 0; i < keys.size(); ++i) {
      const float score = Widen(scores.As<T>()[positions[i]]);
      invalid += static_cast<unsigned>(!(score >= valid.lowest)) + static_cast<unsigned>(score > valid.highest);
      keys[i] = source.MakeKey(score, {first.image, first.label, positions[i] - row_start});
    }
  });
  if (invalid == 0) size_ += keys.size();
  return invalid == 0;
}

void Appender::Flush() {
  if (size_ == 0) return;
  const std::span<const Key> keys(keys_.data(), std::exchange(size_, 0));
  const int64_t place = std::atomic_ref(task_.candidate_counts[image_]).fetch_add(static_cast<int>(keys.size()));
  if (place + std::ssize(keys) <= task_.candidates.partition.Size(image_)) {
    std::ranges::copy(keys, task_.candidates.Of(image_) + place);
  }
  CheckBoxes(keys);
}

void Appender::CheckBoxes(std::span<const Key> keys) {
  // Reading all of an image's boxes in order is quicker than finding one in every dozen.
  const BoxSource source = task_.source;
  const int boxes = source.FirstBox(image_ + 1) - source.FirstBox(image_);
  seen_.lookups += std::ssize(keys);
  if (!seen_.all_finite && seen_.lookups * tuning::cpu_boxes_per_lookup() >= boxes)
    seen_.all_finite = AreSurelyFinite(boxes);
  if (seen_.all_finite.value_or(false)) return;

  bool finite = true;
  for (const Key key : keys) finite &= source.HasFiniteBox(source.Unpack(image_, key));
  for (size_t i = 0; i < keys.size() && !finite; ++i) task_.CheckBox(source.Unpack(image_, keys[i]));
}

bool Appender::AreSurelyFinite(int boxes) const {
  constexpr int kValues = 4;
  const BoxSource& source = task_.source;
  const BoxRows& rows = source.boxes;
  if (!rows.values) return true;
  const bool packed = rows.box_stride == 1 ? rows.value_stride == boxes : rows.box_stride == kValues;
  if (!packed || source.oriented() || source.decoder.coding != BoxCoding::kNone) return false;
  return AreFarFromOverflow(rows.values, source.Position(rows, {image_, 0, 0}, 0), boxes * kValues);
}

}  // namespace aftermath::detection
