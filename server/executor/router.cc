#include "server/executor/router.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace aftermath::server {
namespace {

// The operators that promise the same bits on both back ends. No other's answer may depend on the moment.
constexpr std::array<std::string_view, 5> kExactOperators = {"detect", "nms", "panoptic_deeplab", "panoptic_merge",
                                                             "roi_pool"};
// One core takes about as long to read this as a launch waits behind a busy neighbour.
constexpr size_t kLargestDiverted = size_t{16} << 20;
// An unused GPU is slow to wake. Losing by more than this factor means that it is busy instead.
constexpr int kWakingFactor = 4;
constexpr Clock::duration kLeastPatience = std::chrono::milliseconds(1);

}  // namespace

Router::Choice Router::Choose(std::string_view op, std::span<const Input> inputs) {
  size_t bytes = 0;
  bool on_gpu = false;
  for (const Input& input : inputs) {
    bytes += input.bytes();
    on_gpu |= input.location == Device::kCuda;
  }
  const auto* exact = std::ranges::find(kExactOperators, op);
  if (!may_divert_ || bytes > kLargestDiverted || exact == kExactOperators.end()) return {device_};

  const std::scoped_lock lock(mutex_);
  History& history = histories_[{*exact, std::bit_width(bytes), on_gpu}];
  const bool trial_is_due = ++history.since_trial > history.trial_after;
  const bool is_trial = std::exchange(history.repeat_trial, false) || trial_is_due;
  if (trial_is_due) {
    history.since_trial = 0;
    history.trial_after = std::min(4 * history.trial_after, kRarestTrial);
  }
  if ((history.quicker() == Device::kCuda) != is_trial) {
    return {Device::kCuda, Clock::duration::max(), &history, is_trial, is_trial && !trial_is_due};
  }
  return {Device::kCpu, std::max(2 * history.gpu, kLeastPatience), &history, is_trial};
}

void Router::Record(const Choice& choice, Clock::duration took) {
  if (choice.history == nullptr) return;
  const std::scoped_lock lock(mutex_);
  History& history = *choice.history;
  const bool woke_gpu = std::exchange(history.last, choice.device) == Device::kCpu && choice.device == Device::kCuda;
  if (woke_gpu && !choice.is_repeat && took > history.cpu && took < kWakingFactor * history.cpu) {
    history.repeat_trial = choice.is_trial;
    return;
  }
  const Device was_quicker = history.quicker();
  Clock::duration& estimate = choice.device == Device::kCpu ? history.cpu : history.gpu;
  estimate = choice.is_trial || estimate == Clock::duration::zero() ? took : (estimate + took) / 2;
  if (history.quicker() == was_quicker) return;
  // One hiccup may have caused the change, so the loser soon has another chance.
  history.since_trial = 0;
  history.trial_after = kFirstTrialAfter;
}

}  // namespace aftermath::server
