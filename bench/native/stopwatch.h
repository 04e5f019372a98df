#pragma once

#include <cstddef>
#include <memory>

#include "kernels/runtime/stream.h"

struct CUevent_st;

namespace aftermath::bench {

// Device time between two events on a stream, starting with a cold L2 cache.
class Stopwatch {
 public:
  Stopwatch();

  // Evicts the cache and starts. What the caller enqueues next waits behind the eviction, so launching costs nothing.
  void Start(CUstream_st* stream) const;
  // The last call counts.
  void Stop(CUstream_st* stream) const;
  // Waits for the stop.
  [[nodiscard]] double Microseconds() const;

  // The time of one kernel that does nothing but read this many bytes, up to 1 GiB.
  [[nodiscard]] double TimeRead(size_t bytes) const;

 private:
  using Event = std::shared_ptr<CUevent_st>;

  void Read(CUstream_st* stream, size_t bytes) const;

  Memory ballast_;
  Event start_;
  Event stop_;
};

}  // namespace aftermath::bench
