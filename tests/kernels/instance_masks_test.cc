// `instance_masks` and `detect` with `mask_logits`. The Python tests hold them to a float64 definition and to the
// frameworks; these hold each device and variant to the same bits, and the formats to each other.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/core/runner.h"
#include "kernels/detection/masks/strip.h"
#include "tests/kernels/variants.h"
#include "tests/support/device_test.h"
#include "tests/support/instruction_sets.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::StartsWith;
using List = std::vector<int64_t>;
using Values = std::vector<float>;

class InstanceMasks : public DeviceTest {};
AFTERMATH_ON_EACH_DEVICE(InstanceMasks);

// Masks with a cell for each pixel, drawn row after row: '#' is inside, '+' barely inside and '.' outside.
Request Drawn(int height, int width, std::string_view pixels) {
  Values logits;
  for (const char pixel : pixels) {
    if (pixel != ' ') logits.push_back(std::array{-5.0F, 0.5F, 5.0F}.at(std::string_view(".+#").find(pixel)));
  }
  return {"instance_masks",
          {{"mask_logits", Floats({std::ssize(logits) / height / width, height, width}, logits)},
           {"image_sizes", Integers({1, 2}, {height, width})}},
          {}};
}

Request With(Request request, const Parameters& parameters, const Tensors& inputs = {}) {
  for (const auto& [name, value] : parameters) request.parameters[name] = value;
  for (const auto& [name, value] : inputs) request.inputs[name] = value;
  return request;
}

// Waves under noise. Masks of one phase overlap.
Values RandomLogits(std::mt19937& random, int64_t count, int64_t height, int64_t width, float noise) {
  std::normal_distribution<float> normal;
  Values logits;
  for (int64_t mask = 0; mask < count; ++mask) {
    const auto phase = static_cast<float>(random() % 4);
    const float bias = 4 * normal(random) - 2;
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) {
        const float wave = std::sin(phase + 5 * static_cast<float>(x) / static_cast<float>(width)) +
                           std::cos(phase + 7 * static_cast<float>(y) / static_cast<float>(height));
        logits.push_back(bias + 3 * wave + noise * normal(random));
      }
    }
  }
  return logits;
}

Request RandomMasks(std::mt19937& random, const Shape& shape, const List& counts, const List& sizes, float noise,
                    DType dtype = DType::kFp32) {
  Values scores(shape[0]);
  List labels(shape[0]);
  std::ranges::generate(scores, [&] { return static_cast<float>(random() % 8) / 8; });
  std::ranges::generate(labels, [&] { return random() % 2; });
  return {"instance_masks",
          {{"mask_logits", Floats(shape, RandomLogits(random, shape[0], shape[1], shape[2], noise), dtype)},
           {"scores", Floats({shape[0]}, scores)},
           {"labels", Integers({shape[0]}, labels)},
           {"box_counts", Integers({std::ssize(counts)}, counts)},
           {"image_sizes", Integers({std::ssize(counts), 2}, sizes)}},
          {}};
}

Request RandomQueries(std::mt19937& random, const Shape& shape, const List& sizes) {
  std::normal_distribution<float> normal(0, 3);
  Values head(shape[0] * shape[1] * 3);
  std::ranges::generate(head, [&] { return normal(random); });
  return {"detect",
          {{"head", Floats({shape[0], shape[1], 3}, head)},
           {"mask_logits", Floats(shape, RandomLogits(random, shape[0] * shape[1], shape[2], shape[3], 1))},
           {"image_sizes", Integers({shape[0], 2}, sizes)}},
          {{"layout", "RT_DETR"}, {"num_classes", 2}, {"extra_channels", 1}}};
}

Tensor RandomBoxes(std::mt19937& random, const Shape& shape, float lowest, float highest) {
  std::uniform_real_distribution<float> corner(lowest, highest);
  Values corners(shape.elements());
  std::ranges::generate(corners, [&] { return corner(random); });
  return Floats(shape, corners);
}

