// A deadline, a cancellation and Ctrl-C all take effect at a request's next checkpoint. This runs the heaviest requests
// in this process, and times the longest stretch without one.

#include <algorithm>
#include <ctime>

#include "kernels/core/runner.h"
#include "tests/stress/heavy_requests.h"
#include "tests/stress/proofs.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

// Most stretches take a few milliseconds, but a sort of millions of boxes is one call to a library.
constexpr auto kTarget = std::chrono::milliseconds(250);

void Measure(Device device, const HeavyRequest& heavy, Seconds patience, Verdict& verdict) {
  // A thread that waits for a GPU may sleep.
  const auto now = [&] { return ReadClock(device == Device::kCpu ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC); };
  const Request request = heavy.make();
  Runner runner({.device = device, .limits = {}, .threads = 1});
  const Seconds start = now();
  Seconds last = start;
  Seconds longest{};
  const auto note_stretch = [&] {
    const Seconds previous = std::exchange(last, now());
    longest = std::max(longest, last - previous);
  };
  std::string ending = "answered";
  bool is_refused = false;
  try {
    runner.Run(request.op, request.arguments(), [&] {
      note_stretch();
      if (last - start > patience) throw Error(ErrorCode::kCancelled, "cancelled");
    });
  } catch (const Error& error) {
    ending = error.what();
    is_refused = error.code() != ErrorCode::kCancelled;
  }
  note_stretch();
  verdict.Check(!is_refused && longest < kTarget, "{:50} {:6.1f} ms of {:6.0f}, {}", heavy.name(),
                Milliseconds(longest), Milliseconds(last - start), ending);
}

}  // namespace

void ProveDeadlines(const Settings& settings, Verdict& verdict) {
  const bool on_gpu = settings.device.starts_with("cuda") || (settings.device == "auto" && WhyNoGpu().empty());
  Say("On {}. The longest stretch without a checkpoint must be under {} ms:", on_gpu ? "the first GPU" : "one thread",
      kTarget.count());
  for (const HeavyRequest& heavy : HeavyRequests()) {
    if (!settings.Selects(heavy.op)) continue;
    Measure(on_gpu ? Device::kCuda : Device::kCpu, heavy, Seconds(settings.seconds.value_or(4)), verdict);
  }
}

}  // namespace aftermath::test
