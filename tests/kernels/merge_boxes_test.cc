// `merge_boxes` on each device, against definitions that try every pair. tests/python/test_merge_boxes.py has the
// oracles.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <tuple>

#include "kernels/core/tuning.h"
#include "tests/support/device_test.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::StartsWith;

using MergeBoxes = DeviceTest;
AFTERMATH_ON_EACH_DEVICE(MergeBoxes);

using Box = std::array<float, 4>;

struct Member {
  Box box;
  float score;
  int64_t label;
  int64_t row;
};

struct Group {
  Box box;
  float score;
  std::vector<Member> members;
};

float PlainOverlap(const Box& a, const Box& b, bool over_smaller) {
  const auto area = [](const Box& box) { return std::max(box[2] - box[0], 0.0F) * std::max(box[3] - box[1], 0.0F); };
  const float common = area({std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  if (common == 0) return 0;
  return common / (over_smaller ? std::min(area(a), area(b)) : area(a) + area(b) - common);
}

std::vector<Member> BestFirst(const Request& request) {
  const std::vector<float> boxes = request.inputs.at("boxes").floats();
  const std::vector<float> scores = request.inputs.at("scores").floats();
  const std::vector<int64_t> labels = request.inputs.at("labels").integers();
  std::vector<Member> members(scores.size());
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    members[i] = {{boxes[4 * i], boxes[4 * i + 1], boxes[4 * i + 2], boxes[4 * i + 3]}, scores[i], labels[i], i};
  }
  std::ranges::sort(members, {},
                    [](const Member& member) { return std::tuple(-member.score, member.box, member.row); });
  return members;
}

std::vector<Group> PlainGreedy(const Request& request, float threshold, bool over_smaller) {
  std::vector<Group> groups;
  for (const Member& next : BestFirst(request)) {
    const auto keeper = std::ranges::find_if(groups, [&](const Group& group) {
      const Member& first = group.members[0];
      return first.label == next.label && PlainOverlap(first.box, next.box, over_smaller) >= threshold;
    });
    if (keeper == groups.end()) {
      groups.push_back({next.box, next.score, {next}});
    } else if (PlainOverlap(keeper->box, next.box, over_smaller) >= threshold) {
      keeper->members.push_back(next);
      for (int i = 0; i < 4; ++i)
        keeper->box[i] = i < 2 ? std::min(keeper->box[i], next.box[i]) : std::max(keeper->box[i], next.box[i]);
    }
  }
  return groups;
}

// Of one model.
std::vector<Group> PlainFusion(const Request& request, float threshold) {
  std::vector<Group> groups;
  for (const Member& next : BestFirst(request)) {
    const auto iou = [&](const Group& group) {
      return group.members[0].label == next.label ? PlainOverlap(group.box, next.box, false) : 0;
    };
    auto best = std::ranges::max_element(groups, {}, iou);
    if (best == groups.end() || iou(*best) <= threshold) best = groups.emplace(groups.end());
    best->members.push_back(next);
    std::array<double, 5> sums{};
    for (const Member& member : best->members) {
      for (int i = 0; i < 5; ++i) sums[i] += double{member.score} * (i < 4 ? member.box[i] : 1);
    }
    for (int i = 0; i < 4; ++i) best->box[i] = static_cast<float>(sums[i] / sums[4]);
    best->score = static_cast<float>(sums[4] / static_cast<double>(best->members.size()));
  }
  std::ranges::stable_sort(groups, std::greater(), &Group::score);
  return groups;
}

Tensors ToTensors(const std::vector<Group>& groups, int64_t size) {
  std::vector<float> boxes;
  std::vector<float> scores;
  std::vector<int64_t> classes;
  std::vector<int64_t> indices;
  std::vector<int64_t> merged_into(size, -1);
  for (const Group& group : groups) {
    for (const Member& member : group.members) merged_into[member.row] = std::ssize(scores);
    boxes.insert(boxes.end(), group.box.begin(), group.box.end());
    scores.push_back(group.score);
    classes.push_back(group.members[0].label);
    indices.push_back(group.members[0].row);
  }
  const int64_t count = std::ssize(groups);
  return {{"counts", Integers({1}, {count})},      {"boxes", Floats({count, 4}, boxes)},
          {"scores", Floats({count}, scores)},     {"classes", Integers({count}, classes)},
          {"indices", Integers({count}, indices)}, {"merged_into", Integers({size}, merged_into)}};
}

// Whole numbers make scores and overlaps tie, and some boxes empty. Most boxes lie on a few objects.
Request RandomScene(Workloads& random, int64_t size, int64_t side) {
  std::vector<float> boxes;
  std::vector<float> scores;
  std::vector<int64_t> labels;
  const auto origin = static_cast<float>(random.Between(0, 1) * 1'000'000);
  for (int64_t i = 0; i < size; ++i) {
    const int64_t most = random.Between(0, 9) == 0 ? 60 : 12;
    const float x = origin + static_cast<float>(random.Between(0, side) * 8 + random.Between(0, 4));
    const auto y = static_cast<float>(random.Between(-side, 0) * 8 + random.Between(0, 4));
    boxes.insert(boxes.end(), {x, y, x + static_cast<float>(random.Between(0, most)),
                               y + static_cast<float>(random.Between(6, most))});
    scores.push_back(static_cast<float>(random.Between(1, 32)) / 32);
    labels.push_back(random.Between(0, 3) == 0 ? INT32_MAX : 0);
  }
  return {
      "merge_boxes",
      {{"boxes", Floats({size, 4}, boxes)}, {"scores", Floats({size}, scores)}, {"labels", Integers({size}, labels)}},
      {}};
}

Request Of(const std::vector<float>& boxes, const std::vector<float>& scores, const Parameters& parameters = {}) {
  const int64_t size = std::ssize(scores);
  return {"merge_boxes", {{"boxes", Floats({size, 4}, boxes)}, {"scores", Floats({size}, scores)}}, parameters};
}

TEST_P(MergeBoxes, RandomScenesFollowTheDefinitions) {
  Workloads random(1);
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t size = trial % 8 == 0 ? 1100 : random.Between(1, 200);
    const float threshold = std::array{0.5F, 0.55F, 0.25F, 0.05F, 0.8F, 1.0F, 1e-20F}[trial % 7];
    Request request = RandomScene(random, size, random.Between(1, 12));
    const bool fuses = trial % 3 == 0 || trial % 5 == 0;
    const bool over_smaller = !fuses && trial % 2 == 0;
    request.parameters = {{"iou_threshold", threshold},
                          {"method", fuses ? "FUSION" : "GREEDY"},
                          {"overlap", over_smaller ? "IOS" : "IOU"}};
    const Tensors expected =
        ToTensors(fuses ? PlainFusion(request, threshold) : PlainGreedy(request, threshold, over_smaller), size);
    const auto check = [&] { EXPECT_EQ(Run(request), expected); };
    GetParam() == Device::kCpu ? OnEachInstructionSet(check) : check();
    const TuningOverride small_batches("detection_cpu_scene_batch", 0);
    check();
  }
}

