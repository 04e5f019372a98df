#include "server/frontends/typed/response_writer.h"

#include <stdexcept>
#include <utility>

#include "kernels/core/fail.h"
#include "proto/wire/runs.h"
#include "server/frontends/codec/dtype.h"
#include "server/frontends/codec/field_reader.h"

namespace aftermath::server::typed {
namespace {

using v1::Tensor;

std::span<const std::byte> BytesOf(const Result& result) { return result.As<std::byte>(); }

}  // namespace

void ResponseWriter::CheckPlan(const Plan& plan, Tensor::Encoding encoding, int64_t max_bytes,
                               const RequestRegions& regions) {
  size_t min_bytes = 0;
  for (const Output& output : plan.outputs()) {
    if (output.row_counter != Output::kFixedSize || (encoding == Tensor::RUNS && output.kind == OutputKind::kLabelMap))
      continue;
    if (regions.FindOutput(output.name) != nullptr) continue;
    min_bytes += encoding == Tensor::NUMBERS && !IsFloat(output.dtype) ? output.capacity.elements() : output.bytes();
  }
  CheckReplySize(min_bytes, max_bytes);
}

ResponseWriter::ResponseWriter(const google::protobuf::Descriptor& type, std::span<const Result> results,
                               Tensor::Encoding encoding, int64_t max_bytes, const RequestRegions& regions)
    : MessageWriter(max_bytes) {
  for (const Result& result : results) {
    const auto* field = type.FindFieldByName(std::string(result.name));
    if (field == nullptr) throw std::logic_error(fmt::format("{} has no field {}", type.name(), result.name));
    const size_t first = piece_count();
    Add({Tag(Tensor::kDtypeFieldNumber, WireType::kVarint, ToWire(result.dtype)), {}});
    std::string sizes;
    for (const int64_t size : result.shape.sizes()) AppendVarint(sizes, size);
    AddField(Tensor::kShapeFieldNumber, {std::move(sizes), {}});
    if (const RegionSlice* slice = regions.FindOutput(result.name)) {
      AddShared(*slice);
    } else if (result.shape.elements() > 0) {
      AddPayload(result, encoding);
    }
    Nest(field->number(), first);
  }
}

void ResponseWriter::AddPayload(const Result& result, Tensor::Encoding encoding) {
  if (encoding == Tensor::NUMBERS) return AddNumbers(result);
  if (encoding == Tensor::RUNS && result.label_map) return AddRuns(result);
  AddField(Tensor::kDataFieldNumber, {{}, BytesOf(result)});
}

void ResponseWriter::AddShared(const RegionSlice& slice) {
  Tensor::Shared shared;
  shared.set_region(slice.region);
  shared.set_offset(slice.range.offset);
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
    CheckFits(packed.size());
  }
  AddField(floats ? Tensor::kFloatsFieldNumber : Tensor::kIntsFieldNumber, {std::move(packed), {}});
}

void ResponseWriter::AddRuns(const Result& result) {
  std::string values;
  std::string lengths;
  const auto add = [&](int64_t value, int64_t length) {
    AppendVarint(values, value);
    AppendVarint(lengths, length);
    CheckFits(values.size() + lengths.size());
    return true;
  };
  if (result.runs.empty()) wire::ForEachRun(ToWire(result.dtype), BytesOf(result), add);
  int64_t start = 0;
  for (const LabelRun& run : result.runs) add(run.value, run.end - std::exchange(start, run.end));
  const size_t first = piece_count();
  AddField(Tensor::Runs::kValuesFieldNumber, {std::move(values), {}});
  AddField(Tensor::Runs::kLengthsFieldNumber, {std::move(lengths), {}});
  Nest(Tensor::kRunsFieldNumber, first);
}

}  // namespace aftermath::server::typed
