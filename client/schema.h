// The operators as their .proto files describe them, for tools that offer every one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace google::protobuf {
class FieldDescriptor;
}

namespace aftermath::client {

struct Field {
  // An input's comment opens by saying whether it is "float" or "integer"; kTensor stands for both or neither.
  enum class Kind : uint8_t { kFloatTensor, kIntegerTensor, kTensor, kBool, kInt, kFloat, kEnum, kText };

  std::string name;
  std::string comment;
  Kind kind = Kind::kTensor;
  bool is_list = false;
  std::vector<std::string> choices;  // An enum's values.
  bool may_be_quantised = false;     // An input with a parameter NAME_zero_point.

  [[nodiscard]] bool is_input() const { return kind <= Kind::kTensor; }
  [[nodiscard]] bool is_text() const { return kind >= Kind::kEnum; }
};

struct Operator {
  std::string name;
  std::string summary;
  std::string description;  // Paragraphs, a line each.
  std::vector<Field> fields;
  std::vector<Field> outputs;

  // Null if the request has no such field.
  [[nodiscard]] const Field* Find(const std::string& field) const;
};

const std::vector<Operator>& Operators();

// False for the fields that the library itself decides.
bool IsCallersField(const google::protobuf::FieldDescriptor& field);

// An enum field's values, less the one that means "left out".
std::vector<std::string> Choices(const google::protobuf::FieldDescriptor& field);

}  // namespace aftermath::client
