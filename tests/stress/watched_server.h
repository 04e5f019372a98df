#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "client/client.h"
#include "tests/stress/proofs.h"
#include "tests/support/process.h"

namespace aftermath::test {

// The real aftermath-server with its default settings, and its use of the machine as seen from outside.
class WatchedServer {
 public:
  explicit WatchedServer(const Settings& settings, const std::vector<std::string>& flags = {});

  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] const std::string& tcp_address() const { return tcp_address_; }
  [[nodiscard]] client::ServerInfo Info() const { return client::Client(address_).Info(); }
  // "cpu (2 threads)".
  [[nodiscard]] std::string Device() const;

  [[nodiscard]] int64_t ResidentBytes() const { return StatusBytes("VmRSS:"); }
  [[nodiscard]] int64_t PeakBytes() const { return StatusBytes("VmHWM:"); }
  // Of all its threads so far.
  [[nodiscard]] Seconds CpuTime() const;
  [[nodiscard]] int64_t OpenFiles() const;
  // From now on an allocation fails if it takes the server this far past what it has.
  void CapGrowth(int64_t bytes) const;

  // Sends SIGTERM, and checks that the server ends well and had no call left to cancel.
  void Stop(Verdict& verdict);

 private:
  [[nodiscard]] int64_t StatusBytes(const std::string& key) const;

  TemporaryFolder folder_;
  std::string address_;
  Process process_;
  std::string tcp_address_;
};

// Samples a server's resident memory for as long as it lives.
class MemoryWatch {
 public:
  explicit MemoryWatch(const WatchedServer& server);

  // The most that it has grown by.
  [[nodiscard]] int64_t growth() const;

 private:
  const WatchedServer& server_;
  const int64_t start_;
  const int64_t earlier_peak_;
  std::atomic<int64_t> peak_;
  std::jthread sampler_;
};

}  // namespace aftermath::test
