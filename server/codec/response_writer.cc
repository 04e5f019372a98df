#include "server/codec/response_writer.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "kernels/core/fail.h"
#include "proto/wire/runs.h"
#include "server/codec/dtype.h"
#include "server/codec/field_reader.h"

namespace aftermath::server {
namespace {

using v1::Tensor;

void AppendVarint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

std::string Tag(int number, WireType type, uint64_t size_or_value) {
  std::string bytes;
  AppendVarint(bytes, static_cast<uint64_t>(number) << 3 | static_cast<uint64_t>(type));
  AppendVarint(bytes, size_or_value);
  return bytes;
}

std::span<const std::byte> BytesOf(const Result& result) { return result.As<std::byte>(); }

void CheckReplySize(size_t bytes, int64_t max_bytes) {
  if (std::cmp_less_equal(bytes, max_bytes)) return;
  throw Exhausted(
      "the reply needs at least {} bytes, past the limit of {} for a message; --max-message-bytes raises it", bytes,
      max_bytes);
}

}  // namespace

void ResponseWriter::CheckPlan(const Plan& plan, Tensor::Encoding encoding, int64_t max_bytes,
                               const RegionUse& regions) {
  size_t least = 0;
  for (const Output& output : plan.outputs()) {
    if (output.row_counter != Output::kFixedSize || (encoding == Tensor::RUNS && output.label_map)) continue;
    if (regions.FindOutput(output.name) != nullptr) continue;
    least += encoding == Tensor::NUMBERS && !IsFloat(output.dtype) ? output.capacity.elements() : output.bytes();
  }
  CheckReplySize(least, max_bytes);
}

ResponseWriter::ResponseWriter(const google::protobuf::Descriptor& type, std::span<const Result> results,
                               Tensor::Encoding encoding, int64_t max_bytes, const RegionUse& regions)
    : max_bytes_(max_bytes) {
  constexpr size_t kUsualPiecesPerResult = 6;
  pieces_.reserve(kUsualPiecesPerResult * results.size());
  for (const Result& result : results) {
    const auto* field = type.FindFieldByName(std::string(result.name));
    if (field == nullptr) throw std::logic_error(fmt::format("{} has no field {}", type.name(), result.name));
    const size_t first = pieces_.size();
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
  const size_t first = pieces_.size();
  AddField(Tensor::Runs::kValuesFieldNumber, {std::move(values), {}});
  AddField(Tensor::Runs::kLengthsFieldNumber, {std::move(lengths), {}});
  Enclose(Tensor::kRunsFieldNumber, first);
}

void ResponseWriter::AddField(int number, Piece body) {
  Add({Tag(number, WireType::kSized, body.made.size() + body.borrowed.size()), {}});
  Add(std::move(body));
}

void ResponseWriter::Enclose(int number, size_t first) {
  size_t bytes = 0;
  for (const Piece& piece : std::span(pieces_).subspan(first)) bytes += piece.made.size() + piece.borrowed.size();
  Add({Tag(number, WireType::kSized, bytes), {}});
  std::rotate(pieces_.begin() + static_cast<ptrdiff_t>(first), pieces_.end() - 1, pieces_.end());
}

void ResponseWriter::Add(Piece piece) {
  const size_t bytes = piece.made.size() + piece.borrowed.size();
  CheckRoom(bytes);
  size_ += bytes;
  pieces_.push_back(std::move(piece));
}

void ResponseWriter::CheckRoom(size_t more) const { CheckReplySize(size_ + more, max_bytes_); }

void ResponseWriter::WriteTo(std::byte* destination) const {
  for (const Piece& piece : pieces_) {
    destination = std::ranges::copy(std::as_bytes(std::span(piece.made)), destination).out;
    destination = std::ranges::copy(piece.borrowed, destination).out;
  }
}

}  // namespace aftermath::server
