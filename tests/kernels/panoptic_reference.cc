#include "tests/kernels/panoptic_reference.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>

namespace aftermath::test {
namespace {

template <class T>
T Get(const Request& request, const std::string& name, T fallback) {
  const auto found = request.parameters.find(name);
  return found == request.parameters.end() ? fallback : std::get<T>(found->second);
}

std::set<int64_t> Things(const Request& request) {
  const auto ids = Get<std::vector<int64_t>>(request, "thing_ids", {});
  return {ids.begin(), ids.end()};
}

std::vector<int64_t> MergeImage(const Request& request, const int64_t* semantic, const int64_t* instance,
                                int64_t pixels) {
  const std::set<int64_t> things = Things(request);
  const auto divisor = Get<int64_t>(request, "label_divisor", 1000);
  const auto limit = Get<int64_t>(request, "stuff_area_limit", 0);
  const int64_t void_id = Get<int64_t>(request, "void_label", 255) * divisor;

  std::map<int64_t, std::map<int64_t, int64_t>> votes;
  std::map<int64_t, int64_t> areas;
  for (int64_t i = 0; i < pixels; ++i) ++(things.contains(semantic[i]) ? votes[instance[i]] : areas)[semantic[i]];

  std::map<int64_t, int64_t> ids;
  std::map<int64_t, int64_t> numbers;
  for (const auto& [id, counts] : votes) {
    const int64_t winner = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    const bool ignored = id == 0 && Get(request, "ignore_instance_zero", false);
    ids[id] = ignored ? void_id : winner * divisor + ++numbers[winner];
  }
  std::vector<int64_t> panoptic(pixels);
  for (int64_t i = 0; i < pixels; ++i) {
    if (things.contains(semantic[i])) {
      panoptic[i] = ids[instance[i]];
    } else {
      panoptic[i] = areas[semantic[i]] <= limit ? void_id : semantic[i] * divisor;
    }
  }
  return panoptic;
}

// Appends an image's rows, and returns how many.
int64_t ListSegments(const Request& request, const std::vector<int64_t>& panoptic, int64_t width,
                     std::vector<int64_t>& rows) {
  const auto divisor = Get<int64_t>(request, "label_divisor", 1000);
  std::map<int64_t, std::array<int64_t, 7>> segments;
  for (int64_t i = 0; i < std::ssize(panoptic); ++i) {
    const int64_t id = panoptic[i];
    const int64_t x = i % width;
    const int64_t y = i / width;
    auto& row = segments.try_emplace(id, std::array<int64_t, 7>{id, id / divisor, 0, x, y, 0, 0}).first->second;
    row = {id, row[1], row[2] + 1, std::min(row[3], x), row[4], std::max(row[5], x + 1), y + 1};
  }
  segments.erase(Get<int64_t>(request, "void_label", 255) * divisor);
  for (const auto& [id, row] : segments) rows.insert(rows.end(), row.begin(), row.end());
  return std::ssize(segments);
}

}  // namespace

Tensors PlainMerge(const Request& request) {
  const Shape shape = request.inputs.at("semantic").shape;
  const std::vector<int64_t> semantic = request.inputs.at("semantic").integers();
  const std::vector<int64_t> instance = request.inputs.at("instance").integers();
  const int64_t images = shape.rank() == 3 ? shape[0] : 1;
  const int64_t pixels = shape[-2] * shape[-1];
  const bool with_segments = Get(request, "with_segments", false);

  std::vector<int64_t> panoptic;
  std::vector<int64_t> counts;
  std::vector<int64_t> rows;
  for (int64_t image = 0; image < images; ++image) {
    const auto merged = MergeImage(request, semantic.data() + image * pixels, instance.data() + image * pixels, pixels);
    panoptic.insert(panoptic.end(), merged.begin(), merged.end());
    if (with_segments) counts.push_back(ListSegments(request, merged, shape[-1], rows));
  }
  Tensors outputs{{"panoptic", Integers(shape, panoptic)}};
  if (with_segments) {
    outputs["segment_counts"] = Integers({images}, counts);
    outputs["segments"] = Integers({std::ssize(rows) / 7, 7}, rows);
  }
  return outputs;
}

std::vector<int64_t> RandomRuns(std::mt19937& random, int64_t count, int longest_run,
                                const std::vector<int64_t>& choices) {
  std::vector<int64_t> values;
  while (std::ssize(values) < count) {
    const int64_t value = choices[random() % choices.size()];
    values.insert(values.end(), 1 + random() % longest_run, value);
  }
  values.resize(count);
  return values;
}

std::vector<int64_t> Sequence(int64_t count, int64_t first, int64_t step) {
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = first + i * step;
  return values;
}

}  // namespace aftermath::test
