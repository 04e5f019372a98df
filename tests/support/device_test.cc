#include "tests/support/device_test.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/runtime/job.h"

namespace aftermath::test {
namespace {

constexpr int kThreads = 3;
constexpr std::byte kJunk{0xa5};

// One stream serves every test, as in a server, so a request that leaves its zeroed memory dirty is noticed.
const CudaStream& Stream() {
  static const auto* stream = new CudaStream;
  return *stream;
}

void ExpectZeroedMemoryIsClean() {
  static const std::vector<char> zeros(CudaContext::kZeroedBytes);
  static std::vector<char> seen(CudaContext::kZeroedBytes);
  Stream().Copy(seen.data(), Stream().context().zeroed, seen.size());
  Stream().Wait();
  if (std::memcmp(seen.data(), zeros.data(), seen.size()) == 0) return;
  ADD_FAILURE() << "the request left CudaContext::zeroed dirty";
  Stream().Reset();
}

// compute-sanitizer's initcheck needs device memory that nothing has written.
void FillWithJunk(const Memory& device) {
  if (std::getenv("AFTERMATH_TEST_FRESH_MEMORY") != nullptr) return;
  const std::vector<std::byte> junk(device.span().size(), kJunk);
  Stream().Copy(device.data(), junk.data(), junk.size());
  Stream().Wait();
}

}  // namespace

const std::string& WhyNoGpu() {
  static const std::string why = []() -> std::string {
    try {
      OpenGpu(0);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }();
  return why;
}

Tensors RunOn(Device device, const Request& request, const Limits& limits) {
  static Workers workers(kThreads);
  const bool on_gpu = device == Device::kCuda;
  Job job(FindOperator(request.op).MakePlan(request.arguments(), {device, limits, kThreads}));
  Memory host;
  Memory gpu;
  do {
    host = (on_gpu ? Memory::Pinned : Memory::Host)(job.memory_needs().host_bytes);
    std::ranges::fill(host.span(), kJunk);
    if (on_gpu) {
      gpu = Memory::OnGpu(job.memory_needs().device_bytes);
      FillWithJunk(gpu);
    }
    job.Place({host.data(), gpu.data(), on_gpu});
  } while (!job.Run({on_gpu ? &Stream() : nullptr, &workers}, {}));
  if (on_gpu) ExpectZeroedMemoryIsClean();

  Tensors outputs;
  for (const Result& result : job.results()) outputs.emplace(result.name, CopyOf(result));
  return outputs;
}

void DeviceTest::SetUp() {
  if (GetParam() == Device::kCuda && !WhyNoGpu().empty()) GTEST_SKIP() << "needs a GPU: " << WhyNoGpu();
}

std::string DeviceTest::Refusal(const Request& request, ErrorCode code) const {
  try {
    RunOn(GetParam(), request, limits_);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return WithRemedy(error, "--max-{}", '-').what();  // As the server words it.
  }
  ADD_FAILURE() << "the request was answered";
  return "";
}

std::string DeviceName(const testing::TestParamInfo<Device>& info) {
  return info.param == Device::kCpu ? "Cpu" : "Cuda";
}

}  // namespace aftermath::test
