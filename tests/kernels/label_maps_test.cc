#include <cmath>
#include <random>

#include "kernels/segmentation/label_maps/softmax.h"
#include "tests/kernels/label_maps_reference.h"
#include "tests/kernels/variants.h"
#include "tests/support/device_test.h"
#include "tests/support/instruction_sets.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  int64_t Between(int64_t lowest, int64_t highest) { return std::uniform_int_distribution(lowest, highest)(random_); }
  float Real(float lowest, float highest) { return std::uniform_real_distribution(lowest, highest)(random_); }
  template <class T>
  T OneOf(std::initializer_list<T> values) {
    return values.begin()[Between(0, std::ssize(values) - 1)];
  }

  // Blobs as a model makes them, noise, ties, values a rounding apart, or extremes.
  Tensor Maps(int64_t channels) {
    const Shape shape{Between(1, 3), channels, Between(1, 20), OneOf<int64_t>({1, 2, 7, 16, 33, 45})};
    const int64_t kind = Between(0, 6);
    const float level = OneOf({0.0F, 1e-42F, 0.3F, -79.9F, 1e30F});
    std::vector<float> values;
    for (int64_t plane = 0; plane < shape[0] * channels; ++plane) {
      const float centre_x = Real(0, static_cast<float>(shape[3]));
      const float centre_y = Real(0, static_cast<float>(shape[2]));
      const float radius = Real(-2, 9);
      for (int64_t y = 0; y < shape[2]; ++y) {
        for (int64_t x = 0; x < shape[3]; ++x) {
          const float depth = radius - std::hypot(static_cast<float>(x) - centre_x, static_cast<float>(y) - centre_y);
          values.push_back(kind < 3 ? Clamp(3 * depth, -14, 9) + Real(-0.5F, 0.5F) : OddCell(kind, level));
        }
      }
    }
    return Floats(shape, values, OneOf({DType::kFp32, DType::kFp32, DType::kFp16, DType::kBf16}));
  }

  Tensor ClassLogits(const Shape& masks, int64_t classes) {
    std::vector<float> values;
    const float boost = OneOf({3.0F, 9.0F, 40.0F});
    for (int64_t query = 0; query < masks[0] * masks[1]; ++query) {
      const int64_t best = Between(0, 4) == 0 ? classes : Between(0, classes - 1);
      for (int64_t i = 0; i <= classes; ++i) values.push_back(Real(-1, 1) + (i == best ? boost : 0));
    }
    return Floats({masks[0], masks[1], classes + 1}, values, OneOf({DType::kFp32, DType::kFp16}));
  }

  // Images of different sizes, larger and smaller than the maps, and at times in rectangles that leave the input.
  void Place(Request& request, int64_t images) {
    std::vector<int64_t> sizes;
    std::vector<float> rects;
    const auto most = OneOf<int64_t>({6, 40, 150});
    for (int64_t image = 0; image < images; ++image) {
      sizes.insert(sizes.end(), {Between(1, most / 2), Between(1, most)});
      const float x = Real(-30, 40);
      const float y = Real(-30, 40);
      rects.insert(rects.end(), {x, y, x + Real(5, 90), y + Real(5, 90)});
    }
    request.inputs["image_sizes"] = Integers({images, 2}, sizes, OneOf({DType::kInt32, DType::kInt64}));
    if (Between(0, 2) > 0) return;
    request.inputs["image_rects"] = Floats({images, 4}, rects);
    request.parameters["input_height"] = request.parameters["input_width"] = int64_t{64};
  }

 private:
  float OddCell(int64_t kind, float level) {
    if (kind == 3) return Real(-3, 3);
    if (kind == 4) return static_cast<float>(Between(-1, 1));
    if (kind == 5) return OneOf({level, std::nextafter(level, INFINITY), std::nextafter(level, -INFINITY)});
    return OneOf({-INFINITY, -INFINITY, -3e38F, -200.0F, -90.0F, -1e-45F, 2.0F, INFINITY});
  }

  std::mt19937 random_;
};