// Each way of choosing among masks, and of returning them.
std::vector<Request> RandomRequests(std::mt19937& random, DType dtype) {
  const auto up_to = [&](int most) { return static_cast<int64_t>(1 + random() % most); };
  const List sizes = {up_to(150), 260 + up_to(300), up_to(6), up_to(6), 130 + up_to(60), up_to(40)};
  const Request masks = RandomMasks(random, {14, up_to(70), up_to(40)}, {9, 2, 3}, sizes, 1.5, dtype);
  const Request queries = RandomQueries(random, {3, 7, up_to(40), up_to(40)}, sizes);
  std::vector<Request> requests;
  for (const Request& request : {
           masks,
           With(masks, {{"resize", "LETTERBOX"}, {"input_height", 64}, {"input_width", 64}, {"score_threshold", 0.3}}),
           With(masks, {{"min_stability", 0.6}, {"iou_threshold", 0.7}}),
           With(masks, {{"iou_threshold", 0.3}, {"overlap_of", "MASKS"}, {"class_agnostic", true}}),
           With(masks, {}, {{"boxes", RandomBoxes(random, {14, 4}, -20, 200)}}),
           With(queries, {{"iou_threshold", 0.8}}),
           With(queries, {{"rescore", true}}),
           With(queries, {}, {{"boxes", RandomBoxes(random, {3, 7, 4}, 0, 1)}}),
       }) {
    requests.push_back(request);
    requests.push_back(With(request, {{"mask_format", "DENSE"}}));
    requests.push_back(With(request, {{"mask_format", "POLYGONS"},
                                      {"polygon_holes", random() % 2 == 0},
                                      {"polygon_tolerance", static_cast<double>(random() % 2)}}));
  }
  return requests;
}

TEST_P(InstanceMasks, AMaskComesWithItsExtentAndArea) {
  const Tensors outputs = Run(Drawn(3, 3, ".#. ... ##.  ... ... ..."));
  EXPECT_THAT(outputs.at("mask_runs").integers(), ElementsAre(2, 2, 1, 1, 3, 9));
  EXPECT_THAT(outputs.at("mask_counts").integers(), ElementsAre(5, 1));
  EXPECT_THAT(outputs.at("boxes").floats(), ElementsAre(0, 0, 2, 3, 0, 0, 0, 0));
  EXPECT_THAT(outputs.at("areas").integers(), ElementsAre(3, 0));
  EXPECT_THAT(outputs.at("scores").floats(), ElementsAre(1, 1));
}

TEST_P(InstanceMasks, AnInfiniteCellLeavesItsNeighboursAlone) {
  const Tensor logits = Floats({1, 2, 2}, {1e-6F, -INFINITY, -INFINITY, INFINITY});
  EXPECT_THAT(Run(With(Drawn(2, 2, "...."), {}, {{"mask_logits", logits}})).at("mask_runs").integers(),
              ElementsAre(0, 1, 2, 1));
}

TEST_P(InstanceMasks, StabilityIsAtLeastItsMinimumAndEmptyMasksHaveNone) {
  const Tensors outputs = Run(With(Drawn(1, 4, "###+ ##++ ...."), {{"min_stability", 0.75}}));
  EXPECT_THAT(outputs.at("indices").integers(), ElementsAre(0));
  EXPECT_THAT(outputs.at("stabilities").floats(), ElementsAre(0.75));
  EXPECT_THAT(Run(With(Drawn(1, 2, "++ .."), {{"min_stability", 0.0}})).at("indices").integers(), ElementsAre(0));
}

TEST_P(InstanceMasks, SuppressionComparesExtentsOrPixels) {
  const Request request =
      With(Drawn(2, 2, "#..# .##. ##.#"), {{"iou_threshold", 0.5}}, {{"scores", Floats({3}, {0.8F, 0.9F, 0.1F})}});
  EXPECT_THAT(Run(request).at("indices").integers(), ElementsAre(1));
  EXPECT_THAT(Run(With(request, {{"overlap_of", "MASKS"}})).at("indices").integers(), ElementsAre(1, 0));
  EXPECT_THAT(Run(With(request, {}, {{"labels", Integers({3}, {1, 0, 1})}})).at("indices").integers(),
              ElementsAre(1, 0));
}

