// Checking a request's values against their fields. Not part of the library's interface.
#pragma once

#include <google/protobuf/message.h>

#include "client/request.h"

namespace aftermath::client {

// Each throws, naming the field, if the value does not suit it.
void SetParameter(google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field,
                  const Value& value);
const Tensor& ToInput(const google::protobuf::FieldDescriptor& field, const Value& value);

}  // namespace aftermath::client
