// Sends each small request to the back end that has lately been quicker for requests like it. A launch waits
// milliseconds while another process keeps the GPU busy, but a copy does not, and both back ends give the same bits.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>
#include <tuple>

#include "kernels/core/plan.h"
#include "server/executor/task.h"

namespace aftermath::server {

class Router {
 private:
  struct History;

 public:
  struct Choice {
    Device device = Device::kCpu;
    // A request that takes longer on the CPU is unlike those before it, and should start over on the GPU.
    Clock::duration patience = Clock::duration::max();
    History* history = nullptr;  // Null if there was no choice.
    bool is_trial = false;       // Of the slower back end, in case it no longer is.
    bool is_repeat = false;      // Of a trial that found the GPU asleep.
  };

  // Without `may_divert`, everything runs on `device`.
  Router(Device device, bool may_divert) : device_(device), may_divert_(may_divert) {}

  Choice Choose(std::string_view op, std::span<const Input> inputs);
  // `took` is the time in the slot, whether the request finished or was given up.
  void Record(const Choice& choice, Clock::duration took);

  void CountAnswer(Device device) { ++answers_.at(static_cast<size_t>(device)); }
  [[nodiscard]] int64_t answers(Device device) const { return answers_.at(static_cast<size_t>(device)); }

 private:
  // Trials grow rarer while they change nothing, to well under one request in a hundred.
  static constexpr int kFirstTrialAfter = 8;
  static constexpr int kRarestTrial = 512;

  struct History {
    Clock::duration cpu{};
    Clock::duration gpu{};
    int trial_after = kFirstTrialAfter;
    int since_trial = 0;
    Device last = Device::kCuda;
    bool repeat_trial = false;

    // Before any measurement this is the GPU, and after its first the CPU.
    [[nodiscard]] Device quicker() const { return cpu < gpu ? Device::kCpu : Device::kCuda; }
  };
  // The operator, the binary order of the inputs' size, and whether any lies on the GPU.
  using Kind = std::tuple<std::string_view, int, bool>;

  const Device device_;
  const bool may_divert_;
  std::array<std::atomic<int64_t>, 2> answers_{};
  std::mutex mutex_;
  std::map<Kind, History> histories_;
};

}  // namespace aftermath::server
