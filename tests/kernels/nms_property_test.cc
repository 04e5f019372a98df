// `nms` on seeded random requests, in every form and with every parameter, against the plain implementation.
#include <functional>
#include <random>

#include "kernels/core/element.h"
#include "tests/kernels/nms_request.h"
#include "tests/kernels/plain_nms.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

enum class Form : uint8_t { kClassesFirst, kClassesLast, kOneScore, kLabelled };

struct Scene {
  int images = 1;
  int boxes = 1;
  int classes = 1;
  Form form = Form::kClassesFirst;
  bool ragged = false;
  bool box_per_class = false;
  int64_t label_step = 1;
  int score_levels = 1 << 20;
  int extent = 200;  // Of the picture; boxes are up to 40 across.
  std::string box_format = "XYXY";
  DType dtype = DType::kFp32;
};

class Case {
 public:
  Case(const Scene& scene, const Parameters& parameters, std::mt19937& random) : scene_(scene), random_(random) {
    const bool per_class = scene.form == Form::kClassesFirst || scene.form == Form::kClassesLast;
    columns_ = per_class ? scene.classes : 1;
    for (int image = 0; image < scene.images; ++image) {
      counts_.push_back(scene.ragged ? Below(scene.boxes + 1) : scene.boxes);
      Detections offered;
      for (int index = 0; index < counts_.back(); ++index) AddBox(index, offered);
      expected.push_back(PlainNms(offered, parameters));
    }
    request = {"nms", Inputs(), parameters};
    request.parameters["box_format"] = scene.box_format;
    request.parameters["classes_last"] = scene.form == Form::kClassesLast;
  }

  Request request;
  std::vector<Detections> expected;

 private:
  int Below(int limit) { return static_cast<int>(random_() % limit); }

  [[nodiscard]] float Stored(float value) const {
    return VisitFloatType(scene_.dtype, [&]<class T>(T) { return Widen(Narrow<T>(value)); });
  }

  std::array<float, 4> RandomBox() {
    const auto tenths = [&](int limit) { return static_cast<float>(Below(limit * 10)) / 10; };
    const float x = Stored(tenths(scene_.extent) - 20);
    const float y = Stored(tenths(scene_.extent) - 20);
    const bool corners = scene_.box_format == "XYXY";
    const float third = Stored(tenths(44) - 4 + (corners ? x : 0));
    const float fourth = Stored(tenths(44) - 4 + (corners ? y : 0));
    boxes_.insert(boxes_.end(), {x, y, third, fourth});
    if (corners) return {x, y, third, fourth};
    if (scene_.box_format == "XYWH") return {x, y, x + third, y + fourth};
    return {x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2};
  }

  void AddBox(int index, Detections& offered) {
    std::array<float, 4> box{};
    for (int column = 0; column < columns_; ++column) {
      if (column == 0 || scene_.box_per_class) box = RandomBox();
      scores_.push_back(Stored(static_cast<float>(Below(scene_.score_levels)) / scene_.score_levels * 1.25F - 0.25F));
      labels_.push_back(scene_.form == Form::kLabelled ? Below(scene_.classes) * scene_.label_step : column);
      offered.push_back({box, scores_.back(), labels_.back(), index});
    }
  }

  [[nodiscard]] Tensors Inputs() const {
    const int64_t rows = std::ssize(scores_) / columns_;
    const int64_t length = scene_.ragged ? rows : scene_.boxes;
    const auto shape = [&](std::vector<int64_t> sizes) {
      if (!scene_.ragged) sizes.insert(sizes.begin(), scene_.images);
      return Shape(sizes);
    };
    Tensors inputs;
    inputs["boxes"] =
        Floats(scene_.box_per_class ? shape({length, columns_, 4}) : shape({length, 4}), boxes_, scene_.dtype);
    if (scene_.form == Form::kClassesFirst) {
      std::vector<float> swapped(scores_.size());
      for (int64_t i = 0; i < std::ssize(scores_); ++i) {
        const int64_t row = i / columns_;
        swapped[(row / length * columns_ + i % columns_) * length + row % length] = scores_[i];
      }
      inputs["scores"] = Floats(shape({columns_, length}), swapped, scene_.dtype);
    } else {
      inputs["scores"] = Floats(scene_.form == Form::kClassesLast ? shape({length, columns_}) : shape({length}),
                                scores_, scene_.dtype);
    }
    if (scene_.form == Form::kLabelled) inputs["labels"] = Integers(shape({length}), labels_, DType::kInt64);
    if (scene_.ragged) inputs["box_counts"] = Integers({scene_.images}, counts_);
    return inputs;
  }

  Scene scene_;
  std::mt19937& random_;
  int columns_;
  std::vector<float> boxes_;
  std::vector<float> scores_;
  std::vector<int64_t> labels_;
  std::vector<int64_t> counts_;
};

