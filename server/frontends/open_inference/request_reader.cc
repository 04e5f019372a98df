#include "server/frontends/open_inference/request_reader.h"

#include <algorithm>
#include <array>

#include "inference/inference.pb.h"
#include "kernels/core/fail.h"
#include "kernels/runtime/parameters.h"
#include "server/frontends/codec/dtype.h"
#include "server/frontends/open_inference/fields.h"

namespace aftermath::server::open_inference {
namespace {

using Request = inference::ModelInferRequest;
using InputTensor = Request::InferInputTensor;
using OutputTensor = Request::InferRequestedOutputTensor;
using Contents = inference::InferTensorContents;

// These parameters steer Triton's schedulers and transports, and none changes an answer.
bool IsTritonParameter(std::string_view name) {
  constexpr std::array<std::string_view, 6> kNames = {"priority",       "timeout",      "sequence_id",
                                                      "sequence_start", "sequence_end", "binary_data_output"};
  return name.starts_with("triton_") || std::ranges::find(kNames, name) != kNames.end();
}

DType ReadType(const Bytes& input, std::string_view name) {
  const std::string text = ReadName(input, InputTensor::kDatatypeFieldNumber, "datatype");
  wire::DataType dtype{};
  if (v1::Tensor::DataType_Parse(text, &dtype) && dtype != v1::Tensor::DATA_TYPE_UNSPECIFIED) return FromWire(dtype);
  throw Invalid("{}.datatype: got '{:.64}'; expected FP32, FP16, BF16, INT8, UINT8, UINT16, INT32, INT64 or BOOL", name,
                text);
}

int ContentsField(DType dtype) {
  if (IsFloat(dtype)) return Contents::kFp32ContentsFieldNumber;
  if (dtype == DType::kBool) return Contents::kBoolContentsFieldNumber;
  if (dtype == DType::kInt32 || dtype == DType::kInt8) return Contents::kIntContentsFieldNumber;
  return dtype == DType::kInt64 ? int{Contents::kInt64ContentsFieldNumber} : int{Contents::kUintContentsFieldNumber};
}

// Presents an input's shape and `contents` to the typed API's reader, as the fields of a Tensor that mean the same.
TensorReader ReadTensor(const Bytes& input, std::string_view name) {
  const DType dtype = ReadType(input, name);
  const int list = ContentsField(dtype);
  const int typed_list = IsFloat(dtype) ? int{v1::Tensor::kFloatsFieldNumber} : int{v1::Tensor::kIntsFieldNumber};
  TensorReader tensor(name, input, InputTensor::kContentsFieldNumber, dtype, list);
  for (Bytes rest = input; const std::optional<WireField> field = TakeField(rest);) {
    if (field->number != InputTensor::kShapeFieldNumber) continue;
    tensor.MergeField({v1::Tensor::kShapeFieldNumber, field->type, field->body});
  }
  ForEach(input, InputTensor::kContentsFieldNumber, [&](Bytes contents) {
    while (const std::optional<WireField> field = TakeField(contents)) {
      if (field->number != list) {
        throw Invalid("{}.contents: got field {}; expected {}, for {}", name, field->number,
                      Contents::descriptor()->FindFieldByNumber(list)->name(), Name(dtype));
      }
      tensor.MergeField({typed_list, field->type, field->body});
    }
  });
  return tensor;
}

// The schema's own copy of the name of an input, or of one of its levels.
std::string_view InputName(const Schema& schema, std::string_view name) {
  const Field& field = FindField(schema, FieldRole::kInput, name);
  return name == field.name ? field.name : *std::ranges::find(field.level_names, name);
}

// Takes the next entry of raw_input_contents from what is left of a request.
std::optional<Bytes> TakeRawContents(Bytes& rest) {
  while (const std::optional<WireField> field = TakeField(rest)) {
    if (field->number == Request::kRawInputContentsFieldNumber) return field->body;
  }
  return std::nullopt;
}

}  // namespace

RequestReader::RequestReader(const Model& model, const Bytes& request, RequestRegions& regions, int64_t max_list_length)
    : model_(model) {
  ReadParameters(request, max_list_length);
  ReadInputs(request, regions);
  ForEach(request, Request::kOutputsFieldNumber, [&](const Bytes& output) { ReadOutput(output, regions); });
  arguments_.Inherit(model.parameters);
}

void RequestReader::ReadParameters(const Bytes& request, int64_t max_list_length) {
  ForEach(request, Request::kParametersFieldNumber, [&](const Bytes& entry) {
    const TextParameter parameter = ReadParameter(entry);
    if (IsTritonParameter(parameter.name)) return;
    const Field& field = FindField(*model_.op.schema, FieldRole::kParameter, parameter.name);
    if (IsList(field)) CheckListText(field.name, parameter.value, max_list_length);
    arguments_.Set(field.name, ParseParameter(field, parameter.value));
  });
}

void RequestReader::ReadInputs(const Bytes& request, RequestRegions& regions) {
  Bytes raw_entries = request;
  Bytes probe = request;
  const bool is_raw = TakeRawContents(probe).has_value();
  ForEach(request, Request::kInputsFieldNumber, [&](const Bytes& input) {
    CheckFields(input, "inputs", InputTensor::kContentsFieldNumber, InputTensor::kShapeFieldNumber);
    const std::string_view name =
        InputName(*model_.op.schema, ReadName(input, InputTensor::kNameFieldNumber, "inputs.name"));
    if (std::ranges::count(tensors_, name, &TensorReader::name) > 0) throw Invalid("{}: got this input twice", name);
    TensorReader& tensor = tensors_.emplace_back(ReadTensor(input, name));

    if (const std::optional<RegionSlice> slice = ReadSlice(input, InputTensor::kParametersFieldNumber, name)) {
      // To the registry a size of 0 means the rest of the region; here it means a tensor without elements.
      if (slice->range.size > 0) tensor.SetSlice(*slice);
    } else if (is_raw) {
      const std::optional<Bytes> raw = TakeRawContents(raw_entries);
      if (!raw || tensor.encoding() == v1::Tensor::NUMBERS) {
        throw Invalid("{}: got {}; expected raw_input_contents for every input that is not in a region, or for none",
                      name, tensor.encoding() == v1::Tensor::NUMBERS ? "contents" : "no elements");
      }
      tensor.MergeField({v1::Tensor::kDataFieldNumber, WireType::kSized, *raw});
    }
    tensor.AddTo(arguments_, regions);
  });
  if (!TakeRawContents(raw_entries)) return;
  throw Invalid("raw_input_contents: got too many entries; expected one for each input that is not in a region");
}

void RequestReader::ReadOutput(const Bytes& output, RequestRegions& regions) {
  CheckFields(output, "outputs", OutputTensor::kParametersFieldNumber);
  const std::string_view name =
      FindField(*model_.op.schema, FieldRole::kOutput, ReadName(output, OutputTensor::kNameFieldNumber, "outputs.name"))
          .name;
  if (std::ranges::count(outputs_, name) > 0) throw Invalid("{}: got this output twice", name);
  outputs_.push_back(name);
  if (const std::optional<RegionSlice> slice = ReadSlice(output, OutputTensor::kParametersFieldNumber, name)) {
    if (slice->range.size == 0) throw Invalid("{}.shared_memory_byte_size: got 0; expected at least 1", name);
    regions.AddOutput(name, *slice);
  }
}

void RequestReader::Stage(const Input& input, std::span<std::byte> staging, const CpuContext& context,
                          Device device) const {
  std::ranges::find(tensors_, input.name, &TensorReader::name)->Stage(input.dtype, staging, context, device);
}

}  // namespace aftermath::server::open_inference
