#include "server/codec/response_writer.h"

#include <stdexcept>
#include <utility>

#include "kernels/core/fail.h"
#include "proto/wire/runs.h"
#include "server/codec/dtype.h"
#include "server/codec/field_reader.h"

namespace aftermath::server {
namespace {

using v1::Tensor;

std::span<const std::byte> BytesOf(const Result& result) { return result.As<std::byte>(); }

}  // namespace

void ResponseWriter::CheckPlan(const Plan& plan, Tensor::Encoding encoding, int64_t max_bytes,
                               const RegionUse& regions) {
  size_t least = 0;
  for (const Output& output : plan.outputs()) {
    if (output.row_counter != Output::kFixedSize || (encoding == Tensor::RUNS && output.kind == OutputKind::kLabelMap))
      continue;
    if (regions.FindOutput(output.name) != nullptr) continue;
    least += encoding == Tensor::NUMBERS && !IsFloat(output.dtype) ? output.capacity.elements() : output.bytes();
  }
  CheckReplySize(least, max_bytes);
}

ResponseWriter::ResponseWriter(const google::protobuf::Descriptor& type, std::span<const Result> results,
                               Tensor::Encoding encoding, int64_t max_bytes, const RegionUse& regions)
    : MessageWriter(max_bytes) {
  for (const Result& result : results) {
    const auto* field = type.FindFieldByName(std::string(result.name));
    if (field == nullptr) throw std::logic_error(fmt::format("{} has no field {}", type.name(), result.name));
    const size_t first = piece_count();
    Add({Tag(Tensor::kDtypeFieldNumber, WireType::kVarint, ToWire(result.dtype)), {}});
    std::string sizes;
    for (const int64_t size : result.shape.sizes()) AppendVarint(sizes, size);
    AddField(Tensor::kShapeFieldNumber, {std::move(sizes), {}});
    if (const SharedPlace* place = regions.FindOutput(result.name)) {
      AddShared(*place);
    } else if (result.shape.elements() > 0) {
      AddPayload(result, encoding);
    }
    Enclose(field->number(), first);
  }
}

void ResponseWriter::AddPayload(const Result& result, Tensor::Encoding encoding) {
  if (encoding == Tensor::NUMBERS) return AddNumbers(result);
  if (encoding == Tensor::RUNS && result.label_map) return AddRuns(result);
  AddField(Tensor::kDataFieldNumber, {{}, BytesOf(result)});
}

void ResponseWriter::AddShared(const SharedPlace& place) {
  Tensor::Shared shared;
  shared.set_region(place.region);
  shared.set_offset(place.extent.offset);
  AddField(Tensor::kSharedFieldNumber, {shared.SerializeAsString(), {}});
}

void ResponseWriter::AddNumbers(const Result& result) {
  if (result.dtype == DType::kFp32) return AddField(Tensor::kFloatsFieldNumber, {{}, BytesOf(result)});
  const AnyArray elements{result.data, result.dtype};
  const int64_t count = result.shape.elements();
  const bool floats = IsFloat(result.dtype);
  std::string packed;
  for (int64_t position = 0; position < count; ++position) {
    if (floats) {
      const float value = elements.Float(position);
      packed.append(reinterpret_cast<const char*>(&value), sizeof(value));
    } else {
      AppendVarint(packed, elements.Integer(position));
    }
    CheckRoom(packed.size());
  }
  AddField(floats ? Tensor::kFloatsFieldNumber : Tensor::kIntsFieldNumber, {std::move(packed), {}});
}

void ResponseWriter::AddRuns(const Result& result) {
  std::string values;
  std::string lengths;
  const auto add = [&](int64_t value, int64_t length) {
    AppendVarint(values, value);
    AppendVarint(lengths, length);
    CheckRoom(values.size() + lengths.size());
    return true;
  };
  if (result.runs.empty()) wire::ForEachRun(ToWire(result.dtype), BytesOf(result), add);
  int64_t start = 0;
  for (const LabelRun& run : result.runs) add(run.value, run.end - std::exchange(start, run.end));
  const size_t first = piece_count();
  AddField(Tensor::Runs::kValuesFieldNumber, {std::move(values), {}});
  AddField(Tensor::Runs::kLengthsFieldNumber, {std::move(lengths), {}});
  Enclose(Tensor::kRunsFieldNumber, first);
}

}  // namespace aftermath::server
