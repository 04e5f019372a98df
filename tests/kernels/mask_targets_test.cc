#include <algorithm>
#include <limits>

#include "tests/kernels/roi_reference.h"
#include "tests/kernels/variants.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// One image with a mask of ones and a mask of twos, two classes, and targets of one pixel.
Request Simple(const std::vector<float>& matches, const std::vector<float>& classes) {
  const int64_t count = std::ssize(matches);
  std::vector<float> rois;
  for (int64_t i = 0; i < count; ++i) rois.insert(rois.end(), {0, 0, 1, 1});
  return {"mask_targets",
          {{"rois", Floats({1, count, 4}, rois)},
           {"masks", Floats({1, 2, 2, 2}, {1, 1, 1, 1, 2, 2, 2, 2})},
           {"matches", Floats({1, count}, matches)},
           {"classes", Floats({1, count}, classes)}},
          {{"num_classes", int64_t{2}}, {"mask_height", int64_t{1}}, {"mask_width", int64_t{1}}}};
}

class MaskTargets : public DeviceTest {
 protected:
  void ExpectPlainAnswer(RoiInputs& random, const Shape& shape, int rois, int num_classes, const Bins& bins) const {
    const auto size = [&](int axis) { return static_cast<int>(shape[axis]); };
    const DType dtype = random.OneOf({DType::kFp32, DType::kFp16, DType::kBf16, DType::kUint8, DType::kBool});
    std::vector<int64_t> bits(shape.elements());
    for (int64_t& bit : bits) bit = random.Int(0, 1);
    const Tensor masks = IsFloat(dtype) ? random.Noise(shape, dtype) : Integers(shape, bits, dtype);
    const std::vector<float> values = IsFloat(dtype) ? masks.floats() : std::vector<float>(bits.begin(), bits.end());
    const bool compact = random.Int(0, 1) == 1;
    const int copies = compact ? 1 : num_classes;

    std::vector<float> boxes;
    std::vector<int64_t> matches;
    std::vector<int64_t> classes;
    std::vector<float> targets;
    std::vector<float> weights;
    for (int i = 0; i < size(0) * rois; ++i) {
      const Corners box = random.Box(static_cast<float>(size(2)), static_cast<float>(size(3)));
      boxes.insert(boxes.end(), box.begin(), box.end());
      const int64_t match = matches.emplace_back(random.Int(-1, size(1) - 1));
      const int64_t label = classes.emplace_back(random.Int(-1, num_classes - 1));
      std::vector<float> target(match < 0 ? bins.height * bins.width : 0);
      if (match >= 0) {
        PlainRoiAlign({&values[(i / rois * size(1) + match) * size(2) * size(3)], size(2), size(3)}, box, bins, target);
      }
      for (int copy = 0; copy < copies; ++copy) {
        targets.insert(targets.end(), target.begin(), target.end());
        weights.insert(weights.end(), compact ? 1 : target.size(),
                       match >= 0 && (compact ? label >= 0 : label == copy));
      }
    }
    const Tensors outputs = Run({"mask_targets",
                                 {{"rois", Floats({size(0), rois, 4}, boxes)},
                                  {"masks", masks},
                                  {"matches", Integers({size(0), rois}, matches)},
                                  {"classes", Integers({size(0), rois}, classes, DType::kInt64)}},
                                 {{"num_classes", int64_t{num_classes}},
                                  {"mask_height", int64_t{bins.height}},
                                  {"mask_width", int64_t{bins.width}},
                                  {"sampling_ratio", int64_t{bins.ratio}},
                                  {"aligned", bins.aligned},
                                  {"compact", compact}}});
    const Shape per_class = {size(0), rois, num_classes, bins.height, bins.width};
    EXPECT_EQ(outputs.at("targets").shape, compact ? Shape({size(0), rois, bins.height, bins.width}) : per_class);
    EXPECT_EQ(outputs.at("weights").shape, compact ? Shape({size(0), rois}) : per_class);
    EXPECT_TRUE(IsNear(outputs.at("targets"), targets));
    EXPECT_TRUE(IsNear(outputs.at("weights"), weights, 0));
  }
};
AFTERMATH_ON_EACH_DEVICE(MaskTargets);

TEST_P(MaskTargets, MatchesThePlainImplementation) {
  for (unsigned seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(seed);
    RoiInputs random(seed);
    const Shape shape = {random.Int(1, 2), random.Int(0, 3), random.OneOf({1, 9, 30}), random.OneOf({1, 16, 45, 300})};
    const Bins bins{random.OneOf({1, 3, 28}), random.OneOf({1, 4, 28, 40}), 1, random.OneOf({0, 1, 2, 2, 2, 3}),
                    seed % 2 == 0};
    const int rois = random.OneOf({0, 1, 5, 5});
    ExpectPlainAnswer(random, shape, rois, random.OneOf({1, 3}), bins);
  }
}

TEST_P(MaskTargets, EveryVariantGivesThePlainAnswer) {
  RoiInputs random(4);
  AtEachExtreme("mask.", [&] { ExpectPlainAnswer(random, {2, 2, 30, 45}, 5, 3, {7, 9, 1, 2}); });
}

TEST_P(MaskTargets, ManyClasses) {
  RoiInputs random(1);
  for (int i = 0; i < 4; ++i) ExpectPlainAnswer(random, {1, 2, 8, 8}, 6, 1203, {2, 3, 1, 2});
}

TEST_P(MaskTargets, RoisOfManyPixelsToABin) {
  RoiInputs random(2);
  for (const int width : {2, 9}) ExpectPlainAnswer(random, {1, 2, 120, 300}, 12, 2, {5, width, 1, 0});
}