TEST_P(InstanceMasks, OverTheSmallerAreaAPartIsSuppressed) {
  // The second lies in the first. The third lies only in its extent.
  const Request request = With(Drawn(1, 8, "###..### .#...... ...##..."), {{"iou_threshold", 0.5}});
  const auto kept = [&](const Parameters& parameters) {
    return Run(With(request, parameters)).at("indices").integers();
  };
  EXPECT_THAT(kept({{"overlap", "IOU"}}), ElementsAre(0, 1, 2));
  EXPECT_THAT(kept({{"overlap", "IOS"}}), ElementsAre(0));
  EXPECT_THAT(kept({{"overlap", "IOS"}, {"overlap_of", "MASKS"}}), ElementsAre(0, 2));
}

TEST_P(InstanceMasks, ASuppressedMaskSuppressesNothing) {
  const Request chain = With(Drawn(1, 6, "###... .###.. ..###. ...###"), {{"iou_threshold", 0.4}});
  EXPECT_THAT(Run(chain).at("indices").integers(), ElementsAre(0, 2));
}

TEST_P(InstanceMasks, APastedMaskIncludesAProbabilityOfAHalf) {
  const Request request = With(Drawn(1, 5, "....."), {{"probabilities", true}},
                               {{"mask_logits", Floats({1, 1, 1}, {1})}, {"boxes", Floats({1, 4}, {1.5, 0, 3.5, 1})}});
  EXPECT_THAT(Run(request).at("mask_runs").integers(), ElementsAre(1, 3, 1));
}

TEST_P(InstanceMasks, RingsComeInOpenCvsOrderWithTheirParents) {
  const Request request = With(Drawn(5, 5, "##### #...# #.#.# #...# #####"), {{"mask_format", "POLYGONS"}});
  EXPECT_THAT(Run(request).at("vertices").integers(), ElementsAre(0, 0, 0, 4, 4, 4, 4, 0));
  const Tensors outputs = Run(With(request, {{"polygon_holes", true}}));
  EXPECT_THAT(outputs.at("ring_sizes").integers(), ElementsAre(1, 8, 4));
  EXPECT_THAT(outputs.at("ring_parents").integers(), ElementsAre(1, 2, -1));
}

TEST(MaskConfidence, OfANanIsZero) { EXPECT_EQ(detection::Confidence(NAN), 0); }

TEST_P(InstanceMasks, RescoringReordersAndAppliesTheThresholdAgain) {
  Request request = Drawn(1, 2, "+. #. .. +.");
  request.op = "detect";
  const Tensors outputs = Run(With(request, {{"layout", "RT_DETR"}, {"num_classes", 1}, {"rescore", true}},
                                   {{"head", Floats({4, 1}, {30, 2, 30, 1})}}));
  EXPECT_THAT(outputs.at("indices").integers(), ElementsAre(1, 0));
  EXPECT_THAT(outputs.at("scores").floats(), ElementsAre(FloatNear(0.874902F, 2e-6F), FloatNear(0.622459F, 2e-6F)));
  EXPECT_THAT(outputs.at("boxes").floats(), ElementsAre(0, 0, 1, 1, 0, 0, 1, 1));
}

TEST_P(InstanceMasks, NoMasksGiveNoRows) {
  for (const char* format : {"RUNS", "POLYGONS", "DENSE"}) {
    const Request none = With(Drawn(2, 2, ""), {{"mask_format", format}});
    for (const Request& request : {none, With(none, {{"iou_threshold", 0.5}, {"overlap_of", "MASKS"}}),
                                   With(Drawn(2, 2, "...."), {{"mask_format", format}, {"min_stability", 0.5}})}) {
      for (const auto& [name, tensor] : Run(request)) {
        EXPECT_EQ(tensor.integers(), name == "counts" ? List{0} : List{}) << name;
      }
    }
  }
}

