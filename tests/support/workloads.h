// Random requests that resemble real ones, of any size.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "tests/support/tensor.h"

namespace aftermath::test {

class Workloads {
 public:
  struct Size {
    int64_t height;
    int64_t width;
  };

  explicit Workloads(uint32_t seed) : random_(seed) {}

  // Each object fires a few boxes, over a faint background.
  Request Nms(int64_t images, int64_t boxes, int64_t classes, int64_t objects);
  Request Detect(int64_t images, int64_t anchors, int64_t classes, int64_t objects, DType dtype = DType::kFp32);
  // The logits and deltas of a RetinaNet with one level.
  Request RawDetect(int64_t images, const Size& input, int64_t classes);
  // Boxes that overlap, and hardly ever enough, so that the pairs really have to be tested.
  Request Crowd(int64_t boxes, bool oriented);
  // For nms or merge_boxes: a few boxes for each object, in a scene that grows with their number.
  Request Scattered(const std::string& op, int64_t boxes);
  // `maps` is [N,H,W]. Rectangular things lie on bands of stuff.
  Request PanopticMerge(const Shape& maps, int64_t objects, DType dtype = DType::kInt32);
  Request PanopticDeeplab(const Shape& maps, int64_t objects);
  // `op` is roi_pool or roi_align.
  Request Pooling(const std::string& op, const Shape& features, int64_t rois, int64_t bins);
  Request MaskTargets(const Shape& masks, int64_t rois, int64_t size, bool compact);
  Request Rotated(const Shape& features, int64_t rois, int64_t grid);
  // In these, each of the small maps has one round object.
  Request SemanticMap(const Shape& logits, const Size& image);
  Request PanopticQueries(const Shape& masks, const Size& image);
  Request InstanceMasks(const Shape& masks, const Size& image);
  Request DetectWithPrototypes(const Shape& prototypes, int64_t anchors, int64_t objects, const Size& image);
  Request DetectWithMaskLogits(const Shape& masks, const Size& image);
  Request Keypoints(const Shape& heatmaps);

  // A few kilobytes for each of eight operators, of sizes and types that differ from call to call.
  std::vector<Request> SmallOfEach();

  Tensor Noise(const Shape& shape, float low, float high);
  // Every fourth query is sure of a class, and the others of "no object".
  Tensor ClassLogits(int64_t images, int64_t queries, int64_t classes);
  // Both ends are included.
  int64_t Between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }

 private:
  static constexpr int64_t kImageSide = 640;

  struct Box {
    float x1, y1, x2, y2;
  };
  struct Scene {
    std::vector<Box> boxes;     // [N,M]
    std::vector<float> scores;  // [N,C,M]
  };
  struct Painting {
    std::vector<int64_t> semantic;
    std::vector<int64_t> instance;
    std::vector<Box> things;  // [N,objects]
  };

  float Real(float low, float high);
  Box BoxWithin(int64_t height, int64_t width);
  Tensor Blobs(const Shape& shape);
  Scene MakeScene(int64_t images, int64_t boxes, int64_t classes, int64_t objects);
  Painting Paint(const Shape& maps, int64_t objects);

  std::minstd_rand random_;
};

}  // namespace aftermath::test
