// Between gRPC's buffers and the forms in which services read and write them.
#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include <vector>

#include "server/codec/field_reader.h"
#include "server/rpc/held_bytes.h"

namespace aftermath::server {

// A request that stays in the slices in which it arrived, and counts as held.
class HeldRequest {
 public:
  // Takes the buffer's contents. Throws if they are past the limit for a message, or there is no room for them.
  HeldRequest(grpc::ByteBuffer& buffer, int64_t max_bytes, HeldBytes& held);

  [[nodiscard]] Bytes bytes() const { return Bytes(chunks_); }
  // Makes room for the reply, just before the request goes.
  void ReleaseHold() { hold_.reset(); }

 private:
  HeldBytes::Hold hold_;
  std::vector<grpc::Slice> slices_;
  std::vector<Chunk> chunks_;
};

// For the small messages of health, reflection and the like. Parse throws if the buffer is large or malformed.
void Parse(const grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message);
grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);

}  // namespace aftermath::server