TEST_P(InstanceMasks, AWrongRequestNamesItsField) {
  const Request request = Drawn(1, 2, "#. .#");
  const auto refusal = [&](const Parameters& parameters, const Tensors& inputs) {
    return Refusal(With(request, parameters, inputs));
  };
  const Tensor boxes = Floats({2, 4}, {0, 0, 1, 1, 0, 0, INFINITY, 1});
  EXPECT_THAT(refusal({}, {{"mask_logits", Floats({2, 1, 2}, {0, 0, NAN, NAN})}}),
              StartsWith("mask_logits[1,0,0]: got NaN"));
  EXPECT_THAT(refusal({{"probabilities", true}}, {}), StartsWith("mask_logits[0,0,0]: got 5; expected a probability"));
  EXPECT_THAT(refusal({}, {{"mask_logits", Floats({2}, {0, 0})}}), StartsWith("mask_logits: got shape [2]"));
  EXPECT_THAT(refusal({}, {{"mask_logits", Floats({1, 2, 1, 1}, {0, 0})}}), HasSubstr("with labels"));
  EXPECT_THAT(refusal({}, {{"mask_logits", Floats({1, 2, 1, 1}, {0, 0})}, {"labels", Integers({1}, {2})}}),
              StartsWith("labels[0]: got 2; expected 0 to 1"));
  EXPECT_THAT(refusal({}, {{"scores", Floats({2}, {0, NAN})}}), StartsWith("scores[1]: got NaN"));
  EXPECT_THAT(refusal({}, {{"scores", Floats({1}, {0})}}), StartsWith("scores: got shape [1]; expected [2]"));
  EXPECT_THAT(refusal({}, {{"boxes", boxes}}), StartsWith("boxes[1,2]: got inf"));
  EXPECT_THAT(refusal({}, {{"box_counts", Integers({1}, {-1})}}), StartsWith("box_counts[0]: got -1"));
  EXPECT_THAT(refusal({}, {{"box_counts", Integers({1}, {1})}}), StartsWith("box_counts: got a sum of 1; expected 2"));
  EXPECT_THAT(refusal({}, {{"image_sizes", Integers({2}, {1, 0})}}), StartsWith("image_sizes[1]: got 0"));
  EXPECT_THAT(refusal({{"mask_format", "DENSE"}, {"max_width", 1}}, {}), HasSubstr("max_width"));
  EXPECT_THAT(refusal({{"score_threshold", 0.5}}, {}), StartsWith("scores:"));
  EXPECT_THAT(refusal({{"min_stability", 0.5}}, {{"boxes", boxes}}), StartsWith("min_stability:"));
  EXPECT_THAT(refusal({{"iou_threshold", 1.5}}, {}), StartsWith("iou_threshold: got 1.5"));
  EXPECT_THAT(refusal({{"polygon_holes", true}}, {}), StartsWith("polygon_holes:"));
}

TEST_P(InstanceMasks, WorkPastALimitIsRefused) {
  const auto alike = [](int count) {
    return With(Drawn(1, 1, std::string(count, '#')), {{"iou_threshold", 0.5}, {"overlap_of", "MASKS"}});
  };
  EXPECT_THAT(Refusal(alike(16385), ErrorCode::kResourceExhausted), HasSubstr("16384 masks"));
  limits_.samples = 5000;
  EXPECT_THAT(Refusal(alike(200), ErrorCode::kResourceExhausted), HasSubstr("the masks need more"));
  EXPECT_THAT(Refusal(alike(100), ErrorCode::kResourceExhausted), HasSubstr("comparing the masks' pixels"));
  limits_.iou_tests = 10;
  EXPECT_THAT(Refusal(alike(6), ErrorCode::kResourceExhausted), HasSubstr("--max-iou-tests"));
}

TEST_P(InstanceMasks, TheFirstNanIsNamedWhicheverRoundFindsIt) {
  const TuningOverride a_round_for_each_strip("masks.samples_per_round", 1);
  // The first mask's NaN comes after the last mask's in memory.
  const Request request =
      With(Drawn(1, 2, ""), {{"channels_last", true}}, {{"mask_logits", Floats({1, 2, 3}, {1, 1, NAN, NAN, 1, 1})}});
  EXPECT_THAT(Refusal(request), StartsWith("mask_logits[0,0,2]: got NaN"));
  EXPECT_THAT(Refusal(With(request, {{"min_stability", 0.5}})), StartsWith("mask_logits[0,0,2]: got NaN"));
}

TEST_P(InstanceMasks, ALongRequestCanBeCancelledBetweenItsMasks) {
  const TuningOverride a_round_for_each_strip("masks.samples_per_round", 1);
  const Request given = Drawn(1, 2, "#. .# ## #. .# ## #. .#");
  Request detected = With(given, {{"layout", "RT_DETR"}, {"num_classes", 1}, {"iou_threshold", 1.0}},
                          {{"head", Floats({8, 1}, Values(8, 5))}, {"boxes", Floats({8, 4}, Values(32, 0.5F))}});
  detected.op = "detect";
  Runner runner({.device = GetParam(), .limits = {}});
  for (const Request& request : {given, detected, With(detected, {{"rescore", true}})}) {
    int checkpoints = 0;
    const auto give_up_at_the_eighth = [&] {
      if (++checkpoints == 8) throw Error(ErrorCode::kCancelled, "cancelled");
    };
    EXPECT_THROW(runner.Run(request.op, request.arguments(), give_up_at_the_eighth), Error);
    EXPECT_EQ(checkpoints, 8);
    EXPECT_EQ(CopyOf(runner.Run(request.op, request.arguments()).front()), Integers({1}, {8}));
  }
}

