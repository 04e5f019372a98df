#include "client/codec.h"

#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <climits>
#include <string>

#include "aftermath/v1/options.pb.h"
#include "aftermath/v1/tensor.pb.h"
#include "aftermath/v1/transport.pb.h"
#include "client/error.h"
#include "client/label_maps.h"
#include "client/parameters.h"
#include "client/region.h"
#include "client/schema.h"
#include "client/shrink.h"
#include "proto/wire/schema.h"

namespace aftermath::client {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Protobuf parses at most 2 GiB, and a stream wraps the request in a few more bytes.
constexpr size_t kLargestMessage = INT_MAX - 1024;

// The tag and length that come before a length-delimited field's contents.
std::string FieldPrefix(int number, size_t length) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 16> bytes{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | kLengthDelimited, bytes.data());
  end = CodedOutputStream::WriteVarint64ToArray(length, end);
  return {bytes.data(), end};
}

Piece CopyOf(const std::string& bytes) {
  return {DType::kUint8, {static_cast<int64_t>(bytes.size())}, std::as_bytes(std::span(bytes))};
}

// Returns false for a label map that turned out too noisy for runs.
bool AppendInput(const FieldDescriptor& field, const Tensor& tensor, bool is_level, bool use_runs,
                 std::vector<Piece>& pieces) {
  v1::Tensor header;
  header.set_dtype(static_cast<v1::Tensor::DataType>(tensor.dtype()));
  header.mutable_shape()->Add(tensor.shape().begin(), tensor.shape().end());
  const bool is_label_map = field.options().GetExtension(v1::label_map) && !IsFloat(tensor.dtype());
  const bool try_runs = use_runs && is_label_map && !tensor.region() && tensor.bytes().size() > kTooSmallToShrink;
  if (tensor.region()) header.mutable_shared()->set_region(tensor.region()->name());
  if (try_runs) {
    auto runs = ToRuns(header.dtype(), tensor.bytes());
    if (runs) *header.mutable_runs() = std::move(*runs);
  }
  // Inline elements come last in their message, as a piece of their own.
  const size_t bytes = header.has_shared() || header.has_runs() ? 0 : tensor.bytes().size();
  std::string start = header.SerializeAsString() + (bytes > 0 ? FieldPrefix(v1::Tensor::kDataFieldNumber, bytes) : "");
  // Protobuf merges the occurrences of a field, so each may bring one more level.
  if (is_level) start.insert(0, FieldPrefix(v1::Tensor::kLevelsFieldNumber, start.size() + bytes));
  pieces.push_back(CopyOf(FieldPrefix(field.number(), start.size() + bytes) + start));
  if (bytes > 0) pieces.push_back(tensor);
  return !try_runs || header.has_runs();
}

// Levels travel without their numbers, in the order of their names.
void CheckLevel(const Request& request, const std::string& name) {
  const std::string field = FieldOf(name);
  const int level = name.back() - '0';
  const bool follows = level == 0 || request.values().contains(fmt::format("{}.{}", field, level - 1));
  if (follows && name == fmt::format("{}.{}", field, level)) return;
  throw Error(Status::kInvalidArgument, fmt::format("{}: expected a few levels, numbered from 0 without a gap", name));
}

void ShareOutputs(const google::protobuf::MethodDescriptor& method, const Request& request, Message& message) {
  const FieldDescriptor* map = method.input_type()->FindFieldByName("shared_outputs");
  for (const auto& [name, buffer] : request.outputs()) {
    if (method.output_type()->FindFieldByName(name) == nullptr) {
      throw Error(Status::kInvalidArgument, fmt::format("{}: {} has no such output", name, request.name()));
    }
    if (!buffer.is_shared()) continue;
    Message& entry = *message.GetReflection()->AddMessage(&message, map);
    entry.GetReflection()->SetString(&entry, map->message_type()->map_key(), name);
    Message& place = *entry.GetReflection()->MutableMessage(&entry, map->message_type()->map_value());
    dynamic_cast<v1::Tensor::Shared&>(place).set_region(buffer.region()->name());
  }
}

void CopyElements(const v1::Tensor& tensor, std::span<std::byte> into) {
  if (tensor.has_runs()) return FromRuns(tensor.runs(), tensor.dtype(), into);
  if (tensor.data().size() != into.size()) throw std::invalid_argument("the data does not fit its shape");
  std::ranges::copy(std::as_bytes(std::span(tensor.data())), into.begin());
}

void CopyIntoBuffer(const v1::Tensor& tensor, size_t bytes, const Buffer& buffer) {
  if (buffer.region()) {
    if (const std::optional<GpuMemory>& gpu = buffer.region()->gpu()) {
      std::vector<std::byte> on_host(bytes);
      CopyElements(tensor, on_host);
      return gpu->CopyFrom(on_host);
    }
  }
  CopyElements(tensor, buffer.mutable_bytes().first(bytes));
}