TEST_P(MergeBoxes, TilesMayBeRaggedOrPadded) {
  // The first two tiles each see part of one object. The third tile is empty.
  Request ragged = Of({80, 10, 100, 30, 0, 0, 5, 5, 0, 10, 30, 30}, {0.5, 0.25, 0.75});
  ragged.inputs["box_counts"] = Integers({3}, {2, 1, 0});
  ragged.inputs["tile_offsets"] = Integers({3, 2}, {0, 0, 90, 0, 0, 90}, DType::kInt64);
  Tensors found = Run(ragged);
  EXPECT_THAT(found.at("boxes").floats(), ElementsAre(80, 10, 120, 30, 0, 0, 5, 5));
  EXPECT_THAT(found.at("indices").integers(), ElementsAre(2, 1));
  EXPECT_THAT(found.at("merged_into").integers(), ElementsAre(0, 1, 0));

  Request padded = ragged;
  std::vector<float> boxes = ragged.inputs.at("boxes").floats();
  boxes.resize(24, NAN);
  padded.inputs["boxes"] = Floats({3, 2, 4}, boxes, DType::kFp16);
  padded.inputs["scores"] = Floats({3, 2}, {0.5, 0.25, 0.75, NAN, NAN, 1}, DType::kBf16);
  padded.inputs["tile_offsets"] = Floats({3, 2}, {0, 0, 90, 0, 0, 90});
  found["merged_into"] = Integers({3, 2}, {0, 1, 0, -1, -1, -1});
  EXPECT_EQ(Run(padded), found);
}

