#include "server/pipeline/router.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace aftermath::server {
namespace {

// One core takes about as long to read this as a launch waits behind a busy neighbour.
constexpr size_t kMaxCpuInputBytes = size_t{16} << 20;
// An idle GPU is slow on its first request. If it is this many times slower than the CPU, it is busy instead.
constexpr int kWakingFactor = 4;
constexpr Clock::duration kMinCpuTimeout = std::chrono::milliseconds(1);

}  // namespace

Router::Choice Router::Choose(const Operator& op, std::span<const Input> inputs) {
  size_t bytes = 0;
  bool on_gpu = false;
  for (const Input& input : inputs) {
    bytes += input.bytes();
    on_gpu |= input.location == Device::kCuda;
  }
  if (!may_use_cpu_ || bytes > kMaxCpuInputBytes || !op.exact) return {device_};

  const std::scoped_lock lock(mutex_);
  History& history = histories_[{&op, std::bit_width(bytes), on_gpu}];
  const bool probe_is_due = ++history.since_probe > history.probe_interval;
  const bool is_probe = std::exchange(history.repeat_probe, false) || probe_is_due;
  if (probe_is_due) {
    history.since_probe = 0;
    history.probe_interval = std::min(4 * history.probe_interval, kMaxProbeInterval);
  }
  if ((history.quicker() == Device::kCuda) != is_probe) {
    return {Device::kCuda, Clock::duration::max(), &history, is_probe, is_probe && !probe_is_due};
  }
  return {Device::kCpu, std::max(2 * history.gpu, kMinCpuTimeout), &history, is_probe};
}

void Router::Record(const Choice& choice, Clock::duration took) {
  if (choice.history == nullptr) return;
  const std::scoped_lock lock(mutex_);
  History& history = *choice.history;
  const bool woke_gpu = std::exchange(history.last, choice.device) == Device::kCpu && choice.device == Device::kCuda;
  if (woke_gpu && !choice.is_repeat && took > history.cpu && took < kWakingFactor * history.cpu) {
    history.repeat_probe = choice.is_probe;
    return;
  }
  const Device was_quicker = history.quicker();
  Clock::duration& estimate = choice.device == Device::kCpu ? history.cpu : history.gpu;
  estimate = choice.is_probe || estimate == Clock::duration::zero() ? took : (estimate + took) / 2;
  if (history.quicker() == was_quicker) return;
  // One outlier may have caused the change, so the other back end is probed again soon.
  history.since_probe = 0;
  history.probe_interval = kMinProbeInterval;
}

}  // namespace aftermath::server