Request RandomSemantic(unsigned seed) {
  Generator random(seed);
  const Tensor logits = random.Maps(random.OneOf<int64_t>({2, 3, 8, 19, 33, 70, 255, 300}));
  Request request{"semantic_map", {{"logits", logits}}, {{"with_areas", true}}};
  random.Place(request, logits.shape[0]);
  return request;
}

Request RandomPanoptic(unsigned seed) {
  Generator random(seed);
  const Tensor masks = random.Maps(random.OneOf<int64_t>({1, 2, 5, 12, 40, 100, 400}));
  Request request{
      "panoptic_queries",
      {{"mask_logits", masks}, {"class_logits", random.ClassLogits(masks.shape, random.OneOf<int64_t>({1, 6, 40}))}},
      {{"thing_ids", std::vector<int64_t>{}},
       {"void_label", int64_t{-1}},
       {"with_segments", true},
       {"fill", random.OneOf({false, true})},
       {"score_threshold", random.OneOf({0.0, 0.5, 0.75})},
       {"overlap_threshold", random.OneOf({0.0, 0.0, 0.25, 0.8})}}};
  for (int64_t id = 0; id < 40; id += 2) std::get<std::vector<int64_t>>(request.parameters["thing_ids"]).push_back(id);
  random.Place(request, masks.shape[0]);
  return request;
}

// With the parts of the operator that the reference leaves to the tests in Python.
Request RandomDerived(unsigned seed) {
  Generator random(seed);
  const bool has_queries = seed % 3 > 0;
  const Tensor logits =
      random.Maps(has_queries ? random.OneOf<int64_t>({1, 7, 36, 80}) : random.OneOf<int64_t>({1, 1, 21}));
  Request request{"semantic_map", {{"logits", logits}}, {{"with_areas", true}}};
  const int64_t classes = has_queries ? random.OneOf<int64_t>({1, 2, 19, 150, 260}) : logits.shape[1];
  if (has_queries) request.inputs["class_logits"] = random.ClassLogits(logits.shape, classes);
  if (classes == 1) request.parameters["threshold"] = 0.3;
  request.parameters["with_confidence"] = (classes > 1 || !has_queries) && random.Between(0, 1) == 0;
  random.Place(request, logits.shape[0]);
  return request;
}

Request AtTheMapsSize(Request request) {
  const Shape& shape = request.inputs.at("logits").shape;
  std::vector<int64_t> sizes;
  for (int64_t image = 0; image < shape[0]; ++image) sizes.insert(sizes.end(), {shape[2], shape[3]});
  request.inputs["image_sizes"] = Integers({shape[0], 2}, sizes);
  request.inputs.erase("image_rects");
  for (const char* name : {"input_height", "input_width"}) request.parameters.erase(name);
  return request;
}

Request ChannelsLast(Request request) {
  Tensor& maps = request.inputs.at(request.op == "semantic_map" ? "logits" : "mask_logits");
  const std::vector<float> planar = maps.floats();
  const int64_t channels = maps.shape[1];
  const int64_t cells = maps.shape[2] * maps.shape[3];
  std::vector<float> moved(planar.size());
  for (int64_t i = 0; i < std::ssize(planar); ++i) {
    moved[(i / cells / channels * cells + i % cells) * channels + i / cells % channels] = planar[i];
  }
  maps = Floats({maps.shape[0], maps.shape[2], maps.shape[3], channels}, moved, maps.dtype);
  request.parameters["channels_last"] = true;
  return request;
}

