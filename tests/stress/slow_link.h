#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

#include "tests/support/process.h"

namespace aftermath::test {

// Carries one connection to a server's Unix socket. In one direction it slows down, once the first bytes have passed.
class SlowLink {
 public:
  enum class Direction : uint8_t { kToServer, kFromServer };

  // A rate of 0 stalls.
  SlowLink(const std::string& server_address, Direction slow, int64_t bytes_a_second);
  SlowLink(const SlowLink&) = delete;
  SlowLink& operator=(const SlowLink&) = delete;
  ~SlowLink();

  [[nodiscard]] std::string address() const { return "unix:" + (folder_ / "socket"); }
  // Ends the slowness.
  void Hurry() { hurried_ = true; }

 private:
  // Until either end closes.
  void Carry(int from, int to, bool is_slow) const;

  const int64_t bytes_a_second_;
  std::atomic<bool> hurried_ = false;
  TemporaryFolder folder_;
  int listener_;
  int to_server_;
  std::jthread carrier_;
};

}  // namespace aftermath::test