TEST_P(MergeBoxes, AClaimThatNoLongerMatchesTheGrownBoxIsDropped) {
  const Tensors found = Run(Of({0, 0, 10, 10, 0, 0, 40, 10, 0, 0, 10, 40}, {0.9, 0.8, 0.7}));
  EXPECT_THAT(found.at("boxes").floats(), ElementsAre(0, 0, 40, 10));
  EXPECT_THAT(found.at("merged_into").integers(), ElementsAre(0, 0, -1));
}

TEST_P(MergeBoxes, ClassesAndTheScoreThreshold) {
  for (const std::string method : {"GREEDY", "FUSION"}) {
    Request request =
        Of({0, 0, 9, 9, 9, 9, 0, 0, 0, 0, NAN, 9}, {0.5, 0.75, 0.25}, {{"method", method}, {"score_threshold", 0.25}});
    request.inputs["labels"] = Integers({3}, {1, 2, -1});
    EXPECT_THAT(Run(request).at("merged_into").integers(), ElementsAre(1, 0, -1));
    request.parameters["class_agnostic"] = true;
    EXPECT_THAT(Run(request).at("classes").integers(), ElementsAre(2));
    request.parameters["score_threshold"] = 1.0;
    EXPECT_EQ(Run(request), ToTensors({}, 3));
    EXPECT_EQ(Run(Of({}, {}, {{"method", method}})), ToTensors({}, 0));
  }
}

TEST_P(MergeBoxes, EachFusedScore) {
  // Four boxes on one object: three from a model of weight 2, one from a model of weight 1, and none from the last.
  Request request = Of({0, 0, 9, 9, 0, 0, 9, 9, 0, 0, 9, 9, 0, 0, 9, 9}, {0.5, 0.25, 0.125, 0.75},
                       {{"method", "FUSION"}, {"weights", std::vector{2.0, 1.0, 5.0}}});
  request.inputs["box_counts"] = Integers({3}, {3, 1, 0});
  const auto score_with = [&](const std::string& name, const Parameter& value) {
    Request changed = request;
    changed.parameters[name] = value;
    return Run(changed).at("scores").floats();
  };
  EXPECT_THAT(score_with("fused_score", "AVG"), ElementsAre(FloatEq(2.5F / 4 * 3 / 8)));
  EXPECT_THAT(score_with("allows_overflow", true), ElementsAre(FloatEq(2.5F / 8)));
  EXPECT_THAT(score_with("fused_score", "MAX"), ElementsAre(FloatEq(1.0F / 5)));
  EXPECT_THAT(score_with("fused_score", "BOX_AND_MODEL_AVG"), ElementsAre(FloatEq(2.5F / 7 * 3 / 8)));
  EXPECT_THAT(score_with("fused_score", "ABSENT_MODEL_AWARE_AVG"), ElementsAre(FloatEq(2.5F / (7 + 5))));
}

TEST_P(MergeBoxes, AClusterOfZeroScoresHasItsFirstBox) {
  EXPECT_THAT(Run(Of({0, 0, 9, 10, 0, 0, 9, 9}, {0, 0}, {{"method", "FUSION"}})).at("boxes").floats(),
              ElementsAre(0, 0, 9, 9));
}

