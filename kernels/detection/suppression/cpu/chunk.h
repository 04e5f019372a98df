// The next candidates in score order on the CPU, and how much each overlaps its suppressors.
//
// Their boxes are stored by class group, each group's in score order. When a box is kept, it is compared once with the
// later boxes of its group, and exactly only with the few whose footprints meet its own. Deciding a candidate is then
// one lookup.
#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "kernels/detection/suppression/cpu/cells.h"
#include "kernels/detection/suppression/cpu/rough_bounds.h"
#include "kernels/detection/suppression/cpu/work_meter.h"
#include "kernels/detection/task.h"
#include "kernels/detection/tuning.h"

namespace aftermath::detection {

struct ChunkCandidate {
  Key key;
  int class_number;  // A dense number for its class, since a label can be huge.
  int slot;          // Where its box lies.
};

template <class Box>
class CpuChunk {
 public:
  CpuChunk(const Task& task, WorkMeter& meter) : task_(task), rules_(task.rules), meter_(meter) {}

  [[nodiscard]] size_t suppressor_count() const { return suppressors_.size(); }

  void ForgetSuppressors() {
    suppressors_.clear();
    suppressor_groups_.clear();
    groups_.clear();
  }

  // Gives the candidates their slots, and compares them with the suppressors of the image's earlier chunks. The last
  // chunk's own suppressors need not be remembered.
  void Load(int image, std::span<ChunkCandidate> candidates, size_t classes, bool is_last) {
    is_last_ = is_last;
    overlaps_.assign(candidates.size(), kNoOverlap);
    Arrange(candidates, classes);
    if (!rules_.suppresses) return;
    alive_.assign(CeilDiv(candidates.size(), kBlock), ~uint64_t{0});
    LoadBoxes(image);
    const CellScale scale(RoughBounds<Box>(boxes_), rules_.metric, task_.source.oriented());
    TakeFootprints(boxes_, scale, cells_);
    TakeFootprints(suppressors_, scale, suppressor_cells_);
    meter_.Spend(suppressors_.size());
    for (size_t i = 0; i < suppressors_.size(); ++i) {
      const Group& group = groups_[suppressor_groups_[i]];
      Meet(suppressors_[i], suppressor_cells_[i / kBlock], i % kBlock, group.begin, group.end);
    }
  }

  // The largest overlap with a suppressor so far, or at least one that is above every threshold.
  [[nodiscard]] float MaxOverlap(const ChunkCandidate& candidate) const { return overlaps_[candidate.slot]; }
  [[nodiscard]] int SuppressorsOf(const ChunkCandidate& candidate) const {
    return groups_[GroupOf(candidate)].suppressors;
  }

  // Call it in the candidates' order.
  void AddSuppressor(const ChunkCandidate& candidate) {
    Group& group = groups_[GroupOf(candidate)];
    const size_t slot = candidate.slot;
    ++group.suppressors;
    if (!is_last_) {
      suppressors_.push_back(boxes_[slot]);
      suppressor_groups_.push_back(GroupOf(candidate));
    }
    Meet(boxes_[slot], cells_[slot / kBlock], slot % kBlock, slot + 1, group.end);
  }

 private:
  static constexpr size_t kBlock = CellBlock::kSize;

  struct Group {
    int suppressors = 0;
    int begin = 0;  // Its slots.
    int end = 0;
  };

  [[nodiscard]] int GroupOf(const ChunkCandidate& candidate) const { return rules_.Group(candidate.class_number); }

  // Gives each class group consecutive slots, by a counting sort.
  void Arrange(std::span<ChunkCandidate> candidates, size_t classes) {
    groups_.resize(rules_.class_agnostic ? 1 : classes);
    for (Group& group : groups_) group.end = 0;
    for (ChunkCandidate& candidate : candidates) candidate.slot = groups_[GroupOf(candidate)].end++;
    int slots = 0;
    for (Group& group : groups_) {
      group.begin = slots;
      group.end = slots += group.end;
    }
    keys_.resize(candidates.size());
    for (ChunkCandidate& candidate : candidates) {
      candidate.slot += groups_[GroupOf(candidate)].begin;
      keys_[candidate.slot] = candidate.key;
    }
  }