std::vector<Query> QueriesOf(const Request& request) {
  const Tensor& logits = request.inputs.at("class_logits");
  const label_maps::ClassLogits view{{logits.bytes.data(), logits.dtype}, 0, static_cast<int>(logits.shape[2] - 1)};
  std::vector<Query> queries;
  for (int64_t query = 0; query < logits.shape[0] * logits.shape[1]; ++query) {
    Report report;
    const label_maps::Softmax softmax(view, query, report);
    const float score = softmax.BestProbability();
    const bool stays = softmax.best_class() < view.classes && score > ParameterOr(request, "score_threshold", 0.8);
    queries.push_back({softmax.best_class(), stays ? score : 0});
  }
  return queries;
}

class LabelMaps : public DeviceTest {};
AFTERMATH_ON_EACH_DEVICE(LabelMaps);

TEST_P(LabelMaps, ClassesAreThoseOfSamplingEveryPixel) {
  for (unsigned seed = 0; seed < 160; ++seed) {
    SCOPED_TRACE(seed);
    const Request request = seed < 120 ? RandomSemantic(seed) : AtTheMapsSize(RandomSemantic(seed));
    const Tensors got = Run(seed % 2 == 0 ? request : ChannelsLast(request));
    const Shape& shape = got.at("labels").shape;
    const std::vector<int64_t> expected = ExpectedClasses(request, shape);
    ASSERT_EQ(got.at("labels").integers(), expected);
    const int64_t classes = request.inputs.at("logits").shape[1];
    std::vector<int64_t> areas(shape[0] * classes);
    for (int64_t i = 0; i < shape.elements(); ++i) {
      if (expected[i] >= 0 && expected[i] < classes) ++areas[i / (shape[1] * shape[2]) * classes + expected[i]];
    }
    ASSERT_EQ(got.at("areas").integers(), areas);
    ASSERT_EQ(got.at("map_sizes").integers(), request.inputs.at("image_sizes").integers());
  }
}

TEST_P(LabelMaps, SegmentsAreThoseOfSamplingEveryPixel) {
  size_t segments = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    const Request request = RandomPanoptic(seed);
    const Tensors got = Run(seed % 2 == 0 ? request : ChannelsLast(request));
    const ExpectedPanoptic expected = ExpectedFromQueries(request, QueriesOf(request), got.at("panoptic").shape);
    ASSERT_EQ(got.at("panoptic").integers(), expected.labels);
    ASSERT_EQ(got.at("segments").integers(), expected.segments);
    segments += got.at("segment_scores").floats().size();
  }
  EXPECT_GT(segments, 400);
}

TEST_P(LabelMaps, BitsAreTheCpusInEitherOrderOfTheAxes) {
  for (unsigned seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(seed);
    const Request request = seed < 60 ? RandomDerived(seed) : RandomPanoptic(seed);
    const Tensors expected = RunOn(Device::kCpu, request);
    ASSERT_EQ(Run(request), expected);
    ASSERT_EQ(Run(ChannelsLast(request)), expected);
  }
}

TEST_P(LabelMaps, NoVariantChangesAnAnswer) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    for (const Request& request : {RandomSemantic(seed), RandomPanoptic(seed)}) {
      const Tensors expected = RunOn(Device::kCpu, request);
      AtEachExtreme("label_maps.", [&] { EXPECT_EQ(Run(request), expected) << request.op << " " << seed; });
    }
  }
}

TEST(LabelMapsOnCpu, EveryInstructionSetGivesTheSameBits) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    for (const Request& request : {RandomSemantic(seed), RandomPanoptic(seed), RandomDerived(seed)}) {
      const Tensors expected = RunOn(Device::kCpu, request);
      OnEachInstructionSet([&] { EXPECT_EQ(RunOn(Device::kCpu, request), expected) << request.op << " " << seed; });
    }
  }
}

TEST(FloatExp, IsRightToThreePartsInTenMillion) {
  for (int step = -80000; step <= 80000; ++step) {
    const float x = static_cast<float>(step) / 1000;
    ASSERT_NEAR(FloatExp(x) / std::exp(double{x}), 1, 3e-7) << x;
  }
  EXPECT_EQ(FloatExp(0), 1);
}

