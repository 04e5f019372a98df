// Overload, deadlines, and callers that stall or give up.

#include <grpc/grpc.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <thread>

#include "proto/wire/address.h"
#include "tests/server/served_test.h"
#include "tests/stress/load.h"
#include "tests/stress/slow_link.h"

namespace aftermath::test {
namespace {

using std::chrono::milliseconds;
using testing::AllOf;
using testing::AnyOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::StartsWith;

const std::vector<std::string> kOneLaneAndNoWorkLimit = {"--large-lanes=1", "--max-iou-tests=1000000000000000"};

using Pressure = DeviceTest;

TEST_P(Pressure, ADeadlineStopsTheWorkAndGivesNoPartOfTheBatch) {
  const ServerProcess server(GetParam(), kOneLaneAndNoWorkLimit);
  const Caller caller(server.address());
  EXPECT_THAT(caller.Send(EndlessSuppression(), milliseconds(500)).Finish().text(), StartsWith("DEADLINE_EXCEEDED"));
  EXPECT_TRUE(caller.Call(UniformMaps(2000)).status.ok()) << "the lane is still taken";
}

TEST_P(Pressure, SmallCallsPassAHeavyOneWhoseCancellationStopsIt) {
  ServerProcess server(GetParam(), kOneLaneAndNoWorkLimit);
  const Caller caller(server.address());
  OpenCall heavy = caller.Send(EndlessSuppression());
  for (int i = 0; i < 20; ++i) {
    EXPECT_THAT(caller.Ask("Nms", kThreeBoxes), HasSubstr(kTwoKept));
    EXPECT_EQ(caller.Health(), "status: SERVING");
  }
  heavy.Cancel();
  EXPECT_THAT(heavy.Finish().text(), StartsWith("CANCELLED"));
  server.process().WaitForErr("Nms failed: the caller cancelled");
  EXPECT_TRUE(caller.Call(UniformMaps(2000)).status.ok());
}

TEST_P(Pressure, TheLimitOnWorkStopsEndlessSuppression) {
  const ServerProcess server(GetParam(), {"--max-iou-tests=1000000"});
  EXPECT_THAT(Caller(server.address()).Call(EndlessSuppression()).text(),
              AllOf(StartsWith("RESOURCE_EXHAUSTED"), HasSubstr("--max-iou-tests")));
}

TEST_P(Pressure, AFullQueueShedsLoadWhileHealthAnswers) {
  const ServerProcess server(GetParam(), {"--large-lanes=1", "--max-queue=1"});
  const Caller caller(server.address());
  const Message large = UniformMaps(2000, "output_encoding: NUMBERS");
  std::vector<OpenCall> calls;
  calls.reserve(16);
  while (calls.size() < calls.capacity()) calls.push_back(caller.Send(large));
  EXPECT_EQ(caller.Health(), "status: SERVING");

  std::vector<std::string> replies;
  replies.reserve(calls.size());
  for (OpenCall& call : calls) {
    const Reply reply = call.Finish();
    replies.push_back(reply.status.ok() ? fmt::format("{} MB", reply.message.bytes.size() / 1'000'000) : reply.text());
  }
  const auto answered = testing::Eq("8 MB");
  const auto shed = AllOf(StartsWith("UNAVAILABLE"), HasSubstr("--max-queue"));
  EXPECT_THAT(replies, AllOf(Contains(answered), Contains(shed), Each(AnyOf(answered, shed))));
}

TEST_P(Pressure, AFloodOfLargeMessagesIsShedAndLeavesTheServerWell) {
  const ServerProcess server(GetParam(), {"--max-message-bytes=40MB", "--max-held-bytes=60MB"});
  const Tensor map{DType::kUint8, {4000, 4000}, std::vector<std::byte>(16'000'000)};
  const Message large =
      FromRequest({"panoptic_merge",
                   {{"semantic", map}, {"instance", map}},
                   {{"thing_ids", std::vector<int64_t>{1}}, {"output_encoding", std::string("RUNS")}}});
  std::vector<std::string> replies(16);
  {
    std::vector<std::jthread> senders;
    senders.reserve(replies.size());
    for (std::string& reply : replies)
      senders.emplace_back([&] { reply = Caller(server.address()).Call(large).text(); });
  }
  const auto answered = HasSubstr("lengths: [16000000]");
  EXPECT_THAT(replies, AllOf(Contains(answered), Each(AnyOf(answered, HasSubstr("--max-held-bytes")))));
  EXPECT_THAT(Caller(server.address()).Call(large).text(), answered);
}

TEST_P(Pressure, ConnectionsAreBounded) {
#ifndef GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS
  GTEST_SKIP() << "this version of gRPC cannot limit connections";
#endif
  const ServerProcess server(GetParam(), {"--max-connections=1"});
  const Caller first(server.address());
  EXPECT_EQ(first.Health(), "status: SERVING");
  EXPECT_THAT(Caller(server.address()).Health(), StartsWith("UNAVAILABLE"));
  EXPECT_EQ(first.Health(), "status: SERVING");
}

TEST_P(Pressure, CallsBeyondAConnectionsStreamsWaitTheirTurn) {
  const ServerProcess server(GetParam(), {"--max-streams=2"});
  Load load(server.address(), FromText("Nms", kThreeBoxes), /*connections=*/1, /*threads=*/1);
  const Outcomes busy = load.Offer(INFINITY, /*most_open=*/64, milliseconds(500));
  const Outcomes rest = load.Settle();
  EXPECT_GT(busy.sent, 0);
  EXPECT_EQ(busy.answered + rest.answered, busy.sent);
}

TEST_P(Pressure, ACallerThatNeverSendsIsCutOff) {
  const ServerProcess server(GetParam(), {"--transfer-timeout-ms=500"});
  EXPECT_THAT(Caller(server.address()).Open(UniformMaps(1).method).Finish().text(), StartsWith("CANCELLED"));
}

TEST_P(Pressure, AnUnreadReplyCountsAsHeldUntilItsCallerIsCutOff) {
  ServerProcess server(GetParam(), {"--max-message-bytes=40MB", "--max-held-bytes=60MB", "--transfer-timeout-ms=3000",
                                    "--large-lanes=1"});
  const Caller caller(server.address());
  const Message large_reply = UniformMaps(3000, "output_encoding: DATA");
  // Of two such replies only one fits, whichever is first.
  const OpenCall first = caller.Send(large_reply);
  const OpenCall second = caller.Send(large_reply);
  server.process().WaitForErr("--max-held-bytes raises it");
  EXPECT_THAT(caller.Ask("Nms", kThreeBoxes), HasSubstr(kTwoKept));

  server.process().WaitForErr("--transfer-timeout-ms");
  EXPECT_EQ(caller.Call(large_reply).tensors().at("panoptic").bytes.size(), 36'000'000);
}

// Asks for 36 MB, and stops taking them from its socket.
class FrozenReader {
 public:
  explicit FrozenReader(const ServerProcess& server)
      : link_(server.address(), SlowLink::Direction::kFromServer, 0),
        reader_([this] { std::ignore = Caller(link_.address()).Call(UniformMaps(3000, "output_encoding: DATA")); }) {}
  FrozenReader(const FrozenReader&) = delete;
  FrozenReader& operator=(const FrozenReader&) = delete;
  ~FrozenReader() { link_.Hurry(); }

