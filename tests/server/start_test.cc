// Flags, variables, listeners and the choice of device.

#include <ctime>
#include <filesystem>
#include <fstream>
#include <thread>

#include "kernels/runtime/cpu_count.h"
#include "tests/server/direct_caller.h"
#include "tests/server/served_test.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
namespace fs = std::filesystem;

const std::string kNoGpu = "CUDA_VISIBLE_DEVICES=";

class Start : public testing::Test {
 protected:
  // On the test's own socket, unless `variables` or `flags` say otherwise.
  [[nodiscard]] std::unique_ptr<Process> Launch(std::vector<std::string> flags,
                                                std::vector<std::string> variables = {}) const {
    flags.insert(flags.begin(), {"aftermath-server", "--slots=1", "--large-staging-bytes=1"});
    variables.push_back("AFTERMATH_LISTEN=" + address_);
    variables.push_back(kNoGpu);
    return std::make_unique<Process>(flags, variables);
  }

  [[nodiscard]] std::string Failure(const std::vector<std::string>& flags,
                                    const std::vector<std::string>& variables = {}) const {
    const auto process = Launch(flags, variables);
    EXPECT_NE(process->Wait(), 0);
    return process->err();
  }

  TemporaryFolder folder_;
  std::string socket_ = folder_ / "socket";
  std::string address_ = "unix:" + socket_;
};

TEST_F(Start, WithoutAGpuTheDefaultIsTheCpuAndSaysWhy) {
  const auto server = Launch({});
  server->WaitForErr("listening on");
  EXPECT_THAT(server->err(), AllOf(HasSubstr("using cpu"), HasSubstr("since there is no usable GPU: ")));
  EXPECT_THAT(Caller(address_).Ask("Nms", kThreeBoxes), HasSubstr(kTwoKept));
}

TEST_F(Start, AGpuThatWasDemandedMustBeUsable) {
  EXPECT_THAT(Failure({"--device", "cuda"}), HasSubstr("--device cuda:0: there is no usable GPU"));
  EXPECT_THAT(Failure({"--device", "cuda:3"}), HasSubstr("--device cuda:3: there is no usable GPU"));
}

TEST_F(Start, AWrongFlagOrVariableIsNamed) {
  EXPECT_THAT(Failure({"--device=gpu"}), HasSubstr("--device (or AFTERMATH_DEVICE): got 'gpu'; expected auto, cpu"));
  EXPECT_THAT(Failure({"--device=cuda:"}), HasSubstr("got 'cuda:'"));
  EXPECT_THAT(Failure({"--listen=50051"}), HasSubstr("expected host:port or unix:PATH"));
  EXPECT_THAT(Failure({"--max-queue=0"}), HasSubstr("--max-queue"));
  EXPECT_THAT(Failure({"--max-message-bytes=4GiB"}), HasSubstr("--max-message-bytes"));
  EXPECT_THAT(Failure({"--max-held-bytes=1MiB"}), HasSubstr("--max-held-bytes"));
  EXPECT_THAT(Failure({"--no-such-flag"}), HasSubstr("--no-such-flag"));
  EXPECT_THAT(Failure({}, {"AFTERMATH_MAX_IMAGES=many"}), HasSubstr("AFTERMATH_MAX_IMAGES): got 'many'"));
  EXPECT_THAT(Failure({}, {"AFTERMATH_SLOT_BYTES=3 parsecs"}), HasSubstr("AFTERMATH_SLOT_BYTES): got '3 parsecs'"));
}

TEST_F(Start, VariablesSetFlagsAndFlagsWin) {
  const std::string second = "unix:" + (folder_ / "second");
  const auto server = Launch({"--max-queue=5"}, {"AFTERMATH_LISTEN=" + address_ + "," + second, "AFTERMATH_MAX_QUEUE=7",
                                                 "AFTERMATH_MAX_MESSAGE_BYTES=2MiB"});
  server->WaitForErr("listening on " + second);
  EXPECT_EQ(Caller(address_).Health(), "status: SERVING");
  EXPECT_THAT(Caller(second).Ask("Info", ""), AllOf(HasSubstr(R"(key: "max-queue" value: 5 )"),
                                                    HasSubstr(R"(key: "max-message-bytes" value: 2097152 )")));
}

