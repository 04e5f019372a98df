#pragma once

#include <sys/stat.h>

#include <string>

#include "proto/wire/address.h"
#include "proto/wire/file_descriptor.h"

namespace aftermath::server::direct {

// The socket for direct calls that lies beside a gRPC socket. Its file is removed with it.
class Listener {
 public:
  // gRPC must be listening on the address already. Throws an error that names the cause if this one cannot.
  explicit Listener(const wire::Address& grpc_address);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

  // False once the gRPC socket has been replaced, as by a proxy's, or the two differ in owner, group or mode. A direct
  // call would then get round whatever that change was meant to enforce.
  [[nodiscard]] bool MatchesGrpcSocket() const;

 private:
  const std::string grpc_path_;
  const std::string path_;
  struct stat grpc_file_{};
  wire::FileDescriptor descriptor_;
};

}  // namespace aftermath::server::direct
