// Many requests on one long-lived call.

#include <thread>

#include "aftermath/v1/transport.pb.h"
#include "tests/server/served_test.h"

namespace aftermath::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

const char* const kStream = "/aftermath.v1.PostProcess/Stream";

void Write(OpenCall& stream, const std::string& op, const Message& message) {
  v1::StreamRequest request;
  request.set_op(op);
  request.set_request(message.bytes);
  stream.Send(request.SerializeAsString(), /*last=*/false);
}

// As the operator's own call would have put it.
std::string Read(OpenCall& stream, const Message& request) {
  v1::StreamResponse response;
  EXPECT_TRUE(response.ParseFromString(stream.Read().message.bytes));
  return Reply{{static_cast<grpc::StatusCode>(response.code()), response.message()},
               {request.method, response.response()}}
      .text();
}

using Stream = DeviceTest;

TEST_P(Stream, AnswersInOrderAndOutlivesFailures) {
  const ServerProcess server(GetParam());
  const Caller caller(server.address());
  const std::pair<std::string, Message> requests[] = {{"panoptic_merge", UniformMaps(2000)},
                                                      {"nms", FromText("Nms", kThreeBoxes)},
                                                      {"nms", FromText("Nms", "")},
                                                      {"panoptic_merge", UniformMaps(100'000)},
                                                      {"panoptic_merge", UniformMaps(3)}};
  OpenCall stream = caller.Open(kStream);
  Write(stream, "Nms", {});
  for (const auto& [op, message] : requests) Write(stream, op, message);
  EXPECT_THAT(Read(stream, {}), StartsWith("INVALID_ARGUMENT: op: got \"Nms\""));
  for (const auto& [op, message] : requests) EXPECT_EQ(Read(stream, message), caller.Call(message).text());
}

TEST_P(Stream, MayIdleAndDoesNotHoldUpAStop) {
  ServerProcess server(GetParam(), {"--transfer-timeout-ms=300", "--drain-timeout-ms=600000"});
  const Message request = FromText("Nms", kThreeBoxes);
  OpenCall stream = Caller(server.address()).Open(kStream);
  std::this_thread::sleep_for(std::chrono::milliseconds(700));
  Write(stream, "nms", request);
  EXPECT_THAT(Read(stream, request), HasSubstr(kTwoKept));
  EXPECT_EQ(server.Stop(), 0);
  EXPECT_EQ(stream.Finish().text(), "UNAVAILABLE: the server is stopping");
}

AFTERMATH_ON_EACH_DEVICE(Stream);

}  // namespace
}  // namespace aftermath::test
