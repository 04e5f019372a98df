#include "server/frontends/codec/messages.h"

#include "kernels/core/fail.h"
#include "server/frontends/codec/field_reader.h"

namespace aftermath::server {

void Parse(const ReceivedMessage& received, google::protobuf::MessageLite& message) {
  constexpr size_t kMaxBytes = 16 << 10;
  const Bytes bytes(received.chunks);
  if (bytes.size() > kMaxBytes) {
    throw Invalid("{}: got {} bytes; expected at most {}", message.GetTypeName(), bytes.size(), kMaxBytes);
  }
  if (!message.ParseFromString(bytes.ToString())) throw Invalid("the request is not a valid {}", message.GetTypeName());
}

void ParseKnownFields(const ReceivedMessage& received, google::protobuf::Message& request) {
  Parse(received, request);
  if (request.GetReflection()->GetUnknownFields(request).empty()) return;
  throw Invalid("{}: got an unknown field; the client may be newer than the server", request.GetDescriptor()->name());
}

OutgoingMessage Serialize(const google::protobuf::MessageLite& message) {
  OutgoingMessage outgoing = OutgoingMessage::Allocate(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(outgoing.data.get()));
  return outgoing;
}

}  // namespace aftermath::server
