#include "server/rpc/messages.h"

namespace aftermath::server {
namespace {

constexpr size_t kMaxSmallMessage = 16 << 10;

}  // namespace

HeldRequest::HeldRequest(grpc::ByteBuffer& buffer, int64_t max_bytes, HeldBytes& held) {
  const auto bytes = static_cast<int64_t>(buffer.Length());
  if (bytes > max_bytes) {
    throw Exhausted("the request has {} bytes, past the limit of {} for a message; --max-message-bytes raises it",
                    bytes, max_bytes);
  }
  hold_ = held.ForRequest(bytes);
  if (!buffer.Dump(&slices_).ok()) throw Invalid("the request cannot be read");
  buffer.Clear();
  chunks_.reserve(slices_.size());
  for (const grpc::Slice& slice : slices_) chunks_.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
}

void Parse(const grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message) {
  if (buffer.Length() > kMaxSmallMessage) {
    throw Invalid("{}: got {} bytes; expected at most {}", message.GetTypeName(), buffer.Length(), kMaxSmallMessage);
  }
  grpc::Slice slice;
  if (!buffer.DumpToSingleSlice(&slice).ok() ||
      !message.ParseFromArray(slice.begin(), static_cast<int>(slice.size()))) {
    throw Invalid("the request is not a valid {}", message.GetTypeName());
  }
}

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

}  // namespace aftermath::server