  void LoadBoxes(int image) {
    const BoxSource source = task_.source;  // A copy stays in registers.
    if (task_.images > 1 && tuning::cpu_prefetch_boxes() != 0) {
      // The scan of the other images has pushed them out of the caches, and a short loop has more misses in flight.
      for (const Key key : keys_) source.PrefetchBox(image, key);
    }
    boxes_.resize(keys_.size());
    const auto load = [&]() __attribute__((always_inline)) {
      for (Box* box = boxes_.data(); const Key key : keys_) *box++ = source.Load<Box>(source.Unpack(image, key));
    };
    // The usual layout gets a copy of the loop from which the compiler drops these branches.
    const bool floats = source.boxes.values.dtype == DType::kFp32 && !source.labels && source.first_box == nullptr;
    if (tuning::cpu_plain_box_loop() != 0 && floats && source.decoder.coding == BoxCoding::kNone &&
        source.format == BoxFormat::kXyxy && source.boxes.value_stride == 1)
      return load();
    load();
  }

  // Whether, judging by the middle block, testing whole blocks is quicker than testing each match.
  [[nodiscard]] bool AreCrowded(const Matches& matches, size_t blocks) const {
    constexpr size_t kFewestBlocks = 8;
    return blocks >= kFewestBlocks && std::popcount(matches.words[blocks / 2]) >= matches_for_whole_blocks_;
  }

  // Tests a suppressor, whose footprint is at `place` of `cells`, against the slots from `begin` to `end`.
  void Meet(const Box suppressor, const CellBlock& cells, size_t place, size_t begin, size_t end) {
    if (begin == end) return;
    const Metric metric = rules_.metric;
    const float highest_threshold = rules_.threshold;
    size_t steps = 1;
    Matches matches;
    for (size_t first = begin / kBlock; first * kBlock < end; first += Matches::kMostBlocks) {
      const size_t slots = std::min(Matches::kMostBlocks * kBlock, end - first * kBlock);
      const size_t blocks = CeilDiv(slots, kBlock);
      find_meeting_(std::span(cells_).subspan(first, blocks), &alive_[first], cells, place, &matches);
      if constexpr (std::is_same_v<Box, AxisBox>) {
        if (AreCrowded(matches, blocks)) {
          KeepOverlapping(suppressor, std::span(boxes_).subspan(first * kBlock, slots), metric, matches);
        }
      }
      steps += blocks;
      if (first * kBlock < begin) matches.words[0] &= ~uint64_t{0} << begin % kBlock;
      for (uint64_t filled = matches.filled; filled != 0; filled &= filled - 1) {
        const size_t block = first + std::countr_zero(filled);
        for (uint64_t bits = matches.words[block - first]; bits != 0; bits &= bits - 1, ++steps) {
          const size_t slot = block * kBlock + std::countr_zero(bits);
          if (slot >= end) break;
          const float overlap = AnyOverlap(suppressor, boxes_[slot], metric);
          overlaps_[slot] = Max(overlaps_[slot], overlap);
          alive_[block] ^= uint64_t{overlap > highest_threshold} << slot % kBlock;
        }
      }
    }
    meter_.Spend(steps);
  }

  const Task& task_;
  const Rules rules_;
  WorkMeter& meter_;
  MeetingFinder* find_meeting_ = ChooseMeetingFinder();
  const int64_t matches_for_whole_blocks_ = tuning::cpu_matches_for_whole_blocks();
  bool is_last_ = false;

  // By slot.
  std::vector<Key> keys_;
  std::vector<Box> boxes_;
  std::vector<CellBlock> cells_;
  std::vector<float> overlaps_;
  std::vector<uint64_t> alive_;  // A bit for each box that is still worth testing.

  // These last from chunk to chunk of an image.
  std::vector<Group> groups_;
  std::vector<Box> suppressors_;
  std::vector<int> suppressor_groups_;
  std::vector<CellBlock> suppressor_cells_;
};

}  // namespace aftermath::detection
