#include "tests/support/workloads.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace aftermath::test {
namespace {

constexpr int64_t kBoxesPerObject = 8;
constexpr int64_t kFirstThing = 11;
constexpr int64_t kLastThing = 18;

Parameters MergeParameters() {
  std::vector<int64_t> things(kLastThing - kFirstThing + 1);
  std::iota(things.begin(), things.end(), kFirstThing);
  return {{"thing_ids", things}, {"stuff_area_limit", int64_t{16}}, {"with_segments", true}};
}

}  // namespace

float Workloads::Real(float low, float high) {
  return low + (high - low) * (static_cast<float>(random_()) / static_cast<float>(std::minstd_rand::max()));
}

Tensor Workloads::Noise(const Shape& shape, float low, float high) {
  std::vector<float> values(shape.elements());
  std::ranges::generate(values, [&] { return Real(low, high); });
  return Floats(shape, values);
}

Workloads::Box Workloads::BoxWithin(int64_t height, int64_t width) {
  const float across = Real(0.03F, 0.25F) * static_cast<float>(width);
  const float down = Real(0.03F, 0.25F) * static_cast<float>(height);
  const float x = Real(0, static_cast<float>(width - 1) - across);
  const float y = Real(0, static_cast<float>(height - 1) - down);
  return {x, y, x + across, y + down};
}

Workloads::Scene Workloads::MakeScene(int64_t images, int64_t boxes, int64_t classes, int64_t objects) {
  Scene scene{std::vector<Box>(images * boxes), std::vector<float>(images * classes * boxes)};
  std::ranges::generate(scene.boxes, [&] { return BoxWithin(kImageSide, kImageSide); });
  std::ranges::generate(scene.scores, [&] { return Real(0, 0.001F); });
  for (int64_t object = 0; object < images * objects; ++object) {
    const int64_t image = object / objects;
    const int64_t label = Between(0, classes - 1);
    const Box box = BoxWithin(kImageSide, kImageSide);
    for (int64_t hit = 0; hit < kBoxesPerObject; ++hit) {
      const int64_t index = Between(0, boxes - 1);
      scene.boxes[image * boxes + index] = {box.x1 + Real(-6, 6), box.y1 + Real(-6, 6), box.x2, box.y2};
      scene.scores[(image * classes + label) * boxes + index] = Real(0.1F, 1);
    }
  }
  return scene;
}

Request Workloads::Nms(int64_t images, int64_t boxes, int64_t classes, int64_t objects) {
  const Scene scene = MakeScene(images, boxes, classes, objects);
  return {"nms",
          {{"boxes", CopyOf({DType::kFp32, {images, boxes, 4}, scene.boxes.data()})},
           {"scores", Floats({images, classes, boxes}, scene.scores)}},
          {{"score_threshold", 0.25}, {"iou_threshold", 0.5}, {"max_detections", int64_t{300}}}};
}

Request Workloads::Detect(int64_t images, int64_t anchors, int64_t classes, int64_t objects, DType dtype) {
  const Scene scene = MakeScene(images, anchors, classes, objects);
  std::vector<float> head(images * (4 + classes) * anchors);
  for (int64_t image = 0; image < images; ++image) {
    float* rows = &head[image * (4 + classes) * anchors];
    for (int64_t anchor = 0; anchor < anchors; ++anchor) {
      const Box& box = scene.boxes[image * anchors + anchor];
      rows[anchor] = (box.x1 + box.x2) / 2;
      rows[anchors + anchor] = (box.y1 + box.y2) / 2;
      rows[2 * anchors + anchor] = box.x2 - box.x1;
      rows[3 * anchors + anchor] = box.y2 - box.y1;
    }
    std::copy_n(&scene.scores[image * classes * anchors], classes * anchors, rows + 4 * anchors);
  }
  return {"detect",
          {{"head", Floats({images, 4 + classes, anchors}, head, dtype)}},
          {{"layout", std::string("YOLOV8")}, {"num_classes", classes}}};
}

Request Workloads::RawDetect(int64_t images, const Size& input, int64_t classes) {
  constexpr int64_t kStride = 8;
  constexpr int64_t kShapes = 3;
  constexpr int64_t kScoresPerObject = 5000;
  const int64_t anchors = CeilDiv(input.height, kStride) * CeilDiv(input.width, kStride) * kShapes;
  std::vector<float> logits(images * anchors * classes);
  std::ranges::generate(logits, [&] { return Between(1, kScoresPerObject) == 1 ? Real(-2, 4) : Real(-12, -5); });
  return {"detect",
          {{"head", Floats({images, anchors, classes}, logits)}, {"boxes", Noise({images, anchors, 4}, -0.5F, 0.5F)}},
          {{"layout", "RETINANET"},
           {"num_classes", classes},
           {"strides", std::vector{kStride}},
           {"anchor_sizes", std::vector{32.0}},
           {"input_height", input.height},
           {"input_width", input.width}}};
}