Request Semantic(const Shape& shape, const std::vector<float>& logits, const std::vector<int64_t>& sizes,
                 Parameters more = {}) {
  return {"semantic_map",
          {{"logits", Floats(shape, logits)}, {"image_sizes", Integers({shape[0], 2}, sizes)}},
          std::move(more)};
}

// One row of cells at its own size. Every query is sure of class 0, a thing.
Request Panoptic(int64_t queries, const std::vector<float>& masks, Parameters more = {}) {
  const int64_t width = std::ssize(masks) / queries;
  std::vector<float> classes(2 * queries);
  for (int64_t query = 0; query < queries; ++query) classes[2 * query] = 30;
  more.insert({{"thing_ids", std::vector<int64_t>{0}}, {"with_segments", true}});
  return {"panoptic_queries",
          {{"class_logits", Floats({1, queries, 2}, classes)},
           {"mask_logits", Floats({1, queries, 1, width}, masks)},
           {"image_sizes", Integers({1, 2}, {1, width})}},
          std::move(more)};
}

TEST_P(LabelMaps, AClassThatWinsAtNoCellCanWinBetweenThem) {
  EXPECT_THAT(Run(Semantic({1, 3, 1, 2}, {4, -4, -4, 4, 3, 3}, {1, 4})).at("labels").integers(),
              ElementsAre(0, 2, 2, 1));
}

TEST_P(LabelMaps, OneClassIsAboveItsThresholdAndSmallerImagesArePaddedWithVoid) {
  const Tensors got =
      Run(Semantic({2, 1, 1, 2}, {0.3F, 0.3F, 0, 1}, {1, 3, 1, 2}, {{"threshold", 0.3}, {"with_areas", true}}));
  EXPECT_THAT(got.at("labels").integers(), ElementsAre(0, 0, 0, 0, 1, 255));
  EXPECT_THAT(got.at("areas").integers(), ElementsAre(3, 0, 1, 1));
}

TEST_P(LabelMaps, AQueryThatWinsExactlyTheOverlapRemains) {
  const std::vector<float> masks = {2, 2, 2, 2, 2, -1, -9, -9, -9, -9, 5, -9};
  EXPECT_THAT(Run(Panoptic(2, masks)).at("panoptic").integers(), ElementsAre(1, 1, 1, 1, 2, 255000));
  EXPECT_THAT(Run(Panoptic(2, masks, {{"fill", true}})).at("panoptic").integers(), ElementsAre(1, 1, 1, 1, 2, 1));
  // With the pixel that it wins but does not own, the first query has five of five; without, four.
  const std::vector<float> tight = {2, 2, 2, 2, 2, -9, -9, -9, -9, 5};
  EXPECT_THAT(Run(Panoptic(2, tight)).at("panoptic").integers(), ElementsAre(1, 1, 1, 1, 2));
  EXPECT_THAT(Run(Panoptic(2, tight, {{"overlap_threshold", 0.81}})).at("panoptic").integers(),
              ElementsAre(255000, 255000, 255000, 255000, 1));
}

TEST_P(LabelMaps, NoImagesOrNoQueriesAreValid) {
  EXPECT_EQ(Run(Semantic({0, 3, 4, 4}, {}, {})).at("labels").shape, (Shape{0, 0, 0}));
  Request request = Panoptic(1, {1, 1});
  request.inputs["class_logits"] = Floats({1, 0, 2}, {});
  request.inputs["mask_logits"] = Floats({1, 0, 1, 2}, {});
  const Tensors got = Run(request);
  EXPECT_THAT(got.at("panoptic").integers(), ElementsAre(255000, 255000));
  EXPECT_THAT(got.at("segment_counts").integers(), ElementsAre(0));
}

