// Sends each small request to the back end that has lately cost callers less for requests like it. Processes that share
// a GPU take turns on it: a launch waits for the server's turn, and the caller's next launch waits to get the GPU back.
// A copy needs no turn. Only operators that give the same bits on both back ends are routed, so that no answer depends
// on the moment.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <tuple>

#include "kernels/core/registry.h"
#include "server/base/call_context.h"

namespace aftermath::server {

class Router {
 private:
  struct History;

 public:
  struct Choice {
    Device device = Device::kCpu;
    // A request that takes longer on the CPU is costlier than the earlier ones of its size, and is retried on the GPU.
    Clock::duration cpu_timeout = Clock::duration::max();
    History* history = nullptr;  // Null if only one device was allowed.
    bool is_probe = false;       // The request tries the slower back end, which may have become quicker.
    bool is_repeat = false;      // The request repeats a probe that found its back end cold.
  };

  // Without `may_use_cpu`, everything runs on `device`.
  Router(Device device, bool may_use_cpu) : device_(device), may_use_cpu_(may_use_cpu) {}

  // A local caller, which is one on a Unix socket, is taken to run its model on this GPU.
  Choice Choose(const Operator& op, std::span<const Input> inputs, bool caller_is_local);
  // `took` is the time in the slot, whether the request finished or was given up.
  void Record(const Choice& choice, Clock::duration took);

  void CountAnswer(Device device) { ++answers_.at(static_cast<size_t>(device)); }
  [[nodiscard]] int64_t answers(Device device) const { return answers_.at(static_cast<size_t>(device)); }

 private:
  // Requests between probes. The interval grows for as long as probes change nothing.
  static constexpr int kMinProbeInterval = 8;
  static constexpr int kMaxProbeInterval = 512;

  struct History {
    bool shares_gpu = false;  // Whether the callers must get the GPU back.
    // What a request lately cost its caller on each back end.
    Clock::duration cpu{};
    Clock::duration gpu{};
    int probe_interval = kMinProbeInterval;
    int since_probe = 0;
    Device last = Device::kCuda;
    bool repeat_probe = false;

    // An unmeasured back end has a time of zero, so the first request goes to the GPU and the second to the CPU.
    [[nodiscard]] Device quicker() const { return cpu < gpu ? Device::kCpu : Device::kCuda; }
  };
  // Requests share a history if they have the same operator, log2 of input bytes, presence of GPU inputs, and kind of
  // caller.
  using RequestClass = std::tuple<const Operator*, int, bool, bool>;

  const Device device_;
  const bool may_use_cpu_;
  std::array<std::atomic<int64_t>, 2> answers_{};
  std::mutex mutex_;
  std::map<RequestClass, History> histories_;
};

}  // namespace aftermath::server