// `buffer` is null unless the caller gave the output one.
Tensor DecodeOutput(const v1::Tensor& tensor, const std::shared_ptr<const Message>& response, const Buffer* buffer) {
  if (tensor.dtype() == v1::Tensor::DATA_TYPE_UNSPECIFIED || !v1::Tensor::DataType_IsValid(tensor.dtype())) {
    throw Error(Status::kInternal, "the server sent a type unknown to this client");
  }
  const auto dtype = static_cast<DType>(tensor.dtype());
  const Shape shape(tensor.shape().begin(), tensor.shape().end());
  const size_t bytes = BytesOf(dtype, shape);
  if (buffer == nullptr) {
    if (!tensor.has_runs()) return {dtype, shape, std::as_bytes(std::span(tensor.data())), response};
    const std::shared_ptr<std::byte[]> expanded = std::make_unique_for_overwrite<std::byte[]>(bytes);
    CopyElements(tensor, {expanded.get(), bytes});
    return {dtype, shape, {expanded.get(), bytes}, expanded};
  }
  if (bytes > buffer->bytes().size()) {
    throw Error(Status::kInvalidArgument,
                fmt::format("got a buffer of {} bytes; the output needs {}", buffer->bytes().size(), bytes));
  }
  if (!tensor.has_shared()) CopyIntoBuffer(tensor, bytes, *buffer);
  if (buffer->region()) return {dtype, shape, buffer->region()};
  return {dtype, shape, buffer->bytes().first(bytes), std::make_shared<Buffer>(*buffer)};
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
  throw Error(Status::kInvalidArgument, fmt::format("operator: got \"{}\"; expected {}", operator_name, names));
}

std::unique_ptr<Message> NewMessage(const google::protobuf::Descriptor& type) {
  return std::unique_ptr<Message>(google::protobuf::MessageFactory::generated_factory()->GetPrototype(&type)->New());
}

size_t TotalBytes(const std::vector<Piece>& pieces) {
  size_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes().size();
  return bytes;
}

Piece Serialise(const Message& message) { return CopyOf(message.SerializeAsString()); }

std::vector<Piece> Encode(const google::protobuf::MethodDescriptor& method, const Request& request, bool use_runs) {
  const std::unique_ptr<Message> parameters = NewMessage(*method.input_type());
  std::vector<Piece> pieces;
  bool answer_in_runs = use_runs;
  for (const auto& [name, value] : request.values()) {
    const FieldDescriptor* field = method.input_type()->FindFieldByName(FieldOf(name));
    const bool is_level = field != nullptr && field->name() != name;
    if (field == nullptr || !IsCallersField(*field) || (is_level && !wire::IsTensor(*field))) {
      throw Error(Status::kInvalidArgument, fmt::format("{}: {} has no such input or parameter", name, request.name()));
    }
    if (wire::IsTensor(*field)) {
      if (is_level) CheckLevel(request, name);
      answer_in_runs &= AppendInput(*field, ToInput(*field, value), is_level, use_runs, pieces);
    } else {
      SetParameter(*parameters, *field, value);
    }
  }
  ShareOutputs(method, request, *parameters);
  SetParameter(*parameters, *method.input_type()->FindFieldByName("output_encoding"), answer_in_runs ? "RUNS" : "DATA");
  pieces.push_back(Serialise(*parameters));

  if (const size_t bytes = TotalBytes(pieces); bytes > kLargestMessage) {
    throw Error(Status::kResourceExhausted,
                fmt::format("the request takes {} bytes, and no message can hold 2 GiB; split the batch", bytes));
  }
  return pieces;
}

std::vector<Piece> ForStream(const std::string& operator_name, const std::vector<Piece>& request) {
  v1::StreamRequest header;
  header.set_op(operator_name);
  std::vector<Piece> pieces = {
      CopyOf(header.SerializeAsString() + FieldPrefix(v1::StreamRequest::kRequestFieldNumber, TotalBytes(request)))};
  pieces.insert(pieces.end(), request.begin(), request.end());
  return pieces;
}

Outputs Decode(const std::shared_ptr<const Message>& response, const Request& request) {
  std::vector<const FieldDescriptor*> fields;
  response->GetReflection()->ListFields(*response, &fields);
  std::vector<Outputs::Entry> entries;
  for (const FieldDescriptor* field : fields) {
    const std::string name(field->name());
    const auto& tensor = dynamic_cast<const v1::Tensor&>(response->GetReflection()->GetMessage(*response, field));
    const Buffer* buffer = request.outputs().contains(name) ? &request.outputs().at(name) : nullptr;
    try {
      entries.emplace_back(name, DecodeOutput(tensor, response, buffer));
    } catch (const Error& error) {
      throw Error(error.status(), fmt::format("{}: {}", name, error.what()));
    } catch (const std::invalid_argument& error) {
      throw Error(Status::kInternal, fmt::format("{}: {}", name, error.what()));
    }
  }
  return Outputs(std::move(entries));
}

}  // namespace aftermath::client
