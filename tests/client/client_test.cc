// The library against a scripted server. transports_test.cc takes it to a real one.
#include "client/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <numeric>
#include <optional>
#include <thread>

#include "aftermath/v1/nms.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "tests/client/expect_error.h"
#include "tests/client/scripted_server.h"
#include "tests/support/process.h"

namespace aftermath::client {
namespace {

using std::chrono::milliseconds;
using test::ScriptedServer;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Answers an nms request with its own scores.
grpc::Status EchoScores(const std::string& bytes, std::string& answer) {
  v1::NmsRequest request;
  EXPECT_TRUE(request.ParseFromString(bytes));
  v1::NmsResponse response;
  *response.mutable_scores() = request.scores();
  answer = response.SerializeAsString();
  return grpc::Status::OK;
}

Request Scores(int64_t count, float first = 0) {
  std::vector<float> scores(count);
  std::iota(scores.begin(), scores.end(), first);
  return Request("nms").Set("scores", Tensor({count}, std::move(scores)));
}

class ClientTest : public testing::Test {
 protected:
  void Serve(ScriptedServer::Script script) { server_.emplace(address_, std::move(script)); }

  void ExpectRefusal(const Request& request, const testing::Matcher<std::string>& message) const {
    ExpectError([&] { return client_.Call(request); }, Status::kInvalidArgument, message);
  }

