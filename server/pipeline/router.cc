#include "server/pipeline/router.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace aftermath::server {
namespace {

// One core takes about as long to read this as a launch waits behind a busy neighbour.
constexpr size_t kMaxCpuInputBytes = size_t{16} << 20;
// A back end is slow on the first request after a pause: the GPU leaves a low-power state, and a core has cold caches.
// If it costs this many times what the other does, it is slow for another reason.
constexpr int kColdGpuFactor = 4;
constexpr int kColdCpuFactor = 2;
// Two turns were measured to cost a frame 240 to 330 us on an H100, of which the caller's next launch pays half.
constexpr Clock::duration kLongestHandBack = std::chrono::microseconds(165);
constexpr Clock::duration kMinCpuTimeout = std::chrono::milliseconds(1);

// The server cannot time the caller's turn, but it is as long as the server's own, which is part of `took`. So a GPU
// that answers at once, because nobody else is using it, is charged next to nothing.
Clock::duration WithHandBack(Clock::duration took) { return took + std::min(took, kLongestHandBack); }

}  // namespace

Router::Choice Router::Choose(const Operator& op, std::span<const Input> inputs, bool caller_is_local) {
  size_t bytes = 0;
  bool on_gpu = false;
  for (const Input& input : inputs) {
    bytes += input.bytes();
    on_gpu |= input.location == Device::kCuda;
  }
  if (!may_use_cpu_ || bytes > kMaxCpuInputBytes || !op.exact) return {device_};

  const std::scoped_lock lock(mutex_);
  History& history = histories_[{&op, std::bit_width(bytes), on_gpu, caller_is_local}];
  history.shares_gpu = caller_is_local;
  const bool probe_is_due = ++history.since_probe > history.probe_interval;
  const bool is_probe = std::exchange(history.repeat_probe, false) || probe_is_due;
  if (probe_is_due) {
    history.since_probe = 0;
    history.probe_interval = std::min(4 * history.probe_interval, kMaxProbeInterval);
  }
  const bool is_repeat = is_probe && !probe_is_due;
  if ((history.quicker() == Device::kCuda) != is_probe) {
    return {Device::kCuda, Clock::duration::max(), &history, is_probe, is_repeat};
  }
  return {Device::kCpu, std::max(2 * history.gpu, kMinCpuTimeout), &history, is_probe, is_repeat};
}

void Router::Record(const Choice& choice, Clock::duration took) {
  if (choice.history == nullptr) return;
  const std::scoped_lock lock(mutex_);
  History& history = *choice.history;
  const bool on_gpu = choice.device == Device::kCuda;
  const Clock::duration cost = on_gpu && history.shares_gpu ? WithHandBack(took) : took;
  Clock::duration& estimate = on_gpu ? history.gpu : history.cpu;
  const Clock::duration other = on_gpu ? history.cpu : history.gpu;
  const bool may_be_cold = std::exchange(history.last, choice.device) != choice.device && !choice.is_repeat;
  if (may_be_cold && cost > other && cost < (on_gpu ? kColdGpuFactor : kColdCpuFactor) * other) {
    history.repeat_probe = choice.is_probe;
    return;
  }
  const Device was_quicker = history.quicker();
  estimate = choice.is_probe || estimate == Clock::duration::zero() ? cost : (estimate + cost) / 2;
  if (history.quicker() == was_quicker) return;
  // One outlier may have caused the change, so the other back end is probed again soon.
  history.since_probe = 0;
  history.probe_interval = kMinProbeInterval;
}

}  // namespace aftermath::server
