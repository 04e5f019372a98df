#include "kernels/detection/heads/layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace aftermath::detection {
namespace {

// The extra channels of the usual tasks, and the number of classes in each one's usual data set.
struct UsualTask {
  int extra_channels;
  int classes;
  std::string_view arguments;
};

constexpr auto kUsualTasks = std::to_array<UsualTask>({
    {0, 80, ""},
    {32, 80, " and prototypes (or extra_channels 32)"},
    {51, 1, " and num_keypoints 17"},
    {1, 15, " and oriented"},
});

constexpr size_t kMostReadings = 4;

// The likeliest reading has the lowest key.
using RankedReadings = std::multimap<int, std::string>;

void AddReading(int64_t fitting, int classes, const Layout& layout, const UsualTask& task, RankedReadings& readings,
                int rarity = 0) {
  const int rank =
      (fitting == classes ? 0 : 4) + (fitting == task.classes ? 0 : 2) + (task.extra_channels == 0 ? 0 : 1);
  readings.emplace(rank + rarity, fmt::format("layout {} with num_classes {}{}", layout.name, fitting, task.arguments));
}

// For a head of [N,A,channels], either way round.
void AddIfItFits(const Shape& head, int classes, const Layout& layout, const UsualTask& task,
                 RankedReadings& readings) {
  // A head with its boxes inside has more anchors than channels, whichever way round its axes come.
  const int64_t in_own_order = head[layout.channels_first ? -2 : -1];
  const int64_t channels = layout.separate_boxes ? in_own_order : std::min(head[-2], head[-1]);
  const int64_t fitting = channels - layout.FirstExtraChannel(0) - task.extra_channels;
  const bool is_plain = task.extra_channels == 0;
  if (channels != in_own_order && (fitting != classes || !is_plain)) return;
  const bool is_usual = fitting == classes || fitting == task.classes;
  if (layout.scoring == Scoring::kChosenClass) {
    if (fitting == 0 && !layout.normalized)
      readings.emplace(0, fmt::format("layout {}{}", layout.name, task.arguments));
  } else if (fitting > 0 && ((is_plain && layout.distance_bins == 1) || (!layout.separate_boxes && is_usual))) {
    // Distributions seldom come in one tensor.
    AddReading(fitting, classes, layout, task, readings, layout.distance_bins > 1 ? 5 : 0);
  }
}

// For one level of a head. Many numbers of classes would fit somehow, so only the usual ones are named.
void AddIfLevelFits(const Shape& level, int classes, const Layout& layout, const UsualTask& task,
                    RankedReadings& readings) {
  constexpr int kYolov5Slots = 3;
  const bool has_slots = layout.anchors->rule != ShapeRule::kPoints;
  if (level.rank() == 5 && !has_slots) return;
  const int slots = has_slots && level.rank() == 4 ? kYolov5Slots : 1;
  for (const int64_t axis : {level[level.rank() == 4 ? 1 : -2], level[-1]}) {
    const int64_t fitting = axis / slots - layout.FirstExtraChannel(0) - task.extra_channels;
    if (axis % slots == 0 && (fitting == classes || fitting == task.classes)) {
      return AddReading(fitting, classes, layout, task, readings);
    }
  }
}

// The shape of one tensor cannot tell these from a layout whose boxes are decoded.
bool LooksDecoded(const Layout& layout) {
  return layout.regression != Regression::kNone && layout.anchors != &kYoloxPoints && layout.distance_bins == 1;
}

}  // namespace

std::vector<std::string_view> LayoutNames(bool (*holds)(const Layout&)) {
  std::vector<std::string_view> names;
  for (const Layout& layout : kLayouts) {
    if (holds == nullptr || holds(layout)) names.push_back(layout.name);
  }
  return names;
}

std::string UsualReadings(const Shape& head, bool is_level, int classes, bool separate_boxes) {
  if (head.rank() < 2) return "";
  const bool has_levels = is_level || head.rank() > 3;
  RankedReadings by_rank;
  for (const Layout& layout : kLayouts) {
    if (layout.separate_boxes != separate_boxes) continue;
    for (const UsualTask& task : kUsualTasks) {
      if (!has_levels && !LooksDecoded(layout)) AddIfItFits(head, classes, layout, task, by_rank);
      if (has_levels && !separate_boxes && layout.anchors != nullptr)
        AddIfLevelFits(head, classes, layout, task, by_rank);
    }
  }
  std::string text;
  size_t count = 0;
  for (const auto& [rank, reading] : by_rank) {
    if (count++ < kMostReadings) text += (text.empty() ? ". This shape fits " : "; or ") + reading;
  }
  return text;
}

}  // namespace aftermath::detection
