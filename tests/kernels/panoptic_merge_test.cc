#include <array>

#include "tests/kernels/panoptic_reference.h"
#include "tests/kernels/variants.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using List = std::vector<int64_t>;

class PanopticMerge : public DeviceTest {
 protected:
  [[nodiscard]] List Labels(const Request& request) const { return Run(request).at("panoptic").integers(); }
  void ExpectPlainAnswer(const Request& request) const { EXPECT_EQ(Run(request), PlainMerge(request)); }
};
AFTERMATH_ON_EACH_DEVICE(PanopticMerge);

Request Maps(const Shape& shape, const List& semantic, const List& instance, const List& things,
             Parameters parameters = {}, DType dtype = DType::kInt32) {
  parameters["thing_ids"] = things;
  return {"panoptic_merge",
          {{"semantic", Integers(shape, semantic, dtype)}, {"instance", Integers(shape, instance, dtype)}},
          parameters};
}

Request Row(const List& semantic, const List& instance, const List& things, const Parameters& parameters = {},
            DType dtype = DType::kInt32) {
  return Maps({1, std::ssize(semantic)}, semantic, instance, things, parameters, dtype);
}

TEST_P(PanopticMerge, InstancesTakeTheirMostFrequentThingClassAndTheLowestOnATie) {
  EXPECT_THAT(Labels(Row({2, 2, 1, 0, 0, 0, 2, 1}, {7, 7, 7, 7, 7, 7, 9, 9}, {1, 2})),
              ElementsAre(2001, 2001, 2001, 0, 0, 0, 1001, 1001));
}

TEST_P(PanopticMerge, InstancesAreNumberedWithinTheirClassByAscendingId) {
  EXPECT_THAT(Labels(Row({1, 1, 2, 1}, {2147483647, 0, 3, 5}, {1, 2})), ElementsAre(1003, 1001, 2001, 1002));
}

TEST_P(PanopticMerge, IdsCanStartAgainInEachClass) {
  const auto street = [](const Parameters& parameters) {
    return Row({13, 13, 13, 0, 11, 11}, {1, 1, 1, 0, 1, 1}, {11, 13}, parameters);
  };
  EXPECT_THAT(Labels(street({})), ElementsAre(13001, 13001, 13001, 0, 13001, 13001));
  EXPECT_THAT(Labels(street({{"ids_per_class", true}})), ElementsAre(13001, 13001, 13001, 0, 11001, 11001));
  EXPECT_THAT(
      Labels(Row({1, 2, 2, 1, 2}, {0, 0, 9, 9, 4}, {1, 2}, {{"ids_per_class", true}, {"ignore_instance_zero", true}})),
      ElementsAre(255000, 255000, 2002, 1001, 2001));
}

TEST_P(PanopticMerge, Class255BesideAHigherClassNeedsAVoidLabel) {
  EXPECT_THAT(Refusal(Row({255, 846, 300}, {0, 0, 0}, {1})),
              testing::AllOf(StartsWith("void_label: "), HasSubstr("class 255 and class 846")));
  EXPECT_THAT(Refusal(Maps({2, 1, 1}, {256, 255}, {0, 0}, {1})), StartsWith("void_label: "));
  // Either class may be a thing that loses its instance's vote.
  EXPECT_THAT(Refusal(Row({1, 1, 255, 256}, {3, 3, 3, 3}, {1, 255, 256})), StartsWith("void_label: "));

  EXPECT_THAT(Labels(Row({255, 254}, {0, 0}, {1})), ElementsAre(255000, 254000));
  EXPECT_THAT(Labels(Row({254, 846}, {0, 0}, {1})), ElementsAre(254000, 846000));
  for (const auto& [void_label, segments] : {std::pair{-1, 2}, {255, 1}}) {
    const Tensors outputs = Run(Row({255, 846}, {0, 0}, {1}, {{"void_label", void_label}, {"with_segments", true}}));
    EXPECT_THAT(outputs.at("segment_counts").integers(), ElementsAre(segments));
  }
}

TEST_P(PanopticMerge, InstanceZeroCanBeVoid) {
  EXPECT_THAT(Labels(Row({1, 1, 0}, {0, 4, 0}, {1}, {{"ignore_instance_zero", true}, {"void_label", -1}})),
              ElementsAre(-1000, 1001, 0));
}

TEST_P(PanopticMerge, StuffAtTheAreaLimitIsVoid) {
  EXPECT_THAT(Labels(Row({3, 3, 4, 4, 4, 1}, {0, 0, 0, 0, 0, 0}, {1}, {{"stuff_area_limit", 2}})),
              ElementsAre(255000, 255000, 4000, 4000, 4000, 1001));
}

