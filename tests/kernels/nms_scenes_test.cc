// Suppression through a spatial index: awkward scenes, the limit on work, and Soft-NMS on known cases.
#include <cmath>
#include <random>

#include "kernels/detection/suppression/scene/scene.h"
#include "tests/kernels/nms_request.h"
#include "tests/support/device_test.h"
#include "tests/support/instruction_sets.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

struct Scatter {
  int boxes;
  float extent;
  float smallest = 10;
  float largest = 40;
  float origin = 0;
};

// Centres and sizes, and perhaps angles. Every other box is a near copy of the one before.
std::vector<float> Scattered(const Scatter& scatter, bool oriented, std::mt19937& random) {
  const auto real = [&](float low, float high) { return std::uniform_real_distribution(low, high)(random); };
  std::vector<float> values;
  for (int pair = 0; pair < scatter.boxes / 2; ++pair) {
    const float size = std::exp(real(std::log(scatter.smallest), std::log(scatter.largest)));
    const float x = scatter.origin + real(0, scatter.extent);
    const float y = scatter.origin + real(0, scatter.extent);
    const float angle = real(-4, 4);
    for (int copy = 0; copy < 2; ++copy) {
      values.insert(values.end(), {x + size * real(0, 0.4F), y, size * real(0.6F, 1), size * real(0.6F, 1)});
      if (oriented) values.push_back(angle + real(0, 0.3F));
    }
  }
  return values;
}

class NmsScenes : public DeviceTest {
 protected:
  Request Scene(const Scatter& scatter, bool oriented, Parameters parameters = {}) {
    parameters["box_format"] = oriented ? "CXCYWHR" : "CXCYWH";
    Request request = Boxes(Scattered(scatter, oriented, random_), parameters, oriented ? 5 : 4);
    std::vector<float> scores = request.inputs["scores"].floats();
    std::ranges::shuffle(scores, random_);
    request.inputs["scores"] = Floats({std::ssize(scores)}, scores);
    return request;
  }

  // Few enough boxes for the CPU to compare without an index.
  void ExpectTheSameWithAnIndex(const Request& request) const {
    const Tensors expected = RunOn(Device::kCpu, request);
    const AlwaysIndexed indexed;
    EXPECT_TRUE(Run(request) == expected) << testing::PrintToString(request.parameters);
    if (GetParam() == Device::kCpu) OnEachInstructionSet([&] { EXPECT_TRUE(Run(request) == expected); });
  }

  [[nodiscard]] int64_t CountKept(const Request& request) const { return Run(request).at("counts").integers().at(0); }

  std::mt19937 random_{5};
};
AFTERMATH_ON_EACH_DEVICE(NmsScenes);

TEST_P(NmsScenes, SizesOriginsAndAnglesDoNotChangeTheAnswer) {
  for (const Scatter& scatter :
       {Scatter{1100, 900}, Scatter{600, 3000, 0.5F, 4000, -1500}, Scatter{300, 500, 3, 30, 3e7F},
        Scatter{300, 1e-20F, 1e-23F, 1e-20F}, Scatter{300, 1e20F, 1e17F, 1e20F}}) {
    for (const double threshold : {0.0, 0.5}) {
      for (const std::string overlap : {"IOU", "IOS", "PROB_IOU"}) {
        const Parameters parameters = {{"iou_threshold", threshold}, {"overlap", overlap}};
        if (overlap != "PROB_IOU") ExpectTheSameWithAnIndex(Scene(scatter, /*oriented=*/false, parameters));
        ExpectTheSameWithAnIndex(Scene(scatter, /*oriented=*/true, parameters));
      }
    }
  }
}

TEST_P(NmsScenes, EachBoxOfAChainWaitsForTheOneBefore) {
  for (const float step : {1.0F, -1.0F}) {
    std::vector<float> values;
    for (int i = 0; i < 2000; ++i) values.insert(values.end(), {step * i, 0, step * i + 4, 1});
    const AlwaysIndexed indexed;
    const std::vector<int64_t> kept = Run(Boxes(values)).at("indices").integers();
    ASSERT_EQ(kept.size(), 1000);
    EXPECT_EQ(kept.back(), 1998);
  }
}

TEST_P(NmsScenes, OnlyNearPairsCountAgainstTheLimit) {
  for (const Parameters& parameters :
       {Parameters{}, Parameters{{"overlap", "IOS"}}, Parameters{{"soft_nms", "LINEAR"}}}) {
    for (const bool oriented : {false, true}) {
      const Request sparse = Scene({1500, 1e5F, 2, 2000}, oriented, parameters);
      limits_.iou_tests = 5000;
      EXPECT_TRUE(Run(sparse) == RunOn(Device::kCpu, sparse));
      EXPECT_THAT(Refusal(Scene({1500, 20}, oriented, parameters), ErrorCode::kResourceExhausted),
                  HasSubstr("--max-iou-tests"));
    }
  }
}

