#include "tests/server/direct_caller.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <stdexcept>
#include <utility>

#include "aftermath/v1/transport.pb.h"

namespace aftermath::test {
namespace {

std::string LittleEndian(uint64_t number, int bytes) {
  std::string text;
  for (int byte = 0; byte < bytes; ++byte) text += static_cast<char>(number >> (8 * byte));
  return text;
}

uint64_t FromLittleEndian(const std::string& text) {
  uint64_t number = 0;
  for (size_t byte = 0; byte < text.size(); ++byte) number |= uint64_t{static_cast<uint8_t>(text[byte])} << (8 * byte);
  return number;
}

wire::FileDescriptor ConnectBeside(const std::string& address) {
  sockaddr_un name{AF_UNIX, {}};
  (address.substr(address.find(':') + 1) + ".direct").copy(name.sun_path, sizeof(name.sun_path) - 1);
  wire::FileDescriptor connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // A failure shows as a missing ticket.
  std::ignore = connect(connection.get(), reinterpret_cast<const sockaddr*>(&name), sizeof(name));
  return connection;
}

}  // namespace

std::string DirectRequest(const Message& message, std::chrono::microseconds timeout, const std::string& traceparent) {
  return LittleEndian(message.bytes.size(), 4) + LittleEndian(message.method.size(), 2) +
         LittleEndian(traceparent.size(), 2) + LittleEndian(timeout.count(), 8) + message.method + traceparent +
         message.bytes;
}

DirectCaller::DirectCaller(wire::FileDescriptor socket) : socket_(std::move(socket)) {
  const timeval patience{std::chrono::floor<std::chrono::seconds>(Caller::kPatience).count(), 0};
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  ticket_ = ReadBytes(16);
}

DirectCaller DirectCaller::Unadmitted(const std::string& address) { return DirectCaller(ConnectBeside(address)); }

DirectCaller::DirectCaller(const std::string& address) : DirectCaller(ConnectBeside(address)) {
  const Reply reply = ShowTicket(Caller(address));
  if (!reply.status.ok()) throw std::runtime_error(reply.text());
}

Reply DirectCaller::ShowTicket(const Caller& caller) const {
  v1::OpenDirectRequest request;
  request.set_ticket(ticket_);
  return caller.Call({"/aftermath.v1.PostProcess/OpenDirect", request.SerializeAsString()});
}

void DirectCaller::Send(const std::string& bytes) const {
  send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

void DirectCaller::EndSending() const { shutdown(socket_.get(), SHUT_WR); }

std::string DirectCaller::ReadBytes(size_t count) const {
  std::string bytes(count, 0);
  size_t filled = 0;
  while (filled < count) {
    // libFuzzer's timer interrupts this.
    const ssize_t received = TEMP_FAILURE_RETRY(recv(socket_.get(), &bytes[filled], count - filled, 0));
    if (received < 0 && errno == EAGAIN) throw std::runtime_error("the server neither answers nor closes");
    if (received <= 0) break;
    filled += received;
  }
  bytes.resize(filled);
  return bytes;
}

Reply DirectCaller::Read(const std::string& method) const {
  const std::string header = ReadBytes(16);
  const size_t body_bytes = FromLittleEndian(header.substr(0, 4));
  const std::string body = ReadBytes(body_bytes);
  if (header.size() < 16 || body.size() < body_bytes) return {{grpc::UNKNOWN, "closed"}, {}};
  const auto code = static_cast<grpc::StatusCode>(FromLittleEndian(header.substr(4, 4)));
  Reply reply = code == grpc::OK ? Reply{{}, {method, body}} : Reply{{code, body}, {}};
  if (const uint64_t bytes = FromLittleEndian(header.substr(8))) {
    reply.trailers["aftermath-output-bytes"] = std::to_string(bytes);
  }
  return reply;
}

Reply DirectCaller::Call(const Message& message) const {
  Send(DirectRequest(message));
  return Read(message.method);
}

}  // namespace aftermath::test
