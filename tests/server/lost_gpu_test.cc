// The end of a server whose GPU fails. A child process runs the server and its callers, which print what they got.

#include <csignal>
#include <cstdlib>
#include <latch>
#include <thread>

#include "kernels/core/registry.h"
#include "server/base/status.h"
#include "server/monitoring/log.h"
#include "server/pipeline/regions/gpu_memory.h"
#include "server/serve.h"
#include "tests/server/served_test.h"
#include "tests/support/workloads.h"

namespace aftermath::server {
namespace {

using test::Caller;
using test::Message;
using test::OpenCall;
using test::Reply;
using testing::HasSubstr;

void Tell(std::string_view who, const std::string& outcome) { fmt::print(stderr, "{} got {}\n", who, outcome); }

std::string Describe(const std::exception_ptr& failure) {
  const Status status = ToStatus(failure);
  return fmt::format("{}: {}", StatusName(status.code), status.message);
}

// On a GPU, the scan of this request's scores reads an address that is not mapped, which spoils the CUDA context. The
// CPU has no such fault, so there the task throws what CUDA's next call would.
class Culprit final : public Task {
 public:
  explicit Culprit(Device device) : Task(Clock::time_point::max()), device_(device) {}

  static void SubmitTo(Executor& executor) {
    const Operator& op = FindOperator("nms");
    Arguments arguments = op.sample();
    if (executor.target().device == Device::kCuda) {
      UseGpu(0);
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      arguments.SetInput("scores", {DType::kFp32, {2, 2, 256}, reinterpret_cast<void*>(0x1000), Device::kCuda});
    }
    executor.Submit(std::make_shared<Culprit>(executor.target().device),
                    Job(op.MakePlan(arguments, executor.target())));
  }

  void Stage(const Input& /*input*/, std::span<std::byte> staging, const CpuContext& /*context*/) override {
    if (device_ == Device::kCpu) throw Error(ErrorCode::kDeviceFailure, "CUDA: an illegal memory access");
    std::ranges::fill(staging, std::byte{0});
  }
  void Collect(std::span<const Result> /*results*/) override {}
  void Finish(std::exception_ptr failure) noexcept override {
    Tell("the culprit", failure ? Describe(failure) : "an answer");
  }

 private:
  const Device device_;
};

// Calls until one fails, and returns whether every answer was the CPU back end's and that failure can be retried.
bool IsServedWellToTheEnd(const Caller& caller, const test::Request& request, std::latch& under_way) {
  const test::Tensors expected = test::RunOn(Device::kCpu, request);
  const Message message = test::FromRequest(request);
  Reply reply = caller.Call(message);
  under_way.count_down();
  if (!reply.status.ok()) return false;
  while (reply.status.ok() && reply.tensors() == expected) reply = caller.Call(message);
  Tell("a busy caller", reply.status.ok() ? "a wrong answer" : reply.text());
  // gRPC itself cancels a call that crosses the GOAWAY.
  return reply.status.error_code() == grpc::UNAVAILABLE || reply.status.error_code() == grpc::CANCELLED;
}

void LoseTheDeviceDuringCalls(const std::string& address, Executor& executor) {
  while (Caller(address).Health() != "status: SERVING") std::this_thread::yield();
  const Caller caller(address);
  const Message small = test::FromText("Nms", test::kThreeBoxes);
  OpenCall outlasting = caller.Open(small.method);  // Keeps the process alive until all is printed.
  OpenCall accepted = caller.Open(small.method);
  OpenCall running = caller.Send(test::EndlessSuppression());
  while (executor.load().large.busy == 0) std::this_thread::yield();
  OpenCall waiting = caller.Send(test::UniformMaps(2000));
  while (executor.load().large.queued == 0) std::this_thread::yield();

  constexpr int kBusyCallers = 3;
  std::atomic<int> served_well = 0;
  std::latch under_way(kBusyCallers);
  std::vector<std::jthread> busy;
  for (int seed = 1; seed <= kBusyCallers; ++seed) {
    busy.emplace_back([&, seed] {
      served_well += IsServedWellToTheEnd(caller, test::Workloads(seed).Nms(1, 100, 4, 5), under_way) ? 1 : 0;
    });
  }
  under_way.wait();

  Culprit::SubmitTo(executor);
  busy.clear();
  fmt::print(stderr, "{} of {} busy callers were served well\n", served_well.load(), kBusyCallers);
  accepted.Send(small.bytes);
  Tell("the accepted call", accepted.Finish().text());
  Tell("the running call", running.Finish().text());
  Tell("the waiting call", waiting.Finish().text());
  if (executor.target().device == Device::kCuda) {
    UseGpu(0);
    try {
      std::ignore = OpenCudaHandle(std::string(64, 'x'), {}, 0);
    } catch (const Error&) {
      Tell("a new region", Describe(std::current_exception()));
    }
  }
  outlasting.Cancel();
}

[[noreturn]] void ServeUntilTheDeviceFails(std::optional<Device> device) {
  const std::string address = fmt::format("unix:{}/aftermath-{}", testing::TempDir(), getpid());
  Config config;
  config.listen = {wire::Address::Parse(address)};
  config.device = device;
  config.executor = {.slot_bytes = 8 << 20, .large_lanes = 1, .large_staging_bytes = 1 << 20};
  config.limits.iou_tests = kSaturatedSize - 1;
  config.drain_delay_ms = INT32_MAX;  // A server that can answer nothing does not wait for its callers to leave.
  Complete(config);
  StartLog({});
  Serve(config, [&](const Config& asked, const Executor::DeviceLost& device_lost) {
    Backend backend = OpenBackend(asked, device_lost);
    std::thread(LoseTheDeviceDuringCalls, address, std::ref(*backend.executor)).detach();
    return backend;
  });
}

class LostGpuDeathTest : public test::DeviceTest {
 protected:
  // Looking for a GPU starts the driver's threads. As in the server, they must leave SIGTERM to the one that awaits it.
  void SetUp() override {
    sigset_t all;
    sigset_t usual;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &usual);
    DeviceTest::SetUp();
    pthread_sigmask(SIG_SETMASK, &usual, nullptr);
    GTEST_FLAG_SET(death_test_style, "threadsafe");
  }
};

testing::Matcher<const std::string&> EndsWell(Device device) {
  std::vector<testing::Matcher<const std::string&>> lines = {
      HasSubstr("the GPU is lost until the server restarts: CUDA: an illegal memory access"),
      HasSubstr("3 of 3 busy callers were served well")};
  for (const std::string who : {"the culprit", "the accepted call", "the running call", "the waiting call"}) {
    lines.emplace_back(HasSubstr(who + " got UNAVAILABLE: the server has lost its GPU"));
  }
  if (device == Device::kCuda) lines.emplace_back(HasSubstr("a new region got UNAVAILABLE"));
  return testing::AllOfArray(lines);
}

TEST_P(LostGpuDeathTest, CallsInFlightAreUnavailableAndTheProcessEnds) {
  EXPECT_EXIT(ServeUntilTheDeviceFails(GetParam()), testing::ExitedWithCode(EXIT_FAILURE), EndsWell(GetParam()));
  if (GetParam() == Device::kCpu) return;
  // Under --device auto, some of the calls run on the CPU.
  EXPECT_EXIT(ServeUntilTheDeviceFails(std::nullopt), testing::ExitedWithCode(EXIT_FAILURE), EndsWell(GetParam()));
}

AFTERMATH_ON_EACH_DEVICE(LostGpuDeathTest);

}  // namespace
}  // namespace aftermath::server
