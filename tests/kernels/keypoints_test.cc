// `keypoints` on each device. tests/python/test_keypoints.py holds its values to other implementations.
#include <cmath>

#include "tests/support/device_test.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::StartsWith;

using Keypoints = DeviceTest;
AFTERMATH_ON_EACH_DEVICE(Keypoints);

// Of one map, whose cells are the image's pixels.
Request OneMap(int64_t height, int64_t width, const std::vector<float>& cells, const std::string& refinement) {
  return {"keypoints",
          {{"heatmaps", Floats({1, 1, height, width}, cells)},
           {"boxes", Floats({1, 4}, {0, 0, static_cast<float>(width), static_cast<float>(height)})}},
          {{"refinement", refinement}, {"box_scale", 1.0}, {"align_corners", false}}};
}

Request With(Request request, const std::string& name, const Parameter& value) {
  request.parameters[name] = value;
  return request;
}

Request With(Request request, const std::string& name, const Tensor& input) {
  request.inputs[name] = input;
  return request;
}

Tensor ChannelsLast(const Tensor& maps) {
  const Shape& shape = maps.shape;
  const int64_t cells = shape[2] * shape[3];
  const std::vector<float> planar = maps.floats();
  std::vector<float> moved(planar.size());
  for (int64_t i = 0; i < std::ssize(planar); ++i) {
    moved[(i / cells / shape[1] * cells + i % cells) * shape[1] + i / cells % shape[1]] = planar[i];
  }
  return Floats({shape[0], shape[2], shape[3], shape[1]}, moved, maps.dtype);
}

// The narrow types make many cells tie.
Request RandomRequest(Workloads& random, int trial) {
  const auto noise = [&](const Shape& shape) {
    return Floats(shape, random.Noise(shape, -0.2F, 1).floats(), static_cast<DType>(random.Between(0, 2)));
  };
  const auto one_of = [&](const std::vector<std::string>& names) {
    return names[random.Between(0, std::ssize(names) - 1)];
  };
  const int64_t points = trial % 8 == 1 ? 35 : random.Between(1, 3);
  const int64_t height = random.Between(1, 30);
  const int64_t width = trial % 2 == 0 ? 24 : random.Between(1, 30);
  Request request{"keypoints",
                  {{"heatmaps", noise({2, points, height, width})}, {"boxes", random.Noise({2, 4}, 0, 500)}},
                  {{"refinement", one_of({"NONE", "QUARTER", "DARK", "DARK_UDP"})},
                   {"blur_border", one_of({"ZERO", "REFLECT", "MIRROR"})},
                   {"blur_kernel", 2 * random.Between(0, 23) + 1}}};
  if (trial % 4 != 0) return request;
  return With(With(request, "heatmaps", noise({2, points, 8 * width})), "simcc_y", noise({2, points, 7 * height}));
}

TEST_P(Keypoints, EveryDeviceLayoutAndTypeGivesTheSameBits) {
  Workloads random(1);
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    const Request request = RandomRequest(random, trial);
    const Tensor& maps = request.inputs.at("heatmaps");
    const Tensors expected = RunOn(Device::kCpu, With(request, "heatmaps", Floats(maps.shape, maps.floats())));
    const auto check = [&] {
      EXPECT_EQ(Run(request), expected);
      if (maps.shape.rank() != 4) return;
      EXPECT_EQ(Run(With(With(request, "heatmaps", ChannelsLast(maps)), "channels_last", true)), expected);
    };
    GetParam() == Device::kCpu ? OnEachInstructionSet(check) : check();
  }
}

TEST_P(Keypoints, TheFirstOfEqualCellsWinsWhateverItsSign) {
  const auto found = [&](const std::vector<float>& cells) {
    return Run(OneMap(2, 4, cells, "NONE")).at("keypoints").floats();
  };
  EXPECT_THAT(found({0, 0, 0, 0, 0, 2, 2, 0}), ElementsAre(1, 1, 2));
  EXPECT_THAT(found({-3, -3, -1, -3, -1, -3, -3, -INFINITY}), ElementsAre(2, 0, -1));
  EXPECT_THAT(found(std::vector<float>(8, -INFINITY)), ElementsAre(0, 0, -INFINITY));
}

TEST_P(Keypoints, AMapWithoutAPeakLeavesItsKeypointInTheCrop) {
  Workloads random(2);
  for (const std::string refinement : {"DARK", "DARK_UDP"}) {
    EXPECT_THAT(Run(OneMap(8, 8, std::vector<float>(64, 0.0F), refinement)).at("keypoints").floats(),
                ElementsAre(0, 0, 0));
    const Request noise =
        With(OneMap(8, 8, std::vector<float>(64, 0.0F), refinement), "heatmaps", random.Noise({1, 60, 8, 8}, 0, 1));
    for (const float value : Run(With(noise, "blur_border", "REFLECT")).at("keypoints").floats()) {
      EXPECT_NEAR(value, 3.5, 4.5);
    }
  }
}