class NmsProperty : public DeviceTest {
 protected:
  template <class T>
  T OneOf(std::initializer_list<T> values) {
    return *(values.begin() + random_() % values.size());
  }

  bool OneIn(int times) { return random_() % times == 0; }

  Scene RandomScene(int most_candidates) {
    Scene scene;
    scene.images = OneOf({1, 1, 2, 5});
    scene.form = OneOf({Form::kClassesFirst, Form::kClassesLast, Form::kOneScore, Form::kLabelled});
    scene.classes = scene.form == Form::kOneScore ? 1 : OneOf({1, 2, 7, 40});
    const bool per_class = scene.form == Form::kClassesFirst || scene.form == Form::kClassesLast;
    scene.boxes = 1 + static_cast<int>(random_() % most_candidates) / (per_class ? scene.classes : 1);
    scene.ragged = OneIn(3);
    scene.box_per_class = per_class && OneIn(3);
    scene.label_step = scene.form == Form::kLabelled ? OneOf({1, 1, 300, 50'000'000}) : 1;
    scene.score_levels = OneOf({1, 4, 200, 1 << 20, 1 << 20});
    scene.extent = OneOf({30, 100, 400});
    scene.box_format = OneOf({"XYXY", "XYWH", "CXCYWH"});
    scene.dtype = OneOf({DType::kFp32, DType::kFp32, DType::kFp16, DType::kBf16});
    return scene;
  }

  Parameters RandomParameters(const Scene& scene) {
    Parameters parameters = {{"iou_threshold", OneOf({0.0, 0.2, 0.5, 0.5, 0.8, 1.0})},
                             {"pixel_inclusive", OneIn(4)},
                             {"top_k", OneOf<int64_t>({-1, -1, -1, 3, 90, 1500})},
                             {"max_per_class", OneOf<int64_t>({-1, -1, -1, 2, 40})},
                             {"max_detections", OneOf<int64_t>({-1, -1, 1, 50, 1100})}};
    if (OneIn(3)) {
      parameters["class_agnostic"] = true;
    } else if (OneIn(3)) {
      parameters["eta"] = OneOf({0.5, 0.9, 0.999});
    }
    if (scene.label_step == 1 && OneIn(4)) {
      std::vector<double> thresholds(scene.classes);
      for (double& threshold : thresholds) threshold = OneOf({-0.1, 0.0, 0.5, 2.0});
      parameters["class_thresholds"] = thresholds;
    } else if (OneIn(2)) {
      parameters["score_threshold"] = OneOf({-0.25, 0.0, 0.375, 0.9});
    }
    if (OneIn(4)) parameters["background_class"] = int64_t{0};
    return parameters;
  }

  void Check(const Scene& scene, const Parameters& parameters) {
    const Case made(scene, parameters, random_);
    SCOPED_TRACE(testing::PrintToString(made.request.parameters) + testing::PrintToString(made.request.inputs));
    const auto images = ByImage(Run(made.request));
    ASSERT_EQ(images.size(), made.expected.size());
    for (size_t image = 0; image < images.size(); ++image) {
      const auto [got, wanted] = std::ranges::mismatch(images[image], made.expected[image]);
      if (got != images[image].end() && wanted != made.expected[image].end()) {
        FAIL() << "image " << image << " row " << got - images[image].begin() << ": " << *got << ", not " << *wanted;
      }
      ASSERT_EQ(images[image].size(), made.expected[image].size()) << "image " << image;
    }
  }

  void CheckRandom(int requests, int most_candidates, const std::function<void(Parameters&)>& change = {}) {
    for (int i = 0; i < requests && !HasFailure(); ++i) {
      const Scene scene = RandomScene(most_candidates);
      Parameters parameters = RandomParameters(scene);
      if (change) change(parameters);
      Check(scene, parameters);
    }
  }

  void MakeSoft(Parameters& parameters) {
    parameters.erase("eta");
    parameters["soft_nms"] = OneOf({"LINEAR", "GAUSSIAN"});
    parameters["sigma"] = OneOf({0.001, 0.5, 3.0});
    parameters["overlap"] = OneOf({"IOU", "IOU", "IOS"});
    if (parameters.contains("score_threshold")) parameters["score_threshold"] = OneOf({0.0, 0.001, 0.375});
    if (!parameters.contains("class_thresholds")) return;
    for (double& threshold : std::get<std::vector<double>>(parameters["class_thresholds"]))
      threshold = std::abs(threshold);
  }

  std::mt19937 random_{2027};
};
AFTERMATH_ON_EACH_DEVICE(NmsProperty);

