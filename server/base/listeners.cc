#include "server/base/listeners.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

#include "proto/wire/unix_socket.h"

namespace aftermath::server {
namespace {

[[noreturn]] void Refuse(const wire::Address& address, std::string_view cause) {
  throw std::runtime_error(fmt::format("cannot listen on {}: {}", address.ToString(), cause));
}

// Calls connect or bind on a socket that it then closes, and returns errno or 0.
int Try(int (*action)(int, const sockaddr*, socklen_t), const sockaddr* address, socklen_t length) {
  const int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return errno;
  const int on = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = action(descriptor, address, length) == 0 ? 0 : errno;
  close(descriptor);
  return error;
}

void CheckUnix(const wire::Address& address) {
  const sockaddr_un name = NameOf(address);
  const auto* generic = reinterpret_cast<const sockaddr*>(&name);
  struct stat file{};
  if (lstat(name.sun_path, &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) Refuse(address, "a file that is not a socket is in the way");
    const int error = Try(connect, generic, sizeof(name));
    if (error == 0 || error == EAGAIN) Refuse(address, "it is already in use by a running server");
    if (error != ECONNREFUSED) Refuse(address, std::strerror(error));
    if (unlink(name.sun_path) != 0) Refuse(address, std::strerror(errno));
  }
  if (const int error = Try(bind, generic, sizeof(name)); error != 0) Refuse(address, std::strerror(error));
  unlink(name.sun_path);
}

bool IsLoopback(const sockaddr* address) {
  if (address->sa_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

void CheckTcp(const wire::Address& address) {
  const auto found = Resolve(address);
  // An address of a family that the machine lacks is no obstacle while another works.
  bool any_works = false;
  int error = 0;
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    error = Try(bind, entry->ai_addr, entry->ai_addrlen);
    if (error == EADDRINUSE) Refuse(address, "the port is already in use");
    any_works |= error == 0 || (error == EAFNOSUPPORT && address.bare_host() == "::");
  }
  if (!any_works) Refuse(address, std::strerror(error));
}

}  // namespace

sockaddr_un NameOf(const wire::Address& address) {
  const std::optional<sockaddr_un> name = wire::UnixSocketName(address.path);
  if (!name) Refuse(address, "the path is too long for a socket");
  return *name;
}

std::unique_ptr<addrinfo, void (*)(addrinfo*)> Resolve(const wire::Address& address) {
  const std::string host = address.bare_host();
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(address.port).c_str(), &hints, &found); error != 0) {
    Refuse(address, gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

void CheckAvailable(const wire::Address& address) { address.is_unix() ? CheckUnix(address) : CheckTcp(address); }

bool IsLocal(const wire::Address& address) {
  if (address.is_unix()) return true;
  const auto found = Resolve(address);
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    if (!IsLoopback(entry->ai_addr)) return false;
  }
  return true;
}

}  // namespace aftermath::server
