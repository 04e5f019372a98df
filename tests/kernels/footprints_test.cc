// Both back ends skip pairs whose footprints do not meet. None of those may be a pair that just passes the threshold.
#include <cmath>
#include <random>

#include "kernels/detection/suppression/cpu/rough_bounds.h"
#include "kernels/detection/suppression/footprint.h"
#include "tests/kernels/nms_request.h"
#include "tests/kernels/plain_nms.h"
#include "tests/support/device_test.h"
#include "tests/support/instruction_sets.h"

namespace aftermath::test {
namespace {

using detection::Footprint;
using detection::FootprintMargins;
using detection::Interval;
using detection::Metric;
using detection::OrientedBox;
// Each box has a partner, later in the order, whose IoU with it is within a few roundings of the threshold.
Detections PairsAtTheThreshold(int pairs, float threshold, float unit, float origin, std::mt19937& random) {
  const auto real = [&](float low, float high) { return std::uniform_real_distribution(low, high)(random); };
  Detections boxes;
  for (int pair = 0; pair < pairs; ++pair) {
    const std::array corner{origin + real(0, 1000) * unit, origin + real(0, 1000) * unit};
    const std::array size{std::exp(real(0, 5)) * unit, std::exp(real(0, 5)) * unit};
    std::array box{corner[0], corner[1], corner[0] + size[0], corner[1] + size[1]};
    boxes.push_back({box, real(0.5F, 1), 0, std::ssize(boxes)});

    const float iou = threshold * real(1 - 1e-6F, 1 + 1e-6F);
    const size_t axis = random() % 2;
    if (random() % 2 == 0) {
      box[axis] += size[axis] * (1 - iou);
    } else {
      for (const size_t end : {axis, axis + 2}) box[end] += size[axis] * (1 - iou) / (1 + iou);
    }
    boxes.push_back({box, real(0, 0.5F), 0, std::ssize(boxes)});
  }
  return boxes;
}

// A centre, a size and an angle.
using Oriented = std::array<float, 5>;

OrientedBox Loaded(const Oriented& box) {
  const Rotation rotation = RotationBy(box[4]);
  return {box[0], box[1], box[2] / 2, box[3] / 2, rotation.cos, rotation.sin};
}

Metric MetricOf(float threshold, bool gaussian) {
  if (!gaussian) return {threshold, 0, false};
  return {threshold > 0 ? Log(threshold * (2 - threshold)) : -INFINITY, 0, true};
}

// A box, from square to a hairline, and a copy that is moved, resized or turned for as long as it still overlaps.
std::array<Oriented, 2> OrientedPair(const Metric& metric, float unit, std::mt19937& random) {
  const auto real = [&](float low, float high) { return std::uniform_real_distribution(low, high)(random); };
  const auto sometimes = [&](float value) { return random() % 2 == 0 ? value : 0; };
  const float width = std::exp(real(0, 4)) * unit;
  const Oriented box{real(0, 1000) * unit, real(0, 1000) * unit, width, width * std::exp(sometimes(real(-9, 0))),
                     sometimes(real(-4, 4))};
  const float growth = sometimes(real(-6, 6));
  const Oriented change{sometimes(real(-3, 3) * width), sometimes(real(-3, 3) * box[3]), growth,
                        growth + sometimes(real(-2, 2)), sometimes(real(-1, 1))};
  const auto changed = [&](float by) {
    return Oriented{box[0] + by * change[0], box[1] + by * change[1], box[2] * std::exp(by * change[2]),
                    box[3] * std::exp(by * change[3]), box[4] + by * change[4]};
  };
  float by = 0;
  for (int halvings = 1; halvings <= 16; ++halvings) {
    const float further = by + std::ldexp(1.0F, -halvings);
    if (Overlap(Loaded(box), Loaded(changed(further)), metric) > metric.lowest_threshold) by = further;
  }
  return {box, changed(by)};
}

bool Meet(const Footprint& a, const Footprint& b) {
  const auto meet = [](Interval one, Interval other) { return one.low <= other.high && other.low <= one.high; };
  return meet(a.x, b.x) && meet(a.y, b.y) && meet(a.area, b.area);
}

TEST(OrientedFootprints, MeetWhereverTheBoxesOverlap) {
  std::mt19937 random(4);
  int overlapping = 0;
  for (const bool gaussian : {false, true}) {
    for (const float threshold : {0.0F, 0.01F, 0.1F, 0.45F, 0.7F, 0.98F}) {
      const Metric metric = MetricOf(threshold, gaussian);
      const FootprintMargins closeness = FootprintMargins::Of(metric, true);
      for (int i = 0; i < 2000; ++i) {
        const auto pair = OrientedPair(metric, std::array{1e-9F, 1e-3F, 1.0F, 1e3F, 1e7F}[i % 5], random);
        const OrientedBox a = Loaded(pair[0]);
        const OrientedBox b = Loaded(pair[1]);
        if (!(Max(Overlap(a, b, metric), Overlap(b, a, metric)) > metric.lowest_threshold)) continue;
        ++overlapping;
        ASSERT_TRUE(Meet(FootprintOf(a, metric, closeness), FootprintOf(b, metric, closeness)))
            << threshold << " " << gaussian << " " << testing::PrintToString(pair);
      }
    }
  }
  EXPECT_GT(overlapping, 20000);
}

TEST(RoughBounds, LeaveOutStrays) {
  std::vector<detection::AxisBox> boxes(24, {100, 200, 110, 220});
  boxes[3] = {95, 190, 100, 200};
  boxes[7] = {1e6, 1e6, 2e6, 2e6};
  const auto bounds = detection::RoughBounds<detection::AxisBox>(boxes);
  EXPECT_THAT(bounds, testing::FieldsAre(95, 190, 120, 240));
}

class Footprints : public DeviceTest {
 protected:
  // For one block of the GPU, and for a team and two chunks.
  static constexpr std::array kPairs = {150, 600};

