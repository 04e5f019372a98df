// Right requests, in every encoding, and what comes back.

#include <future>
#include <random>

#include "aftermath/v1/panoptic_merge.pb.h"
#include "kernels/core/registry.h"
#include "proto/wire/runs.h"
#include "server/frontends/codec/dtype.h"
#include "tests/server/served_test.h"
#include "tests/support/vectors.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Request RandomMaps(int64_t height, int64_t width, int instances, unsigned seed) {
  std::mt19937 random(seed);
  Request request{
      "panoptic_merge", {}, {{"thing_ids", std::vector<int64_t>{1, 2}}, {"label_divisor", int64_t{1} << 20}}};
  std::vector<int64_t> semantic(height * width);
  std::vector<int64_t> instance(height * width);
  for (int64_t& label : semantic) label = static_cast<int64_t>(random() % 4);
  for (int64_t& id : instance) id = static_cast<int64_t>(random() % instances);
  request.inputs = {{"semantic", Integers({height, width}, semantic, DType::kUint8)},
                    {"instance", Integers({height, width}, instance)}};
  return request;
}

using Answers = ServedTest;

TEST_P(Answers, NumbersAnswerNumbers) {
  EXPECT_EQ(caller().Ask("Nms", kThreeBoxes),
            "counts { dtype: INT32 shape: [1] ints: [2] } "
            "boxes { dtype: FP32 shape: [2, 4] floats: [0, 0, 10, 10, 20, 20, 30, 30] } "
            "scores { dtype: FP32 shape: [2] floats: [0.75, 0.25] } "
            "classes { dtype: INT32 shape: [2] ints: [0, 0] } "
            "indices { dtype: INT32 shape: [2] ints: [0, 2] }");
}

TEST_P(Answers, TcpServesAsTheSocketDoes) {
  EXPECT_THAT(Caller(server().tcp_address()).Ask("Nms", kThreeBoxes), HasSubstr(kTwoKept));
}

TEST_P(Answers, AFloatInputTakesIntsAndNarrowerTypes) {
  for (const char* boxes : {"ints:", "dtype: INT32 ints:", "dtype: FP16 ints:", "dtype: BF16 floats:"}) {
    const std::string request = fmt::format(
        "boxes {{ shape: [2,4] {} [-4,0,10,10, 20,20,30,30] }} scores {{ shape: [2] ints: [1, 2] }} iou_threshold: 0",
        boxes);
    EXPECT_THAT(caller().Ask("Nms", request), HasSubstr("floats: [20, 20, 30, 30, -4, 0, 10, 10]")) << boxes;
  }
}

TEST_P(Answers, TheOutputEncodingFollowsTheFirstInputUnlessItIsSet) {
  const auto merge = [](const std::string& semantic, const std::string& encoding = "") {
    return caller().Ask("PanopticMerge", "instance { shape: [1,3] dtype: UINT8 floats: [0,0,0] } thing_ids: 9 " +
                                             encoding + " semantic { shape: [1,3] " + semantic + " }");
  };
  const std::string numbers = "panoptic { dtype: INT32 shape: [1, 3] ints: [0, 0, 1000] }";
  const std::string runs = "panoptic { dtype: INT32 shape: [1, 3] runs { values: [0, 1000] lengths: [2, 1] } }";
  const std::string data =
      R"(panoptic { dtype: INT32 shape: [1, 3] data: "\000\000\000\000\000\000\000\000\350\003\000\000" })";
  EXPECT_EQ(merge("ints: [0,0,1]"), numbers);
  EXPECT_EQ(merge("runs { values: [0,5,1] lengths: [2,0,1] }"), runs);
  EXPECT_EQ(merge(R"(dtype: UINT8 data: "\0\0\1")"), data);
  EXPECT_EQ(merge("ints: [0,0,1]", "output_encoding: RUNS"), runs);
  EXPECT_EQ(merge("ints: [0,0,1]", "output_encoding: DATA"), data);
  EXPECT_EQ(merge(R"(dtype: UINT8 data: "\0\0\1")", "output_encoding: NUMBERS"), numbers);
}

TEST_P(Answers, OnlyLabelMapsComeAsRuns) {
  EXPECT_THAT(caller().Call(UniformMaps(4, "with_segments: true")).text(),
              AllOf(HasSubstr("runs { values: [7001] lengths: [16] }"),
                    HasSubstr(R"(segment_counts { dtype: INT32 shape: [1] data: "\001\000\000\000" })")));
}

TEST_P(Answers, NegativeNumbersSurviveBothWays) {
  for (const char* encoding : {"NUMBERS", "RUNS"}) {
    const std::string request = fmt::format(
        "semantic {{ shape: [1,1] ints: 3 }} instance {{ shape: [1,1] ints: -5 }} thing_ids: 9 stuff_area_limit: 4 "
        "void_label: -1 output_encoding: {}",
        encoding);
    EXPECT_THAT(caller().Ask("PanopticMerge", request), HasSubstr("[-1000]"));
  }
}

