#include "tests/stress/open_inference.h"

#include <stdexcept>

#include "inference/inference.pb.h"
#include "kernels/runtime/parameters.h"
#include "server/frontends/codec/dtype.h"

namespace aftermath::test {
namespace {

void AddNumbers(const Tensor& tensor, inference::InferTensorContents& contents) {
  if (IsFloat(tensor.dtype)) {
    for (const float value : tensor.floats()) contents.add_fp32_contents(value);
    return;
  }
  if (tensor.dtype == DType::kInt8) {
    for (const int8_t value : tensor.view().As<int8_t>()) contents.add_int_contents(value);
    return;
  }
  for (const int64_t value : tensor.integers()) {
    if (tensor.dtype == DType::kInt32) {
      contents.add_int_contents(static_cast<int32_t>(value));
    } else {
      tensor.dtype == DType::kInt64 ? contents.add_int64_contents(value) : contents.add_uint_contents(value);
    }
  }
}

}  // namespace

Message ToInference(const Request& request, bool as_numbers) {
  inference::ModelInferRequest message;
  message.set_model_name(request.op);
  for (const auto& [name, parameter] : request.parameters) {
    (*message.mutable_parameters())[name].set_string_param(FormatParameter(parameter));
  }
  for (const auto& [name, tensor] : request.inputs) {
    auto& input = *message.add_inputs();
    input.set_name(name);
    input.set_datatype(std::string(Name(tensor.dtype)));
    for (const int64_t size : tensor.shape.sizes()) input.add_shape(size);
    if (as_numbers) {
      AddNumbers(tensor, *input.mutable_contents());
    } else {
      message.add_raw_input_contents(tensor.bytes.data(), tensor.bytes.size());
    }
  }
  return {"/inference.GRPCInferenceService/ModelInfer", message.SerializeAsString()};
}

Tensors OutputsOf(const inference::ModelInferResponse& response) {
  Tensors outputs;
  for (int index = 0; index < response.outputs_size(); ++index) {
    const auto& output = response.outputs(index);
    wire::DataType dtype{};
    if (!v1::Tensor::DataType_Parse(output.datatype(), &dtype) || index >= response.raw_output_contents_size()) {
      throw std::runtime_error("the reply is malformed");
    }
    const auto bytes = std::as_bytes(std::span(response.raw_output_contents(index)));
    outputs[output.name()] = {server::FromWire(dtype),
                              Shape(std::span(output.shape().data(), output.shape().size())),
                              {bytes.begin(), bytes.end()}};
  }
  return outputs;
}

}  // namespace aftermath::test
