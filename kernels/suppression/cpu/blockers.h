// The boxes of the CPU's walk: the candidate whose turn it is, and those of a group that can suppress it.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "kernels/suppression/cpu/box_tiles.h"
#include "kernels/suppression/task.h"

namespace aftermath::suppression {

template <class Box>
class Upcoming {
 public:
  Upcoming(const Task& task, int image, std::span<const Key> keys) : source_(task.source), image_(image), keys_(keys) {}

  // Places ascend, and the keys before `sorted` are in order.
  void MoveTo(size_t place, size_t /*sorted*/) { box_ = source_.Load<Box>(source_.Unpack(image_, keys_[place])); }
  [[nodiscard]] const Box& box() const { return box_; }

 private:
  const Source& source_;
  int image_;
  std::span<const Key> keys_;
  Box box_{};
};

// Upright boxes are loaded in batches, so that their cache misses overlap and vectors take their footprints.
template <>
class Upcoming<AxisBox> {
 public:
  Upcoming(const Task& task, int image, std::span<const Key> keys);

  void MoveTo(size_t place, size_t sorted) {
    if (place >= end_) Load(place, std::min(sorted, place + Footprints::kSize));
    place_ = place - first_;
  }
  [[nodiscard]] const AxisBox& box() const { return batch_.boxes[place_]; }
  [[nodiscard]] const FootprintScale& scale() const { return scale_; }
  [[nodiscard]] size_t patch() const { return batch_.Patch(place_); }

  [[nodiscard]] int FindOverlapping(const TiledBoxes& boxes, const Metric& metric) const {
    return suppression::FindOverlapping(boxes, batch_, place_, metric);
  }

 private:
  void Load(size_t first, size_t end);

  BoxBatch batch_;
  const Source& source_;
  int image_;
  std::span<const Key> keys_;
  FootprintScale scale_;
  size_t first_ = 0;
  size_t end_ = 0;
  size_t place_ = 0;  // In the batch.
};

template <class Box>
bool AnySuppresses(std::span<const Box> blockers, const Box& box, const Metric& metric) {
  return std::ranges::any_of(blockers,
                             [&](const Box& blocker) { return Overlap(blocker, box, metric) > metric.floor; });
}

template <class Box>
class Blockers {
 public:
  explicit Blockers(std::pmr::memory_resource& memory) : boxes_(&memory) {}

  [[nodiscard]] int size() const { return static_cast<int>(boxes_.size()); }

  void Add(const Upcoming<Box>& candidate) { boxes_.push_back(candidate.box()); }

  [[nodiscard]] bool Suppress(const Upcoming<Box>& candidate, const Metric& metric) const {
    return AnySuppresses<Box>(boxes_, candidate.box(), metric);
  }

 private:
  std::pmr::vector<Box> boxes_;
};

// The first few stay out of the tiles, so that a request with a class for each box takes little memory.
template <>
class Blockers<AxisBox> {
 public:
  explicit Blockers(std::pmr::memory_resource& memory) : tiled_(memory) {}

  [[nodiscard]] int size() const { return size_; }

  void Add(const Upcoming<AxisBox>& candidate) {
    if (size_ < kFew) {
      few_[size_++] = candidate.box();
      return;
    }
    for (int i = 0; i < kFew && size_ == kFew; ++i) Tile(few_[i], candidate.scale());
    Tile(candidate.box(), candidate.scale());
    if (size_ == kMany) suspects_.resize(BoxBatch::kPatchesAcross * BoxBatch::kPatchesAcross);
    if (size_ >= kMany) suspects_[candidate.patch()] = size_;
    ++size_;
  }

  [[nodiscard]] bool Suppress(const Upcoming<AxisBox>& candidate, const Metric& metric) {
    if (size_ <= kFew) return AnySuppresses<AxisBox>(std::span(few_).first(size_), candidate.box(), metric);
    if (size_ <= kMany) return candidate.FindOverlapping(tiled_, metric) != kNoBox;
    int& suspect = suspects_[candidate.patch()];
    if (Overlap(tiled_.Get(suspect), candidate.box(), metric) > metric.floor) return true;
    const int found = candidate.FindOverlapping(tiled_, metric);
    if (found != kNoBox) suspect = found;
    return found != kNoBox;
  }

 private:
  static constexpr int kFew = 2;
  static constexpr int kMany = 32;

  void Tile(const AxisBox& box, const FootprintScale& scale);

  std::array<AxisBox, kFew> few_{};
  TiledBoxes tiled_;
  // Once there are many: for each patch, the last to be kept or to suppress there. It usually suppresses the next too.
  std::vector<int> suspects_;
  int size_ = 0;
};

}  // namespace aftermath::suppression
