#pragma once

#include <string>
#include <vector>

#include "kernels/core/tensor.h"
#include "tests/support/process.h"

namespace aftermath::test {

// The real aftermath-server, ready for calls on a Unix socket of its own and on a free loopback port. A test program
// that uses it needs add_dependencies(PROGRAM aftermath-server).
class ServerProcess {
 public:
  // `flags` such as {"--max-queue=1"} override the small pools that keep tests quick to start.
  explicit ServerProcess(Device device = Device::kCpu, const std::vector<std::string>& flags = {});

  // "unix:PATH" and "127.0.0.1:PORT".
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] const std::string& tcp_address() const { return tcp_address_; }

  // Its standard error is the log, at debug level.
  [[nodiscard]] Process& process() { return process_; }

  // Sends SIGTERM and returns the exit status.
  int Stop();

 private:
  TemporaryFolder folder_;
  std::string address_;
  Process process_;
  std::string tcp_address_;
};

}  // namespace aftermath::test
