#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <ranges>

#include "client/cli/array.h"
#include "client/cli/failure.h"
#include "client/cli/scene.h"
#include "client/cli/style.h"

namespace aftermath::cli {
namespace {

using Corners = std::array<Point, 4>;

constexpr Color kBackground = {38, 41, 50};
constexpr float kBlankSide = 960;
// Normalised boxes are often not clipped to 1, and no picture in pixels is this small.
constexpr float kLargestNormalised = 2;

// A box is x1, y1, x2, y2, or an oriented one's centre, width, height and angle.
Corners CornersOf(std::span<const float> box) {
  if (box.size() == 4) return {{{box[0], box[1]}, {box[2], box[1]}, {box[2], box[3]}, {box[0], box[3]}}};
  const auto corner = [&](float along, float across) {
    const Point offset{along * box[2] / 2, across * box[3] / 2};
    return Point{box[0] + offset.x * std::cos(box[4]) - offset.y * std::sin(box[4]),
                 box[1] + offset.x * std::sin(box[4]) + offset.y * std::cos(box[4])};
  };
  return {corner(-1, -1), corner(1, -1), corner(1, 1), corner(-1, 1)};
}

std::vector<Corners> BoxesOf(const Scene& scene) {
  const client::Tensor* oriented = scene.outputs.Find("oriented_boxes");
  const client::Tensor& boxes = oriented != nullptr ? *oriented : scene.outputs["boxes"];
  const int64_t width = boxes.shape().back();
  std::vector<Corners> corners;
  for (int64_t row = scene.first_row; row < scene.end_row; ++row) {
    corners.push_back(CornersOf(boxes.As<float>().subspan(row * width, width)));
  }
  return corners;
}

// The width and height that the request gives for the image, if it does.
std::optional<Point> StatedSize(const Scene& scene) {
  const auto& values = scene.request.values();
  if (values.contains("image_sizes")) {
    const Array sizes = ViewOf(std::get<client::Tensor>(values.at("image_sizes")));
    return Point{static_cast<float>(sizes[2 * scene.image + 1]), static_cast<float>(sizes[2 * scene.image])};
  }
  if (!values.contains("input_width") || !values.contains("input_height")) return std::nullopt;
  return Point{static_cast<float>(std::get<double>(values.at("input_width"))),
               static_cast<float>(std::get<double>(values.at("input_height")))};
}

Point FarthestCorner(const std::vector<Corners>& boxes) {
  Point farthest{1, 1};
  for (const Point corner : std::views::join(boxes)) {
    farthest = {std::max(farthest.x, corner.x), std::max(farthest.y, corner.y)};
  }
  return farthest;
}

// A picture, and how many of its pixels make one unit of the boxes.
struct Backdrop {
  Canvas canvas;
  Point scale;