// These are too dense for their pairs to be counted one by one, so the limit falls on the index's own bound.
TEST_P(NmsScenes, BothDevicesRefuseTheSameScenes) {
  Request request = Scene({9000, 50, 30, 40}, /*oriented=*/false, {{"iou_threshold", 0.1}});
  const auto refuses = [&](Device device, int64_t limit) {
    try {
      RunOn(device, request, {.iou_tests = limit});
      return false;
    } catch (const Error&) {
      return true;
    }
  };
  const int64_t all_pairs = 9000 * 8999 / 2;
  const int64_t needed = PartitionPoint(all_pairs, [&](int64_t limit) { return refuses(Device::kCpu, limit); });
  ASSERT_GT(needed, 9000 * detection::Scene::kFreeTestsPerBox);
  ASSERT_LT(needed, all_pairs);
  EXPECT_TRUE(refuses(GetParam(), needed - 1));
  EXPECT_FALSE(refuses(GetParam(), needed));
}

TEST_P(NmsScenes, LargeSceneOfAMillionBoxesIsWithinTheDefaultLimits) {
  // Each cell of a grid has a box and a worse copy of it.
  constexpr int kCells = 500'000;
  std::vector<float> values;
  for (int i = 0; i < 2 * kCells; ++i) {
    const int64_t cell = int64_t{i % kCells} * 7919 % kCells;
    const int64_t row = cell / 700;
    const auto x = static_cast<float>(cell % 700 * 50 + (i < kCells ? 0 : 1));
    const auto y = static_cast<float>(row * 50);
    values.insert(values.end(), {x, y, x + 10 + static_cast<float>(cell % 37), y + 30});
  }
  std::vector<int64_t> first_half(kCells);
  std::iota(first_half.begin(), first_half.end(), 0);
  EXPECT_TRUE(Run(Boxes(values)).at("indices").integers() == first_half);
}

TEST_P(NmsScenes, SoftNmsLowersScoresAndReordersThem) {
  // The scores are 3, 2 and 1, and the first two have an IoU of 0.75.
  const std::vector<float> values = {0, 0, 4, 1, 0, 0, 3, 1, 9, 9, 10, 10};
  Tensors outputs = Run(Boxes(values, {{"soft_nms", "LINEAR"}}));
  EXPECT_THAT(outputs.at("indices").integers(), ElementsAre(0, 2, 1));
  EXPECT_THAT(outputs.at("scores").floats(), ElementsAre(3, 1, 0.5));
  EXPECT_EQ(CountKept(Boxes(values, {{"soft_nms", "LINEAR"}, {"score_threshold", 0.5}})), 2);
  EXPECT_EQ(CountKept(Boxes(values, {{"soft_nms", "LINEAR"}, {"overlap", "IOS"}})), 2);
  EXPECT_THAT(Run(Boxes(values, {{"soft_nms", "LINEAR"}, {"iou_threshold", 0.75}})).at("scores").floats(),
              ElementsAre(3, 2, 1));

  Request gaussian = Boxes(values, {{"soft_nms", "GAUSSIAN"}, {"sigma", 2.0}});
  gaussian.parameters.erase("iou_threshold");
  EXPECT_THAT(Run(gaussian).at("scores").floats(), ElementsAre(3, FloatEq(2 * std::exp(-0.75F * 0.75F / 2)), 1));
}

TEST_P(NmsScenes, SoftNmsHasTheSameBitsOnEveryPath) {
  for (const char* kind : {"LINEAR", "GAUSSIAN"}) {
    for (const bool oriented : {false, true}) {
      const Request request = Scene({300, 100}, oriented, {{"soft_nms", kind}, {"iou_threshold", 0.2}});
      EXPECT_TRUE(Run(request) == RunOn(Device::kCpu, request));
      ExpectTheSameWithAnIndex(request);
    }
  }
}

TEST_P(NmsScenes, SoftNmsBreaksTiesByTheAnchorsOwnIndices) {
  // Three anchors of cx, cy, w, h and one score. The first lowers the other two alike.
  const Request request{"detect",
                        {{"head", Floats({3, 5}, {50, 50, 40, 40, 0.75, 70, 50, 40, 40, 0.5, 30, 50, 40, 40, 0.5})},
                         {"anchor_indices", Integers({3}, {5, 9, 2})}},
                        {{"layout", "YOLOV8"}, {"num_classes", 1}, {"soft_nms", "GAUSSIAN"}}};
  EXPECT_THAT(Run(request).at("indices").integers(), ElementsAre(5, 2, 9));
}

}  // namespace
}  // namespace aftermath::test