TEST_P(LabelMaps, NamesTheFirstNan) {
  std::vector<float> logits(size_t{12} * 3 * 20);
  logits[500] = logits[61] = logits[119] = NAN;
  const Request request = Semantic({1, 12, 3, 20}, logits, {2, 2});
  EXPECT_THAT(Refusal(request), HasSubstr("logits[0,1,0,1]: got NaN"));
  EXPECT_THAT(Refusal(ChannelsLast(request)), HasSubstr("logits[0,0,1,1]: got NaN"));
  EXPECT_THAT(Refusal(Semantic({1, 1, 1, 2}, {0, NAN}, {2, 2})), HasSubstr("logits[0,0,0,1]: got NaN"));
  Request votes = request;
  votes.inputs["class_logits"] = Floats({1, 12, 3}, std::vector<float>(36));
  EXPECT_THAT(Refusal(votes), HasSubstr("logits[0,1,0,1]: got NaN"));

  Request queries = Panoptic(2, {NAN, 1, 1, NAN});
  queries.inputs["class_logits"] = Floats({1, 2, 2}, {0, 9, 9, 0});
  EXPECT_THAT(Refusal(queries), HasSubstr("mask_logits[0,1,0,1]: got NaN"));
  queries.inputs["class_logits"] = Floats({1, 2, 2}, {0, NAN, 9, 0});
  EXPECT_THAT(Refusal(queries), HasSubstr("class_logits[0,0,1]: got NaN"));
}

TEST_P(LabelMaps, RefusesWrongRequests) {
  const auto two_classes = [](const std::vector<int64_t>& size, Parameters more = {}) {
    return Semantic({1, 2, 1, 1}, {0, 1}, size, std::move(more));
  };
  EXPECT_THAT(Refusal(two_classes({4, 0})), HasSubstr("image_sizes[0,1]: got 0; expected 1 to"));
  EXPECT_THAT(Refusal(two_classes({1 << 30, 4})), HasSubstr("image_sizes[0,0]: got 1073741824; expected 1 to"));
  EXPECT_THAT(Refusal(two_classes({4, 9}, {{"max_width", int64_t{8}}})),
              HasSubstr("got 9; expected at most max_width"));
  EXPECT_THAT(Refusal(two_classes({4, 4}, {{"threshold", 0.5}})), HasSubstr("threshold: got one with 2 classes"));
  EXPECT_THAT(Refusal(two_classes({4, 4}, {{"num_classes", 3}})), HasSubstr("num_classes: got 3; expected 2"));
  EXPECT_THAT(Refusal(two_classes({4, 4}, {{"resize", "LETTERBOX"}})), HasSubstr("input_height: this parameter is"));
  EXPECT_THAT(Refusal(Semantic({1, 2, 0, 1}, {}, {4, 4})), HasSubstr("logits: got shape [1,2,0,1]"));
  EXPECT_THAT(Refusal(Panoptic(2, {1, -1, -1, 1}, {{"label_divisor", int64_t{2}}})),
              HasSubstr("label_divisor: got 2; expected more than the number of instances of class 0 in image 0"));
  EXPECT_THAT(Refusal(Panoptic(1, {1}, {{"score_threshold", 80.0}})), HasSubstr("score_threshold: got 80"));
  EXPECT_THAT(Refusal(Panoptic(1, {1}, {{"void_label", int64_t{1} << 30}})), HasSubstr("void_label: got"));

  EXPECT_THAT(Refusal(two_classes({1 << 24, 1 << 24}), ErrorCode::kResourceExhausted),
              HasSubstr("pixels for an image"));
  EXPECT_THAT(Refusal(two_classes({1 << 15, 1 << 15}), ErrorCode::kResourceExhausted),
              HasSubstr("--max-request-bytes"));
  limits_.samples = 31;
  EXPECT_THAT(Refusal(two_classes({4, 4}), ErrorCode::kResourceExhausted), HasSubstr("--max-samples"));
}

}  // namespace
}  // namespace aftermath::test
