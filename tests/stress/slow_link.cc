#include "tests/stress/slow_link.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include "proto/wire/address.h"

namespace aftermath::test {
namespace {

// Enough for a connection and its call to start.
constexpr int64_t kBytesAtFullSpeed = 64 << 10;
constexpr int kTicksASecond = 100;

// `attach` is bind or connect.
int OpenSocket(const std::string& address, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{AF_UNIX, {}};
  wire::Address::Parse(address).path.copy(name.sun_path, sizeof(name.sun_path) - 1);
  const int opened = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (attach(opened, reinterpret_cast<const sockaddr*>(&name), sizeof(name)) == 0) return opened;
  throw std::system_error(errno, std::generic_category(), address);
}

}  // namespace

SlowLink::SlowLink(const std::string& server_address, Direction slow, int64_t bytes_a_second)
    : bytes_a_second_(bytes_a_second),
      listener_(OpenSocket(address(), bind)),
      to_server_(OpenSocket(server_address, connect)) {
  listen(listener_, 1);
  carrier_ = std::jthread([this, slow] {
    const int to_client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (to_client < 0) return;
    std::jthread replies([&] { Carry(to_server_, to_client, slow == Direction::kFromServer); });
    Carry(to_client, to_server_, slow == Direction::kToServer);
    replies.join();
    close(to_client);
  });
}

SlowLink::~SlowLink() {
  Hurry();
  shutdown(listener_, SHUT_RDWR);
  shutdown(to_server_, SHUT_RDWR);
  carrier_.join();
  close(listener_);
  close(to_server_);
}

void SlowLink::Carry(int from, int to, bool is_slow) const {
  std::array<char, kBytesAtFullSpeed> buffer{};
  for (int64_t carried = 0;;) {
    size_t wanted = buffer.size();
    if (is_slow && !hurried_ && carried >= kBytesAtFullSpeed) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1000 / kTicksASecond));
      wanted = std::min<size_t>(wanted, bytes_a_second_ / kTicksASecond);
      if (wanted == 0) continue;
    }
    const ssize_t got = read(from, buffer.data(), wanted);
    if (got <= 0 || send(to, buffer.data(), got, MSG_NOSIGNAL) != got) break;
    carried += got;
  }
  shutdown(from, SHUT_RDWR);
  shutdown(to, SHUT_RDWR);
}

}  // namespace aftermath::test
