#include "proto/wire/schema.h"

#include <google/protobuf/descriptor.pb.h>

#include <cctype>

#include "aftermath/v1/service.pb.h"
#include "aftermath/v1/tensor.pb.h"

namespace aftermath::wire {
namespace {

constexpr unsigned char kDescriptorSet[] = {
#include "descriptor_set.inc"
};

}  // namespace

const google::protobuf::ServiceDescriptor& Service() { return *v1::InfoRequest::descriptor()->file()->service(0); }

const google::protobuf::DescriptorPool& DocumentedPool() {
  static const auto* const pool = [] {
    google::protobuf::FileDescriptorSet files;
    auto* built = new google::protobuf::DescriptorPool;
    if (files.ParseFromArray(kDescriptorSet, sizeof(kDescriptorSet))) {
      for (const auto& file : files.file()) built->BuildFile(file);
    }
    return built;
  }();
  return *pool;
}

bool IsOperator(const google::protobuf::MethodDescriptor& method) {
  return method.input_type()->FindFieldByName("output_encoding") != nullptr;
}

std::string OperatorName(const google::protobuf::MethodDescriptor& method) {
  std::string name;
  for (const unsigned char letter : method.name()) {
    if (std::isupper(letter) != 0 && !name.empty()) name += '_';
    name += static_cast<char>(std::tolower(letter));
  }
  return name;
}

std::string MethodPath(const google::protobuf::MethodDescriptor& method) {
  return std::string("/").append(method.service()->full_name()).append("/").append(method.name());
}

bool IsTensor(const google::protobuf::FieldDescriptor& field) {
  return field.message_type() != nullptr && field.message_type()->full_name() == v1::Tensor::descriptor()->full_name();
}

}  // namespace aftermath::wire
