#include "server/frontends/direct/listener.h"

#include <sys/socket.h>

#include <cerrno>
#include <system_error>
#include <tuple>

#include "proto/wire/direct.h"
#include "server/base/listeners.h"

namespace aftermath::server::direct {

Listener::Listener(const wire::Address& grpc_address)
    : grpc_path_(grpc_address.path),
      path_(wire::DirectPath(grpc_path_)),
      descriptor_(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  const wire::Address address{{}, 0, path_};
  CheckAvailable(address);
  const sockaddr_un name = NameOf(address);
  // Nobody can connect before listen, so the socket is never open under another mode.
  if (lstat(grpc_path_.c_str(), &grpc_file_) != 0 ||
      bind(descriptor(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)) != 0 ||
      chmod(path_.c_str(), grpc_file_.st_mode & ACCESSPERMS) != 0 || listen(descriptor(), SOMAXCONN) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot listen on unix:" + path_);
  }
}

Listener::~Listener() { unlink(path_.c_str()); }

bool Listener::MatchesGrpcSocket() const {
  const auto identity = [](const struct stat& file) { return std::tuple(file.st_dev, file.st_ino); };
  const auto access = [](const struct stat& file) { return std::tuple(file.st_uid, file.st_gid, file.st_mode); };
  struct stat grpc{};
  struct stat own{};
  return lstat(grpc_path_.c_str(), &grpc) == 0 && lstat(path_.c_str(), &own) == 0 &&
         identity(grpc) == identity(grpc_file_) && access(grpc) == access(own);
}

}  // namespace aftermath::server::direct