  void ExpectPlainAnswer(const Detections& offered, const Parameters& parameters) const {
    std::vector<float> boxes;
    std::vector<float> scores;
    for (const Detection& detection : offered) {
      boxes.insert(boxes.end(), detection.box.begin(), detection.box.end());
      scores.push_back(detection.score);
    }
    const int64_t count = std::ssize(offered);
    const Request request{
        "nms", {{"boxes", Floats({count, 4}, boxes)}, {"scores", Floats({count}, scores)}}, parameters};
    const Detections expected = PlainNms(offered, parameters);
    OnEachInstructionSet([&] { EXPECT_TRUE(ByImage(Run(request)).front() == expected); });
  }

  std::mt19937 random_{3};
};
AFTERMATH_ON_EACH_DEVICE(Footprints);

TEST_P(Footprints, LargeSampleOfUprightPairsAtTheThreshold) {
  for (const int pairs : kPairs) {
    for (const float unit : {1e-21F, 1e-16F, 1e-3F, 1.0F, 1e12F}) {
      for (const double threshold : {0.0, 0.0005, 0.3, 0.5, 0.9}) {
        const float origin = random_() % 2 == 0 ? 0 : -1e5F * unit;
        SCOPED_TRACE(testing::Message() << unit << " " << threshold);
        const Detections offered = PairsAtTheThreshold(pairs, static_cast<float>(threshold), unit, origin, random_);
        ExpectPlainAnswer(offered,
                          {{"iou_threshold", threshold}, {"pixel_inclusive", unit == 1 && random_() % 2 == 0}});
      }
    }
  }
}

// Each place is then a single cell, so footprints rule out few pairs.
TEST_P(Footprints, UprightPairsInTwoDistantPlaces) {
  for (const float threshold : {0.0005F, 0.05F}) {
    Detections offered = PairsAtTheThreshold(400, threshold, 1, 0, random_);
    for (Detection far : PairsAtTheThreshold(400, threshold, 1, 3e5F, random_)) {
      far.index = std::ssize(offered);
      offered.push_back(far);
    }
    ExpectPlainAnswer(offered, {{"iou_threshold", threshold}});
  }
}

// The first `most` that are kept of boxes that are in order, found by testing every pair.
std::vector<int64_t> KeptByAllPairs(const std::vector<Oriented>& boxes, const Metric& metric, int64_t most) {
  std::vector<OrientedBox> blockers;
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < std::ssize(boxes) && std::ssize(kept) < most; ++i) {
    const OrientedBox box = Loaded(boxes[i]);
    const bool keep = std::ranges::none_of(
        blockers, [&](const OrientedBox& blocker) { return Overlap(blocker, box, metric) > metric.lowest_threshold; });
    if (keep) kept.push_back(i);
    if (keep || metric.gaussian) blockers.push_back(box);
  }
  return kept;
}

Request InOrder(const std::vector<Oriented>& boxes, Parameters parameters) {
  std::vector<float> values;
  for (const Oriented& box : boxes) values.insert(values.end(), box.begin(), box.end());
  parameters["box_format"] = "CXCYWHR";
  return Boxes(values, parameters, 5);
}

TEST_P(Footprints, OrientedPairsAtTheThresholdAreAllFound) {
  for (const int pairs : kPairs) {
    for (const bool gaussian : {false, true}) {
      for (const float threshold : {0.0F, 0.01F, 0.6F}) {
        const Metric metric = MetricOf(threshold, gaussian);
        std::vector<Oriented> boxes;
        for (int i = 0; i < pairs; ++i) std::ranges::copy(OrientedPair(metric, 1, random_), std::back_inserter(boxes));
        std::ranges::shuffle(boxes, random_);
        // With a cap, the CPU takes them in several chunks.
        for (const int64_t most : {2 * pairs, pairs * 3 / 4}) {
          const Request request = InOrder(
              boxes,
              {{"iou_threshold", threshold}, {"overlap", gaussian ? "PROB_IOU" : "IOU"}, {"max_detections", most}});
          const Tensors outputs = Run(request);
          EXPECT_EQ(outputs.at("indices").integers(), KeptByAllPairs(boxes, metric, most));
          EXPECT_LT(outputs.at("scores").shape[0], pairs * 3 / 2);
          OnEachInstructionSet([&] { EXPECT_EQ(RunOn(Device::kCpu, request), outputs); });
        }
      }
    }
  }
}

}  // namespace
}  // namespace aftermath::test
