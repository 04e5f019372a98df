#include "server/frontends/grpc/stalled_connections.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <optional>
#include <string>

#include "server/monitoring/log.h"

namespace aftermath::server {
namespace {

constexpr auto kStalledAfter = std::chrono::seconds(1);

// Nothing unless the socket's send buffer is full and it has a local address, as an accepted connection has.
std::optional<int> UnsentBytes(int descriptor) {
  sockaddr_storage address{};
  socklen_t length = sizeof(address);
  pollfd room{descriptor, POLLOUT, 0};
  int bytes = 0;
  const bool full = getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &length) == 0 &&
                    length > sizeof(sa_family_t) && poll(&room, 1, 0) == 0 &&
                    ioctl(descriptor, SIOCOUTQ, &bytes) == 0 && bytes > 0;
  return full ? std::optional(bytes) : std::nullopt;
}

}  // namespace

void StalledConnections::Sweep() {
  std::map<ino_t, Backlog> still_full;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int number = std::stoi(entry.path().filename());
    if (number <= STDERR_FILENO || !entry.is_socket(ignored)) continue;
    // A duplicate descriptor refers to the same socket, whatever gRPC closes and opens meanwhile.
    const int copy = fcntl(number, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) continue;
    struct stat status{};
    if (const std::optional<int> bytes = UnsentBytes(copy); bytes && fstat(copy, &status) == 0) {
      const auto earlier = full_.find(status.st_ino);
      const bool unchanged = earlier != full_.end() && earlier->second.bytes == *bytes;
      const Backlog backlog = unchanged ? earlier->second : Backlog{*bytes, Clock::now()};
      still_full.emplace(status.st_ino, backlog);
      if (Clock::now() - backlog.since >= kStalledAfter && shutdown(copy, SHUT_RDWR) == 0) {
        Log(LogLevel::kInfo, "closed a connection whose caller has stopped reading");
      }
    }
    close(copy);
  }
  full_ = std::move(still_full);
}

}  // namespace aftermath::server
