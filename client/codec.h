// Requests into bytes and responses into tensors, by the descriptors. Not part of the library's interface.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <memory>
#include <string_view>
#include <vector>

#include "client/request.h"

namespace aftermath::client {

// A stretch of a serialised message: an input's own elements, or the few bytes between two inputs.
using Piece = Tensor;

const google::protobuf::MethodDescriptor& FindMethod(std::string_view operator_name);

std::unique_ptr<google::protobuf::Message> NewMessage(const google::protobuf::Descriptor& type);

// Copies no input's elements.
std::vector<Piece> Encode(const google::protobuf::MethodDescriptor& method, const Request& request);

// The outputs share the response's memory.
Outputs Decode(const std::shared_ptr<const google::protobuf::Message>& response);

}  // namespace aftermath::client