  [[nodiscard]] Point Place(Point point) const { return {point.x * scale.x, point.y * scale.y}; }
};

// Boxes that were not mapped back are in the pixels of the model's input, whose area a YOLO head gives away: its three
// grids have 21 anchors for each square of 32 pixels, and three times as many in YOLOv5.
void CheckPhotoCanBeTheInput(const client::Request& request, const Canvas& photo) {
  constexpr int64_t kAnchorsPerSquare = 21;
  constexpr int64_t kFewestAnchors = 2100;  // For 320x320. A smaller axis may be channels or queries.
  const auto& given = request.values();
  if (!given.contains("head") || given.contains("anchor_indices") || given.contains("anchors") ||
      given.contains("strides"))
    return;
  const int64_t anchors = std::ranges::max(std::get<client::Tensor>(given.at("head")).shape());
  const int64_t of_photo = kAnchorsPerSquare * ((photo.width() + 31) / 32) * ((photo.height() + 31) / 32);
  if (anchors < kFewestAnchors || anchors % kAnchorsPerSquare != 0 || anchors == of_photo || anchors == 3 * of_photo)
    return;
  Fail(
      "--image: a head of {} anchors is not from an input {} wide and {} high, as the picture is; add the model's "
      "--input-height and --input-width",
      anchors, photo.width(), photo.height());
}

Backdrop MakeBackdrop(const Scene& scene, const std::vector<Corners>& boxes) {
  const std::optional<Point> stated = StatedSize(scene);
  const Point farthest = FarthestCorner(boxes);
  const bool normalised =
      !scene.request.values().contains("image_sizes") && std::max(farthest.x, farthest.y) <= kLargestNormalised;
  if (scene.photo == nullptr) {
    constexpr float kRoom = 1.05F;
    const Point size = stated.value_or(Point{farthest.x * kRoom, farthest.y * kRoom});
    const float scale = kBlankSide / std::max(size.x, size.y);
    const auto side = [&](float extent) { return std::lround(std::fmax(extent * scale, 1)); };
    const Point unit = normalised && stated ? size : Point{1, 1};
    return {Canvas(side(size.x), side(size.y), kBackground), {unit.x * scale, unit.y * scale}};
  }
  const Canvas& photo = scene.photo->canvas;
  const Point size{static_cast<float>(photo.width()), static_cast<float>(photo.height())};
  if (stated && (stated->x != size.x || stated->y != size.y)) {
    Fail("--image: the picture is {} {} wide and {} high, but the boxes are for one {} wide and {} high{}",
         scene.photo->is_turned ? "upright" : "stored", size.x, size.y, stated->x, stated->y,
         scene.photo->is_turned ? "; if the model saw it as it is stored, add --ignore-orientation" : "");
  }
  if (!stated && !normalised) CheckPhotoCanBeTheInput(scene.request, photo);
  const int enlargement = Enlargement(photo.width(), photo.height());
  const Point unit = normalised ? size : Point{1, 1};
  return {photo.Enlarged(enlargement), {unit.x * enlargement, unit.y * enlargement}};
}

// Masks that have no classes are told apart by their rows.
Color ColorOfRow(const Scene& scene, int64_t row) {
  const auto& given = scene.request.values();
  const bool has_classes = !given.contains("mask_logits") || given.contains("head") || given.contains("labels");
  return ClassColor(has_classes ? scene.outputs["classes"].As<int32_t>()[row] : row - scene.first_row);
}

// Tints the pixels of column `x` from `top` up to `bottom`.
void Tint(int64_t x, int64_t top, int64_t bottom, Color color, Backdrop& backdrop) {
  constexpr float kOpacity = 0.5F;
  backdrop.canvas.Fill(backdrop.Place({static_cast<float>(x), static_cast<float>(top)}),
                       backdrop.Place({static_cast<float>(x + 1), static_cast<float>(bottom)}), color, kOpacity);
}

// Where a row's items start, given how many each row has.
int64_t StartOf(std::span<const int32_t> counts, int64_t row) {
  return std::reduce(counts.begin(), counts.begin() + row, int64_t{0});
}

// COCO's run lengths go down the columns, and start outside the mask.
void DrawRuns(const Scene& scene, int64_t row, Backdrop& backdrop) {
  const auto counts = scene.outputs["mask_counts"].As<int32_t>();
  const auto runs = scene.outputs["mask_runs"].As<int32_t>().subspan(StartOf(counts, row), counts[row]);
  const int64_t height = std::lround(StatedSize(scene).value().y);
  const Color color = ColorOfRow(scene, row);
  int64_t position = 0;
  for (size_t run = 1; run < runs.size(); run += 2) {
    position += runs[run - 1];
    for (const int64_t end = position + runs[run]; position < end;) {
      const int64_t x = position / height;
      const int64_t bottom = std::min(end - x * height, height);
      Tint(x, position % height, bottom, color, backdrop);
      position = x * height + bottom;
    }
  }
}

void DrawDense(const Scene& scene, int64_t row, Backdrop& backdrop) {
  const client::Tensor& masks = scene.outputs["masks"];
  const int64_t height = masks.shape()[1];
  const int64_t width = masks.shape()[2];
  const auto pixels = masks.bytes().subspan(row * height * width);
  const Color color = ColorOfRow(scene, row);
  for (int64_t x = 0; x < width; ++x) {
    for (int64_t top = 0, y = 0; y <= height; ++y) {
      if (y < height && pixels[y * width + x] != std::byte{0}) continue;
      if (y > top) Tint(x, top, y, color, backdrop);
      top = y + 1;
    }
  }
}

// A ring runs through the centres of its pixels.
void DrawRings(const Scene& scene, int64_t row, Backdrop& backdrop) {
  constexpr float kCentre = 0.5F;
  const auto counts = scene.outputs["ring_counts"].As<int32_t>();
  const auto sizes = scene.outputs["ring_sizes"].As<int32_t>();
  const int64_t first_ring = StartOf(counts, row);
  auto vertices = scene.outputs["vertices"].As<int32_t>().subspan(2 * StartOf(sizes, first_ring));
  const auto place = [&](int64_t i) {
    return backdrop.Place(
        {static_cast<float>(vertices[2 * i]) + kCentre, static_cast<float>(vertices[2 * i + 1]) + kCentre});
  };
  const Color color = ColorOfRow(scene, row);
  for (const int64_t size : sizes.subspan(first_ring, counts[row])) {
    for (int64_t i = 0; i < size; ++i) {
      backdrop.canvas.Line(place(i), place((i + 1) % size), LineThickness(backdrop.canvas), color);
    }
    vertices = vertices.subspan(2 * size);
  }
}

void DrawMasks(const Scene& scene, Backdrop& backdrop) {
  for (int64_t row = scene.end_row; row-- > scene.first_row;) {
    if (scene.outputs.Find("mask_runs") != nullptr) DrawRuns(scene, row, backdrop);
    if (scene.outputs.Find("masks") != nullptr) DrawDense(scene, row, backdrop);
    if (scene.outputs.Find("vertices") != nullptr) DrawRings(scene, row, backdrop);
  }
}

// Each keypoint is x, y and perhaps a confidence.
void DrawKeypoints(const client::Tensor& keypoints, int64_t row, Color color, Backdrop& backdrop) {
  constexpr float kConfident = 0.5F;
  const int64_t width = keypoints.shape()[2];
  const float dot = 3 * LineThickness(backdrop.canvas);
  for (int64_t index = 0; index < keypoints.shape()[1]; ++index) {
    const auto keypoint = keypoints.As<float>().subspan((row * keypoints.shape()[1] + index) * width, width);
    if (width > 2 && keypoint[2] < kConfident) continue;
    const Point centre = backdrop.Place({keypoint[0], keypoint[1]});
    backdrop.canvas.Line(centre, centre, dot + 2, kPaper);
    backdrop.canvas.Line(centre, centre, dot, color);
  }
}

}  // namespace

Canvas DrawDetections(const Scene& scene) {
  const std::vector<Corners> boxes = BoxesOf(scene);
  const auto classes = scene.outputs["classes"].As<int32_t>().subspan(scene.first_row);
  const auto scores = scene.outputs["scores"].As<float>().subspan(scene.first_row);
  const client::Tensor* keypoints = scene.outputs.Find("keypoints");
  Backdrop backdrop = MakeBackdrop(scene, boxes);
  const float thickness = LineThickness(backdrop.canvas);

  // The rows are sorted best first. The best are drawn last, on top, and labelled first, while there is room.
  DrawMasks(scene, backdrop);
  for (size_t index = boxes.size(); index-- > 0;) {
    const Color color = ColorOfRow(scene, scene.first_row + static_cast<int64_t>(index));
    for (size_t side = 0; side < 4; ++side) {
      backdrop.canvas.Line(backdrop.Place(boxes[index][side]), backdrop.Place(boxes[index][(side + 1) % 4]), thickness,
                           color);
    }
    if (keypoints != nullptr) DrawKeypoints(*keypoints, scene.first_row + static_cast<int64_t>(index), color, backdrop);
  }
  Labeller labeller(backdrop.canvas);
  for (size_t index = 0; index < boxes.size(); ++index) {
    const std::string text =
        fmt::format("{}{} {:.2f}", scene.names[classes[index]], scene.names.empty() ? ":" : "", scores[index]);
    const Point top = backdrop.Place(std::ranges::min(boxes[index], {}, &Point::y));
    const Point inside{top.x - thickness / 2, top.y};
    const Color color = ColorOfRow(scene, scene.first_row + static_cast<int64_t>(index));
    if (!labeller.Write({inside.x, inside.y - std::ceil(labeller.SizeOf(text).y)}, text, color)) {
      labeller.Write(inside, text, color);
    }
  }
  return std::move(backdrop.canvas);
}

Canvas DrawPoses(const Scene& scene) {
  const client::Tensor& keypoints = scene.outputs["keypoints"];
  std::vector<Corners> places;
  for (auto rest = keypoints.As<float>(); !rest.empty(); rest = rest.subspan(3))
    places.push_back({{{rest[0], rest[1]}}});
  Backdrop backdrop = MakeBackdrop(scene, places);
  for (int64_t person = 0; person < keypoints.shape()[0]; ++person) {
    DrawKeypoints(keypoints, person, ClassColor(person), backdrop);
  }
  return std::move(backdrop.canvas);
}

}  // namespace aftermath::cli
