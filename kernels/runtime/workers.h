// Threads for the CPU back end.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/core/cpu_context.h"

namespace aftermath {

// Lends idle cores to large requests. Every request works on its own thread; a helper joins one only while fewer than
// `cores` threads are working, and leaves between tasks when that stops being so.
class Workers {
 public:
  enum class Start : uint8_t { kAtOnce, kWhenFirstNeeded };

  explicit Workers(int cores, Start start = Start::kAtOnce);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  [[nodiscard]] int cores() const { return cores_; }

 private:
  friend class CpuContext;
  struct Loop;

  void StartHelpers();
  void Run(Loop& loop);
  void Help();
  void CountRequests(int change);

  const int cores_;
  std::mutex mutex_;
  std::condition_variable work_offered_;
  std::condition_variable helper_left_;
  std::vector<Loop*> loops_;
  std::atomic<int> working_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace aftermath
