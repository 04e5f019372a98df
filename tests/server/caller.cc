#include "tests/server/caller.h"

#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "kernels/core/fail.h"
#include "proto/wire/schema.h"
#include "server/frontends/codec/dtype.h"

namespace aftermath::test {
namespace {

namespace protobuf = google::protobuf;

const protobuf::MethodDescriptor& FindMethod(std::string name) {
  if (name.starts_with('/')) name.erase(0, 1);
  std::ranges::replace(name, '/', '.');
  const auto* method = wire::DocumentedPool().FindMethodByName(
      name.find('.') == std::string::npos ? "aftermath.v1.PostProcess." + name : name);
  if (method == nullptr) throw std::invalid_argument("there is no method " + name);
  return *method;
}

std::unique_ptr<protobuf::Message> New(const protobuf::Descriptor* type) {
  static auto* const factory = new protobuf::DynamicMessageFactory;
  return std::unique_ptr<protobuf::Message>(factory->GetPrototype(type)->New());
}

std::unique_ptr<protobuf::Message> ParseText(const protobuf::MethodDescriptor& method, const std::string& text) {
  auto message = New(method.input_type());
  if (!protobuf::TextFormat::ParseFromString(text, message.get())) throw std::invalid_argument("cannot parse " + text);
  return message;
}

std::unique_ptr<protobuf::Message> ParseResponse(const Message& message) {
  auto response = New(FindMethod(message.method).output_type());
  if (!response->ParseFromString(message.bytes)) throw std::runtime_error("the reply is malformed");
  return response;
}

// A list's field may stand once for each value.
std::string ToText(const std::string& name, const Parameter& parameter) {
  return std::visit(
      [&](const auto& value) {
        std::string text;
        if constexpr (requires { value.front() + 0.5; } && !requires { value.c_str(); }) {
          for (const auto element : value) text += fmt::format("{}: {} ", name, element);
        } else {
          text = fmt::format("{}: {} ", name, value);
        }
        return text;
      },
      parameter);
}

}  // namespace

Message FromText(const std::string& method, const std::string& text) {
  return {wire::MethodPath(FindMethod(method)), ParseText(FindMethod(method), text)->SerializeAsString()};
}

Message FromRequest(const Request& request) {
  int index = 0;
  while (wire::OperatorName(*wire::Service().method(index)) != request.op) ++index;
  const auto& method = FindMethod(std::string(wire::Service().method(index)->name()));
  std::string parameters;
  for (const auto& [name, value] : request.parameters) parameters += ToText(name, value);
  const auto message = ParseText(method, parameters);
  for (const auto& [name, input] : request.inputs) {
    v1::Tensor tensor;
    tensor.set_dtype(server::ToWire(input.dtype));
    for (const int64_t size : input.shape.sizes()) tensor.add_shape(size);
    tensor.set_data(input.bytes.data(), input.bytes.size());
    auto* field = message->GetReflection()->MutableMessage(message.get(), method.input_type()->FindFieldByName(name));
    std::ignore = field->ParseFromString(tensor.SerializeAsString());
  }
  return {wire::MethodPath(method), message->SerializeAsString()};
}

std::string Reply::text() const {
  constexpr std::array kCodes = {
      "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
      "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
      "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE"};
  if (!status.ok()) return fmt::format("{}: {}", kCodes.at(status.error_code()), status.error_message());
  protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  std::ignore = printer.PrintToString(*ParseResponse(message), &text);
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

Tensors Reply::tensors() const {
  if (!status.ok()) throw std::runtime_error(text());
  const auto response = ParseResponse(message);
  std::vector<const protobuf::FieldDescriptor*> fields;
  response->GetReflection()->ListFields(*response, &fields);
  Tensors outputs;
  for (const auto* field : fields) {
    v1::Tensor tensor;
    std::ignore = tensor.ParseFromString(response->GetReflection()->GetMessage(*response, field).SerializeAsString());
    const auto bytes = std::as_bytes(std::span(tensor.data()));
    outputs[std::string(field->name())] = {server::FromWire(tensor.dtype()),
                                           Shape(std::span(tensor.shape().data(), tensor.shape().size())),
                                           {bytes.begin(), bytes.end()}};
  }
  return outputs;
}

struct OpenCall::State {
  std::string method;
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;

  bool Await() {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  }
};

OpenCall::OpenCall(const std::shared_ptr<grpc::Channel>& channel, std::string method, std::chrono::milliseconds timeout)
    : state_(std::make_unique<State>()) {
  state_->method = std::move(method);
  state_->context.set_deadline(std::chrono::system_clock::now() + timeout);
  state_->stream = grpc::GenericStub(channel).PrepareCall(&state_->context, state_->method, &state_->queue);
  state_->stream->StartCall(this);
  state_->Await();
}

OpenCall::OpenCall(OpenCall&& other) noexcept = default;
OpenCall::~OpenCall() = default;

void OpenCall::Send(const std::string& bytes, bool last) {
  const grpc::Slice slice(bytes);
  const grpc::ByteBuffer buffer(&slice, 1);
  last ? state_->stream->WriteLast(buffer, {}, this) : state_->stream->Write(buffer, this);
  state_->Await();
}

void OpenCall::Cancel() { state_->context.TryCancel(); }

Reply OpenCall::Read() {
  grpc::ByteBuffer buffer;
  grpc::Slice slice;
  state_->stream->Read(&buffer, this);
  if (state_->Await()) std::ignore = buffer.DumpToSingleSlice(&slice);
  return {{}, {state_->method, {reinterpret_cast<const char*>(slice.begin()), slice.size()}}};
}

Reply OpenCall::Finish() {
  Reply reply = Read();
  state_->stream->Finish(&reply.status, this);
  state_->Await();
  for (const auto& [key, value] : state_->context.GetServerTrailingMetadata())
    reply.trailers[{key.begin(), key.end()}] = {value.begin(), value.end()};
  return reply;
}

Caller::Caller(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  channel_ = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

OpenCall Caller::Open(const std::string& method, std::chrono::milliseconds timeout) const {
  return {channel_, method, timeout};
}

OpenCall Caller::Send(const Message& message, std::chrono::milliseconds timeout) const {
  OpenCall call = Open(message.method, timeout);
  call.Send(message.bytes);
  return call;
}

}  // namespace aftermath::test