Request Workloads::Crowd(int64_t boxes, bool oriented) {
  std::vector<float> values;
  for (int64_t box = 0; box < boxes; ++box) {
    // Footprints spare no test: all boxes have one area, oriented ones are too slender to have a footprint, and upright
    // ones lie in two places so far apart that each is a single cell.
    const float length = Real(4000, 8000);
    const float place = oriented || box % 2 == 0 ? 0 : 1e6F;
    const float x = place + Real(0, 500);
    const float y = place + Real(0, 500);
    if (oriented) {
      values.insert(values.end(), {x, y, length, 1e5F / length, Real(0, std::numbers::pi_v<float>)});
    } else {
      values.insert(values.end(), {x, y, length, 4e7F / length});
    }
  }
  return {"nms",
          {{"boxes", Floats({boxes, oriented ? 5 : 4}, values)}, {"scores", Noise({boxes}, 0, 1)}},
          {{"iou_threshold", 0.999}, {"box_format", std::string(oriented ? "CXCYWHR" : "CXCYWH")}}};
}

Request Workloads::Scattered(const std::string& op, int64_t boxes) {
  constexpr int64_t kBoxesOfAnObject = 4;
  const float side = 40 * std::sqrt(static_cast<float>(boxes));
  std::vector<float> corners;
  while (std::ssize(corners) < 4 * boxes) {
    const float x = Real(0, side);
    const float y = Real(0, side);
    const float size = Real(15, 60);
    for (int64_t box = 0; box < kBoxesOfAnObject; ++box) {
      corners.insert(corners.end(), {x + Real(-3, 3), y + Real(-3, 3), x + size, y + size});
    }
  }
  corners.resize(4 * boxes);
  return {op, {{"boxes", Floats({boxes, 4}, corners)}, {"scores", Noise({boxes}, 0, 1)}}, {{"iou_threshold", 0.5}}};
}

Workloads::Painting Workloads::Paint(const Shape& maps, int64_t objects) {
  const int64_t height = maps[1];
  const int64_t width = maps[2];
  Painting painting{std::vector<int64_t>(maps.elements()), std::vector<int64_t>(maps.elements()), {}};
  for (int64_t image = 0; image < maps[0]; ++image) {
    const int64_t first_stuff = Between(0, kFirstThing - 1);
    for (int64_t y = 0; y < height; ++y) {
      std::fill_n(&painting.semantic[(image * height + y) * width], width,
                  (first_stuff + 7 * y / height) % kFirstThing);
    }
    for (int64_t object = 1; object <= objects; ++object) {
      const Box& box = painting.things.emplace_back(BoxWithin(height, width));
      const int64_t label = Between(kFirstThing, kLastThing);
      const auto length = static_cast<int64_t>(box.x2 - box.x1) + 1;
      for (auto y = static_cast<int64_t>(box.y1); y <= static_cast<int64_t>(box.y2); ++y) {
        const int64_t start = (image * height + y) * width + static_cast<int64_t>(box.x1);
        std::fill_n(&painting.semantic[start], length, label);
        std::fill_n(&painting.instance[start], length, object);
      }
    }
  }
  return painting;
}

Request Workloads::PanopticMerge(const Shape& maps, int64_t objects, DType dtype) {
  const Painting painting = Paint(maps, objects);
  return {
      "panoptic_merge",
      {{"semantic", Integers(maps, painting.semantic, dtype)}, {"instance", Integers(maps, painting.instance, dtype)}},
      MergeParameters()};
}

