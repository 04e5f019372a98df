#include <algorithm>

#include "tests/fuzz/requests/builder.h"

namespace aftermath::fuzz {
namespace {

void AddMaskFormat(Builder& builder) {
  if (builder.SetName("mask_format", builder.Of({"RUNS", "POLYGONS", "DENSE"})) != "POLYGONS") return;
  builder.Flag("polygon_holes");
  builder.SetReal("polygon_tolerance", builder.Of({0.0, 0.5, 3.0}));
}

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

void SwapLastAxes(test::Tensor& tensor) {
  const int64_t rows = tensor.shape[1];
  const int64_t columns = tensor.shape[2];
  const int64_t bytes = SizeOf(tensor.dtype);
  const std::vector<std::byte> from = tensor.bytes;
  for (int64_t i = 0; i < tensor.shape.elements(); ++i) {
    const int64_t within = i % (rows * columns);
    std::copy_n(&from[i * bytes], bytes,
                &tensor.bytes[(i - within + within % columns * rows + within / columns) * bytes]);
  }
  tensor.shape = {tensor.shape[0], columns, rows};
}

}  // namespace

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
  if (builder.OneIn(5)) builder.SetName("soft_nms", builder.Of({"LINEAR", "GAUSSIAN"}));
  if (builder.OneIn(5)) builder.SetName("overlap", "IOS");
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

void BuildDetect(Builder& builder) {
  const int64_t images = builder.Size(3);
  const int64_t classes = builder.Set("num_classes", builder.Size(20));
  int64_t anchors = builder.Size(100);
  struct Layout {
    const char* name;
    int64_t channels;
  };
  const auto layout = builder.Of<Layout>({{"YOLOV8", 4 + classes},
                                          {"YOLOV5", 5 + classes},
                                          {"YOLOX", 5 + classes},
                                          {"END_TO_END", 6},
                                          {"END_TO_END_NORMALIZED", 6},
                                          {"DETR", classes + 1},
                                          {"RT_DETR", classes}});
  const std::string name = layout.name;
  builder.SetName("layout", name);
  int64_t extras = builder.Flag("oriented", 5) ? 1 : 0;
  if (builder.OneIn(5)) extras += 3 * builder.Set("num_keypoints", builder.Size(3));
  const bool masks = extras == 0 && builder.OneIn(3);
  if (masks || builder.OneIn(5)) extras = builder.Set("extra_channels", extras + builder.Size(9));
  if (masks) builder.Floats("prototypes", {images, extras, builder.Size(12), builder.Size(12)}, {1});
  const bool queries = !masks && name.ends_with("DETR") && builder.OneIn(2);
  if (queries) builder.Floats("mask_logits", {images, anchors, builder.Size(12), builder.Size(12)}, {1});
  if (queries) builder.Flag("rescore");
  if (masks || queries) AddMaskFormat(builder);
  if (masks || queries || builder.OneIn(3)) AddPlacement(builder, images);
  if (name == "YOLOX") {
    builder.Set("input_height", 32);
    builder.Set("input_width", 32);
    if (!builder.OneIn(3)) anchors = 21;
  }
  if (builder.OneIn(5)) builder.Integers("anchor_indices", {images, anchors}, 0, 21);
  if (name.ends_with("DETR") && !(queries && builder.OneIn(2))) builder.Positives("boxes", {images, anchors, 4}, {1});
  const int64_t channels = layout.channels + extras;
  std::vector<float> ends(std::clamp<int64_t>(channels, 6, kMostElements), 1);
  if (!name.ends_with("DETR") && !name.ends_with("NORMALIZED")) std::fill_n(ends.begin(), 4, 30);
  if (name.starts_with("END_TO_END")) ends[5] = IndexBelow(classes);
  const bool logits = name.ends_with("DETR") || builder.Flag("logits", 4);
  const Sizes head = {images, anchors, channels};
  logits ? builder.Floats("head", head, ends) : builder.Positives("head", head, ends);
  if (builder.OneIn(2)) SwapLastAxes(builder.request.inputs["head"]);
}

}  // namespace aftermath::fuzz
