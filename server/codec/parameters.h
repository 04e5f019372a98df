// An operator's parameters where they come by name, not by field number: in presets and the Open Inference Protocol.
#pragma once

#include <google/protobuf/descriptor.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/core/arguments.h"

namespace aftermath::server {

// Throws, listing the parameters that there are, unless the request has one of that name.
const google::protobuf::FieldDescriptor& FindParameter(const google::protobuf::Descriptor& request,
                                                       const std::string& name);

// "true or false", "one of MAX, MEAN" and so on.
std::string ExpectedOf(const google::protobuf::FieldDescriptor& field);

// Reads "true", "3", "0.5", "yolov8" or "1,2,3" as the field's type. Throws if it is none of that type.
Parameter ParseParameter(const google::protobuf::FieldDescriptor& field, std::string_view text,
                         int64_t max_list_length);

// Throws if a list of `length` values is past the limit.
void CheckListLength(const google::protobuf::FieldDescriptor& field, int64_t length, int64_t max_list_length);

}  // namespace aftermath::server