TEST_P(MaskTargets, WideTargets) {
  RoiInputs random(3);
  for (const int width : {65, 256, 257}) ExpectPlainAnswer(random, {1, 2, 30, 300}, 3, 2, {6, width, 1, 2});
}

TEST_P(MaskTargets, SamplesOffTheMaskDoNotReadItsEdge) {
  Request request = Simple({0, 0}, {0, 0});
  request.inputs["masks"] = Floats({1, 1, 3, 3}, {4, 4, kNan, 4, 4, kNan, kNan, kNan, kNan});
  request.inputs["rois"] = Floats({1, 2, 4}, {-2, -2, 6, 6, 5, 0, 6, 1});
  EXPECT_THAT(Run(request).at("targets").floats(), ElementsAre(1, 1, 0, 0));
}

TEST_P(MaskTargets, MatchesAndClassesMayBeOfAnyType) {
  for (const DType dtype : {DType::kFp16, DType::kBf16, DType::kUint8, DType::kUint16, DType::kInt32, DType::kInt64}) {
    Request request = Simple({0, 0}, {0, 0});
    request.inputs["matches"] = IsFloat(dtype) ? Floats({1, 2}, {1, 0}, dtype) : Integers({1, 2}, {1, 0}, dtype);
    request.inputs["classes"] = request.inputs["matches"];
    const Tensors outputs = Run(request);
    EXPECT_THAT(outputs.at("targets").floats(), ElementsAre(2, 2, 1, 1)) << Name(dtype);
    EXPECT_THAT(outputs.at("weights").floats(), ElementsAre(0, 1, 1, 0)) << Name(dtype);
  }
}

TEST_P(MaskTargets, ANegativeMatchGivesZerosAndANegativeClassNoWeight) {
  Request request = Simple({-1, 1, 0, -1e9}, {1, -1, 1, 0});
  Tensors outputs = Run(request);
  EXPECT_THAT(outputs.at("targets").floats(), ElementsAre(0, 0, 2, 2, 1, 1, 0, 0));
  EXPECT_THAT(outputs.at("weights").floats(), ElementsAre(0, 0, 0, 0, 0, 1, 0, 0));
  request.parameters["compact"] = true;
  outputs = Run(request);
  EXPECT_THAT(outputs.at("targets").floats(), ElementsAre(0, 2, 1, 0));
  EXPECT_THAT(outputs.at("weights").floats(), ElementsAre(0, 0, 1, 0));
}

TEST_P(MaskTargets, AMaskOfNoPixelsAndAnEnormousRoiGiveZeros) {
  for (const int64_t ratio : {0, 2}) {
    Request request = Simple({0}, {0});
    request.parameters["sampling_ratio"] = ratio;
    request.inputs["rois"] = Floats({1, 1, 4}, {-3e38, -3e38, 3e38, 3e38});
    EXPECT_TRUE(IsNear(Run(request).at("targets"), {0, 0}));
    request.inputs["rois"] = Floats({1, 1, 4}, {-1, -1, 0, 0});
    request.inputs["masks"] = Floats({1, 2, 0, 3}, {});
    EXPECT_TRUE(IsNear(Run(request).at("targets"), {0, 0}));
  }
}

TEST_P(MaskTargets, RefusesWrongMatchesAndClasses) {
  EXPECT_EQ(Refusal(Simple({0, 2, 5}, {2, 0, 0})),
            "matches[0,1]: got 2; expected a whole number below 2, the number of masks in an image");
  EXPECT_EQ(Refusal(Simple({0, -1, 0}, {0, 2, 3})),
            "classes[0,1]: got 2; expected a whole number below num_classes, 2");
  for (const float wrong : {0.5F, -0.5F, 5e9F, kNan, kInfinity, -kInfinity}) {
    EXPECT_THAT(Refusal(Simple({wrong}, {0})), StartsWith("matches[0,0]: "));
    EXPECT_THAT(Refusal(Simple({0}, {wrong})), StartsWith("classes[0,0]: "));
  }
  Request request = Simple({0}, {0});
  request.inputs["matches"] = Integers({1, 1}, {int64_t{1} << 32}, DType::kInt64);
  EXPECT_THAT(Refusal(request), StartsWith("matches[0,0]: got 4294967296"));
  request.inputs["rois"] = Floats({1, 1, 4}, {0, kNan, 1, kNan});
  EXPECT_EQ(Refusal(request), "rois[0,0,1]: got NaN; expected a finite coordinate");
}

TEST_P(MaskTargets, RefusesShapesThatDisagree) {
  for (const char* name : {"rois", "masks", "matches", "classes"}) {
    Request request = Simple({0}, {0});
    request.inputs[name] = Floats({2, 1}, {0, 0});
    EXPECT_THAT(Refusal(request), StartsWith(std::string(name) + ": got shape [2,1]"));
  }
}

TEST_P(MaskTargets, HoldsTheLimits) {
  Request request = Simple({1, -1, -1}, {0, 0, 0});
  request.parameters["sampling_ratio"] = int64_t{0};
  // The matched RoI has one pixel and one bin on each axis. The CPU reads them one by one, after it has made a table.
  limits_.samples = GetParam() == Device::kCpu ? 2 * 2 * 8 + (2 + 2) * 32 : 2 * 2;
  EXPECT_THAT(Run(request).at("targets").floats(), ElementsAre(2, 2, 0, 0, 0, 0));
  --limits_.samples;
  EXPECT_THAT(Refusal(request, ErrorCode::kResourceExhausted), HasSubstr("--max-samples"));
  request.parameters["num_classes"] = int64_t{2'000'000'000};
  EXPECT_THAT(Refusal(request, ErrorCode::kResourceExhausted), HasSubstr("--max-request-bytes"));
}

}  // namespace
}  // namespace aftermath::test
