// Requests into bytes and responses into tensors, by the descriptors. Not part of the library's interface.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <memory>
#include <string_view>
#include <vector>

#include "client/request.h"

namespace aftermath::client {

// A serialised message is a list of pieces, so that an input's elements go to gRPC where they lie. A piece is those
// elements, or the few bytes between two inputs.
using Piece = Tensor;

const google::protobuf::MethodDescriptor& FindMethod(std::string_view operator_name);

std::unique_ptr<google::protobuf::Message> NewMessage(const google::protobuf::Descriptor& type);

size_t TotalBytes(const std::vector<Piece>& pieces);

Piece Serialise(const google::protobuf::Message& message);

// Copies no input's elements. With `use_runs`, label maps travel both ways as runs where that is smaller.
std::vector<Piece> Encode(const google::protobuf::MethodDescriptor& method, const Request& request, bool use_runs);

// An encoded request as a StreamRequest.
std::vector<Piece> ForStream(const std::string& operator_name, const std::vector<Piece>& request);

// The outputs share the response's memory, or lie in the request's buffers.
Outputs Decode(const std::shared_ptr<const google::protobuf::Message>& response, const Request& request);

}  // namespace aftermath::client
