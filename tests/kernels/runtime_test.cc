// The driver and the engine, apart from any one operator.
#include <array>
#include <thread>

#include "kernels/core/runner.h"
#include "kernels/runtime/engine.h"
#include "kernels/runtime/job.h"
#include "kernels/runtime/tuning.h"
#include "tests/support/device_test.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensors CopiesOf(std::span<const Result> results) {
  Tensors tensors;
  for (const Result& result : results) tensors.emplace(result.name, CopyOf(result));
  return tensors;
}

TEST(Job, WithoutAStreamItRefusesWhatNeedsOne) {
  const Request request = Workloads(1).Nms(1, 10, 2, 2);
  const auto run = [&](Device device, std::vector<Destination> destinations) {
    Job job(FindOperator("nms").MakePlan(request.arguments(), {device, {}}), std::move(destinations));
    const Memory memory = Memory::Host(job.memory_needs().host_bytes + job.memory_needs().device_bytes);
    job.Place({memory.data(), memory.data() + job.memory_needs().host_bytes});
    return job.Run({}, {});
  };
  std::array<std::byte, 16> place{};
  EXPECT_THAT([&] { run(Device::kCpu, {{"counts", place, Device::kCuda}}); },
              ThrowsMessage<Error>(HasSubstr("counts: its place is in GPU memory")));
  EXPECT_THAT([&] { run(Device::kCuda, {}); }, ThrowsMessage<Error>(HasSubstr("needs a stream")));
}

TEST(Runner, NamesTheLimitAsItsCallerSetsIt) {
  Runner runner({.limits = {.images = 1}});
  EXPECT_THAT([&] { runner.Run("nms", Workloads(1).Nms(2, 10, 2, 2).arguments()); },
              ThrowsMessage<Error>(EndsWith("; Limits::images raises it")));
}

using Runtime = DeviceTest;
AFTERMATH_ON_EACH_DEVICE(Runtime);

TEST_P(Runtime, ARunnerAnswersEveryOperator) {
  Runner runner({.device = GetParam(), .limits = {}, .threads = 2});
  for (const Request& request : Workloads(2).SmallOfEach()) {
    EXPECT_EQ(CopiesOf(runner.Run(request.op, request.arguments())), Run(request)) << request.op;
  }
}

// With nothing retained, every request allocates, and its outputs come to pageable memory.
TEST_P(Runtime, ThreadsShareAnEngineWhateverItRetains) {
  const std::vector<Request> requests = Workloads(3).SmallOfEach();
  std::vector<Tensors> expected;
  expected.reserve(requests.size());
  for (const Request& request : requests) expected.push_back(Run(request));
  std::optional<Engine::GpuStream> gpu;
  if (GetParam() == Device::kCuda) gpu = Engine::GpuStream{};

  for (const size_t retained_bytes : {size_t{0}, Engine::Options().retained_bytes}) {
    Engine engine({.limits = {}, .threads = 2, .retained_bytes = retained_bytes});
    const auto run_all = [&] {
      for (size_t i = 0; i < requests.size(); ++i) {
        const auto answer = engine.Run({FindOperator(requests[i].op), requests[i].arguments(), gpu, {}, {}});
        EXPECT_EQ(CopiesOf(answer.results()), expected[i]) << requests[i].op;
      }
    };
    const std::array threads = {std::jthread(run_all), std::jthread(run_all), std::jthread(run_all)};
  }
}

TEST_P(Runtime, NoWayOfMovingBytesChangesAnAnswer) {
  for (const Request& request : Workloads(4).SmallOfEach()) {
    const Tensors expected = Run(request);
    for (const int64_t bytes : {0, 1 << 20}) {
      const TuningOverride by_value(tuning::most_bytes_by_value, bytes);
      const TuningOverride inline_outputs(tuning::most_inline_bytes, bytes);
      EXPECT_EQ(Run(request), expected) << request.op;
    }
  }
}

}  // namespace
}  // namespace aftermath::test