  test::TemporaryFolder folder_;
  std::string address_ = "unix:" + folder_ / "socket";
  std::optional<ScriptedServer> server_;
  Client client_{address_};
};

TEST_F(ClientTest, SendsWhatStockProtobufParses) {
  v1::NmsRequest seen;
  Serve([&](const std::string& request, std::string&) {
    EXPECT_TRUE(seen.ParseFromString(request));
    return grpc::Status::OK;
  });
  std::ignore = client_.Call(Request("nms")
                                 .Set("labels", Tensor({1, 2}, std::vector<uint16_t>{1, 258}))
                                 .Set("boxes", Tensor({0, 4}, std::vector<float>()))
                                 .Set("iou_threshold", 0)
                                 .Set("class_thresholds", {0.25, -1.0})
                                 .Set("top_k", 3)
                                 .Set("top_k", -1)
                                 .Set("class_agnostic", true)
                                 .Set("box_format", "cxcywh"));
  EXPECT_EQ(seen.labels().dtype(), v1::Tensor::UINT16);
  EXPECT_THAT(seen.labels().shape(), ElementsAre(1, 2));
  EXPECT_THAT(seen.labels().data(), ElementsAre(1, 0, 2, 1));
  EXPECT_THAT(seen.boxes().shape(), ElementsAre(0, 4));
  EXPECT_TRUE(seen.has_iou_threshold());
  EXPECT_FALSE(seen.has_score_threshold());
  EXPECT_THAT(seen.class_thresholds(), ElementsAre(0.25, -1));
  EXPECT_EQ(seen.top_k(), -1);
  EXPECT_TRUE(seen.class_agnostic());
  EXPECT_EQ(seen.box_format(), v1::NmsRequest::CXCYWH);
}

TEST_F(ClientTest, NamesWhatIsWrongWithARequestWithoutAServer) {
  ExpectRefusal(Request("nmz"), AllOf(HasSubstr("\"nmz\""), HasSubstr("panoptic_merge")));
  ExpectRefusal(Request("nms").Set("iou", 0.5), "iou: nms has no such input or parameter");
  ExpectRefusal(Request("nms").Set("boxes", 1), "boxes: got 1; expected a tensor");
  ExpectRefusal(Request("nms").Set("top_k", 1.5), HasSubstr("top_k: got 1.5; expected a whole number"));
  ExpectRefusal(Request("nms").Set("top_k", int64_t{1} << 32), HasSubstr("top_k: got 4294967296"));
  ExpectRefusal(Request("nms").Set("eta", 1e39), HasSubstr("fits FP32"));
  ExpectRefusal(Request("nms").Set("eta", true), "eta: got true; expected a number");
  ExpectRefusal(Request("nms").Set("class_thresholds", 0.5), "class_thresholds: got 0.5; expected a list");
  ExpectRefusal(Request("detect").Set("keep_classes", std::vector<int>()),
                "keep_classes: got an empty list; expected at least one number");
  ExpectRefusal(Request("nms").Set("box_format", "yxyx"), HasSubstr("expected one of XYXY, XYWH, CXCYWH"));
  ExpectError([] { Client("localhost"); }, Status::kInvalidArgument, HasSubstr("host:port"));
}

TEST_F(ClientTest, RetriesALargeMessageWhileTheServerIsUnavailable) {
  constexpr int64_t kCount = 2 << 20;  // 8 MiB each way, twice gRPC's default limit.
  std::atomic<int> attempts = 0;
  Serve([&](const std::string& request, std::string& response) {
    return ++attempts < 3 ? grpc::Status(grpc::UNAVAILABLE, "the queue is full") : EchoScores(request, response);
  });
  const Tensor scores = client_.Call(Scores(kCount))["scores"];
  EXPECT_EQ(attempts, 3);
  EXPECT_THAT(scores.shape(), ElementsAre(kCount));
  EXPECT_EQ(scores.As<float>().back(), kCount - 1);
}

TEST_F(ClientTest, RepeatsACallThatAStoppingServerCancelled) {
  std::atomic<int> attempts = 0;
  Serve([&](const std::string& request, std::string& response) {
    const bool on_stream = !v1::NmsRequest().ParseFromString(request);
    return ++attempts == 1 || on_stream ? grpc::Status::CANCELLED : EchoScores(request, response);
  });
  EXPECT_EQ(client_.Call(Scores(2))["scores"].As<float>()[1], 1);
  EXPECT_EQ(Stream(client_).Call(Scores(2))["scores"].As<float>()[1], 1);
}

TEST_F(ClientTest, RepeatsNoRefusalAndKeepsTheServersMessage) {
  std::atomic<int> attempts = 0;
  std::atomic<grpc::StatusCode> code = grpc::RESOURCE_EXHAUSTED;
  Serve([&](const std::string&, std::string&) {
    ++attempts;
    return grpc::Status(code, "the reason");
  });
  ExpectError([&] { return client_.Call(Scores(1)); }, Status::kResourceExhausted, "the reason");
  EXPECT_EQ(attempts.exchange(0), 1);
  code = grpc::UNAVAILABLE;
  ExpectError([&] { return client_.Call(Scores(1)); }, Status::kUnavailable, "the reason");
  EXPECT_EQ(attempts, 5);
}

TEST_F(ClientTest, GivesUpAtItsTimeout) {
  std::latch gave_up(1);
  Serve([&](const std::string&, std::string&) {
    gave_up.wait();
    return grpc::Status::OK;
  });
  ExpectError([&] { return client_.Call(Scores(1), milliseconds(50)); }, Status::kDeadlineExceeded,
              HasSubstr("timeout of 0.05 s"));
  ExpectError([&] { return Stream(client_).Call(Scores(1), milliseconds(50)); }, Status::kDeadlineExceeded,
              HasSubstr("timeout of 0.05 s"));
  gave_up.count_down();
  server_.reset();
}

TEST_F(ClientTest, SaysHowToStartAServer) {
  ExpectError([&] { return client_.Info(); }, Status::kUnavailable,
              HasSubstr("Start one with: aftermath-server --listen " + address_));
}

TEST_F(ClientTest, CanWaitForAServerThatStartsLate) {
  const Client patient(address_, {.timeout = milliseconds::max(), .wait_for_server = true});
  const std::jthread starter([&] {
    std::this_thread::sleep_for(milliseconds(600));  // Longer than the retries last.
    Serve(EchoScores);
  });
  EXPECT_THAT(patient.Call(Scores(2))["scores"].As<float>()[1], 1);
}

TEST_F(ClientTest, ThreadsThatShareAClientGetTheirOwnAnswers) {
  Serve(EchoScores);
  std::vector<std::jthread> threads(8);
  for (float first = 0; std::jthread& thread : threads) {
    thread = std::jthread([this, first] {
      for (int call = 0; call < 20; ++call) EXPECT_EQ(client_.Call(Scores(9, first))["scores"].As<float>()[0], first);
    });
    ++first;
  }
}

TEST_F(ClientTest, ReportsAServerThatIsNotServing) {
  Serve([](const std::string&, std::string& response) {
    grpc::health::v1::HealthCheckResponse health;
    health.set_status(grpc::health::v1::HealthCheckResponse::NOT_SERVING);
    response = health.SerializeAsString();
    return grpc::Status::OK;
  });
  EXPECT_FALSE(client_.Serving());
}

TEST_F(ClientTest, NamesAMissingOutputAndAWrongType) {
  Serve(EchoScores);
  const Outputs outputs = client_.Call(Scores(1));
  ExpectError([&] { return outputs["score"]; }, Status::kInvalidArgument,
              "score: no such output; the response has scores");
  ExpectError([&] { return outputs["scores"].As<int32_t>(); }, Status::kInvalidArgument,
              "a tensor of FP32 cannot be read as INT32");
}

TEST_F(ClientTest, RefusesAReplyWithRunsOfFloats) {
  Serve([](const std::string& /*request*/, std::string& answer) {
    v1::NmsResponse response;
    v1::Tensor& scores = *response.mutable_scores();
    scores.set_dtype(v1::Tensor::FP32);
    scores.add_shape(2);
    scores.mutable_runs()->add_values(0);
    scores.mutable_runs()->add_lengths(2);
    answer = response.SerializeAsString();
    return grpc::Status::OK;
  });
  ExpectError([&] { return client_.Call(Scores(1)); }, Status::kInternal,
              "scores: runs: got dtype FP32; expected an integer type");
}

TEST(ClientTensor, SharesMemoryThatHasAnOwnerAndCopiesOther) {
  std::vector<float> moved = {1, 2};
  const float* elements = moved.data();
  EXPECT_EQ(Tensor({2}, std::move(moved)).As<float>().data(), elements);

  const auto held = std::make_shared<std::vector<uint16_t>>(6);
  const auto bytes = std::as_bytes(std::span(*held));
  EXPECT_EQ(Tensor(DType::kBf16, {2, 3}, bytes, held).bytes().data(), bytes.data());
  EXPECT_NE(Tensor(DType::kBf16, {2, 3}, bytes).bytes().data(), bytes.data());
}

TEST(ClientTensor, RefusesAShapeThatItsElementsDoNotFill) {
  for (const Shape& shape : {Shape{3}, Shape{-1, -4}, Shape{0}, Shape{4, (int64_t{1} << 62) + 1}}) {
    ExpectError([&] { Tensor(shape, std::vector<float>(4)); }, Status::kInvalidArgument, HasSubstr(ToString(shape)));
  }
}

}  // namespace
}  // namespace aftermath::client
