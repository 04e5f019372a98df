// The API's descriptors, from which the server and the clients learn each operator's fields.
#pragma once

#include <google/protobuf/descriptor.h>

#include <string>

namespace aftermath::wire {

// aftermath.v1.PostProcess, in the pool of the generated messages.
const google::protobuf::ServiceDescriptor& Service();

// Every .proto file with its comments, which generated code leaves out. For reflection and help texts.
const google::protobuf::DescriptorPool& DocumentedPool();

// Whether a method of Service() runs an operator, as all do whose request has an `output_encoding`.
bool IsOperator(const google::protobuf::MethodDescriptor& method);

// "panoptic_merge" for PanopticMerge.
std::string OperatorName(const google::protobuf::MethodDescriptor& method);

// "/aftermath.v1.PostProcess/PanopticMerge".
std::string MethodPath(const google::protobuf::MethodDescriptor& method);

bool IsTensor(const google::protobuf::FieldDescriptor& field);

}  // namespace aftermath::wire
