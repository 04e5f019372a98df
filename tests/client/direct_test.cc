// When the library's calls skip gRPC, and that they fall back to it whenever they cannot.
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <latch>
#include <optional>
#include <thread>

#include "client/client.h"
#include "tests/client/expect_error.h"
#include "tests/client/scripted_server.h"
#include "tests/support/server_process.h"

namespace aftermath::client {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;
using testing::HasSubstr;

Request Merge(int32_t class_id) {
  const Tensor pixel({1, 1}, std::vector{class_id});
  return Request("panoptic_merge").Set("semantic", pixel).Set("instance", pixel).Set("thing_ids", {1});
}

template <class Caller>
bool Answers(Caller&& caller, int32_t class_id = 2) {
  return caller.Call(Merge(class_id))["panoptic"].template As<int32_t>()[0] == 1000 * class_id;
}

std::string SocketOf(const test::ServerProcess& server) { return server.address().substr(std::string("unix:").size()); }

// The kernel lists a listener's path once for itself, and once for each connection that it has accepted.
int DirectConnections(const std::string& socket) {
  std::ifstream sockets("/proc/net/unix");
  int count = -1;
  for (std::string line; std::getline(sockets, line);) count += line.ends_with(socket + ".direct") ? 1 : 0;
  return count;
}

TEST(Direct, IsTheDefaultOnAUnixSocketOnly) {
  const test::ServerProcess server;
  const Client remote(server.tcp_address());
  const Client unwilling(server.address(), {.direct = false});
  EXPECT_TRUE(Answers(remote) && Answers(unwilling));
  EXPECT_EQ(DirectConnections(SocketOf(server)), 0);
  const Client client(server.address());
  EXPECT_TRUE(Answers(client) && Answers(Stream(client)));
  ExpectError([&] { return client.Call(Merge(-1)); }, Status::kInvalidArgument, HasSubstr("semantic"));
  EXPECT_EQ(DirectConnections(SocketOf(server)), 1);
}

TEST(Direct, WorksWhereTheSocketsFolderHasAnotherPath) {
  const test::ServerProcess server;
  const test::TemporaryFolder folder;
  fs::create_directory_symlink(fs::path(SocketOf(server)).parent_path(), folder / "mount");
  const Client client("unix:" + folder / "mount/socket");
  EXPECT_TRUE(Answers(client));
  EXPECT_EQ(DirectConnections(SocketOf(server)), 1);
}

TEST(Direct, NeverGoesRoundWhatAnswersAtTheClientsAddress) {
  const test::ServerProcess server;
  const test::TemporaryFolder folder;
  const test::ScriptedServer older("unix:" + folder / "socket", [](const std::string&, std::string&) {
    return grpc::Status(grpc::UNIMPLEMENTED, "not here");
  });
  fs::create_symlink(SocketOf(server) + ".direct", folder / "socket.direct");
  ExpectError([&] { return Answers(Client("unix:" + folder / "socket")); }, Status::kUnimplemented, "not here");
  EXPECT_EQ(Client(server.address()).Info().requests.at("cpu"), 0);
}

TEST(Direct, ThreadsBeyondTheConnectionsGoThroughGrpc) {
  for (const int limit : {2, 128}) {
    const test::ServerProcess server(Device::kCpu, {"--max-direct-connections=" + std::to_string(limit)});
    const Client client(server.address());
    std::vector<std::jthread> threads(24);
    std::latch start(std::ssize(threads));
    for (int32_t class_id = 2; std::jthread& thread : threads) {
      thread = std::jthread([&, class_id] {
        start.arrive_and_wait();
        for (int call = 0; call < 20; ++call) EXPECT_TRUE(Answers(client, class_id));
      });
      ++class_id;
    }
    threads.clear();
    EXPECT_THAT(DirectConnections(SocketOf(server)), testing::AllOf(testing::Ge(1), testing::Le(std::min(limit, 16))));
  }
}

TEST(Direct, ComesBackAfterTheServerIsKilledAndRestarted) {
  const test::TemporaryFolder folder;
  const std::vector<std::string> command = {"aftermath-server", "--device=cpu", "--listen",
                                            "unix:" + folder / "socket"};
  std::optional<test::Process> server;
  const Client client(command.back(), {.wait_for_server = true});
  for (int start = 0; start < 2; ++start) {
    server.emplace(command).WaitForErr("listening on");
    EXPECT_TRUE(Answers(client) && Answers(client));
    EXPECT_EQ(DirectConnections(folder / "socket"), 1);
  }
}

TEST(Direct, ALateReplyIsNeverTakenForALaterCalls) {
  test::ServerProcess server;
  const Client client(server.address());
  ASSERT_TRUE(Answers(client));
  kill(server.process().pid(), SIGSTOP);
  waitpid(server.process().pid(), nullptr, WUNTRACED);
  // First on the open connection, then while opening another.
  for (int call = 0; call < 2; ++call) {
    ExpectError([&] { return client.Call(Merge(3), milliseconds(50)); }, Status::kDeadlineExceeded,
                HasSubstr("timeout of 0.05 s"));
  }
  kill(server.process().pid(), SIGCONT);
  EXPECT_TRUE(Answers(client, 4));
}

TEST(Direct, CarriesTheTraceParent) {
  test::ServerProcess server(Device::kCpu, {"--log-requests=all"});
  const std::string trace_id(32, 'a');
  EXPECT_TRUE(
      Answers(Client(server.address(), {.traceparent = [&] { return "00-" + trace_id + "-00000000000000b7-01"; }})));
  server.process().WaitForErr(trace_id);
}

}  // namespace
}  // namespace aftermath::client