TEST_P(MergeBoxes, TheLimitCountsOnlyPairsThatLieNearEachOther) {
  constexpr int kBoxes = 1000;
  for (const auto& [method, limit] : {std::pair{"GREEDY", 10'000}, {"FUSION", 640'000}}) {
    limits_.iou_tests = limit;
    const Parameters parameters{{"method", method}};
    const auto spaced = [&](float step) {
      std::vector<float> boxes;
      for (int i = 0; i < kBoxes; ++i) boxes.insert(boxes.end(), {step * i, 0, step * i + 10, 10});
      return Of(boxes, std::vector<float>(kBoxes, 0.5F), parameters);
    };
    EXPECT_THAT(Run(spaced(8)).at("counts").integers(), ElementsAre(kBoxes));
    EXPECT_THAT(Refusal(spaced(0), ErrorCode::kResourceExhausted), HasSubstr("lie near each other"));
  }
}

TEST_P(MergeBoxes, RefusesWhatHasNoMeaning) {
  const auto refusal = [&](const Tensors& inputs, const Parameters& parameters = {}) {
    Request request = Of({0, 0, 1, 1, 0, 0, 1, 1}, {0.5, -0.5}, parameters);
    for (const auto& [name, input] : inputs) request.inputs[name] = input;
    return Refusal(request);
  };
  const Tensor bad_boxes = Floats({2, 4}, {0, 0, 1, INFINITY, NAN, 0, 1, 1});
  EXPECT_THAT(refusal({{"boxes", bad_boxes}}), StartsWith("boxes[0,3]: got inf"));
  EXPECT_THAT(refusal({{"boxes", bad_boxes}, {"scores", Floats({2}, {1, NAN})}}), StartsWith("scores[1]: got NaN"));
  EXPECT_THAT(refusal({{"labels", Integers({2}, {0, -1})}}), StartsWith("labels[1]: got -1"));
  EXPECT_THAT(refusal({{"tile_offsets", Floats({1, 2}, {0, NAN})}}), StartsWith("tile_offsets[0,1]: got NaN"));
  EXPECT_THAT(refusal({{"tile_offsets", Floats({2, 2}, {0, 0, 0, 0})}}), HasSubstr("box_counts says"));
  EXPECT_THAT(refusal({{"box_counts", Integers({2}, {3, -1})}}), StartsWith("box_counts[0]: got 3"));
  EXPECT_THAT(refusal({{"box_counts", Integers({2}, {2, 2})}}), StartsWith("box_counts: got a sum of 4"));
  EXPECT_THAT(refusal({{"box_counts", Integers({0}, {})}}), StartsWith("box_counts: got a sum of 0"));
  EXPECT_THAT(refusal({{"scores", Floats({1, 2}, {1, 1})}}), StartsWith("scores: got shape [1,2]; expected [2]"));
  EXPECT_THAT(refusal({}, {{"iou_threshold", 0.0}}), StartsWith("iou_threshold: got 0"));
  EXPECT_THAT(refusal({}, {{"weights", std::vector{1.0}}}), HasSubstr("only with FUSION"));
  EXPECT_THAT(refusal({}, {{"method", "FUSION"}}), StartsWith("scores[1]: got -0.5"));
  EXPECT_THAT(refusal({}, {{"method", "FUSION"}, {"overlap", "IOS"}}), StartsWith("overlap: got IOS"));
  EXPECT_THAT(refusal({}, {{"method", "FUSION"}, {"weights", std::vector{1.0, 2.0}}}),
              StartsWith("weights: got 2; expected 1"));
  EXPECT_THAT(refusal({}, {{"method", "FUSION"}, {"weights", std::vector{0.0}}}), HasSubstr("above 0"));
}

}  // namespace
}  // namespace aftermath::test