 private:
  SlowLink link_;
  std::jthread reader_;
};

TEST_P(Pressure, ACallerThatStopsReadingItsSocketLosesItsConnection) {
  ServerProcess server(GetParam(), {"--transfer-timeout-ms=2000"});
  const FrozenReader frozen(server);
  server.process().WaitForErr("whose caller has stopped reading");
  EXPECT_EQ(server.Stop(), 0);
  EXPECT_THAT(server.process().err(), testing::Not(HasSubstr("--drain-timeout-ms")));
}

TEST_P(Pressure, ACallerThatStopsReadingItsSocketCannotKeepTheServerFromEnding) {
  ServerProcess server(GetParam(), {"--transfer-timeout-ms=600000", "--drain-timeout-ms=1000", "--log-requests=all"});
  const FrozenReader frozen(server);
  server.process().WaitForErr("PanopticMerge succeeded");
  EXPECT_EQ(server.Stop(), 0);
}

TEST_P(Pressure, WrongRunsAreRefusedWithoutWaitingForRoomToExpandThem) {
  const ServerProcess server(GetParam(), kOneLaneAndNoWorkLimit);
  const Caller caller(server.address());
  const OpenCall holds_the_lane = caller.Send(EndlessSuppression());
  const std::string map = "{ shape: [7500,7500] runs { values: 7 lengths: 56249999 } }";
  EXPECT_THAT(caller.Ask("PanopticMerge", "semantic " + map + " instance " + map + " thing_ids: 7"),
              StartsWith("INVALID_ARGUMENT: semantic.runs.lengths: they add up to 56249999"));
}

TEST_P(Pressure, SigtermFinishesWhatWasAcceptedAndRefusesMore) {
  ServerProcess server(GetParam());
  const Caller caller(server.address());
  const Message request = FromText("Nms", kThreeBoxes);
  OpenCall accepted = caller.Open(request.method);
  OpenCall watch = caller.Send(FromText("grpc.health.v1.Health.Watch", ""));
  EXPECT_EQ(watch.Read().text(), "status: SERVING");
  EXPECT_TRUE(caller.Call(UniformMaps(1000)).status.ok());

  kill(server.process().pid(), SIGTERM);
  EXPECT_EQ(watch.Finish().text(), "status: NOT_SERVING");
  while (std::filesystem::exists(wire::Address::Parse(server.address()).path)) std::this_thread::yield();
  EXPECT_THAT(Caller(server.address()).Call(request).text(), StartsWith("UNAVAILABLE"));
  accepted.Send(request.bytes);
  EXPECT_THAT(accepted.Finish().text(), HasSubstr(kTwoKept));
  EXPECT_EQ(server.process().Wait(), 0);
}

TEST_P(Pressure, WorkThatOutlastsTheDrainIsStopped) {
  ServerProcess server(GetParam(), {"--drain-timeout-ms=100", kOneLaneAndNoWorkLimit.back()});
  OpenCall heavy = Caller(server.address()).Send(EndlessSuppression());
  EXPECT_EQ(server.Stop(), 0);
  EXPECT_THAT(heavy.Finish().text(), StartsWith("UNAVAILABLE"));
}

AFTERMATH_ON_EACH_DEVICE(Pressure);

}  // namespace
}  // namespace aftermath::test
