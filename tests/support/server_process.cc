#include "tests/support/server_process.h"

#include <csignal>

namespace aftermath::test {
namespace {

std::vector<std::string> Command(const std::string& address, Device device, const std::vector<std::string>& flags) {
  std::vector<std::string> command = {"aftermath-server",     "--listen=" + address,
                                      "--listen=127.0.0.1:0", device == Device::kCpu ? "--device=cpu" : "--device=cuda",
                                      "--log-level=debug",    "--slots=2",
                                      "--slot-bytes=8MiB",    "--large-staging-bytes=16MiB"};
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

}  // namespace

ServerProcess::ServerProcess(Device device, const std::vector<std::string>& flags)
    : address_("unix:" + (folder_ / "socket")), process_(Command(address_, device, flags)) {
  process_.WaitForErr("listening on 127.0.0.1:");
  const std::string log = process_.err();
  const size_t start = log.find("127.0.0.1:");
  tcp_address_ = log.substr(start, log.find('\n', start) - start);
}

int ServerProcess::Stop() {
  kill(process_.pid(), SIGTERM);
  return process_.Wait();
}

}  // namespace aftermath::test