TEST_P(Keypoints, TheCropFollowsFromTheBox) {
  const Request last_cell = OneMap(4, 2, {0, 0, 0, 0, 0, 0, 0, 1}, "NONE");
  const auto found = [&](const std::vector<float>& box, const std::string& name, const Parameter& value) {
    return Run(With(With(last_cell, "boxes", Floats({1, 4}, box)), name, value)).at("keypoints").floats();
  };
  const auto is_at = [](float x, float y) { return Pointwise(FloatNear(1e-4F), std::vector{x, y, 1.0F}); };
  // A box 40 by 40 round (120, 220) becomes 40 by 80.
  EXPECT_THAT(found({100, 200, 140, 240}, "box_format", "XYXY"), is_at(120, 240));
  EXPECT_THAT(found({140, 240, 100, 200}, "box_format", "XYXY"), is_at(120, 240));
  EXPECT_THAT(found({100, 200, 40, 40}, "box_format", "XYWH"), is_at(120, 240));
  EXPECT_THAT(found({120, 220, 40, 40}, "box_format", "CXCYWH"), is_at(120, 240));
  EXPECT_THAT(found({100, 200, 140, 240}, "align_corners", true), is_at(140, 260));
  EXPECT_THAT(found({100, 200, 140, 240}, "keep_aspect_ratio", false), is_at(120, 230));
  EXPECT_THAT(found({100, 200, 140, 240}, "box_scale", 2.0), is_at(120, 260));
}

TEST_P(Keypoints, NobodyGivesNoRows) {
  const Request request{"keypoints",
                        {{"heatmaps", Floats({0, 17, 64, 48}, {})}, {"boxes", Floats({0, 4}, {})}},
                        {{"refinement", "DARK"}}};
  EXPECT_EQ(Run(request).at("keypoints").shape, Shape({0, 17, 3}));
}

TEST_P(Keypoints, NamesTheFirstBadElement) {
  constexpr int64_t kCells = 400;
  std::vector<float> cells(20 * kCells, 0.5F);
  const Request good = With(OneMap(1, 1, {0}, "DARK_UDP"), "heatmaps", Floats({1, 20, 20, 20}, cells));
  cells[3 * kCells + 390] = INFINITY;
  cells[3 * kCells + 399] = NAN;
  cells[9 * kCells + 1] = NAN;
  const Tensor bad = Floats({1, 20, 20, 20}, cells, DType::kFp16);
  EXPECT_THAT(Refusal(With(good, "heatmaps", bad)), StartsWith("heatmaps[0,3,19,10]: got inf"));
  EXPECT_THAT(Refusal(With(With(good, "heatmaps", ChannelsLast(bad)), "channels_last", true)),
              StartsWith("heatmaps[0,0,1,9]: got NaN"));
  EXPECT_THAT(Refusal(With(With(good, "heatmaps", bad), "boxes", Floats({1, 4}, {0, NAN, NAN, 1}))),
              StartsWith("boxes[0,1]: got NaN"));
  EXPECT_THAT(Refusal(With(With(good, "heatmaps", Floats({1, 1, 1}, {1})), "simcc_y", Floats({1, 1, 2}, {1, NAN}))),
              StartsWith("simcc_y[0,0,1]: got NaN"));
}

TEST_P(Keypoints, RefusesWhatHasNoMeaning) {
  const Request good = OneMap(1, 2, {0, 1}, "DARK");
  const Tensor vector = Floats({1, 1, 2}, {0, 1});
  EXPECT_THAT(Refusal(With(good, "heatmaps", vector)), HasSubstr("or [K,P,w] with simcc_y"));
  EXPECT_THAT(Refusal(With(good, "simcc_y", vector)), HasSubstr("expected [K,P,w] with simcc_y"));
  EXPECT_THAT(Refusal(With(With(good, "heatmaps", vector), "simcc_y", Floats({1, 2, 1}, {0, 1}))),
              StartsWith("simcc_y: got shape [1,2,1]"));
  EXPECT_THAT(Refusal(With(good, "heatmaps", Floats({1, 1, 0, 4}, {}))), HasSubstr("at least one cell"));
  EXPECT_THAT(Refusal(With(good, "boxes", Floats({0, 4}, {}))), StartsWith("boxes: got shape [0,4]; expected [1,4]"));
  for (const auto& [name, value] :
       Parameters{{"blur_kernel", int64_t{4}}, {"blur_sigma", 0.0}, {"box_scale", -1.0}, {"simcc_score", "MEAN"}}) {
    EXPECT_THAT(Refusal(With(good, name, value)), StartsWith(name + ": got "));
  }
  limits_.samples = 100;
  EXPECT_THAT(Refusal(good, ErrorCode::kResourceExhausted), HasSubstr("225 samples"));
}

}  // namespace
}  // namespace aftermath::test
