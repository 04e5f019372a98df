// The typed API's operator calls. One class decodes and encodes the messages of every operator, by their descriptors.

#include <map>
#include <optional>

#include "aftermath/v1/transport.pb.h"
#include "proto/wire/schema.h"
#include "server/frontends/codec/messages.h"
#include "server/frontends/operator_calls.h"
#include "server/frontends/typed/request_reader.h"
#include "server/frontends/typed/response_writer.h"
#include "server/frontends/typed/service.h"

namespace aftermath::server::typed {
namespace {

struct OperatorMethod {
  const google::protobuf::MethodDescriptor* method;
  const Operator* op;
};

// By the operator's name.
const std::map<std::string, OperatorMethod>& OperatorMethods() {
  static const auto methods = [] {
    std::map<std::string, OperatorMethod> found;
    for (int i = 0; i < wire::Service().method_count(); ++i) {
      const auto* method = wire::Service().method(i);
      for (const Operator& op : Operators()) {
        if (op.name == wire::OperatorName(*method)) found.emplace(op.name, OperatorMethod{method, &op});
      }
    }
    return found;
  }();
  return methods;
}

class TypedRequest final : public OperatorRequest {
 public:
  // `target` is null on the Stream method, where each message names its operator.
  TypedRequest(Pipeline& pipeline, Call& call, const OperatorMethod* target)
      : OperatorRequest(pipeline, call), target_(target), streamed_(target == nullptr) {}

  [[nodiscard]] std::optional<OutgoingMessage> EncodeFailure(const Status& status) const override {
    v1::StreamResponse response;
    response.set_code(static_cast<int>(status.code));
    response.set_message(status.message);
    response.set_output_bytes(status.output_bytes.value_or(0));
    return Serialize(response);
  }

 private:
  Bytes Unwrap(Bytes envelope) {
    std::string op;
    Bytes request;
    while (const std::optional<WireField> field = TakeField(envelope)) {
      if (field->type != WireType::kSized || field->number > v1::StreamRequest::kRequestFieldNumber) {
        throw Invalid("StreamRequest: got an unknown field, number {}", field->number);
      }
      if (field->number == v1::StreamRequest::kOpFieldNumber) op = field->body.ToName();
      if (field->number == v1::StreamRequest::kRequestFieldNumber) request = field->body;
    }
    const auto found = OperatorMethods().find(op);
    if (found == OperatorMethods().end())
      throw Invalid("op: got {:?}; expected the name of an operator, such as nms", op);
    target_ = &found->second;
    return request;
  }

  [[nodiscard]] const Operator* op() const override { return target_ != nullptr ? target_->op : nullptr; }

  Decoded Decode(std::span<const Chunk> message) override {
    const Bytes request = streamed_ ? Unwrap(Bytes(message)) : Bytes(message);
    reader_.emplace(*target_->method->input_type(), request, config().max_list_length, regions());
    if (reader_->preset()) reader_->Inherit(models().PresetParameters(*reader_->preset(), *target_->op));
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

  void Encode(std::span<const Result> results) override {
    ResponseWriter writer(*target_->method->output_type(), results, reader_->output_encoding(),
                          config().max_message_bytes, regions());
    if (streamed_) writer.NestAll(v1::StreamResponse::kResponseFieldNumber);
    writer.WriteTo(AllocateReply(writer.size()).data());
  }

  const OperatorMethod* target_;
  const bool streamed_;
  std::optional<RequestReader> reader_;
};

MakeRequest RequestsTo(Pipeline& pipeline, const OperatorMethod* target) {
  return [&pipeline, target](Call& call) { return std::make_shared<TypedRequest>(pipeline, call, target); };
}

}  // namespace

void AddOperators(Routes& routes, Pipeline& pipeline) {
  for (const auto& [name, target] : OperatorMethods())
    routes[wire::MethodPath(*target.method)] = UnaryOperatorRoute(RequestsTo(pipeline, &target));
}

void AddStream(Routes& routes, Pipeline& pipeline) {
  routes[MethodPath("Stream")] = StreamOperatorRoute(RequestsTo(pipeline, nullptr));
}

}  // namespace aftermath::server::typed
