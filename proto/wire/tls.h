// TLS for both ends of a call, from PEM files that are read again every second.
#pragma once

#include <memory>
#include <string>

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace aftermath::wire {

// Paths, each of which may be empty.
struct TlsFiles {
  std::string ca;    // The authorities that may sign the other end's certificate.
  std::string cert;  // This end's certificate, followed by any intermediate ones.
  std::string key;

  // Throws std::invalid_argument, naming the file, unless each is usable. gRPC would only fail every handshake.
  void Check() const;
};

// With `ca`, every client must show a certificate.
std::shared_ptr<grpc::ServerCredentials> ServerTls(const TlsFiles& files);
// Without `ca`, gRPC's default authorities apply.
std::shared_ptr<grpc::ChannelCredentials> ClientTls(const TlsFiles& files);

}  // namespace aftermath::wire
