#include "tests/fuzz/requests/requests.h"

#include <algorithm>
#include <map>
#include <random>
#include <stdexcept>

#include "tests/fuzz/requests/builder.h"

namespace aftermath::fuzz {

std::optional<test::Request> RequestFrom(std::string_view op, std::string_view input) {
  static const std::map<std::string_view, void (*)(Builder&)> builders = {{"nms", BuildNms},
                                                                          {"detect", BuildDetect},
                                                                          {"instance_masks", BuildInstanceMasks},
                                                                          {"merge_boxes", BuildMergeBoxes},
                                                                          {"keypoints", BuildKeypoints},
                                                                          {"panoptic_merge", BuildPanopticMerge},
                                                                          {"panoptic_deeplab", BuildPanopticDeeplab},
                                                                          {"panoptic_queries", BuildPanopticQueries},
                                                                          {"semantic_map", BuildSemanticMap},
                                                                          {"roi_pool", BuildPooling},
                                                                          {"roi_align", BuildPooling},
                                                                          {"mask_targets", BuildMaskTargets},
                                                                          {"rotated_ps_roi_align", BuildRotated}};
  const auto found = builders.find(op);
  if (found == builders.end()) throw std::logic_error("tests/fuzz/requests has no builder for " + std::string(op));
  Builder builder(op, input);
  try {
    found->second(builder);
  } catch (const TooLarge&) {
    return std::nullopt;
  }
  builder.SetSomeParameters();
  return std::move(builder.request);
}

std::string RandomInput(uint32_t seed) {
  std::mt19937 random(seed);
  std::string input(512, '\0');
  std::ranges::generate(input, [&] { return static_cast<char>(random()); });
  return input;
}

test::Request SeededRequest(std::string_view op, uint32_t seed) {
  constexpr uint32_t kFarApart = 1'000'000'007;
  for (;; seed += kFarApart) {
    if (std::optional<test::Request> request = RequestFrom(op, RandomInput(seed))) return std::move(*request);
  }
}

}  // namespace aftermath::fuzz