TEST_P(Answers, AZeroIsNotTheDefault) {
  const std::string maps = "semantic { shape: [1,1] ints: 3 } instance { shape: [1,1] ints: 0 } thing_ids: 9 ";
  EXPECT_THAT(caller().Ask("PanopticMerge", maps + "stuff_area_limit: 1"), HasSubstr("ints: [255000]"));
  EXPECT_THAT(caller().Ask("PanopticMerge", maps + "stuff_area_limit: 1 void_label: 0"), HasSubstr("ints: [0]"));
}

TEST_P(Answers, AnUnspecifiedEnumIsTheDefault) {
  EXPECT_THAT(caller().Ask("Nms", std::string(kThreeBoxes) + "box_format: BOX_FORMAT_UNSPECIFIED"),
              HasSubstr(kTwoKept));
  EXPECT_THAT(caller().Ask("Nms", std::string(kThreeBoxes) + "box_format: XYWH"), HasSubstr("20, 20, 50, 50"));
}

TEST_P(Answers, EmptyResultsKeepTheirRank) {
  const std::string empty =
      "boxes { dtype: FP32 shape: [0, 4] } scores { dtype: FP32 shape: [0] } classes { dtype: INT32 shape: [0] } "
      "indices { dtype: INT32 shape: [0] }";
  EXPECT_EQ(caller().Ask("Nms", std::string(kThreeBoxes) + "score_threshold: 0.9"),
            "counts { dtype: INT32 shape: [1] ints: [0] } " + empty);
  EXPECT_EQ(caller().Ask(
                "Nms", "boxes { shape: [2,0,4] } scores { shape: [2,0] } iou_threshold: 0.5 output_encoding: NUMBERS"),
            "counts { dtype: INT32 shape: [2] ints: [0, 0] } " + empty);
  EXPECT_EQ(
      caller().Ask("PanopticMerge", "semantic { shape: [0,8,8] } instance { shape: [0,8,8] runs {} } thing_ids: 1"),
      "panoptic { dtype: INT32 shape: [0, 8, 8] }");
}

TEST_P(Answers, RequestsAndRepliesMayExceedFourMebibytes) {
  const Request request = RandomMaps(1024, 2048, 50, 1);
  EXPECT_TRUE(caller().Call(FromRequest(request)).tensors() == RunOn(Device::kCpu, request));
}

TEST_P(Answers, ARequestLargerThanTheStagingIsAnswered) {
  EXPECT_THAT(caller().Call(UniformMaps(3000)).text(), HasSubstr("runs { values: [7001] lengths: [9000000] }"));
}

// Runs from empty to longer than a row, which the GPU expands and finds itself unless there are too many.
TEST_P(Answers, LargeMapsAsRunsGiveWhatDenseOnesDo) {
  constexpr int64_t kHeight = 701;
  constexpr int64_t kWidth = 813;
  const std::pair<DType, unsigned> cases[] = {
      {DType::kUint8, 3000}, {DType::kUint16, 100}, {DType::kInt32, 12}, {DType::kInt64, 700}, {DType::kInt32, 3}};
  for (const auto& [dtype, longest] : cases) {
    std::mt19937 random(longest);
    Request request{"panoptic_merge", {}, {{"thing_ids", std::vector<int64_t>{1, 2}}}};
    v1::PanopticMergeRequest coded;
    for (v1::Tensor* tensor : {coded.mutable_semantic(), coded.mutable_instance()}) {
      std::vector<int64_t> labels;
      while (std::ssize(labels) < kHeight * kWidth) {
        const auto length = std::min<int64_t>(random() % longest, kHeight * kWidth - std::ssize(labels));
        labels.insert(labels.end(), length, static_cast<int64_t>(random() % 9));
        tensor->mutable_runs()->add_values(length == 0 ? 200 : labels.back());
        tensor->mutable_runs()->add_lengths(length);
      }
      tensor->set_dtype(server::ToWire(dtype));
      for (const int64_t size : {kHeight, kWidth}) tensor->add_shape(size);
      request.inputs[request.inputs.empty() ? "semantic" : "instance"] = Integers({kHeight, kWidth}, labels, dtype);
    }
    Message message = FromText("PanopticMerge", "thing_ids: [1, 2]");
    message.bytes += coded.SerializeAsString();
    v1::PanopticMergeResponse response;
    ASSERT_TRUE(response.ParseFromString(caller().Call(message).message.bytes));
    const Tensor expected = RunOn(Device::kCpu, request).at("panoptic");
    EXPECT_TRUE(response.panoptic().runs().SerializeAsString() ==
                wire::EncodeRuns(v1::Tensor::INT32, expected.bytes, SIZE_MAX)->SerializeAsString())
        << longest;
  }
  const std::string short_map = "{ shape: [1000,1000] runs { values: 1 lengths: 999999 } }";
  EXPECT_THAT(caller().Ask("PanopticMerge", fmt::format("semantic {0} instance {0} thing_ids: 1", short_map)),
              HasSubstr("semantic.runs.lengths: they add up to 999999"));
}