TEST_F(Start, HelpAndVersionSucceed) {
  const auto help = Launch({"--help"});
  EXPECT_EQ(help->Wait(), 0);
  EXPECT_THAT(help->out(), AllOf(HasSubstr("--max-message-bytes"), HasSubstr("AFTERMATH_MAX_MESSAGE_BYTES")));
  const auto version = Launch({"--version"});
  EXPECT_EQ(version->Wait(), 0);
  EXPECT_EQ(version->out(), AFTERMATH_VERSION "\n");
}

TEST_F(Start, AnIdleServerSleeps) {
  ServerProcess server;
  EXPECT_THAT(Caller(server.address()).Ask("Nms", kThreeBoxes), HasSubstr(kTwoKept));
  const DirectCaller direct(server.address());
  EXPECT_THAT(direct.Call(FromText("Nms", kThreeBoxes)).text(), HasSubstr(kTwoKept));
  clockid_t cpu_clock{};
  ASSERT_EQ(clock_getcpuclockid(server.process().pid(), &cpu_clock), 0);
  const auto cpu_seconds = [&] {
    timespec time{};
    clock_gettime(cpu_clock, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  };
  const double before = cpu_seconds();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  EXPECT_LT(cpu_seconds() - before, 0.025);
}

TEST_F(Start, AnAddressInUseIsAnErrorAndKeepsItsServer) {
  const ServerProcess first;
  const std::string port = first.tcp_address().substr(first.tcp_address().find(':'));
  for (const std::string& address : {first.address(), first.tcp_address(), "localhost" + port}) {
    EXPECT_THAT(Failure({"--listen", address}), AllOf(HasSubstr(address), HasSubstr("already in use")));
    EXPECT_EQ(Caller(first.address()).Health(), "status: SERVING");
  }
}

TEST_F(Start, ASocketIsForOwnerAndGroupAndAStaleOneIsReplaced) {
  Launch({})->WaitForErr("listening on");
  ASSERT_TRUE(fs::is_socket(socket_)) << "a killed server leaves its socket";
  const auto server = Launch({});
  server->WaitForErr("listening on");
  EXPECT_EQ(fs::status(socket_).permissions(), static_cast<fs::perms>(0660));
  EXPECT_EQ(Caller(address_).Health(), "status: SERVING");
}

TEST_F(Start, ASocketsPathIsTakenLiterally) {
  const std::string path = folder_ / "a b%20c?d#e";
  const auto server = Launch({"--listen=unix:" + path});
  server->WaitForErr("listening on");
  EXPECT_TRUE(fs::is_socket(path));
}

TEST_F(Start, ASocketNeverReplacesAFileAndNeedsItsFolder) {
  std::ofstream(socket_) << "precious";
  EXPECT_THAT(Failure({}), HasSubstr("a file that is not a socket"));
  EXPECT_EQ(fs::file_size(socket_), 8);
  EXPECT_THAT(Failure({"--listen=unix:" + (folder_ / "absent/socket")}), HasSubstr("No such file or directory"));
}

TEST_F(Start, AStoppedServerRemovesItsSocket) {
  ServerProcess server;
  EXPECT_EQ(server.Stop(), 0);
  EXPECT_FALSE(fs::exists(server.address().substr(std::string("unix:").size())));
}

TEST_F(Start, TheCpuCountRespectsAContainersQuota) {
  const std::string cgroup = folder_ / "";
  const int unlimited = UsableCpus(cgroup);
  EXPECT_GE(unlimited, 1);
  fs::create_directory(folder_ / "cpu");
  std::ofstream(folder_ / "cpu/cpu.cfs_period_us") << "100000\n";
  std::ofstream(folder_ / "cpu/cpu.cfs_quota_us") << "-1\n";
  EXPECT_EQ(UsableCpus(cgroup), unlimited);
  std::ofstream(folder_ / "cpu/cpu.cfs_quota_us") << "50000\n";
  EXPECT_EQ(UsableCpus(cgroup), 1);

  fs::remove_all(folder_ / "cpu");
  for (const auto& [quota, cpus] : {std::pair{"max", unlimited}, {"100000", 1}, {"150000", std::min(unlimited, 2)}}) {
    std::ofstream(folder_ / "cpu.max") << quota << " 100000\n";
    EXPECT_EQ(UsableCpus(cgroup), cpus) << quota;
  }
}

}  // namespace
}  // namespace aftermath::test
