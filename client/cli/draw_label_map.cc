#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "client/cli/failure.h"
#include "client/cli/scene.h"
#include "client/cli/style.h"

namespace aftermath::cli {
namespace {

struct Segment {
  int32_t class_id = 0;
  Color color;
  // The pixel that lies deepest inside, where the label goes.
  Point label_centre;
  int depth = 0;
};

// One image's labels, with the void of UINT8 as that of INT32.
struct LabelMap {
  LabelMap(const Scene& scene, std::string_view output) {
    const client::Tensor map = scene.outputs.MapOf(output, scene.image);
    if (map.size() == 0) Fail("--draw: the map has no pixels");
    rows = map.shape()[0];
    columns = map.shape()[1];
    if (map.dtype() == client::DType::kUint8) {
      for (const uint8_t label : map.As<uint8_t>()) labels.push_back(label == UINT8_MAX ? -1 : label);
    } else {
      labels.assign(map.As<int32_t>().begin(), map.As<int32_t>().end());
    }
  }

  int64_t rows;
  int64_t columns;
  std::vector<int32_t> labels;
};

// A map stretched over a picture, with each pixel's distance from another segment or the picture's edge.
class StretchedMap {
 public:
  StretchedMap(const LabelMap& map, int width, int height) : width_(width), height_(height) {
    const auto& [rows, columns, labels] = map;
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x) ids_.push_back(labels[y * rows / height * columns + x * columns / width]);
    }
    depths_.assign(ids_.size(), width);
    Sweep(1);
    Sweep(-1);
  }

  [[nodiscard]] int32_t id(int x, int y) const { return ids_[Index(x, y)]; }
  [[nodiscard]] int depth(int x, int y) const { return depths_[Index(x, y)]; }
  [[nodiscard]] bool on_border(int x, int y) const {
    return (x > 0 && id(x - 1, y) != id(x, y)) || (y > 0 && id(x, y - 1) != id(x, y));
  }

 private:
  [[nodiscard]] size_t Index(int x, int y) const { return static_cast<size_t>(y) * width_ + x; }

  // One pass of a chessboard distance transform, forwards or backwards.
  void Sweep(int step) {
    constexpr std::array<std::pair<int, int>, 4> kVisited = {{{-1, 0}, {-1, -1}, {0, -1}, {1, -1}}};
    const auto within = [&](int x, int y) { return x >= 0 && x < width_ && y >= 0 && y < height_; };
    for (int y = step > 0 ? 0 : height_ - 1; within(0, y); y += step) {
      for (int x = step > 0 ? 0 : width_ - 1; within(x, y); x += step) {
        for (const auto& [dx, dy] : kVisited) {
          const int near_x = x + dx * step;
          const int near_y = y + dy * step;
          const bool same = within(near_x, near_y) && id(near_x, near_y) == id(x, y);
          depths_[Index(x, y)] = std::min(depth(x, y), same ? depth(near_x, near_y) + 1 : 1);
        }
      }
    }
  }

  int width_;
  int height_;
  std::vector<int32_t> ids_;
  std::vector<int> depths_;
};

// By id. The instances of a thing are shades of its class's colour, and stuff is greyer so that they stand out.
std::unordered_map<int32_t, Segment> SegmentsOf(const Scene& scene) {
  constexpr std::array kShades = {0.0F, -0.3F, 0.4F, -0.15F, 0.2F, -0.45F};
  constexpr Color kGrey = {135, 140, 150};
  const auto& things = std::get<std::vector<double>>(scene.request.values().at("thing_ids"));
  const client::Tensor& table = scene.outputs["segments"];
  std::unordered_map<int32_t, Segment> segments;
  std::unordered_map<int32_t, size_t> instances;
  for (int64_t row = scene.first_row; row < scene.end_row; ++row) {
    const auto fields = table.As<int32_t>().subspan(row * table.shape()[1]);
    const int32_t id = fields[0];
    const int32_t class_id = fields[1];
    const float shade = kShades[instances[class_id]++ % kShades.size()];
    const Color color = Mix(ClassColor(class_id), shade < 0 ? kInk : kPaper, std::abs(shade));
    const bool is_thing = std::ranges::find(things, class_id) != things.end();
    segments[id] = {class_id, is_thing ? color : Mix(color, kGrey, 0.65F), {}, 0};
  }
  return segments;
}

void WriteLabels(const std::unordered_map<int32_t, Segment>& segments, const ClassNames& names, Canvas& canvas) {
  std::vector<std::pair<int, int32_t>> deepest_first;
  deepest_first.reserve(segments.size());
  for (const auto& [id, segment] : segments) deepest_first.emplace_back(-segment.depth, id);
  std::ranges::sort(deepest_first);
  Labeller labeller(canvas);
  for (const auto& [order, id] : deepest_first) {
    const Segment& segment = segments.at(id);
    const std::string text = names[segment.class_id];
    const Point size = labeller.SizeOf(text);
    if (static_cast<float>(2 * segment.depth) < size.y) break;  // The label would hide its segment.
    labeller.Write({segment.label_centre.x - size.x / 2, segment.label_centre.y - size.y / 2}, text, kInk);
  }
}

Canvas DrawMap(const Scene& scene, const LabelMap& labels, std::unordered_map<int32_t, Segment> segments) {
  const Canvas base = scene.photo != nullptr ? scene.photo->canvas : Canvas(labels.columns, labels.rows, kInk);
  Canvas canvas = base.Enlarged(Enlargement(base.width(), base.height()));
  const float opacity = scene.photo != nullptr ? 0.6F : 1;
  const StretchedMap map(labels, canvas.width(), canvas.height());

  for (int y = 0; y < canvas.height(); ++y) {
    for (int x = 0; x < canvas.width(); ++x) {
      Color& pixel = canvas.at(x, y);
      const auto found = segments.find(map.id(x, y));
      pixel = Mix(pixel, found == segments.end() ? kInk : found->second.color, opacity);  // Void is no segment.
      if (map.on_border(x, y)) pixel = Mix(pixel, kPaper, 0.7F);
      if (found != segments.end() && map.depth(x, y) > found->second.depth) {
        found->second.depth = map.depth(x, y);
        found->second.label_centre = {static_cast<float>(x), static_cast<float>(y)};
      }
    }
  }
  WriteLabels(segments, scene.names, canvas);
  return canvas;
}

}  // namespace

Canvas DrawPanoptic(const Scene& scene) { return DrawMap(scene, {scene, "panoptic"}, SegmentsOf(scene)); }

Canvas DrawSemantic(const Scene& scene) {
  const LabelMap map(scene, "labels");
  std::unordered_map<int32_t, Segment> classes;
  for (const int32_t label : map.labels) {
    if (label >= 0 && !classes.contains(label)) classes[label] = {label, ClassColor(label), {}, 0};
  }
  return DrawMap(scene, map, std::move(classes));
}

}  // namespace aftermath::cli
