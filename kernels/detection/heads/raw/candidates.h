// What follows the scan of a raw head, for one image: keep each level's best candidates, decode their boxes, and drop
// those that are too small. A Team of primitives/team.h does it.
#pragma once

#include <type_traits>

#include "kernels/detection/heads/raw/boxes.h"
#include "kernels/detection/output/box_units.h"
#include "kernels/primitives/checkpoints.h"
#include "kernels/primitives/team.h"

namespace aftermath::detection {

// A radix selection of the `level_top_k` largest keys of all the levels at once, from the highest byte down.
struct LevelSelection {
  static constexpr int kDigitBits = 8;
  static constexpr int kDigits = 1 << kDigitBits;

  Key lowest[kMaxLevels];       // In the end, no key that stays is below this.
  uint32_t wanted[kMaxLevels];  // Of the keys that start with the digits found so far. 0 once it is all of them.
  uint32_t histograms[kMaxLevels][kDigits];

  // Returns whether the level needs another digit.
  AFTERMATH_HD bool TakeDigit(int level, int shift) {
    const uint32_t* counts = histograms[level];
    uint32_t left = wanted[level];
    if (left == 0) return false;
    int digit = kDigits - 1;
    for (; digit > 0 && counts[digit] < left; --digit) left -= counts[digit];
    lowest[level] |= static_cast<Key>(digit) << shift;
    wanted[level] = counts[digit] > left ? left : 0;
    return wanted[level] > 0;
  }
};

template <class Team, class Checks = NoCheckpoints>
class ImageCandidates {
 public:
  // All the threads of the team are given the same `selection`.
  AFTERMATH_HD ImageCandidates(const Task& task, const RawBoxes& head, int image, LevelSelection& selection,
                               Checks checkpoints = {})
      : task_(task),
        head_(head),
        selection_(selection),
        keys_(task.candidates.Of(image)),
        image_(image),
        count_(task.candidate_counts[image]),
        checkpoints_(checkpoints) {}

  AFTERMATH_HD void Finish() const {
    // Suppression asks for more room if the list has overflowed.
    if (count_ == 0 || count_ > task_.candidates.partition.Size(image_)) return;
    if (head_.checks_pixels && Team::Index() == 0) CheckPixels();
    const bool selects = count_ > head_.level_top_k;
    if (selects) SelectInLevels();
    const AxisBox bounds = head_.clips ? head_.Bounds(task_, image_) : AxisBox{};

    int kept = 0;
    Candidate decoded{image_, 0, -1};
    bool is_large_enough = false;
    for (int first = 0; first < count_; first += Team::Size()) {
      const bool exists = first + Team::Index() < count_;
      const Key key = exists ? keys_[first + Team::Index()] : 0;
      const bool is_selected = exists && (!selects || key >= selection_.lowest[LevelOf(key)]);
      const Candidate candidate = task_.source.Unpack(image_, key);
      // On the CPU an anchor's classes follow each other, and most heads give them one box.
      if (is_selected && (candidate.index != decoded.index || head_.per_class)) {
        is_large_enough = head_.template Decode<Distances>(task_, decoded = candidate, bounds);
      }
      // The sum is a barrier, so these keys have all been read. None moves to a later place.
      const TeamSum<int> place = Team::Sum(is_selected && is_large_enough ? 1 : 0);
      if (is_selected && is_large_enough) keys_[kept + place.before] = key;
      kept += place.total;
      checkpoints_.Spend(1);
    }
    if (Team::Index() == 0) task_.candidate_counts[image_] = kept;
  }

 private:
  using Updates = std::conditional_t<Team::kIsSerial, NonAtomic, Atomic>;
  using Distances = std::conditional_t<Team::kIsSerial, VectorDistances, ScalarDistances>;

  [[nodiscard]] AFTERMATH_HD int LevelOf(Key key) const {
    return head_.levels.Of(task_.source.OriginalIndex(task_.source.Unpack(image_, key)));
  }

  AFTERMATH_HD void SelectInLevels() const {
    constexpr int kBits = LevelSelection::kDigitBits;
    constexpr int kDigits = LevelSelection::kDigits;
    const int levels = head_.levels.count;
    for (int level = Team::Index(); level < levels; level += Team::Size()) {
      selection_.lowest[level] = 0;
      selection_.wanted[level] = head_.level_top_k;
    }
    for (int shift = 64 - kBits; shift >= 0; shift -= kBits) {
      for (int i = Team::Index(); i < levels * kDigits; i += Team::Size()) {
        selection_.histograms[i / kDigits][i % kDigits] = 0;
      }
      Team::Sync();
      for (int i = Team::Index(); i < count_; i += Team::Size()) {
        const int level = LevelOf(keys_[i]);
        const Key digit = (keys_[i] ^ selection_.lowest[level]) >> shift;
        if (digit < kDigits) Updates::Increment(selection_.histograms[level][digit]);
        checkpoints_.Spend(1);
      }
      Team::Sync();
      bool goes_on = false;
      for (int level = Team::Index(); level < levels; level += Team::Size())
        goes_on |= selection_.TakeDigit(level, shift);
      if (!Team::Any(goes_on)) return;
    }
  }

  // The check of box_units.h for boxes or anchors that should be in pixels, made on the head itself. The first
  // candidate nearly always settles it.
  AFTERMATH_HD void CheckPixels() const {
    const Branch& sent = head_.anchors ? head_.anchors : head_.boxes;
    const int anchors = task_.source.boxes_per_image;
    bool has_thin_box = false;
    for (int64_t i = 0; i < int64_t{count_} + anchors; i += i < count_ ? 1 : CeilDiv(anchors, kSampledBoxes)) {
      const int index = i < count_ ? task_.source.Unpack(image_, keys_[i]).index : static_cast<int>(i - count_);
      const BoxValues box = sent[{image_, head_.anchors_are_shared ? Min(index, head_.highest_anchor) : index}].Box();
      if (!CouldBeFractions(box)) return;
      has_thin_box |= IsThinnerThanFirstPixel(box, head_.anchors ? BoxFormat::kXyxy : head_.format);
    }
    if (has_thin_box) task_.report->Fail(FaultKind::kBoxUnits, 0);
  }

  const Task& task_;
  const RawBoxes& head_;
  LevelSelection& selection_;
  Key* keys_;
  int image_;
  int count_;
  mutable Checks checkpoints_;
};

}  // namespace aftermath::detection