TEST_P(NmsProperty, FewCandidates) { CheckRandom(40, 150); }
TEST_P(NmsProperty, SeveralChunks) { CheckRandom(10, 2500); }
TEST_P(NmsProperty, LargeSample) { CheckRandom(250, 600); }
TEST_P(NmsProperty, LargeSampleOfSeveralSelections) { CheckRandom(50, 9000); }

TEST_P(NmsProperty, OverTheSmallerArea) {
  const auto over_smaller = [](Parameters& parameters) { parameters["overlap"] = "IOS"; };
  CheckRandom(20, 150, over_smaller);
  CheckRandom(6, 2500, over_smaller);
}

TEST_P(NmsProperty, ThroughASpatialIndex) {
  const AlwaysIndexed indexed;
  CheckRandom(30, 1500, [&](Parameters& parameters) {
    for (const char* name : {"eta", "max_per_class"}) parameters.erase(name);
    parameters["max_detections"] = OneOf<int64_t>({-1, 9000});
    parameters["overlap"] = OneOf({"IOU", "IOU", "IOS"});
  });
}

TEST_P(NmsProperty, SoftNms) {
  CheckRandom(30, 300, [&](Parameters& parameters) { MakeSoft(parameters); });
  CheckRandom(3, 3000, [&](Parameters& parameters) { MakeSoft(parameters); });
}

TEST_P(NmsProperty, SoftNmsThroughASpatialIndex) {
  const AlwaysIndexed indexed;
  CheckRandom(30, 500, [&](Parameters& parameters) { MakeSoft(parameters); });
  const TuningOverride small_batches("detection_cpu_scene_batch", 0);
  CheckRandom(30, 500, [&](Parameters& parameters) {
    MakeSoft(parameters);
    for (const char* cap : {"max_detections", "max_per_class"}) parameters.erase(cap);
  });
}

TEST_P(NmsProperty, LargeRunsOfTiedScores) {
  for (const int levels : {1, 3, 40}) {
    Check({.boxes = 4000, .classes = 5, .score_levels = levels, .extent = 100}, {{"iou_threshold", 0.2}});
  }
}

// Around the sizes at which the GPU changes how it selects, and with a first selection that is enough or is not.
TEST_P(NmsProperty, LargeListsOnBothSidesOfEachSelection) {
  for (const int boxes : {4096, 4097, 8192, 8193}) {
    for (const int levels : {2, 90, 1 << 20}) {
      for (const int extent : {20, 400}) {
        Check({.boxes = boxes, .form = Form::kOneScore, .score_levels = levels, .extent = extent},
              {{"iou_threshold", 0.3}, {"max_detections", OneOf<int64_t>({100, 300, 1000})}});
      }
    }
  }
}

TEST_P(NmsProperty, LargeBatchOfTinyImages) {
  Check({.images = 700, .boxes = 6, .classes = 2, .ragged = true, .extent = 30}, {{"iou_threshold", 0.3}});
}

TEST_P(NmsProperty, FewCandidatesWithTiedScores) {
  for (const int levels : {1, 3}) Check({.boxes = 100, .classes = 5, .score_levels = levels}, {{"iou_threshold", 0.2}});
}

TEST_P(NmsProperty, LargeBatchesOfImagesWithFewAndManyCandidates) {
  for (const int images : {20, 100, 170}) {
    Check({.images = images, .boxes = 450, .classes = 3, .ragged = true, .extent = 100}, {{"iou_threshold", 0.3}});
  }
}

TEST_P(NmsProperty, LargeCountsKeptInASmallBatch) {
  const Scene scene{.images = 2, .boxes = 400, .classes = 60, .extent = 900};
  Check(scene, {{"iou_threshold", 0.5}});
  Check(scene, {{"iou_threshold", 0.5}, {"score_threshold", 0.0}, {"max_per_class", int64_t{170}}});
}

TEST_P(NmsProperty, LargeRequestsThatOutgrowTheFirstPlan) {
  // More kept than the first plan holds; more consumed; more candidates; more rows.
  Check({.images = 5, .boxes = 200, .classes = 60, .extent = 900}, {{"iou_threshold", 0.5}});
  Check({.boxes = 20000, .classes = 2, .extent = 30}, {{"iou_threshold", 0.1}, {"max_detections", int64_t{3000}}});
  Check({.images = 3, .boxes = 2000, .classes = 60},
        {{"iou_threshold", 0.5}, {"score_threshold", 0.0}, {"max_detections", int64_t{100}}});
  Check({.images = 70, .boxes = 10, .classes = 400}, {{"iou_threshold", 1.0}});
}

TEST_P(NmsProperty, LargeRequestOfSeveralRounds) {
  Check({.boxes = 75, .classes = 2000, .extent = 20}, {{"iou_threshold", 0.1}});
}

}  // namespace
}  // namespace aftermath::test