TEST_P(Answers, DataThatOutgrowsThePlanIsAnswered) {
  const Request request = RandomMaps(500, 500, 100'000, 2);
  EXPECT_TRUE(caller().Call(FromRequest(request)).tensors() == RunOn(Device::kCpu, request));
}

TEST_P(Answers, ConcurrentCallersEachGetTheirOwn) {
  constexpr int kCallers = 8;
  constexpr int kCalls = 20;
  std::vector<std::future<int>> right;
  for (int i = 0; i < kCallers; ++i) {
    const Request request = RandomMaps(i == 0 ? 1000 : 10 * i, 1000, 20, i);
    right.push_back(std::async(
        std::launch::async, [own = caller(), message = FromRequest(request), expected = RunOn(Device::kCpu, request)] {
          int count = 0;
          for (int call = 0; call < kCalls; ++call) count += own.Call(message).tensors() == expected;
          return count;
        }));
  }
  for (auto& count : right) EXPECT_EQ(count.get(), kCalls);
}

TEST_P(Answers, ARequestThatIsTooSlowForTheCpuStartsOverOnTheGpu) {
  const ServerProcess automatic(GetParam(), {GetParam() == Device::kCuda ? "--device=auto" : "--device=cpu"});
  const Request request = RandomMaps(1000, 1000, 5000, 3);
  const Tensors expected = RunOn(Device::kCpu, request);
  for (int call = 0; call < 3; ++call)
    EXPECT_TRUE(Caller(automatic.address()).Call(FromRequest(request)).tensors() == expected);
  EXPECT_THAT(Caller(automatic.address()).Ask("Info", ""),
              HasSubstr(GetParam() == Device::kCuda ? R"(key: "cuda" value: 3)" : R"(key: "cpu" value: 3)"));
}

TEST_P(Answers, OtherImplementationsVectorsPass) {
  if (!TestData()) GTEST_SKIP() << "AFTERMATH_TESTDATA is not set";
  int cases = 0;
  for (const Operator& op : Operators()) {
    const std::string name(op.name);
    if (!std::filesystem::exists(*TestData() / "vectors" / (name + ".json"))) continue;
    for (const Vector& vector : LoadVectors(*TestData(), name)) {
      ExpectMatches(vector, caller().Call(FromRequest(vector.request)).tensors());
      ++cases;
    }
  }
  EXPECT_GT(cases, 0);
}

TEST_P(Answers, InfoGivesTheVersionTheDeviceAndTheLimits) {
  EXPECT_THAT(
      caller().Ask("Info", ""),
      AllOf(HasSubstr("version: \"" AFTERMATH_VERSION "\""),
            HasSubstr(GetParam() == Device::kCpu ? R"(device: "cpu")" : R"(device: "cuda:0")"),
            HasSubstr(R"(operators: "panoptic_merge")"), HasSubstr(R"(key: "max-message-bytes" value: 268435456)"),
            HasSubstr(R"(key: "max-request-bytes" value: 1073741824)"),
            HasSubstr(R"(key: "max-images" value: 65536)")));
}

TEST_P(Answers, HealthKnowsTheServices) {
  const auto check = [](const std::string& service) {
    return caller().Ask("grpc.health.v1.Health.Check", "service: '" + service + "'");
  };
  EXPECT_EQ(check(""), "status: SERVING");
  EXPECT_EQ(check("aftermath.v1.PostProcess"), "status: SERVING");
  EXPECT_THAT(check("another.Service"), HasSubstr("NOT_FOUND"));
}

TEST_P(Answers, MoreSlowRequestsThanSlotsGiveTheAnswersOfOneAlone) {
  const Message crowd = FromRequest(Workloads(1).Crowd(GetParam() == Device::kCuda ? 12'000 : 1000, /*oriented=*/true));
  const Caller one = caller();
  const Tensors alone = one.Call(crowd).tensors();
  constexpr size_t kCalls = 6;
  std::vector<OpenCall> calls;
  calls.reserve(kCalls);
  while (calls.size() < kCalls) calls.push_back(one.Send(crowd));
  for (OpenCall& call : calls) EXPECT_TRUE(call.Finish().tensors() == alone);
}

AFTERMATH_ON_EACH_DEVICE(Answers);

}  // namespace
}  // namespace aftermath::test
