// The typed API's way from a request's bytes to its reply's, which is the same for every operator.

#include <map>
#include <optional>

#include "aftermath/v1/transport.pb.h"
#include "proto/wire/schema.h"
#include "server/codec/request_reader.h"
#include "server/codec/response_writer.h"
#include "server/rpc/status.h"
#include "server/services/services.h"

namespace aftermath::server {
namespace {

struct Endpoint {
  const google::protobuf::MethodDescriptor* method;
  const Operator* op;
};

// By the operator's name.
const std::map<std::string, Endpoint>& Endpoints() {
  static const auto endpoints = [] {
    std::map<std::string, Endpoint> found;
    for (int i = 0; i < wire::Service().method_count(); ++i) {
      const auto* method = wire::Service().method(i);
      for (const Operator& op : Operators()) {
        if (op.name == wire::OperatorName(*method)) found.emplace(op.name, Endpoint{method, &op});
      }
    }
    return found;
  }();
  return endpoints;
}

class TypedExchange final : public Exchange {
 public:
  // Without an endpoint, the messages are those of Stream, which name one.
  TypedExchange(const Resources& resources, Call& call, const Endpoint* endpoint)
      : Exchange(resources, call), endpoint_(endpoint), streamed_(endpoint == nullptr) {}

  [[nodiscard]] std::optional<grpc::ByteBuffer> FailureMessage(const grpc::Status& status) const override {
    v1::StreamResponse response;
    response.set_code(status.error_code());
    response.set_message(status.error_message());
    response.set_output_bytes(OutputBytesOf(status).value_or(0));
    return Serialize(response);
  }

 private:
  Bytes Unwrap(Bytes envelope) {
    std::string op;
    Bytes request;
    while (const std::optional<Field> field = TakeField(envelope)) {
      if (field->type != WireType::kSized || field->number > v1::StreamRequest::kRequestFieldNumber) {
        throw Invalid("StreamRequest: got an unknown field, number {}", field->number);
      }
      if (field->number == v1::StreamRequest::kOpFieldNumber) op = field->body.ToName();
      if (field->number == v1::StreamRequest::kRequestFieldNumber) request = field->body;
    }
    const auto found = Endpoints().find(op);
    if (found == Endpoints().end()) throw Invalid("op: got {:?}; expected the name of an operator, such as nms", op);
    endpoint_ = &found->second;
    return request;
  }

  [[nodiscard]] const Operator* op() const override { return endpoint_ != nullptr ? endpoint_->op : nullptr; }

  Work Read(const Bytes& message) override {
    const Bytes request = streamed_ ? Unwrap(message) : message;
    reader_.emplace(*endpoint_->method->input_type(), request, config().max_list_length, regions());
    if (reader_->preset()) reader_->Inherit(models().Preset(*reader_->preset(), *endpoint_->op).parameters);
    return {&reader_->arguments(), reader_->output_encoding() == v1::Tensor::RUNS};
  }

  void CheckPlan(const Plan& plan) override {
    ResponseWriter::CheckPlan(plan, reader_->output_encoding(), config().max_message_bytes, regions());
    for (const Input& input : plan.inputs()) reader_->tensor(input).CheckLongRuns(input);
  }

  void Stage(const Input& input, std::span<std::byte> staging, const CpuContext& context) override {
    reader_->tensor(input).Stage(input.dtype, staging, context, device());
  }

  bool StageAsRuns(const Input& input, Job& job, const CpuContext& context) override {
    return reader_->tensor(input).StageAsRuns(input, job, context);
  }

  void Write(std::span<const Result> results) override {
    ResponseWriter writer(*endpoint_->method->output_type(), results, reader_->output_encoding(),
                          config().max_message_bytes, regions());
    if (streamed_) writer.EncloseAll(v1::StreamResponse::kResponseFieldNumber);
    writer.WriteTo(AllocateReply(writer.size()).data());
  }

  const Endpoint* endpoint_;
  const bool streamed_;
  std::optional<RequestReader> reader_;
};

}  // namespace

void AddOperators(Routes& routes, const Resources& resources) {
  const auto exchanges = [&](const Endpoint* endpoint) {
    return [&resources, endpoint](Call& call) { return std::make_shared<TypedExchange>(resources, call, endpoint); };
  };
  for (const auto& [name, endpoint] : Endpoints())
    routes[wire::MethodPath(*endpoint.method)] = UnaryRoute(exchanges(&endpoint));
  routes[wire::MethodPath(*wire::Service().FindMethodByName("Stream"))] = StreamRoute(exchanges(nullptr));
}

}  // namespace aftermath::server
