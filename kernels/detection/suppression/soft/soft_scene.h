// Soft-NMS over a spatial index. A kept box lowers only its neighbours' scores, a leaf at a time. Each image has a
// knockout bracket over its leaves' best candidates, whose winner is the next to be kept.
//
// Ranks go by image, class and index, whatever the scores, because they break the ties between lowered scores.
#pragma once

#include "kernels/detection/suppression/scene/scene.h"
#include "kernels/detection/suppression/soft/decay.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

// Orders a bracket's entries. Zero stands for none.
AFTERMATH_HD Word64 BracketEntry(float score, int rank) {
  return score == kGone ? 0 : Word64{OrderedBits(score)} << 32 | ~static_cast<uint32_t>(rank);
}

// A binary tree in an array, from node 1 on. Each node holds the better of its two children.
struct Bracket {
  Word64* nodes;
  int leaf_offset;

  [[nodiscard]] AFTERMATH_HD Word64 winner() const { return nodes[1]; }

  // If a node is higher already, whoever raised it also raises those above.
  template <class Atomics>
  AFTERMATH_HD void Raise(int leaf, Word64 entry) const {
    for (int node = leaf + leaf_offset; node > 0 && Atomics::Load(nodes[node]) < entry; node /= 2) {
      Atomics::StoreMax(nodes[node], entry);
    }
  }

  AFTERMATH_HD void Replace(int leaf, Word64 entry) const {
    for (unsigned node = leaf + leaf_offset; node > 1; node /= 2) {
      nodes[node] = entry;
      entry = Max(entry, nodes[node ^ 1]);
    }
    nodes[1] = entry;
  }
};

struct SoftScene {
  SoftScene() = default;
  SoftScene(Carver& carver, const Scene& of_boxes, int images, const Decay& rule)
      : scene(of_boxes),
        decay(rule),
        keys(carver.Take<Key>(scene.size)),
        classes(carver.Take<int>(scene.size)),
        kept_in_class(carver.Take<int>(scene.size)),
        scores(carver.Take<float>(RoundUp(scene.size, kFanout))),
        min_scores(carver.Take<float>(RoundUp(scene.size, kFanout))),
        bracket_nodes(2 * (int64_t{CeilDiv(scene.size, kFanout)} + images)),
        brackets(carver.Take<Word64>(bracket_nodes)) {}

  Scene scene;
  Decay decay;
  // By rank.
  Key* keys;
  int* classes;  // A number below the scene's size for each class of each image.
  int* kept_in_class;
  // By slot.
  float* scores;
  float* min_scores;

  int64_t bracket_nodes;
  Word64* brackets;  // Zero at first.

  AFTERMATH_HD void List(int rank, Key key, int class_number) const {
    keys[rank] = key;
    classes[rank] = class_number;
    kept_in_class[rank] = 0;
  }

  // Neighbouring images share at most one leaf, so the image's number keeps their brackets apart.
  [[nodiscard]] AFTERMATH_HD Bracket BracketOf(int image, SlotRange slots) const {
    const int first = slots.begin / kFanout;
    return {brackets + 2 * (first + image), CeilDiv(slots.end, kFanout) - 2 * first};
  }

  // For each of an image's `slots`, once the scene is indexed.
  template <class Atomics>
  AFTERMATH_HD void Enter(const Task& task, int image, SlotRange slots, int slot) const {
    const int rank = scene.ranks[slot];
    scores[slot] = ScoreOf(keys[rank]);
    min_scores[slot] = MinScoreOf(task.filter, task.source.Unpack(image, keys[rank]).label);
    BracketOf(image, slots).Raise<Atomics>(slot / kFanout, BracketEntry(scores[slot], rank));
  }
};

// Takes one image's candidates in turn. `Lanes` is a team's lanes that can search a node, and that have:
// - Remaining(scores, lanes): those of a leaf's `lanes` that are not gone.
// - Lower(soft, box, leaf, lanes): applies the decay to them.
// - Best(scores, ranks, lanes): their best BracketEntry.
template <class Box, class Lanes>
class SoftImage {
 public:
  AFTERMATH_HD SoftImage(const SoftScene& soft, const Rules& rules, int image, SlotRange slots)
      : soft_(soft), rules_(rules), slots_(slots), bracket_(soft.BracketOf(image, slots)) {}

  [[nodiscard]] AFTERMATH_HD bool Finished(int kept) const {
    return kept == rules_.max_kept || slots_.begin == slots_.end || bracket_.winner() == 0;
  }

  // Takes the best candidate, and appends it to `kept` unless its class is full. Returns how many leaves it changed.
  AFTERMATH_HD int Step(Key* kept, int& count) const {
    const Scene& scene = soft_.scene;
    const Word64 winner = bracket_.winner();
    const auto rank = static_cast<int>(~winner & INT32_MAX);
    const int slot = scene.slots[rank];
    const bool counted = rules_.max_per_class != kNoLimit;
    const bool keeps = !counted || soft_.kept_in_class[soft_.classes[rank]] < rules_.max_per_class;
    Lanes::Sync();
    if (Lanes::Index() == 0) {
      soft_.scores[slot] = kGone;
      if (keeps) kept[count] = WithScoreBits(soft_.keys[rank], ScoreBits(winner));
      if (keeps && counted) ++soft_.kept_in_class[soft_.classes[rank]];
    }
    Lanes::Sync();

    int leaves = 1;
    if (keeps) {
      ++count;
      const Box box = scene.placed<Box>()[slot];
      scene.VisitNear<Lanes>(slot, [&](int leaf, uint32_t near) {
        const uint32_t lanes = Lanes::Remaining(soft_.scores + leaf * kFanout, near);
        if (lanes == 0) return true;
        ++leaves;
        Lanes::Lower(soft_, box, leaf, lanes);
        if (leaf != slot / kFanout) Replay(leaf);
        return true;
      });
    }
    Replay(slot / kFanout);
    Lanes::Sync();
    return leaves;
  }

 private:
  AFTERMATH_HD void Replay(int leaf) const {
    const Word64 best =
        Lanes::Best(soft_.scores + leaf * kFanout, soft_.scene.ranks + leaf * kFanout, slots_.EntriesOf(0, leaf));
    if (Lanes::Index() == 0) bracket_.Replace(leaf, best);
  }

  const SoftScene& soft_;
  const Rules& rules_;
  SlotRange slots_;
  Bracket bracket_;
};

template <class Box>
AFTERMATH_HD void LowerScore(const SoftScene& soft, const Box& box, int slot) {
  const Metric& metric = soft.scene.rules.metric;
  const float overlap = AnyOverlap(box, soft.scene.placed<Box>()[slot], metric);
  soft.scores[slot] = soft.decay.Apply(soft.scores[slot], soft.min_scores[slot], overlap, metric);
}

// For an indexed scene whose image i has the ranks from first[i] on. Puts each image's kept keys at the front of its
// list of candidates, and their number in `kept`.
void SoftSuppressOnCpu(const Task& task, const SoftScene& soft, const int* first, int* kept, const CpuContext& context);

}  // namespace aftermath::detection