TEST_P(PanopticMerge, SegmentsAscendAndLeaveOutVoid) {
  const Tensors outputs = Run(Maps({2, 2, 3}, {5, 5, 1, 255, 1, 1, 255, 255, 255, 255, 255, 255},
                                   {0, 0, 8, 0, 8, 8, 0, 0, 0, 0, 0, 0}, {1}, {{"with_segments", true}}));
  EXPECT_EQ(outputs.at("segment_counts"), Integers({2}, {2, 0}));
  EXPECT_EQ(outputs.at("segments"), Integers({2, 7}, {1001, 1, 3, 1, 0, 3, 2, 5000, 5, 2, 0, 0, 2, 1}));
}

TEST_P(PanopticMerge, HighClassesAndManyInstancesAreExact) {
  EXPECT_EQ(Labels(Row(List(1500, 846), Sequence(1500), {846}, {{"label_divisor", 10000}})), Sequence(1500, 8460001));
  EXPECT_THAT(Labels(Row({65535, 65534, 2048, 2047}, {1, 1, 2, 3}, {65535, 2048})),
              ElementsAre(65535001, 65534000, 2048001, 2047000));
}

TEST_P(PanopticMerge, ANumberNeverSpillsIntoTheNextClass) {
  EXPECT_EQ(Labels(Row(List(255, 3), Sequence(255), {3}, {{"label_divisor", 256}})), Sequence(255, 769));
  EXPECT_EQ(Refusal(Row(List(256, 3), Sequence(256), {3}, {{"label_divisor", 256}})),
            "label_divisor: got 256; expected more than the number of instances of class 3 in image 0");
}

TEST_P(PanopticMerge, OnlyALabelThatOccursMustFitInt32) {
  EXPECT_THAT(Labels(Row({1, 0}, {1, 1}, {1}, {{"label_divisor", 2147483646}})), ElementsAre(2147483647, 0));
  EXPECT_THAT(Refusal(Row({1, 1}, {1, 2}, {1}, {{"label_divisor", 2147483646}})), HasSubstr("class 1 in image 0"));
  EXPECT_THAT(Refusal(Row({0, 3, 2}, {0, 0, 0}, {1}, {{"label_divisor", 1 << 30}})), HasSubstr("class 2 in image 0"));
  EXPECT_THAT(Refusal(Row({0}, {0}, {1}, {{"label_divisor", 1 << 30}, {"stuff_area_limit", 1}})),
              StartsWith("void_label: got 255"));
}

TEST_P(PanopticMerge, TheFirstBadLabelIsNamed) {
  List semantic(9000, 1);
  List instance(9000, 0);
  instance[8999] = instance[700] = instance[701] = -1;
  EXPECT_THAT(Refusal(Maps({3, 30, 100}, semantic, instance, {1})), StartsWith("instance[0,7,0]: got -1;"));
  semantic[8000] = -1;
  semantic[4321] = 65536;
  EXPECT_THAT(Refusal(Maps({3, 30, 100}, semantic, instance, {1})), StartsWith("semantic[1,13,21]: got 65536;"));
}

TEST_P(PanopticMerge, WideLabelsAreNotTruncated) {
  constexpr int64_t kWide = int64_t{1} << 32;
  EXPECT_THAT(Refusal(Row({1, kWide + 1}, {0, 0}, {1}, {}, DType::kInt64)),
              StartsWith("semantic[0,1]: got 4294967297"));
  EXPECT_THAT(Refusal(Row({1, 1}, {0, kWide}, {1}, {}, DType::kInt64)), StartsWith("instance[0,1]: got 4294967296"));
}

TEST_P(PanopticMerge, InstancesUnderStuffDoNotMatter) {
  EXPECT_THAT(Labels(Row({1, 2, 2, 3}, {5, -1, -7, 6}, {1, 3})), ElementsAre(1001, 2000, 2000, 3001));
}

TEST_P(PanopticMerge, EmptyMapsKeepTheirShape) {
  for (const Shape& shape : {Shape{0, 4, 4}, Shape{3, 0, 4}, Shape{4, 0}}) {
    ExpectPlainAnswer(Row({1, 0}, {1, 0}, {1}, {{"with_segments", true}}));  // Whose count of rows must not linger.
    ExpectPlainAnswer(Maps(shape, {}, {}, {1}, {{"with_segments", true}}));
  }
}

TEST_P(PanopticMerge, AWrongRequestNamesItsField) {
  const Request good = Row({1}, {1}, {1});
  const auto with = [&](const std::string& name, const Parameter& value) {
    Request request = good;
    request.parameters[name] = value;
    EXPECT_THAT(Refusal(request), StartsWith(name + ": "));
  };
  with("label_divisor", 0);
  with("stuff_area_limit", -1);
  with("thing_ids", List{65536});
  EXPECT_THAT(Refusal({good.op, good.inputs, {}}), StartsWith("thing_ids: "));
  EXPECT_THAT(Refusal(Maps({1}, {1}, {1}, {1})), StartsWith("semantic: got shape [1]"));
  Request request = good;
  request.inputs["instance"] = Integers({1, 1, 1}, {1});
  EXPECT_THAT(Refusal(request), StartsWith("instance: got shape [1,1,1]; expected [1,1]"));
  limits_.images = 1;
  EXPECT_THAT(Refusal(Maps({2, 1, 1}, {1, 1}, {1, 1}, {1}), ErrorCode::kResourceExhausted), HasSubstr("--max-images"));
}

