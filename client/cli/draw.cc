#include "client/cli/draw.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "client/cli/failure.h"
#include "client/cli/scene.h"

namespace aftermath::cli {
namespace {

// A kind of picture. The outputs decide which is drawn, so a new operator with these outputs needs nothing here.
struct Drawing {
  std::string_view output;
  std::string_view row_counts;  // The output that says how many rows each image has. Empty if there are no rows.
  Canvas (*draw)(const Scene& scene);
  bool is_one_image = false;  // Otherwise an output without rows has the images along its first axis.
};

constexpr std::array kDrawings = {
    Drawing{"panoptic", "segment_counts", DrawPanoptic},
    Drawing{"labels", "", DrawSemantic},
    Drawing{"boxes", "counts", DrawDetections},
    Drawing{"keypoints", "", DrawPoses, true},
};

const Drawing& DrawingOf(const client::Outputs& outputs) {
  for (const Drawing& drawing : kDrawings) {
    if (outputs.Find(drawing.output) != nullptr) return drawing;
  }
  Fail("--draw: the response has nothing to draw");
}

}  // namespace

bool CanDraw(const client::Operator& op) {
  return std::ranges::any_of(kDrawings, [&](const Drawing& drawing) {
    return std::ranges::count(op.outputs, drawing.output, &client::Field::name) > 0;
  });
}

void PrepareToDraw(const client::Operator& op, const std::vector<Photo>& photos, client::Request& request) {
  if (op.Find("with_segments") != nullptr) request.Set("with_segments", true);
  const auto& given = request.values();
  const bool has_maps = std::ranges::count(op.outputs, "map_sizes", &client::Field::name) > 0;
  const bool can_map_back =
      has_maps || given.contains("mask_logits") || given.contains("input_height") || given.contains("image_rects");
  if (photos.empty() || !can_map_back || given.contains("image_sizes")) return;
  std::vector<int32_t> sizes;
  for (const Photo& photo : photos) sizes.insert(sizes.end(), {photo.canvas.height(), photo.canvas.width()});
  request.Set("image_sizes", client::Tensor({std::ssize(photos), 2}, std::move(sizes)));
}

void Draw(const std::string& path, const client::Request& request, const client::Outputs& outputs,
          const ClassNames& names, const std::vector<Photo>& photos) {
  const Drawing& drawing = DrawingOf(outputs);
  const int64_t images = drawing.is_one_image ? 1 : outputs[drawing.output].shape().at(0);
  const std::vector<int32_t> no_rows(drawing.row_counts.empty() ? images : 0);
  const auto counts = drawing.row_counts.empty() ? std::span(no_rows) : outputs[drawing.row_counts].As<int32_t>();
  if (!photos.empty() && photos.size() != counts.size()) {
    Fail("--image: got {} for a batch of {}; expected one for each image", photos.size(), counts.size());
  }
  const std::string stem = std::filesystem::path(path).replace_extension();
  for (Scene scene{request, outputs, names}; scene.image < std::ssize(counts); ++scene.image) {
    scene.first_row = std::exchange(scene.end_row, scene.end_row + counts[scene.image]);
    if (!photos.empty()) scene.photo = &photos[scene.image];
    WritePng(counts.size() == 1 ? path : fmt::format("{}-{}.png", stem, scene.image), drawing.draw(scene));
  }
}

}  // namespace aftermath::cli
