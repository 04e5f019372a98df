#include <algorithm>

#include "tests/fuzz/requests/builder.h"

namespace aftermath::fuzz {
namespace {

// Boxes that nearly all overlap, or upright ones that lie scattered over a scene.
void AddBoxes(Builder& builder, const Sizes& each, int64_t columns) {
  const bool scattered = columns == 4 && builder.OneIn(2);
  const float side = scattered ? builder.Of({100.0F, 400.0F}) : 40;
  builder.Floats("boxes", Join(each, {columns}), scattered ? std::vector{side, side, 60.0F, 60.0F} : std::vector{side});
  if (!scattered) return;
  test::Tensor& boxes = builder.request.inputs["boxes"];
  std::vector<float> corners = boxes.floats();
  for (size_t i = 0; i < corners.size(); ++i) corners[i] += i % 4 < 2 ? 0 : corners[i - 2];
  boxes = test::Floats(boxes.shape, corners, boxes.dtype);
}

}  // namespace

void AddMaskFormat(Builder& builder) {
  if (builder.SetName("mask_format", builder.Of({"RUNS", "POLYGONS", "DENSE"})) != "POLYGONS") return;
  builder.Flag("polygon_holes");
  builder.SetReal("polygon_tolerance", builder.Of({0.0, 0.5, 3.0}));
}

void AddSuppression(Builder& builder) {
  if (builder.OneIn(5)) builder.SetName("soft_nms", builder.Of({"LINEAR", "GAUSSIAN"}));
  if (builder.OneIn(5)) builder.SetName("overlap", "IOS");
}

void BuildNms(Builder& builder) {
  const int64_t images = builder.Size(3);
  const int64_t boxes = builder.Size(100);
  const int64_t classes = builder.Size(5);
  const bool ragged = builder.OneIn(4);
  const bool oriented = builder.OneIn(4);
  const Sizes batch = ragged || (images == 1 && builder.OneIn(2)) ? Sizes{} : Sizes{images};
  const Sizes each = Join(batch, {ragged ? images * boxes : boxes});
  const bool per_class = builder.OneIn(2);
  AddBoxes(builder, per_class && builder.OneIn(3) ? Join(each, {classes}) : each, oriented ? 5 : 4);
  if (!per_class) {
    builder.Floats("scores", each, {1});
    if (builder.OneIn(2)) builder.Integers("labels", each, 0, classes);
  } else {
    builder.Floats("scores", builder.Flag("classes_last") ? Join(each, {classes}) : Join(batch, {classes, each.back()}),
                   {1});
  }
  if (ragged) builder.Counts("box_counts", images, each[0]);
  if (oriented) builder.SetName("box_format", "CXCYWHR");
  if (builder.OneIn(4)) AddPlacement(builder, images);
  builder.SetReal("iou_threshold", builder.Of({0.5, 0.7, 0.2, 0.0, 1.0}));
  AddSuppression(builder);
}

void BuildMergeBoxes(Builder& builder) {
  const int64_t sources = builder.Size(4);
  const int64_t rows = builder.Size(60);
  const bool padded = builder.OneIn(2);
  const Sizes each = padded ? Sizes{sources, rows} : Sizes{Product({sources, rows})};
  AddBoxes(builder, each, 4);
  builder.Positives("scores", each, {1});
  if (builder.OneIn(2)) builder.Integers("labels", each, 0, builder.Size(4));
  if (!padded) builder.Counts("box_counts", sources, each[0]);
  if (padded && builder.OneIn(2)) builder.Integers("box_counts", {sources}, 0, rows + 1);
  if (builder.OneIn(2)) builder.Floats("tile_offsets", {sources, 2}, {20});
  if (builder.SetName("method", builder.Of({"GREEDY", "FUSION"})) == "FUSION" && builder.OneIn(2)) {
    std::vector<double> weights(std::clamp<int64_t>(sources, 1, 100));
    for (double& weight : weights) weight = builder.Of({1.0, 2.0, 0.3});
    builder.request.parameters["weights"] = weights;
  }
}

void BuildKeypoints(Builder& builder) {
  const Sizes sizes = {builder.Size(4), builder.Size(6), builder.Size(20), builder.Size(20)};
  if (builder.OneIn(3)) {
    builder.Floats("heatmaps", {sizes[0], sizes[1], 4 * sizes[3]}, {1});
    builder.Floats("simcc_y", {sizes[0], sizes[1], 4 * sizes[2]}, {1});
  } else {
    builder.Floats("heatmaps", Maps(sizes[0], sizes[1], sizes[2], sizes[3], builder.Flag("channels_last")), {1});
  }
  builder.Floats("boxes", {sizes[0], 4}, {20, 20, 200, 200});
  builder.SetName("refinement", builder.Of({"NONE", "QUARTER", "DARK", "DARK_UDP"}));
}

void BuildInstanceMasks(Builder& builder) {
  const int64_t images = builder.Size(3);
  const int64_t masks = builder.Size(20);
  const int64_t classes = builder.Size(3);
  const bool probabilities = builder.Flag("probabilities", 4);
  const Sizes cells = {builder.Size(40), builder.Size(12)};
  const bool channels_last = builder.Flag("channels_last");
  Sizes maps = Maps(masks, classes, cells[0], cells[1], channels_last);
  if (builder.OneIn(2)) maps = channels_last ? Join(cells, {masks}) : Join({masks}, cells);
  probabilities ? builder.Positives("mask_logits", maps, {1}) : builder.Floats("mask_logits", maps, {3});
  builder.Integers("labels", {masks}, 0, classes);
  builder.Floats("scores", {masks}, {1});
  builder.Counts("box_counts", images, masks);
  if (builder.OneIn(3)) {
    builder.Floats("boxes", {masks, 4}, {40});
  } else if (!probabilities && builder.OneIn(3)) {
    builder.SetReal("min_stability", builder.Of({0.0, 0.2, 0.5}));
  }
  if (builder.OneIn(2)) {
    builder.SetReal("iou_threshold", builder.Of({0.5, 0.2, 0.0, 1.0}));
    builder.SetName("overlap_of", builder.Of({"BOXES", "MASKS"}));
  }
  AddPlacement(builder, images);
  AddMaskFormat(builder);
}

}  // namespace aftermath::fuzz
