// ModelInfer, ModelStreamInfer, and the statistics of both.

#include <algorithm>
#include <map>

#include "inference/inference.pb.h"
#include "kernels/core/fail.h"
#include "server/frontends/codec/message_writer.h"
#include "server/frontends/open_inference/fields.h"
#include "server/frontends/open_inference/request_reader.h"
#include "server/frontends/open_inference/service.h"
#include "server/frontends/open_inference/statistics.h"

namespace aftermath::server::open_inference {
namespace {

using Request = inference::ModelInferRequest;
using Response = inference::ModelInferResponse;
using StreamResponse = inference::ModelStreamInferResponse;

struct InferenceState {
  Pipeline& pipeline;
  std::map<std::string, Statistics, std::less<>> statistics;  // Its keys never change.
};

// Clients that count a stream's replies look for this, and some crash without it.
void MarkFinal(Response& response) { (*response.mutable_parameters())["triton_final_response"].set_bool_param(true); }

void Describe(const Result& result, const RegionSlice* slice, Response::InferOutputTensor& output) {
  output.set_name(std::string(result.name));
  output.set_datatype(std::string(Name(result.dtype)));
  for (const int64_t size : result.shape.sizes()) output.add_shape(size);
  if (slice == nullptr) return;
  auto& parameters = *output.mutable_parameters();
  parameters["shared_memory_region"].set_string_param(slice->region);
  parameters["shared_memory_offset"].set_int64_param(static_cast<int64_t>(slice->range.offset));
  parameters["shared_memory_byte_size"].set_int64_param(static_cast<int64_t>(result.bytes()));
}

class InferRequest final : public OperatorRequest {
 public:
  InferRequest(InferenceState& state, Call& call, bool on_stream)
      : OperatorRequest(state.pipeline, call), state_(state), on_stream_(on_stream) {}

  // Replies are matched by id, so a request whose id could not be read has to end the stream.
  [[nodiscard]] std::optional<OutgoingMessage> EncodeFailure(const Status& status) const override {
    if (!id_) return std::nullopt;
    StreamResponse response;
    response.set_error_message(status.message);
    response.mutable_infer_response()->set_id(*id_);
    MarkFinal(*response.mutable_infer_response());
    return Serialize(response);
  }

 private:
  [[nodiscard]] const Operator* op() const override { return model_ != nullptr ? &model_->op : nullptr; }

  Decoded Decode(std::span<const Chunk> message) override {
    const Bytes request(message);
    id_ = ReadName(request, Request::kIdFieldNumber, "id");
    CheckFields(request, "ModelInferRequest", Request::kRawInputContentsFieldNumber);
    model_ = &FindModel(models(), ReadName(request, Request::kModelNameFieldNumber, "model_name"),
                        ReadName(request, Request::kModelVersionFieldNumber, "model_version"));
    reader_.emplace(*model_, request, regions(), config().max_list_length);
    return {&reader_->arguments()};
  }

  void CheckPlan(const Plan& plan) override {
    const std::vector<Output> outputs = plan.outputs();
    size_t min_bytes = 0;
    for (const Output* output : Requested(std::span(outputs))) {
      const bool in_reply = regions().FindOutput(output->name) == nullptr;
      if (in_reply && output->row_counter == Output::kFixedSize) min_bytes += output->bytes();
    }
    CheckReplySize(min_bytes, config().max_message_bytes);
  }

  void Stage(const Input& input, std::span<std::byte> staging, const CpuContext& context) override {
    reader_->Stage(input, staging, context, device());
  }

  // Protobuf writes all but the tensors' bytes, which it would copy twice.
  void Encode(std::span<const Result> results) override {
    Response header;
    header.set_model_name(model_->name);
    header.set_model_version(kModelVersion);
    header.set_id(*id_);
    if (on_stream_) MarkFinal(header);
    MessageWriter writer(config().max_message_bytes);
    for (const Result* result : Requested(results)) {
      const RegionSlice* slice = regions().FindOutput(result->name);
      Describe(*result, slice, *header.add_outputs());
      writer.AddField(Response::kRawOutputContentsFieldNumber,
                      {{}, slice == nullptr ? result->As<std::byte>() : std::span<const std::byte>()});
    }
    writer.Add({header.SerializeAsString(), {}});
    if (on_stream_) writer.NestAll(StreamResponse::kInferResponseFieldNumber);
    writer.WriteTo(AllocateReply(writer.size()).data());
  }

  void OnEnd(const RequestOutcome& outcome) noexcept override {
    if (model_ != nullptr) state_.statistics.at(model_->name).Count(outcome);
  }

  // Picks the outputs or results that the caller asked for, in the caller's order.
  template <class Tensor>
  [[nodiscard]] std::vector<const Tensor*> Requested(std::span<const Tensor> tensors) const {
    std::vector<const Tensor*> chosen;
    for (const std::string_view name : reader_->outputs()) {
      const auto found = std::ranges::find(tensors, name, &Tensor::name);
      if (found == tensors.end()) throw Invalid("{}: these inputs and parameters give no such output", name);
      chosen.push_back(&*found);
    }
    if (chosen.empty()) {
      for (const Tensor& tensor : tensors) chosen.push_back(&tensor);
    }
    return chosen;
  }

  InferenceState& state_;
  const bool on_stream_;
  std::optional<std::string> id_;
  const Model* model_ = nullptr;
  std::optional<RequestReader> reader_;
};

void ListStatistics(const InferenceState& state, const inference::ModelStatisticsRequest& request,
                    inference::ModelStatisticsResponse& response) {
  const Models& known = state.pipeline.models;
  std::span<const Model> models = known.all();
  if (!request.name().empty()) models = {&FindModel(known, request.name(), request.version()), 1};
  for (const Model& model : models) {
    inference::ModelStatistics& entry = *response.add_model_stats() = state.statistics.at(model.name).Snapshot();
    entry.set_name(model.name);
    entry.set_version(kModelVersion);
  }
}

}  // namespace

void AddInference(Routes& routes, Pipeline& pipeline) {
  const auto state = std::make_shared<InferenceState>(InferenceState{pipeline, {}});
  for (const Model& model : pipeline.models.all()) state->statistics.try_emplace(model.name);

  const auto requests = [&](bool on_stream) -> MakeRequest {
    return [=](Call& call) { return std::make_shared<InferRequest>(*state, call, on_stream); };
  };
  routes[MethodPath("ModelInfer")] = UnaryOperatorRoute(requests(/*on_stream=*/false));
  routes[MethodPath("ModelStreamInfer")] = StreamOperatorRoute(requests(/*on_stream=*/true));
  AddMethod<inference::ModelStatisticsRequest, inference::ModelStatisticsResponse>(
      routes, [state](const auto& request, auto& response, const Call&) { ListStatistics(*state, request, response); });
}

}  // namespace aftermath::server::open_inference