Request Workloads::PanopticDeeplab(const Shape& maps, int64_t objects) {
  const Painting painting = Paint(maps, objects);
  const int64_t pixels = maps[1] * maps[2];
  std::vector<float> heat(maps.elements());
  std::vector<float> offsets(2 * maps.elements());
  for (int64_t position = 0; position < maps.elements(); ++position) {
    if (painting.instance[position] == 0) continue;
    const int64_t image = position / pixels;
    const int64_t row = position % pixels / maps[2];
    const Box& box = painting.things[image * objects + painting.instance[position] - 1];
    const float dy = (box.y1 + box.y2) / 2 - static_cast<float>(row);
    const float dx = (box.x1 + box.x2) / 2 - static_cast<float>(position % maps[2]);
    heat[position] = 1 / (1 + (dy * dy + dx * dx) / 16);
    offsets[image * pixels + position] = dy + Real(-1, 1);
    offsets[(image + 1) * pixels + position] = dx + Real(-1, 1);
  }
  Parameters parameters = MergeParameters();
  parameters.insert({{"nms_kernel", int64_t{7}}, {"max_centers", int64_t{200}}});
  return {"panoptic_deeplab",
          {{"semantic", Integers(maps, painting.semantic)},
           {"centers", Floats(maps, heat)},
           {"offsets", Floats({maps[0], 2, maps[1], maps[2]}, offsets)}},
          parameters};
}

Request Workloads::Pooling(const std::string& op, const Shape& features, int64_t rois, int64_t bins) {
  std::vector<float> rows;
  for (int64_t roi = 0; roi < rois; ++roi) {
    const Box box = BoxWithin(features[2], features[3]);
    rows.insert(rows.end(), {static_cast<float>(Between(0, features[0] - 1)), box.x1, box.y1, box.x2, box.y2});
  }
  Request request{op,
                  {{"features", Noise(features, -1, 1)}, {"rois", Floats({rois, 5}, rows)}},
                  {{"pooled_height", bins}, {"pooled_width", bins}}};
  if (op == "roi_align") request.parameters.insert({{"sampling_ratio", int64_t{2}}, {"aligned", true}});
  return request;
}

Request Workloads::MaskTargets(const Shape& masks, int64_t rois, int64_t size, bool compact) {
  constexpr int64_t kClasses = 3;
  const Shape each_roi{masks[0], rois};
  std::vector<Box> boxes(each_roi.elements());
  std::ranges::generate(boxes, [&] { return BoxWithin(masks[2], masks[3]); });
  const auto indices_below = [&](int64_t count) {
    std::vector<int64_t> indices(each_roi.elements());
    std::ranges::generate(indices, [&] { return Between(0, count - 1); });
    return Integers(each_roi, indices);
  };
  return {"mask_targets",
          {{"rois", CopyOf({DType::kFp32, {masks[0], rois, 4}, boxes.data()})},
           {"masks", Noise(masks, 0, 1)},
           {"matches", indices_below(masks[1])},
           {"classes", indices_below(kClasses)}},
          {{"num_classes", kClasses}, {"mask_height", size}, {"mask_width", size}, {"compact", compact}}};
}

Request Workloads::Rotated(const Shape& features, int64_t rois, int64_t grid) {
  std::vector<float> corners;
  for (int64_t roi = 0; roi < features[0] * rois; ++roi) {
    const float y = Real(0.3F, 0.7F);
    const float x = Real(0.3F, 0.7F);
    const float radius = Real(0.05F, 0.25F);
    const float angle = Real(0, std::numbers::pi_v<float>);
    const float spread = Real(0.4F, 1.5F);
    for (const float side : {radius, -radius}) {
      for (const float turn : {angle, angle + spread}) {
        corners.insert(corners.end(), {y + side * std::sin(turn), x + side * std::cos(turn)});
      }
    }
  }
  return {"rotated_ps_roi_align",
          {{"features", Noise(features, -1, 1)}, {"rois", Floats({features[0], rois, 8}, corners)}},
          {{"grid_height", grid}, {"grid_width", grid}}};
}

std::vector<Request> Workloads::SmallOfEach() {
  const int64_t images = Between(1, 2);
  const int64_t count = Between(1, 6);
  const int64_t height = Between(8, 20);
  const int64_t width = Between(8, 20);
  const bool coin = Between(0, 1) == 1;
  return {Nms(images, height * 4, Between(1, 4), count),
          Detect(images, width * 4, Between(1, 6), count, coin ? DType::kFp16 : DType::kFp32),
          PanopticMerge({images, height, width}, count, coin ? DType::kUint8 : DType::kInt32),
          PanopticDeeplab({images, height, width}, count),
          Pooling("roi_pool", {images, Between(1, 4), height, width}, count, Between(1, 5)),
          Pooling("roi_align", {images, Between(1, 4), height, width}, count, Between(1, 5)),
          MaskTargets({images, 2, height, width}, count, Between(2, 6), coin),
          Rotated({images, 4, height, width}, count, 2)};
}

}  // namespace aftermath::test
