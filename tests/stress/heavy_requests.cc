#include "tests/stress/heavy_requests.h"

#include "tests/stress/messages.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

constexpr Workloads::Size k8k{4320, 7680};

// Each RoI covers the whole map, and so counts 256 * 130 * 130 samples, and on the CPU 3% more for its tables.
Request WholeMaps(const std::string& op) {
  constexpr int64_t kRois = 3850;
  Request request = Workloads(1).Pooling(op, {1, 256, 128, 128}, 1, 2);
  request.inputs["rois"] = Repeated(kRois, {0, 0, 0, 128, 128});
  request.parameters.erase("sampling_ratio");
  return request;
}

Request FineMaskTargets() {
  return With(Workloads(1).MaskTargets({1, 4, 512, 512}, 1000, 28, true), {{"sampling_ratio", 128}});
}

// Each quad's sides are many times those of the map.
Request HugeQuads() {
  constexpr int64_t kRois = 900;
  Tensor quads = Repeated(kRois, {0, 8, 8, 0, 0, -8, -8, 0});
  quads.shape = {1, kRois, 8};
  return With(Workloads(1).Rotated({1, 16, 64, 64}, 1, 1), {}, {{"rois", quads}});
}

// Every pixel is a run of its own.
Request MergeOfNoise() {
  const Shape maps{1, 6000, 6000};
  Workloads random(1);
  Tensor ids{DType::kUint8, maps, std::vector<std::byte>(maps.elements())};
  for (std::byte& id : ids.bytes) id = static_cast<std::byte>(random.Between(0, 18));
  return With(random.PanopticMerge({1, 8, 8}, 1), {}, {{"semantic", ids}, {"instance", ids}});
}

// Neighbouring pixels vote far apart, so that no centre can be ruled out for them together.
Request MostCenterTests() {
  const Shape maps{1, 1024, 2048};
  Workloads random(1);
  return {"panoptic_deeplab",
          {{"semantic", {DType::kUint8, maps, std::vector<std::byte>(maps.elements())}},
           {"centers", random.Noise(maps, 0, 1)},
           {"offsets", random.Noise({1, 2, 1024, 2048}, -1000, 1000)}},
          {{"thing_ids", std::vector<int64_t>{0}}, {"nms_kernel", 9}, {"max_centers", 8192}, {"label_divisor", 10000}}};
}

// Where the maps are noise, no cell is decided and every one is an outline.
Request WithNoise(Request request, const std::string& maps, float low = -1) {
  request.inputs[maps] = Workloads(1).Noise(request.inputs[maps].shape, low, 1);
  return request;
}

Request MostConfidences() { return With(Workloads(1).SemanticMap({1, 512, 32, 32}, k8k), {{"with_confidence", true}}); }

Request MostSumsOfQueries() {
  Workloads random(1);
  return With(random.SemanticMap({1, 1024, 64, 64}, {64, 64}), {},
              {{"class_logits", random.ClassLogits(1, 1024, 4096)}});
}

Request MostComparedPixels() {
  return With(WithNoise(Workloads(1).InstanceMasks({1000, 64, 64}, {256, 256}), "mask_logits"),
              {{"iou_threshold", 0.9}, {"overlap_of", "MASKS"}});
}

// All in one mask, which is one task on the CPU and one block on the GPU.
Request MostRings() {
  return With(WithNoise(Workloads(1).InstanceMasks({1, 2048, 4096}, {2048, 4096}), "mask_logits", -3),
              {{"mask_format", "POLYGONS"}, {"polygon_holes", true}, {"polygon_tolerance", 1.0}});
}

}  // namespace

Request Concentric(const std::string& op, int64_t boxes, const Parameters& parameters) {
  Workloads random(1);
  std::vector<float> corners;
  for (const float x : random.Noise({boxes}, 1000, 8000).floats())
    corners.insert(corners.end(), {-x, -1e7F / x, x, 1e7F / x});
  return With({op,
               {{"boxes", Floats({boxes, 4}, corners)}, {"scores", random.Noise({boxes}, 0, 1)}},
               {{"overlap", "IOU"}, {"iou_threshold", 0.999999}}},
              parameters);
}

Request MostBlurs(int64_t keypoints) {
  return With(Workloads(1).Keypoints({1, 1, 1, 1}), {{"blur_kernel", 47}},
              {{"heatmaps", Floats({1, keypoints, 1, 1}, std::vector<float>(keypoints, 1), DType::kFp16)}});
}

std::vector<HeavyRequest> HeavyRequests() {
  return {
      {"nms", "2^32 IoU tests", [] { return Concentric("nms", 92'000); }},
      {"nms", "2^32 IoU tests, softly", [] { return Concentric("nms", 92'000, {{"soft_nms", "LINEAR"}}); }},
      {"nms", "a scene of four million", [] { return Workloads(1).Scattered("nms", 4'000'000); }},
      {"nms", "a scene of two million, softly",
       [] { return With(Workloads(1).Scattered("nms", 2'000'000), {{"soft_nms", "GAUSSIAN"}}); }},
      {"detect", "15 million raw candidates",
       [] { return With(Workloads(1).RawDetect(1, {2000, 2000}, 80), {{"score_threshold", 0.0}, {"softmax", true}}); }},
      {"detect", "sums of 1,024 prototypes",
       [] { return Workloads(1).DetectWithPrototypes({1, 1024, 128, 128}, 8400, 1000, {1080, 1920}); }},
      {"detect", "rescoring at 8K",
       [] { return WithNoise(Workloads(1).DetectWithMaskLogits({1, 2000, 16, 16}, k8k), "mask_logits"); }},
      {"instance_masks", "16,384 masks in pairs",
       [] { return With(Workloads(1).InstanceMasks({16'384, 8, 8}, {64, 64}), {{"iou_threshold", 0.999}}); }},
      {"instance_masks", "pixels of 1,000 masks", MostComparedPixels},
      {"instance_masks", "a million rings", MostRings},
      {"instance_masks", "a dense mask of 256 MB",
       [] { return With(Workloads(1).InstanceMasks({1, 16, 16}, {16'000, 16'000}), {{"mask_format", "DENSE"}}); }},
      {"merge_boxes", "80,000 boxes in pairs", [] { return Concentric("merge_boxes", 80'000); }},
      {"merge_boxes", "fusing a crowd", [] { return Concentric("merge_boxes", 11'000, {{"method", "FUSION"}}); }},
      {"merge_boxes", "two million boxes", [] { return Workloads(1).Scattered("merge_boxes", 2'000'000); }},
      {"keypoints", "4 million blurs", [] { return MostBlurs(4'000'000); }},
      {"semantic_map", "2^34 confidences", MostConfidences},
      {"semantic_map", "2^34 sums of queries", MostSumsOfQueries},
      {"panoptic_queries", "2^34 samples",
       [] { return WithNoise(Workloads(1).PanopticQueries({1, 512, 32, 32}, k8k), "mask_logits"); }},
      {"panoptic_merge", "36 million runs", MergeOfNoise},
      {"panoptic_deeplab", "2^34 pixels times centres", MostCenterTests},
      {"roi_pool", "2^34 samples", [] { return WholeMaps("roi_pool"); }},
      {"roi_align", "2^34 samples", [] { return WholeMaps("roi_align"); }},
      {"mask_targets", "2^34 samples", FineMaskTargets},
      {"rotated_ps_roi_align", "quads far larger than the map", HugeQuads},
  };
}

}  // namespace aftermath::test