TEST_P(InstanceMasks, RandomRequestsGiveTheCpusBits) {
  std::mt19937 random(1);
  for (const DType dtype : {DType::kFp32, DType::kFp16, DType::kBf16}) {
    int index = 0;
    for (const Request& request : RandomRequests(random, dtype)) {
      EXPECT_TRUE(Run(request) == RunOn(Device::kCpu, request)) << Name(dtype) << " request " << index;
      ++index;
    }
  }
}

TEST_P(InstanceMasks, EveryVariantGivesTheSameBits) {
  std::mt19937 random(2);
  const std::vector<Request> requests = RandomRequests(random, DType::kFp32);
  for (const int index : {0, 2, 9, 14, 18}) {
    SCOPED_TRACE(index);
    const Tensors expected = RunOn(Device::kCpu, requests[index]);
    AtEachExtreme("masks.", [&] { EXPECT_TRUE(Run(requests[index]) == expected); });
  }
}

TEST(InstanceMasksOnCpu, EveryInstructionSetGivesTheSameBits) {
  std::mt19937 random(5);
  for (const Request& request : RandomRequests(random, DType::kFp16)) {
    const Tensors expected = RunOn(Device::kCpu, request);
    OnEachInstructionSet([&] { EXPECT_TRUE(RunOn(Device::kCpu, request) == expected); });
  }
}

TEST_P(InstanceMasks, LargeRequestsGiveTheCpusBits) {
  std::mt19937 random(3);
  const Request noise = RandomMasks(random, {3, 200, 150}, {3}, {500, 1000}, 30);
  const Request crowd = RandomMasks(random, {900, 5, 5}, {600, 300}, {20, 30, 9, 9}, 2);
  int index = 0;
  for (const Request& request : {
           noise,
           With(noise, {{"mask_format", "POLYGONS"}, {"polygon_holes", true}}),
           With(crowd, {{"iou_threshold", 0.8}}),
           With(crowd, {{"iou_threshold", 0.8}, {"overlap_of", "MASKS"}, {"mask_format", "POLYGONS"}}),
           RandomMasks(random, {2, 2048, 9}, {1, 1}, {3000, 40, 50, 3}, 1),
           RandomMasks(random, {2, 7, 3000}, {1, 1}, {9, 2000, 30, 700}, 1),
           With(RandomMasks(random, {2, 8, 8}, {2}, {4320, 7680}, 1), {{"min_stability", 0.1}}),
       }) {
    EXPECT_TRUE(Run(request) == RunOn(Device::kCpu, request)) << "request " << index;
    ++index;
  }
}

TEST_P(InstanceMasks, DenseMasksHoldThePixelsOfTheRuns) {
  std::mt19937 random(4);
  for (const int64_t width : {300, 301}) {
    const Request request = RandomMasks(random, {6, 30, 20}, {4, 2}, {140, width, 17, 11}, 3);
    const Tensors coded = Run(request);
    const List runs = coded.at("mask_runs").integers();
    const List run_counts = coded.at("mask_counts").integers();
    List expected(width * 6 * 140);
    for (int64_t mask = 0, run = 0; mask < 6; ++mask) {
      const int64_t height = mask < 4 ? 140 : 17;
      for (int64_t i = 0, pixel = 0; i < run_counts[mask]; ++i, ++run) {
        for (const int64_t end = pixel + runs[run]; pixel < end; ++pixel) {
          expected[(mask * 140 + pixel % height) * width + pixel / height] = i % 2;
        }
      }
    }
    EXPECT_TRUE(Run(With(request, {{"mask_format", "DENSE"}})).at("masks").integers() == expected);
  }
}

}  // namespace
}  // namespace aftermath::test
