#include "client/schema.h"

#include <algorithm>
#include <cctype>
#include <climits>
#include <sstream>

#include "proto/wire/schema.h"

namespace aftermath::client {
namespace {

using google::protobuf::FieldDescriptor;

// The comment above a declaration, with each paragraph on one line.
template <class Descriptor>
std::string CommentOf(const Descriptor& descriptor) {
  google::protobuf::SourceLocation location;
  if (!descriptor.GetSourceLocation(&location)) return "";
  std::istringstream lines(location.leading_comments);
  std::string text;
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line.starts_with("  ")) text += '\n';  // A list or a formula keeps its lines.
    if (!line.empty()) text += line.substr(text.empty() || text.back() == '\n' ? 1 : 0);
  }
  return text;
}

Field::Kind KindOfInput(const std::string& comment) {
  std::string opening = comment.substr(0, comment.find_first_of(":."));
  std::ranges::transform(opening, opening.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const bool floats = opening.find("float") != std::string::npos;
  const bool integers = opening.find("integer") != std::string::npos || opening.find("uint8") != std::string::npos;
  if (floats == integers) return Field::Kind::kTensor;
  return floats ? Field::Kind::kFloatTensor : Field::Kind::kIntegerTensor;
}

Field::Kind KindOf(const FieldDescriptor& field) {
  if (wire::IsTensor(field)) return KindOfInput(CommentOf(field));
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) return Field::Kind::kBool;
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_ENUM) return Field::Kind::kEnum;
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) return Field::Kind::kText;
  return field.cpp_type() == FieldDescriptor::CPPTYPE_FLOAT ? Field::Kind::kFloat : Field::Kind::kInt;
}

// The command takes unnamed inputs in this order. Tensors go by their field numbers, so a new one comes last.
std::vector<Field> FieldsOf(const google::protobuf::Descriptor& message) {
  std::vector<const FieldDescriptor*> ordered;
  for (int index = 0; index < message.field_count(); ++index) {
    if (IsCallersField(*message.field(index))) ordered.push_back(message.field(index));
  }
  std::ranges::stable_sort(
      ordered, {}, [](const FieldDescriptor* field) { return wire::IsTensor(*field) ? field->number() : INT_MAX; });
  std::vector<Field> fields;
  fields.reserve(ordered.size());
  for (const FieldDescriptor* field : ordered) {
    fields.push_back({std::string(field->name()), CommentOf(*field), KindOf(*field), field->is_repeated(),
                      Choices(*field), message.FindFieldByName(std::string(field->name()) + "_zero_point") != nullptr});
  }
  return fields;
}

}  // namespace

const Field* Operator::Find(const std::string& field) const {
  const auto found = std::ranges::find(fields, field, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

const std::vector<Operator>& Operators() {
  static const std::vector<Operator> operators = [] {
    const auto& service = *wire::DocumentedPool().FindServiceByName(wire::Service().full_name());
    std::vector<Operator> all;
    for (int index = 0; index < service.method_count(); ++index) {
      const auto& method = *service.method(index);
      if (!wire::IsOperator(method)) continue;
      all.push_back({wire::OperatorName(method), CommentOf(method), CommentOf(*method.input_type()),
                     FieldsOf(*method.input_type()), FieldsOf(*method.output_type())});
    }
    return all;
  }();
  return operators;
}

bool IsCallersField(const FieldDescriptor& field) {
  return field.name() != "output_encoding" && field.name() != "shared_outputs" && field.name() != "output_space";
}

std::vector<std::string> Choices(const FieldDescriptor& field) {
  std::vector<std::string> choices;
  const auto* type = field.enum_type();
  for (int index = 0; type != nullptr && index < type->value_count(); ++index) {
    const std::string name(type->value(index)->name());
    if (!name.ends_with("UNSPECIFIED")) choices.push_back(name);
  }
  return choices;
}

}  // namespace aftermath::client
