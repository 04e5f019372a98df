// The typed API's way from a request's bytes to its reply's, which is the same for every operator.

#include <optional>
#include <utility>

#include "kernels/core/registry.h"
#include "proto/wire/schema.h"
#include "server/codec/request_reader.h"
#include "server/codec/response_writer.h"
#include "server/rpc/messages.h"
#include "server/rpc/status.h"
#include "server/services/services.h"

namespace aftermath::server {
namespace {

struct Endpoint {
  const google::protobuf::MethodDescriptor& method;
  const Operator& op;
  const Config& config;
  Executor& executor;
  HeldBytes& held;
};

class OperatorCall final : public Handler, public Task {
 public:
  OperatorCall(Call& call, const Endpoint& endpoint) : Handler(call), Task(call.deadline()), endpoint_(endpoint) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    const Config& config = endpoint_.config;
    HeldRequest request(message, config.max_message_bytes, endpoint_.held);
    reader_.emplace(*endpoint_.method.input_type(), request.bytes(), config.max_list_length);
    Job job(endpoint_.op.MakePlan(reader_->arguments(), endpoint_.executor.target()));
    ResponseWriter::CheckPlan(job.plan(), reader_->output_encoding(), config.max_message_bytes);
    request_ = std::move(request);
    endpoint_.executor.Submit({call().shared_from_this(), this}, std::move(job));
  }

  void OnCancelled() override { endpoint_.executor.Cancel(*this); }

  void Stage(const Input& input, std::span<std::byte> staging, const Checkpoint& checkpoint) override {
    reader_->Stage(input, staging, checkpoint);
  }

  void Collect(std::span<const Result> results) override {
    request_.reset();
    const ResponseWriter writer(*endpoint_.method.output_type(), results, reader_->output_encoding(),
                                endpoint_.config.max_message_bytes);
    reply_hold_ = endpoint_.held.ForReply(static_cast<int64_t>(writer.size()));
    grpc_slice bytes = grpc_slice_malloc(writer.size());
    writer.WriteTo(reinterpret_cast<std::byte*>(GRPC_SLICE_START_PTR(bytes)));
    reply_ = grpc::Slice(bytes, grpc::Slice::STEAL_REF);
  }

  void Finish(std::exception_ptr failure) noexcept override {
    request_.reset();
    if (failure) return call().Finish(ReportFailure(call().method(), failure));
    call().Reply(grpc::ByteBuffer(&reply_, 1));
  }

 private:
  const Endpoint& endpoint_;
  std::optional<HeldRequest> request_;
  std::optional<RequestReader> reader_;
  HeldBytes::Hold reply_hold_;
  grpc::Slice reply_;
};

}  // namespace

void AddOperators(Routes& routes, const Config& config, Executor& executor, HeldBytes& held) {
  for (int i = 0; i < wire::Service().method_count(); ++i) {
    const auto& method = *wire::Service().method(i);
    for (const Operator& op : Operators()) {
      if (op.name != wire::OperatorName(method)) continue;
      const Endpoint endpoint{method, op, config, executor, held};
      routes[wire::MethodPath(method)] = {
          [endpoint](Call& call) { return std::make_unique<OperatorCall>(call, endpoint); }, /*is_work=*/true};
    }
  }
}

}  // namespace aftermath::server
