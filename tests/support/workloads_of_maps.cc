// The workloads whose small maps are enlarged to an image.
#include <algorithm>
#include <cmath>

#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

Tensor ImageSizes(int64_t images, const Workloads::Size& size) {
  std::vector<int64_t> sizes;
  for (int64_t image = 0; image < images; ++image) sizes.insert(sizes.end(), {size.height, size.width});
  return Integers({images, 2}, sizes);
}

}  // namespace

Tensor Workloads::Blobs(const Shape& shape) {
  constexpr float kSteepness = 3;
  constexpr float kMost = 10;
  const int64_t height = shape[-2];
  const int64_t width = shape[-1];
  std::vector<float> logits;
  logits.reserve(shape.elements());
  while (std::ssize(logits) < shape.elements()) {
    const Box box = BoxWithin(height, width);
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        const float x = static_cast<float>(column) - box.x1;
        const float y = static_cast<float>(row) - box.y1;
        const float depth = box.x2 - box.x1 - std::sqrt(x * x + y * y);
        logits.push_back(std::clamp(kSteepness * depth, -kMost, kMost) + Real(-0.5F, 0.5F));
      }
    }
  }
  return Floats(shape, logits);
}

Tensor Workloads::ClassLogits(int64_t images, int64_t queries, int64_t classes) {
  constexpr float kSure = 12;
  std::vector<float> logits = Noise({images, queries, classes + 1}, -1, 1).floats();
  for (int64_t query = 0; query < images * queries; ++query) {
    logits[query * (classes + 1) + (query % 4 == 0 ? Between(0, classes - 1) : classes)] = kSure;
  }
  return Floats({images, queries, classes + 1}, logits);
}

Request Workloads::SemanticMap(const Shape& logits, const Size& image) {
  return {"semantic_map", {{"logits", Blobs(logits)}, {"image_sizes", ImageSizes(logits[0], image)}}, {}};
}

Request Workloads::PanopticQueries(const Shape& masks, const Size& image) {
  constexpr int64_t kClasses = 19;
  return {"panoptic_queries",
          {{"mask_logits", Blobs(masks)},
           {"class_logits", ClassLogits(masks[0], masks[1], kClasses)},
           {"image_sizes", ImageSizes(masks[0], image)}},
          {{"thing_ids", std::vector<int64_t>{11, 12, 13}}, {"with_segments", true}}};
}

Request Workloads::InstanceMasks(const Shape& masks, const Size& image) {
  return {"instance_masks",
          {{"mask_logits", Blobs(masks)}, {"scores", Noise({masks[0]}, 0, 1)}, {"image_sizes", ImageSizes(1, image)}},
          {}};
}

Request Workloads::DetectWithPrototypes(const Shape& prototypes, int64_t anchors, int64_t objects, const Size& image) {
  constexpr int64_t kClasses = 8;
  const int64_t images = prototypes[0];
  const int64_t extras = prototypes[1];
  Request request = Detect(images, anchors, kClasses, objects);
  const std::vector<float> plain = request.inputs.at("head").floats();
  std::vector<float> head;
  for (auto next = plain.begin(); next != plain.end(); next += (4 + kClasses) * anchors) {
    head.insert(head.end(), next, next + (4 + kClasses) * anchors);
    std::generate_n(std::back_inserter(head), extras * anchors, [&] { return Real(-1, 1); });
  }
  request.inputs = {{"head", Floats({images, 4 + kClasses + extras, anchors}, head)},
                    {"prototypes", Blobs(prototypes)},
                    {"image_sizes", ImageSizes(images, image)}};
  request.parameters.insert({{"input_height", kImageSide}, {"input_width", kImageSide}, {"max_detections", -1}});
  return request;
}

Request Workloads::DetectWithMaskLogits(const Shape& masks, const Size& image) {
  constexpr int64_t kClasses = 19;
  return {"detect",
          {{"head", ClassLogits(masks[0], masks[1], kClasses)},
           {"mask_logits", Blobs(masks)},
           {"image_sizes", ImageSizes(masks[0], image)}},
          {{"layout", "DETR"}, {"num_classes", kClasses}, {"rescore", true}, {"max_detections", -1}}};
}

Request Workloads::Keypoints(const Shape& heatmaps) {
  std::vector<Box> boxes(heatmaps[0]);
  std::ranges::generate(boxes, [&] { return BoxWithin(kImageSide, kImageSide); });
  return {"keypoints",
          {{"heatmaps", Blobs(heatmaps)}, {"boxes", CopyOf({DType::kFp32, {heatmaps[0], 4}, boxes.data()})}},
          {{"refinement", "DARK_UDP"}}};
}

}  // namespace aftermath::test
