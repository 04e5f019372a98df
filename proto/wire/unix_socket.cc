#include "proto/wire/unix_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <utility>

namespace aftermath::wire {
namespace {

constexpr size_t kBufferBytes = 16 << 10;
// A large message then takes fewer turns between sender and receiver. The system lowers this to its own limit.
constexpr int kSendBufferBytes = 1 << 20;

bool ShouldTryAgain() { return errno == EAGAIN || errno == EINTR; }

void DropSent(std::span<iovec>& pieces, size_t sent) {
  while (!pieces.empty() && sent >= pieces.front().iov_len) {
    sent -= pieces.front().iov_len;
    pieces = pieces.subspan(1);
  }
  if (pieces.empty()) return;
  pieces.front() = {static_cast<std::byte*>(pieces.front().iov_base) + sent, pieces.front().iov_len - sent};
}

}  // namespace

std::optional<sockaddr_un> UnixSocketName(const std::string& path) {
  sockaddr_un name{AF_UNIX, {}};
  if (path.size() >= sizeof(name.sun_path)) return std::nullopt;
  path.copy(name.sun_path, path.size());
  return name;
}

UnixSocket::UnixSocket(FileDescriptor descriptor) : descriptor_(std::move(descriptor)), buffer_(kBufferBytes) {
  setsockopt(descriptor_.get(), SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof(kSendBufferBytes));
}

std::optional<UnixSocket> UnixSocket::Connect(const std::string& path) {
  const std::optional<sockaddr_un> name = UnixSocketName(path);
  FileDescriptor descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!name || connect(descriptor.get(), reinterpret_cast<const sockaddr*>(&*name), sizeof(*name)) != 0) return {};
  return UnixSocket(std::move(descriptor));
}

UnixSocket::Transfer UnixSocket::Send(std::span<const std::span<const std::byte>> pieces,
                                      Clock::time_point deadline) const {
  std::vector<iovec> all;
  all.reserve(pieces.size());
  for (const auto& piece : pieces) all.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
  for (std::span<iovec> rest = all;;) {
    msghdr message{};
    message.msg_iov = rest.data();
    message.msg_iovlen = std::min<size_t>(rest.size(), IOV_MAX);
    const ssize_t sent = sendmsg(descriptor(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && !ShouldTryAgain()) return Transfer::kClosed;
    DropSent(rest, std::max<ssize_t>(sent, 0));
    if (rest.empty()) return Transfer::kDone;
    if (Clock::now() >= deadline || !Await(POLLOUT, deadline)) return Transfer::kTimedOut;
  }
}

UnixSocket::Transfer UnixSocket::ReceiveSome(std::span<std::byte>& into, Clock::time_point deadline) const {
  while (true) {
    const ssize_t received = recv(descriptor(), into.data(), into.size(), MSG_DONTWAIT);
    if (received > 0) {
      into = into.first(received);
      return Transfer::kDone;
    }
    if (received == 0 || !ShouldTryAgain()) return Transfer::kClosed;
    if (Clock::now() >= deadline || !Await(POLLIN, deadline)) return Transfer::kTimedOut;
  }
}

UnixSocket::Transfer UnixSocket::Receive(std::span<std::byte> into, Clock::time_point deadline) {
  while (true) {
    const size_t buffered = std::min(into.size(), unread_.size());
    std::ranges::copy(unread_.first(buffered), into.begin());
    unread_ = unread_.subspan(buffered);
    into = into.subspan(buffered);
    if (into.empty()) return Transfer::kDone;

    const bool bypasses_buffer = into.size() >= buffer_.size();
    std::span<std::byte> received = bypasses_buffer ? into : buffer_;
    if (const Transfer outcome = ReceiveSome(received, deadline); outcome != Transfer::kDone) return outcome;
    if (bypasses_buffer) {
      into = into.subspan(received.size());
    } else {
      unread_ = received;
    }
  }
}

UnixSocket::Transfer UnixSocket::Skip(size_t bytes, Clock::time_point deadline) {
  std::vector<std::byte> block(std::min(bytes, 4 * kBufferBytes));
  for (; bytes > 0; bytes -= block.size()) {
    block.resize(std::min(bytes, block.size()));
    if (const Transfer outcome = Receive(block, deadline); outcome != Transfer::kDone) return outcome;
  }
  return Transfer::kDone;
}

bool UnixSocket::AwaitInput(Clock::time_point deadline) const { return !unread_.empty() || Await(POLLIN, deadline); }

bool UnixSocket::Await(int16_t events, Clock::time_point deadline) const {
  pollfd watched{descriptor(), events, 0};
  int ready = 0;
  do {
    const Clock::duration left = std::max(deadline - Clock::now(), Clock::duration::zero());
    const auto seconds = std::chrono::floor<std::chrono::seconds>(left);
    const timespec timeout{seconds.count(), std::chrono::nanoseconds(left - seconds).count()};
    ready = ppoll(&watched, 1, deadline == Clock::time_point::max() ? nullptr : &timeout, nullptr);
  } while (ready < 0 && errno == EINTR);
  return ready != 0;
}

void UnixSocket::HangUp() const { shutdown(descriptor(), SHUT_RDWR); }

}  // namespace aftermath::wire