TEST_P(PanopticMerge, RandomMapsOfEveryTypeMatchThePlainMerge) {
  constexpr std::array kTypes = {DType::kUint8, DType::kUint16, DType::kInt32, DType::kInt64};
  std::mt19937 random(1);
  for (int trial = 0; trial < 32; ++trial) {
    SCOPED_TRACE(trial);
    const auto up_to = [&](int most) { return static_cast<int>(1 + random() % most); };
    const Shape shape = trial % 5 == 0 ? Shape{up_to(600), up_to(3), up_to(4)} : Shape{up_to(3), up_to(40), up_to(150)};
    const int run = std::array{1, 9, 700}[trial % 3];
    const List classes = Sequence(up_to(30), 0, 8);
    Request request = Maps(shape, RandomRuns(random, shape.elements(), run, classes), List(shape.elements()),
                           RandomRuns(random, up_to(12), 1, classes),
                           {{"stuff_area_limit", up_to(2) == 1 ? 0 : up_to(200)},
                            {"void_label", 8 * (up_to(4) - 2)},
                            {"ignore_instance_zero", up_to(2) == 1},
                            {"ids_per_class", trial % 7 < 3},
                            {"with_segments", trial >= 16}},
                           kTypes[trial % 4]);
    request.inputs["instance"] =
        Integers(shape, RandomRuns(random, shape.elements(), run, Sequence(up_to(256))), kTypes[trial / 4 % 4]);
    ExpectPlainAnswer(request);
  }
}

TEST_P(PanopticMerge, EveryVariantGivesThePlainAnswer) {
  std::mt19937 random(5);
  const Shape shape{2, 70, 90};
  for (const int instances : {20, 600}) {
    const Request request =
        Maps(shape, RandomRuns(random, shape.elements(), 9, Sequence(19)),
             RandomRuns(random, shape.elements(), 9, Sequence(instances)), Sequence(8, 11), {{"with_segments", true}});
    AtEachExtreme("merge.", [&] { ExpectPlainAnswer(request); });
  }
}

// The GPU shares out fewer pixels in another way.
TEST_P(PanopticMerge, EnoughPixelsToFillAGpu) {
  std::mt19937 random(3);
  const Shape shape{3, 301, 333};
  ExpectPlainAnswer(Maps(shape, RandomRuns(random, shape.elements(), 90, Sequence(19)),
                         RandomRuns(random, shape.elements(), 200, Sequence(50)), Sequence(8, 11),
                         {{"with_segments", true}}));
}

TEST_P(PanopticMerge, LargeBatchesAndNoiseMatchThePlainMerge) {
  struct Case {
    Shape shape;
    int run;
    int instances;
  };
  std::mt19937 random(2);
  for (const auto& [shape, run, instances] :
       {Case{{2, 301, 333}, 200, 50}, Case{{1, 256, 300}, 1, 2000}, Case{{2, 150, 250}, 1, 30000},
        Case{{65536, 1, 2}, 2, 3}, Case{{1, 600, 500}, 1, 2000}, Case{{60000, 1, 5}, 2, 3}}) {
    SCOPED_TRACE(shape.ToString());
    ExpectPlainAnswer(Maps(shape, RandomRuns(random, shape.elements(), run, Sequence(19)),
                           RandomRuns(random, shape.elements(), run, Sequence(instances, 0, 65537)), Sequence(8, 11),
                           {{"label_divisor", 100000}, {"stuff_area_limit", 1}, {"with_segments", true}}));
  }
}

TEST_P(PanopticMerge, LargeNoiseWithIdsPerClassOutgrowsTheFirstTables) {
  std::mt19937 random(4);
  const Shape shape{2, 300, 500};
  ExpectPlainAnswer(Maps(shape, RandomRuns(random, shape.elements(), 1, Sequence(19)),
                         RandomRuns(random, shape.elements(), 1, Sequence(900)), Sequence(8, 11),
                         {{"ids_per_class", true}, {"with_segments", true}}));
}

TEST_P(PanopticMerge, LargeCountsOfPairsStopAtTheLimit) {
  constexpr int64_t kLimit = 262144;
  EXPECT_EQ(Labels(Row(List(kLimit, 0), Sequence(kLimit, kLimit, -1), {0}, {{"label_divisor", 1 << 20}})),
            Sequence(kLimit, kLimit, -1));
  List semantic(kLimit + 1);
  List instance(kLimit + 1);
  for (int64_t i = 0; i <= kLimit; ++i) {
    semantic[i] = i % 512;
    instance[i] = i / 512;
  }
  EXPECT_THAT(Refusal(Row(semantic, instance, Sequence(512))), HasSubstr("image 0 has more than 262144"));
}

}  // namespace
}  // namespace aftermath::test
