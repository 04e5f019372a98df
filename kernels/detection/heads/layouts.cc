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

void AddIfItFits(const Shape& head, int classes, const Layout& layout, const UsualTask& task,
                 RankedReadings& readings) {
  // A head with its boxes inside has more anchors than channels, whichever way round its axes come.
  const int64_t in_own_order = head[layout.channels_first ? -2 : -1];
  const int64_t channels = layout.separate_boxes ? in_own_order : std::min(head[-2], head[-1]);
  const int64_t fitting = channels - layout.FirstExtraChannel(0) - task.extra_channels;
  const bool is_plain = task.extra_channels == 0;
  if (channels != in_own_order && (fitting != classes || !is_plain)) return;
  if (layout.scoring == Scoring::kChosenClass) {
    if (fitting == 0 && !layout.normalized)
      readings.emplace(0, fmt::format("layout {}{}", layout.name, task.arguments));
  } else if (fitting > 0 && (is_plain || (!layout.separate_boxes && (fitting == classes || fitting == task.classes)))) {
    const int rank = (fitting == classes ? 0 : 4) + (fitting == task.classes ? 0 : 2) + (is_plain ? 0 : 1);
    readings.emplace(rank, fmt::format("layout {} with num_classes {}{}", layout.name, fitting, task.arguments));
  }
}

}  // namespace

std::vector<std::string_view> LayoutNames(bool (*holds)(const Layout&)) {
  std::vector<std::string_view> names;
  for (const Layout& layout : kLayouts) {
    if (holds == nullptr || holds(layout)) names.push_back(layout.name);
  }
  return names;
}

std::vector<std::string> UsualReadings(const Shape& head, int classes, bool separate_boxes) {
  RankedReadings by_rank;
  for (const Layout& layout : kLayouts) {
    if (layout.separate_boxes != separate_boxes) continue;
    for (const UsualTask& task : kUsualTasks) AddIfItFits(head, classes, layout, task, by_rank);
  }
  std::vector<std::string> readings;
  for (const auto& [rank, reading] : by_rank) {
    if (readings.size() < kMostReadings) readings.push_back(reading);
  }
  return readings;
}

}  // namespace aftermath::detection
