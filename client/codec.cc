#include "client/codec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/io/coded_stream.h>
#include <strings.h>

#include <array>
#include <climits>
#include <cmath>
#include <limits>
#include <string>

#include "aftermath/v1/tensor.pb.h"
#include "client/error.h"
#include "client/schema.h"
#include "proto/wire/schema.h"

namespace aftermath::client {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// What protobuf can parse, less room for the parameters.
constexpr size_t kMostInputBytes = INT_MAX - (1 << 24);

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
    default:
      throw Error(Status::kUnimplemented, fmt::format("{}: this client cannot send its type", field.name()));
  }
}

void SetParameter(Message& message, const FieldDescriptor& field, const Value& value) {
  if (!field.is_repeated()) return Put(message, field, value);
  if (const auto* wholes = std::get_if<std::vector<int64_t>>(&value)) {
    for (const int64_t element : *wholes) Put(message, field, element);
  } else {
    for (const double element : Get<std::vector<double>>(field, value, "a list")) Put(message, field, element);
  }
}

// What stands before a length-delimited field's contents.
std::string FieldPrefix(int number, size_t length) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 16> bytes{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | kLengthDelimited, bytes.data());
  end = CodedOutputStream::WriteVarint64ToArray(length, end);
  return {bytes.data(), end};
}

// All of an input's field but its elements, which come last.
std::string InputPrefix(const FieldDescriptor& field, const Tensor& tensor) {
  v1::Tensor header;
  header.set_dtype(static_cast<v1::Tensor::DataType>(tensor.dtype()));
  header.mutable_shape()->Add(tensor.shape().begin(), tensor.shape().end());
  const size_t bytes = tensor.bytes().size();
  const std::string inner = header.SerializeAsString() + FieldPrefix(v1::Tensor::kDataFieldNumber, bytes);
  return FieldPrefix(field.number(), inner.size() + bytes) + inner;
}

Piece CopyOf(const std::string& bytes) {
  return {DType::kUint8, {static_cast<int64_t>(bytes.size())}, std::as_bytes(std::span(bytes))};
}

}  // namespace

const google::protobuf::MethodDescriptor& FindMethod(std::string_view operator_name) {
  static const auto methods = [] {
    std::map<std::string, const google::protobuf::MethodDescriptor*, std::less<>> by_name;
    for (int index = 0; index < wire::Service().method_count(); ++index) {
      const auto* method = wire::Service().method(index);
      if (wire::IsOperator(*method)) by_name[wire::OperatorName(*method)] = method;
    }
    return by_name;
  }();
  if (const auto found = methods.find(operator_name); found != methods.end()) return *found->second;
  std::string names;
  for (const auto& [name, method] : methods) names += (names.empty() ? "one of " : ", ") + name;
  Refuse("operator", Describe(std::string(operator_name)), names);
}

std::unique_ptr<Message> NewMessage(const google::protobuf::Descriptor& type) {
  return std::unique_ptr<Message>(google::protobuf::MessageFactory::generated_factory()->GetPrototype(&type)->New());
}

std::vector<Piece> Encode(const google::protobuf::MethodDescriptor& method, const Request& request) {
  const std::unique_ptr<Message> parameters = NewMessage(*method.input_type());
  std::vector<Piece> pieces;
  size_t input_bytes = 0;
  for (const auto& [name, value] : request.values()) {
    const FieldDescriptor* field = method.input_type()->FindFieldByName(name);
    if (field == nullptr || !IsCallersField(*field)) {
      throw Error(Status::kInvalidArgument, fmt::format("{}: {} has no such input or parameter", name, request.name()));
    }
    if (wire::IsTensor(*field)) {
      const auto& tensor = Get<Tensor>(*field, value, "a tensor");
      pieces.push_back(CopyOf(InputPrefix(*field, tensor)));
      pieces.push_back(tensor);
      input_bytes += tensor.bytes().size();
    } else {
      SetParameter(*parameters, *field, value);
    }
  }
  if (input_bytes > kMostInputBytes) {
    throw Error(Status::kResourceExhausted,
                fmt::format("the inputs take {} bytes, and no message can hold 2 GiB; split the batch", input_bytes));
  }
  pieces.push_back(CopyOf(parameters->SerializeAsString()));
  return pieces;
}

Outputs Decode(const std::shared_ptr<const Message>& response) {
  std::vector<const FieldDescriptor*> fields;
  response->GetReflection()->ListFields(*response, &fields);
  std::vector<Outputs::Entry> entries;
  for (const FieldDescriptor* field : fields) {
    const auto& tensor = dynamic_cast<const v1::Tensor&>(response->GetReflection()->GetMessage(*response, field));
    if (tensor.dtype() == v1::Tensor::DATA_TYPE_UNSPECIFIED || !v1::Tensor::DataType_IsValid(tensor.dtype())) {
      throw Error(Status::kInternal, fmt::format("{}: the server sent a type unknown to this client", field->name()));
    }
    entries.emplace_back(field->name(),
                         Tensor(static_cast<DType>(tensor.dtype()), {tensor.shape().begin(), tensor.shape().end()},
                                std::as_bytes(std::span(tensor.data())), response));
  }
  return Outputs(std::move(entries));
}

}  // namespace aftermath::client
