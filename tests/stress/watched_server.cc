#include "tests/stress/watched_server.h"

#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <system_error>

namespace aftermath::test {
namespace {

std::vector<std::string> Command(const std::string& address, const Settings& settings,
                                 const std::vector<std::string>& flags) {
  std::vector<std::string> command = {"aftermath-server", "--listen=" + address, "--listen=127.0.0.1:0",
                                      "--device=" + settings.device};
  command.insert(command.end(), settings.server_flags.begin(), settings.server_flags.end());
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

}  // namespace

WatchedServer::WatchedServer(const Settings& settings, const std::vector<std::string>& flags)
    : address_("unix:" + (folder_ / "socket")), process_(Command(address_, settings, flags)) {
  const std::string announcement = "listening on 127.0.0.1:";
  process_.WaitForErr(announcement);
  const std::string log = process_.err();
  tcp_address_ = fmt::format("127.0.0.1:{}", std::stoi(log.substr(log.find(announcement) + announcement.size())));
}

std::string WatchedServer::Device() const {
  const client::ServerInfo info = Info();
  return fmt::format("{} ({})", info.device, info.device_name);
}

int64_t WatchedServer::StatusBytes(const std::string& key) const {
  std::ifstream status(fmt::format("/proc/{}/status", process_.pid()));
  int64_t kibibytes = 0;  // Stays so once the server has died, which its callers report.
  for (std::string word; status >> word && word != key;) {
  }
  status >> kibibytes;
  return kibibytes << 10;
}

Seconds WatchedServer::CpuTime() const {
  clockid_t clock{};
  if (const int error = clock_getcpuclockid(process_.pid(), &clock)) {
    throw std::system_error(error, std::generic_category(), "cannot read the server's CPU time");
  }
  return ReadClock(clock);
}

int64_t WatchedServer::OpenFiles() const {
  return std::distance(std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", process_.pid())), {});
}

void WatchedServer::CapGrowth(int64_t bytes) const {
  const rlimit cap{static_cast<rlim_t>(StatusBytes("VmData:") + bytes), RLIM_INFINITY};
  if (prlimit(process_.pid(), RLIMIT_DATA, &cap, nullptr) == 0) return;
  throw std::system_error(errno, std::generic_category(), "cannot cap the server's memory");
}

void WatchedServer::Stop(Verdict& verdict) {
  kill(process_.pid(), SIGTERM);
  const int status = process_.Wait();
  const std::string log = process_.err();
  const bool clean = status == 0 && log.find("--drain-timeout-ms") == std::string::npos;
  verdict.Check(clean, "the server drained and ended with status {}{}", status, clean ? "" : ":\n" + log);
}

MemoryWatch::MemoryWatch(const WatchedServer& server)
    : server_(server),
      start_(server.ResidentBytes()),
      earlier_peak_(server.PeakBytes()),
      peak_(start_),
      sampler_([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          peak_ = std::max(peak_.load(), server_.ResidentBytes());
          std::this_thread::sleep_for(std::chrono::milliseconds(2));
        }
      }) {}

int64_t MemoryWatch::growth() const {
  // Samples miss a short peak. The kernel misses none, but tells only of the highest.
  const int64_t highest = server_.PeakBytes();
  return std::max({peak_.load(), server_.ResidentBytes(), highest > earlier_peak_ ? highest : 0}) - start_;
}

}  // namespace aftermath::test
