#include "client/parameters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <cmath>
#include <limits>
#include <string>

#include "client/error.h"
#include "client/schema.h"

namespace aftermath::client {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

[[noreturn]] void Refuse(std::string_view field, std::string_view got, std::string_view expected) {
  throw Error(Status::kInvalidArgument, fmt::format("{}: got {}; expected {}", field, got, expected));
}

std::string Describe(const Value& value) {
  return std::visit(
      []<class T>(const T& held) -> std::string {
        if constexpr (std::is_same_v<T, Tensor>) return "a tensor";
        if constexpr (std::is_same_v<T, std::string>) return '"' + held + '"';
        if constexpr (std::is_arithmetic_v<T>) return fmt::to_string(held);
        return "a list";
      },
      value);
}

template <class T>
const T& Get(const FieldDescriptor& field, const Value& value, std::string_view expected) {
  if (!std::holds_alternative<T>(value)) Refuse(field.name(), Describe(value), expected);
  return std::get<T>(value);
}

double ToNumber(const FieldDescriptor& field, const Value& value) {
  if (const auto* whole = std::get_if<int64_t>(&value)) return static_cast<double>(*whole);
  return Get<double>(field, value, "a number");
}

int32_t ToInt(const FieldDescriptor& field, const Value& value) {
  const double number = ToNumber(field, value);
  if (number != std::trunc(number) || number < INT32_MIN || number > INT32_MAX) {
    Refuse(field.name(), Describe(value), "a whole number that fits 32 bits");
  }
  return static_cast<int32_t>(number);
}

float ToFloat(const FieldDescriptor& field, const Value& value) {
  const double number = ToNumber(field, value);
  if (std::isfinite(number) && std::abs(number) > std::numeric_limits<float>::max()) {
    Refuse(field.name(), Describe(value), "a number that fits FP32");
  }
  return static_cast<float>(number);
}

int ToEnum(const FieldDescriptor& field, const Value& value) {
  const std::vector<std::string> choices = Choices(field);
  const auto* name = std::get_if<std::string>(&value);
  for (const std::string& choice : choices) {
    if (name != nullptr && strcasecmp(name->c_str(), choice.c_str()) == 0) {
      return field.enum_type()->FindValueByName(choice)->number();
    }
  }
  Refuse(field.name(), Describe(value), fmt::format("one of {}", fmt::join(choices, ", ")));
}

// Sets a parameter, or appends to a list.
void Put(Message& message, const FieldDescriptor& field, const Value& value) {
  using google::protobuf::Reflection;
  const auto put = [&](auto set, auto add, auto element) {
    (message.GetReflection()->*(field.is_repeated() ? add : set))(&message, &field, element);
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return put(&Reflection::SetBool, &Reflection::AddBool, Get<bool>(field, value, "true or false"));
    case FieldDescriptor::CPPTYPE_INT32:
      return put(&Reflection::SetInt32, &Reflection::AddInt32, ToInt(field, value));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return put(&Reflection::SetFloat, &Reflection::AddFloat, ToFloat(field, value));
    case FieldDescriptor::CPPTYPE_ENUM:
      return put(&Reflection::SetEnumValue, &Reflection::AddEnumValue, ToEnum(field, value));
    case FieldDescriptor::CPPTYPE_STRING:
      return message.GetReflection()->SetString(&message, &field, Get<std::string>(field, value, "a name"));
    default:
      throw Error(Status::kUnimplemented, fmt::format("{}: this client cannot send its type", field.name()));
  }
}

}  // namespace

void SetParameter(Message& message, const FieldDescriptor& field, const Value& value) {
  if (!field.is_repeated()) return Put(message, field, value);
  if (const auto* wholes = std::get_if<std::vector<int64_t>>(&value)) {
    for (const int64_t element : *wholes) Put(message, field, element);
  } else {
    for (const double element : Get<std::vector<double>>(field, value, "a list")) Put(message, field, element);
  }
  // A message cannot tell an empty list from none, which for a filter means the opposite.
  if (message.GetReflection()->FieldSize(message, &field) == 0)
    Refuse(field.name(), "an empty list", "at least one number");
}

const Tensor& ToInput(const FieldDescriptor& field, const Value& value) {
  return Get<Tensor>(field, value, "a tensor");
}

}  // namespace aftermath::client
