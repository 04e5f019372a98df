#include "tests/kernels/panoptic_reference.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>

namespace aftermath::test {
namespace {

template <class T>
T Get(const Request& request, const std::string& name, const T& fallback) {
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

  // An id, and its class if that tells instances apart.
  using Instance = std::pair<int64_t, int64_t>;
  const bool ids_per_class = Get(request, "ids_per_class", false);
  const auto instance_at = [&](int64_t i) { return Instance{instance[i], ids_per_class ? semantic[i] : 0}; };

  std::map<Instance, std::map<int64_t, int64_t>> votes;
  std::map<int64_t, int64_t> areas;
  for (int64_t i = 0; i < pixels; ++i) ++(things.contains(semantic[i]) ? votes[instance_at(i)] : areas)[semantic[i]];

  std::map<Instance, int64_t> ids;
  std::map<int64_t, int64_t> numbers;
  for (const auto& [id, counts] : votes) {
    const int64_t winner = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    const bool ignored = id.first == 0 && Get(request, "ignore_instance_zero", false);
    ids[id] = ignored ? void_id : winner * divisor + ++numbers[winner];
  }
  std::vector<int64_t> panoptic(pixels);
  for (int64_t i = 0; i < pixels; ++i) {
    if (things.contains(semantic[i])) {
      panoptic[i] = ids[instance_at(i)];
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

std::vector<int64_t> Classes(const Tensor& semantic) {
  if (semantic.shape.rank() == 3) return semantic.integers();
  const std::vector<float> logits = semantic.floats();
  const int64_t classes = semantic.shape[1];
  const int64_t pixels = semantic.shape[2] * semantic.shape[3];
  std::vector<int64_t> best(semantic.shape[0] * pixels);
  for (int64_t i = 0; i < std::ssize(best); ++i) {
    const float* first = &logits[i / pixels * classes * pixels + i % pixels];
    for (int64_t c = 1; c < classes; ++c) best[i] = first[c * pixels] > first[best[i] * pixels] ? c : best[i];
  }
  return best;
}

// Positions, in row-major order.
std::vector<int64_t> Centers(const Request& request, const float* heat, int64_t height, int64_t width) {
  const int64_t radius = Get<int64_t>(request, "nms_kernel", 0) / 2;
  const auto threshold = static_cast<float>(Get(request, "center_threshold", 0.1));
  std::vector<int64_t> centers;
  for (int64_t i = 0; i < height * width; ++i) {
    bool peak = heat[i] > threshold;
    for (int64_t y = std::max(i / width - radius, 0L); peak && y <= std::min(i / width + radius, height - 1); ++y) {
      for (int64_t x = std::max(i % width - radius, 0L); x <= std::min(i % width + radius, width - 1); ++x) {
        const int64_t other = y * width + x;
        peak = peak && (other < i ? heat[other] < heat[i] : heat[other] <= heat[i]);
      }
    }
    if (peak) centers.push_back(i);
  }
  std::ranges::sort(centers, {}, [&](int64_t i) { return std::pair(-heat[i], i); });
  centers.resize(std::min(std::ssize(centers), Get<int64_t>(request, "max_centers", INT32_MAX)));
  std::ranges::sort(centers);
  return centers;
}

// From 1, or 0 without centres.
int64_t Nearest(const std::vector<int64_t>& centers, int64_t width, float y, float x) {
  int64_t nearest = 0;
  float least = 0;
  for (size_t i = 0; i < centers.size(); ++i) {
    const int64_t row = centers[i] / width;
    const float dy = y - static_cast<float>(row);
    const float dx = x - static_cast<float>(centers[i] % width);
    if (i > 0 && !(dy * dy + dx * dx < least)) continue;
    least = dy * dy + dx * dx;
    nearest = static_cast<int64_t>(i) + 1;
  }
  return nearest;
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

Tensors PlainDeeplab(const Request& request) {
  const Shape& offset_shape = request.inputs.at("offsets").shape;
  const Shape shape{offset_shape[0], offset_shape[2], offset_shape[3]};
  const int64_t width = shape[2];
  const int64_t pixels = shape[1] * width;
  const std::vector<float> heat = request.inputs.at("centers").floats();
  const std::vector<float> offsets = request.inputs.at("offsets").floats();

  std::vector<int64_t> instances;
  std::vector<float> instance_heat;
  for (int64_t image = 0; image < shape[0]; ++image) {
    const std::vector<int64_t> centers = Centers(request, heat.data() + image * pixels, shape[1], width);
    const float* dy = offsets.data() + 2 * image * pixels;
    for (int64_t i = 0; i < pixels; ++i) {
      const int64_t row = i / width;
      instances.push_back(
          Nearest(centers, width, static_cast<float>(row) + dy[i], static_cast<float>(i % width) + dy[pixels + i]));
      instance_heat.push_back(centers.empty() ? 0 : heat[image * pixels + centers[instances.back() - 1]]);
    }
  }
  Request merge{
      "",
      {{"semantic", Integers(shape, Classes(request.inputs.at("semantic")))}, {"instance", Integers(shape, instances)}},
      request.parameters};
  merge.parameters["ignore_instance_zero"] = true;
  Tensors outputs = PlainMerge(merge);
  if (!outputs.contains("segments")) return outputs;

  const auto divisor = Get<int64_t>(request, "label_divisor", 1000);
  const std::vector<int64_t> panoptic = outputs["panoptic"].integers();
  std::map<std::pair<int64_t, int64_t>, float> by_image_and_id;
  for (int64_t i = 0; i < std::ssize(panoptic); ++i) {
    if (panoptic[i] == Get<int64_t>(request, "void_label", 255) * divisor) continue;
    by_image_and_id[{i / pixels, panoptic[i]}] = panoptic[i] % divisor == 0 ? 0 : instance_heat[i];
  }
  std::vector<float> scores;
  scores.reserve(by_image_and_id.size());
  for (const auto& [key, score] : by_image_and_id) scores.push_back(score);
  outputs["segment_scores"] = Floats({std::ssize(scores)}, scores);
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
