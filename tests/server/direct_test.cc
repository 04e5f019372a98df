// Direct calls: the same answers and limits as through gRPC, and no other way in.

#include <csignal>
#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>

#include "tests/server/direct_caller.h"
#include "tests/server/served_test.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kClosed = "UNKNOWN: closed";
const std::vector<std::string> kOneLaneAndNoWorkLimit = {"--large-lanes=1", "--max-iou-tests=1000000000000000"};

Message ThreeBoxes() { return FromText("Nms", kThreeBoxes); }
std::string SocketOf(const ServerProcess& server) { return server.address().substr(std::string("unix:").size()); }
bool TakesConnections(const ServerProcess& server) {
  return !DirectCaller::Unadmitted(server.address()).ticket().empty();
}

using DirectAnswers = ServedTest;

TEST_P(DirectAnswers, AreThoseOfGrpcAndOutliveFailures) {
  std::vector<Message> messages = {FromText("Nms", ""),
                                   {ThreeBoxes().method, "\xff"},
                                   UniformMaps(100'000),
                                   UniformMaps(300, "output_space {}"),
                                   UniformMaps(1500, "output_encoding: DATA")};
  Workloads random(1);
  for (const Request& request : random.SmallOfEach()) messages.push_back(FromRequest(request));
  messages.push_back(FromRequest(random.Detect(1, 8400, 80, 20)));
  const DirectCaller direct(server().address());
  for (const Message& message : messages) {
    const Reply got = direct.Call(message);
    const Reply wanted = caller().Call(message);
    EXPECT_EQ(got.status.error_code(), wanted.status.error_code()) << message.method;
    EXPECT_EQ(got.status.error_message(), wanted.status.error_message());
    EXPECT_TRUE(got.message.bytes == wanted.message.bytes) << message.method;
    EXPECT_EQ(got.trailers, wanted.trailers);
  }
}

AFTERMATH_ON_EACH_DEVICE(DirectAnswers);

TEST(Direct, TakesARequestInAnyPiecesAndOnlyOfAnOperator) {
  const ServerProcess server;
  const DirectCaller direct(server.address());
  for (const char* method : {"Info", "Stream", "RegisterRegion", "OpenDirect"}) {
    EXPECT_THAT(direct.Call({FromText(method, "").method, "junk"}).text(), StartsWith("UNIMPLEMENTED"));
  }
  for (const char byte : DirectRequest(ThreeBoxes())) direct.Send({byte});
  direct.Send(DirectRequest(ThreeBoxes()));
  direct.EndSending();
  for (int i = 0; i < 2; ++i) EXPECT_THAT(direct.Read(ThreeBoxes().method).text(), HasSubstr(kTwoKept));
  EXPECT_EQ(direct.Read().text(), kClosed);
}

TEST(Direct, AConnectionIsServedOnlyOnceItsTicketIsShownOnItsServersUnixSocket) {
  const ServerProcess server;
  const ServerProcess other;
  const DirectCaller refused = DirectCaller::Unadmitted(server.address());
  EXPECT_THAT(refused.ShowTicket(Caller(server.tcp_address())).text(), StartsWith("PERMISSION_DENIED"));
  EXPECT_THAT(refused.ShowTicket(Caller(other.address())).text(), StartsWith("NOT_FOUND"));
  const DirectCaller admitted(server.address());
  EXPECT_THAT(admitted.ShowTicket(Caller(server.address())).text(), StartsWith("NOT_FOUND"));
  EXPECT_EQ(refused.Call(ThreeBoxes()).text(), kClosed);
  EXPECT_THAT(admitted.Call(ThreeBoxes()).text(), HasSubstr(kTwoKept));
}

TEST(Direct, TheSocketAdmitsNobodyWhomTheGrpcSocketNoLongerWould) {
  const ServerProcess server;
  const std::string path = SocketOf(server);
  EXPECT_EQ(fs::status(path + ".direct").permissions(), static_cast<fs::perms>(0660));
  fs::permissions(path, static_cast<fs::perms>(0600));
  EXPECT_FALSE(TakesConnections(server));
  fs::permissions(path + ".direct", static_cast<fs::perms>(0600));
  EXPECT_TRUE(TakesConnections(server));

  // As when a proxy is put in its place.
  const ServerProcess other;
  fs::permissions(SocketOf(other), static_cast<fs::perms>(0600));
  fs::rename(path, path + ".behind");
  fs::rename(SocketOf(other), path);
  EXPECT_FALSE(TakesConnections(server));
}

TEST(Direct, AServerThatCannotMakeTheSocketSaysSoAndServesGrpc) {
  const TemporaryFolder folder;
  const std::string blocked = folder / "blocked";
  const std::string longest = folder / std::string(107 - (folder / "").size(), 'x');
  std::ofstream(blocked + ".direct") << "precious";
  ServerProcess server(Device::kCpu, {"--listen=unix:" + blocked, "--listen=unix:" + longest});
  EXPECT_THAT(server.process().err(), AllOf(HasSubstr("a file that is not a socket"), HasSubstr("too long")));
  EXPECT_THAT(Caller("unix:" + blocked).Call(ThreeBoxes()).text(), HasSubstr(kTwoKept));
  EXPECT_EQ(server.Stop(), 0);
  EXPECT_EQ(fs::file_size(blocked + ".direct"), 8);
}

TEST(Direct, ConnectionsAreBoundedAndCanBeTurnedOff) {
  const ServerProcess without(Device::kCpu, {"--max-direct-connections=0"});
  EXPECT_FALSE(fs::exists(SocketOf(without) + ".direct"));
  const ServerProcess server(Device::kCpu, {"--max-direct-connections=1"});
  std::optional<DirectCaller> first(server.address());
  EXPECT_FALSE(TakesConnections(server));
  EXPECT_THAT(first->Call(ThreeBoxes()).text(), HasSubstr(kTwoKept));
  first.reset();
  while (!TakesConnections(server)) std::this_thread::sleep_for(milliseconds(1));
}

TEST(Direct, AMessagePastTheLimitGetsGrpcsErrorAndTheConnectionGoesOn) {
  const ServerProcess server(Device::kCpu, {"--max-message-bytes=100000"});
  const DirectCaller direct(server.address());
  const Message large{ThreeBoxes().method, std::string(1'000'001, 0)};
  EXPECT_THAT(direct.Call(large).text(),
              AllOf(HasSubstr("--max-message-bytes"), testing::Eq(Caller(server.address()).Call(large).text())));
  EXPECT_THAT(direct.Call(ThreeBoxes()).text(), HasSubstr(kTwoKept));
}

TEST(Direct, ACallerWhoStallsTakesNoRoomFromSmallCallsOrFromGrpc) {
  const ServerProcess server(Device::kCpu, {"--max-message-bytes=4MB", "--max-held-bytes=6MB"});
  const Message large = FromRequest(Workloads(1).Detect(1, 8400, 80, 20));
  const std::string request = DirectRequest(large);
  const DirectCaller stalled(server.address());
  stalled.Send(request.substr(0, request.size() - 1));

  const DirectCaller direct(server.address());
  EXPECT_THAT(direct.Call(large).text(), AllOf(StartsWith("UNAVAILABLE"), HasSubstr("--max-held-bytes")));
  EXPECT_THAT(direct.Call(ThreeBoxes()).text(), HasSubstr(kTwoKept));
  EXPECT_TRUE(Caller(server.address()).Call(large).status.ok());
  stalled.Send({request.back()});
  EXPECT_TRUE(stalled.Read().status.ok());
  EXPECT_TRUE(direct.Call(large).status.ok());
}

TEST(Direct, ATransferThatStallsIsCutOffButAConnectionMayIdle) {
  ServerProcess server(Device::kCpu, {"--transfer-timeout-ms=1000"});
  const DirectCaller idle(server.address());
  const DirectCaller reader(server.address());
  reader.Send(DirectRequest(UniformMaps(2000, "output_encoding: DATA")));
  const DirectCaller sender(server.address());
  sender.Send(DirectRequest(ThreeBoxes()).substr(0, 80));
  EXPECT_EQ(DirectCaller::Unadmitted(server.address()).Read().text(), kClosed);
  EXPECT_EQ(sender.Read().text(), kClosed);
  server.process().WaitForErr("Nms failed: a message took longer than --transfer-timeout-ms");
  server.process().WaitForErr("PanopticMerge failed: a message took longer than --transfer-timeout-ms");
  EXPECT_EQ(reader.Read().text(), kClosed);
  EXPECT_THAT(idle.Call(ThreeBoxes()).text(), HasSubstr(kTwoKept));
}

TEST(Direct, ADeadlineOrAHangUpStopsTheWorkAndEmptiesTheQueue) {
  ServerProcess server(Device::kCpu, kOneLaneAndNoWorkLimit);
  const DirectCaller direct(server.address());
  direct.Send(DirectRequest(EndlessSuppression(), milliseconds(300)));
  EXPECT_THAT(direct.Read().text(), StartsWith("DEADLINE_EXCEEDED"));

  std::optional<DirectCaller> heavy(server.address());
  heavy->Send(DirectRequest(EndlessSuppression()));
  Reply behind;
  while (behind.status.ok()) {  // Until the heavy request has taken the lane.
    direct.Send(DirectRequest(UniformMaps(2000), milliseconds(200)));
    behind = direct.Read();
  }
  EXPECT_THAT(behind.text(), StartsWith("DEADLINE_EXCEEDED"));
  heavy.reset();
  server.process().WaitForErr("Nms failed: the caller cancelled");
  EXPECT_TRUE(direct.Call(UniformMaps(2000)).status.ok());
}

TEST(Direct, ACallIsCountedAndLoggedWithItsTraceId) {
  ServerProcess server(Device::kCpu, {"--log-requests=all"});
  const std::string trace_id(32, 'a');
  const DirectCaller direct(server.address());
  direct.Send(DirectRequest(ThreeBoxes(), {}, "00-" + trace_id + "-00000000000000b7-01"));
  EXPECT_TRUE(direct.Read().status.ok());
  server.process().WaitForErr(trace_id);
  EXPECT_THAT(Caller(server.address()).Ask("Info", ""), HasSubstr(R"(key: "cpu" value: 1 )"));
}

TEST(Direct, SigtermFinishesWhatWasAcceptedAndClosesTheRest) {
  ServerProcess server;
  const DirectCaller idle(server.address());
  const DirectCaller accepted(server.address());
  // It is larger than the socket's buffer, so the server has begun on it when Send returns.
  const std::string request = DirectRequest(FromRequest(Workloads(1).Detect(1, 8400, 80, 20)));
  accepted.Send(request.substr(0, request.size() - 1));
  kill(server.process().pid(), SIGTERM);
  EXPECT_EQ(idle.Read().text(), kClosed);
  EXPECT_FALSE(fs::exists(SocketOf(server) + ".direct"));
  accepted.Send({request.back()});
  EXPECT_TRUE(accepted.Read().status.ok());
  EXPECT_EQ(accepted.Read().text(), kClosed);
  EXPECT_EQ(server.process().Wait(), 0);
}

TEST(Direct, WorkThatOutlastsTheDrainIsStopped) {
  ServerProcess server(Device::kCpu, {"--drain-timeout-ms=100", kOneLaneAndNoWorkLimit.back()});
  const DirectCaller heavy(server.address());
  heavy.Send(DirectRequest(EndlessSuppression()));
  EXPECT_EQ(server.Stop(), 0);
  EXPECT_EQ(heavy.Read().text(), kClosed);
}

}  // namespace
}  // namespace aftermath::test
