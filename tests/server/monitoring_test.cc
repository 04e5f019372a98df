// The parts of monitoring that need no server, and the end of a server whose GPU fails.

#include <gmock/gmock.h>

#include <cstdlib>
#include <thread>

#include "kernels/core/registry.h"
#include "server/monitoring/trace_parent.h"
#include "server/serve.h"
#include "tests/server/served_test.h"

namespace aftermath::server {
namespace {

const std::string kTrace = "0123456789abcdef0123456789abcdef";
const std::string kSpan = "fedcba9876543210";
const std::string kIds = "-" + kTrace + "-" + kSpan;

TEST(TraceParentTest, GivesTheIdsOfThisAndLaterVersions) {
  for (const std::string& header : {"00" + kIds + "-01", "07" + kIds + "-00-more"}) {
    const std::optional<TraceParent> parent = TraceParent::Parse(header);
    ASSERT_TRUE(parent) << header;
    EXPECT_EQ(parent->trace_id, kTrace);
    EXPECT_EQ(parent->span_id, kSpan);
  }
}

TEST(TraceParentTest, IgnoresAMalformedHeader) {
  for (const std::string& header :
       {std::string(), "00" + kIds, "00" + kIds + "-1", "00" + kIds + "-01-more", "07" + kIds + "-01more",
        "ff" + kIds + "-01", "00-" + std::string(32, '0') + "-" + kSpan + "-01",
        "00-" + kTrace + "-" + std::string(16, '0') + "-01", "00-" + kTrace + "-FEDCBA9876543210-01",
        "00-" + kTrace + R"(-","level":"fake"-01)"}) {
    EXPECT_FALSE(TraceParent::Parse(header)) << header;
  }
}

TEST(PhaseTimesTest, APhaseThatRecursAddsUpAndOneThatNeverCameHasNoTime) {
  constexpr std::chrono::milliseconds kStay(2);
  PhaseTimes times;
  for (int attempt = 0; attempt < 2; ++attempt) {
    times.Enter(Phase::kQueue);
    const ScopedPhase computing(times, Phase::kCompute);
    std::this_thread::sleep_for(kStay);
  }
  EXPECT_TRUE(times[Phase::kQueue]);
  EXPECT_GE(times[Phase::kCompute], 2 * kStay);
  EXPECT_FALSE(times[Phase::kCopyOut]);
}

// Fails as a request does whose kernel has spoilt the CUDA context.
class FatalTask final : public Task {
 public:
  FatalTask() : Task(Clock::time_point::max()) {}

  void Stage(const Input& /*input*/, std::span<std::byte> /*staging*/, const Checkpoint& /*checkpoint*/) override {
    throw Error(ErrorCode::kDeviceFailure, "a bad access");
  }
  void Collect(std::span<const Result> /*results*/) override {}
  void Finish(std::exception_ptr /*failure*/) noexcept override {}
};

// Prints the status of a call that was accepted before the failure.
void LoseTheDeviceDuringACall(const std::string& address, Executor& executor) {
  while (test::Caller(address).Health() != "status: SERVING") std::this_thread::yield();
  const test::Caller caller(address);
  const test::Message request = test::FromText("Nms", test::kThreeBoxes);
  test::OpenCall accepted = caller.Open(request.method);
  test::OpenCall outlasting = caller.Open(request.method);  // Keeps the process alive until the status is printed.
  std::ignore = caller.Call(request);

  const Operator& op = FindOperator("nms");
  executor.Submit(std::make_shared<FatalTask>(), Job(op.MakePlan(op.sample(), executor.target())));
  accepted.Send(request.bytes);
  fmt::print(stderr, "the caller got {}\n", accepted.Finish().text());
  outlasting.Cancel();
}

[[noreturn]] void ServeUntilTheDeviceFails() {
  const std::string address = fmt::format("unix:{}/aftermath-{}", testing::TempDir(), getpid());
  Config config;
  config.listen = {wire::Address::Parse(address)};
  config.device = Device::kCpu;
  config.drain_delay_ms = INT32_MAX;  // A server that can answer nothing does not wait for its callers to leave.
  Complete(config);
  StartLog({});
  Serve(config, [&](const Config& asked, const Executor::DeviceLost& device_lost) {
    Backend backend = OpenBackend(asked, device_lost);
    std::thread(LoseTheDeviceDuringACall, address, std::ref(*backend.executor)).detach();
    return backend;
  });
}

TEST(ServeDeathTest, ALostDeviceFailsCallsInFlightAndEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(ServeUntilTheDeviceFails(), testing::ExitedWithCode(EXIT_FAILURE),
              "the GPU is lost.*a bad access.*the caller got UNAVAILABLE: the server has lost its GPU");
}

}  // namespace
}  // namespace aftermath::server
