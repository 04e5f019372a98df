// Makes a scene of a request's candidates on the CPU, and reads the results back.
#include "kernels/detection/suppression/cpu/indexed.h"

#include <algorithm>
#include <vector>

#include "kernels/detection/suppression/cpu/ranking.h"
#include "kernels/detection/suppression/indexed.h"
#include "kernels/primitives/checkpoints.h"

namespace aftermath::detection {
namespace {

std::span<Key> ListOf(const Task& task, int image) {
  return {task.candidates.Of(image), static_cast<size_t>(task.candidate_counts[image])};
}

// Numbers the classes of an image from 0, by ascending label.
class ClassNumbers {
 public:
  ClassNumbers(const Task& task, int image) : sizes_(ClassSizes(task.source, image, ListOf(task, image))) {}

  [[nodiscard]] int count() const { return static_cast<int>(sizes_.size()); }
  // A sender that changes its labels meanwhile gets some class.
  [[nodiscard]] int Of(int label) const {
    return PartitionPoint(count() - 1, [&](int number) { return sizes_[number].label < label; });
  }

 private:
  std::vector<ClassSize> sizes_;
};

// Leaves the image's admitted candidates in the order of their ranks.
void Rank(const Task& task, const Decay& decay, int image) {
  const std::span<Key> keys = ListOf(task, image);
  const bool has_top_k = task.rules.top_k < std::ssize(keys);
  if (!decay || has_top_k) Ranking(task.source, image, keys).SortAll();
  if (has_top_k) {
    const ClassNumbers classes(task, image);
    std::vector<int> seen(classes.count());
    int admitted = 0;
    for (const Key key : keys) {
      if (seen[classes.Of(task.source.Unpack(image, key).label)]++ < task.rules.top_k) keys[admitted++] = key;
    }
    task.candidate_counts[image] = admitted;
  }
  if (decay) Ranking(task.source, image, ListOf(task, image)).SortAsIfTied();
}

template <class Box>
void List(const Task& task, const SoftScene& soft, const CpuContext& context) {
  const BoxSource source = task.source;  // A copy stays in registers.
  int rank = 0;
  int earlier_classes = 0;
  Checkpoints checkpoints(context);
  for (int image = 0; image < task.images; ++image) {
    context.Check();
    const ClassNumbers classes(task, image);
    const std::span<const Key> keys = ListOf(task, image);
    for (size_t ahead = kKeysPrefetchedAhead; const Key key : keys) {
      if (ahead < keys.size()) source.PrefetchBox(image, keys[ahead++]);
      const Candidate candidate = source.Unpack(image, key);
      const int class_number = earlier_classes + classes.Of(candidate.label);
      soft.scene.ranked<Box>()[rank] = source.Load<Box>(candidate);
      soft.scene.groups[rank] = task.rules.class_agnostic ? image : class_number;
      if (soft.decay) soft.List(rank, key, class_number);
      ++rank;
      checkpoints.Spend(1);
    }
    earlier_classes += classes.count();
  }
}

int GatherKept(const Task& task, const Scene& scene, int image, int first_rank) {
  const std::span<Key> keys = ListOf(task, image);
  int kept = 0;
  for (int rank = first_rank; const Key key : keys) {
    keys[kept] = key;
    kept += scene.keepers[rank] == rank ? 1 : 0;
    ++rank;
  }
  return std::min(kept, task.rules.max_kept);
}

}  // namespace

bool SuppressWithIndex(const Task& task, const Decay& decay, std::byte* memory, int64_t max_tests, std::span<int> kept,
                       const CpuContext& context) {
  std::vector<int> first(task.images + 1);
  for (int image = 0; image < task.images; ++image) {
    context.Check();
    Rank(task, decay, image);
    first[image + 1] = first[image] + task.candidate_counts[image];
  }
  SceneRules rules = SceneRulesOf(task.rules, task.source.oriented());
  rules.max_tests = max_tests;
  Carver carver(memory);
  const SoftScene soft = CarveIndexed(carver, first.back(), task.images, rules, decay, Device::kCpu);
  rules.oriented ? List<OrientedBox>(task, soft, context) : List<AxisBox>(task, soft, context);

  if (decay) {
    if (!IndexOnCpu(soft.scene, context)) return false;
    SoftSuppressOnCpu(task, soft, first.data(), kept.data(), context);
    return true;
  }
  if (!FindKeepersOnCpu(soft.scene, context)) return false;
  for (int image = 0; image < task.images; ++image) kept[image] = GatherKept(task, soft.scene, image, first[image]);
  return true;
}

}  // namespace aftermath::detection
