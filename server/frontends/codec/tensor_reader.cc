#include "server/frontends/codec/tensor_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernels/core/element.h"
#include "kernels/core/fail.h"
#include "proto/wire/runs.h"
#include "server/frontends/codec/dtype.h"

namespace aftermath::server {
namespace {

using v1::Tensor;

// About a millisecond of decoding.
constexpr int64_t kValuesPerCheckpoint = 1 << 17;
// Copying this much takes about as long as waking a worker thread.
constexpr size_t kPieceBytes = 256 << 10;

// Each stores a number as an element, and returns false if the type cannot hold it.
bool StoreFloat(float value, DType dtype, std::byte* elements, int64_t position) {
  return VisitFloatType(dtype, [&]<class T>(T) {
    const T element = Narrow<T>(value);
    reinterpret_cast<T*>(elements)[position] = element;
    return IsFinite(Widen(element)) || !IsFinite(value);
  });
}

bool StoreInteger(int64_t value, DType dtype, std::byte* elements, int64_t position) {
  VisitIntegerType(dtype, [&]<class T>(T) { reinterpret_cast<T*>(elements)[position] = static_cast<T>(value); });
  return wire::Holds(ToWire(dtype), value);
}

bool Store(float value, DType dtype, std::byte* elements, int64_t position) {
  if (IsFloat(dtype)) return StoreFloat(value, dtype, elements, position);
  const bool whole = value == std::trunc(value) && std::abs(value) < 0x1p63F;
  return whole && StoreInteger(static_cast<int64_t>(value), dtype, elements, position);
}

bool Store(int64_t value, DType dtype, std::byte* elements, int64_t position) {
  return IsFloat(dtype) ? StoreFloat(static_cast<float>(value), dtype, elements, position)
                        : StoreInteger(value, dtype, elements, position);
}

struct RunCopier {
  wire::RunChecker checker;
  LabelRun* next;

  void Append(int64_t value, int64_t length) { *next++ = {checker.Append(value, length), value}; }
  void Finish() const { checker.Finish(); }
};

int64_t TakeInteger(ListReader& list) { return static_cast<int64_t>(list.Rest().TakeVarint()); }

}  // namespace

void MergeShared(std::string_view name, Bytes shared, RegionSlice& slice) {
  while (std::optional<WireField> field = TakeField(shared)) {
    if (field->number == Tensor::Shared::kRegionFieldNumber && field->type == WireType::kSized) {
      slice.region = field->body.ToName();
    } else if (field->number == Tensor::Shared::kOffsetFieldNumber && field->type == WireType::kVarint) {
      slice.range.offset = field->body.TakeVarint();
    } else if (field->number == Tensor::Shared::kSizeFieldNumber && field->type == WireType::kVarint) {
      slice.range.size = field->body.TakeVarint();
    } else {
      throw Invalid("{}: got an unknown field, number {}, in its shared place", name, field->number);
    }
  }
}

void TensorReader::Merge(Bytes tensor) {
  while (const std::optional<WireField> field = TakeField(tensor)) MergeField(*field);
}

void TensorReader::MergeField(WireField field) {
  const bool integers = field.IsListOf(WireType::kVarint);
  const bool sized = field.type == WireType::kSized;
  if (field.number == Tensor::kDtypeFieldNumber && field.type == WireType::kVarint) {
    const auto dtype = static_cast<int64_t>(field.body.TakeVarint());
    if (dtype < 0 || dtype > Tensor::DataType_MAX) {
      throw Invalid("{}.dtype: got {}, which this server does not know; expected FP32 to INT8", name_, dtype);
    }
    dtype_ = dtype == 0 ? std::nullopt : std::optional(FromWire(static_cast<wire::DataType>(dtype)));
  } else if (field.number == Tensor::kShapeFieldNumber && integers) {
    const int64_t rank = std::ssize(sizes_) + field.body.CountVarints();
    if (rank > Shape::kMaxRank)
      throw Invalid("{}.shape: got {} axes; expected at most {}", name_, rank, Shape::kMaxRank);
    while (!field.body.empty()) sizes_.push_back(static_cast<int64_t>(field.body.TakeVarint()));
  } else if (field.number == Tensor::kDataFieldNumber && sized) {
    data_ = field.body;
  } else if (field.number == Tensor::kFloatsFieldNumber && field.IsListOf(WireType::kFixed32) &&
             field.body.size() % sizeof(float) == 0) {
    floats_ += static_cast<int64_t>(field.body.size() / sizeof(float));
  } else if (field.number == Tensor::kIntsFieldNumber && integers) {
    ints_ += field.body.CountVarints();
  } else if (field.number == Tensor::kRunsFieldNumber && sized) {
    MergeRuns(field.body);
  } else if (field.number == Tensor::kSharedFieldNumber && sized) {
    MergeShared(name_, field.body, shared_ ? *shared_ : shared_.emplace());
  } else {
    RefuseField("", field);
  }
}

void TensorReader::MergeRuns(Bytes runs) {
  has_runs_ = true;
  while (const std::optional<WireField> field = TakeField(runs)) {
    const bool values = field->number == Tensor::Runs::kValuesFieldNumber;
    const bool lengths = field->number == Tensor::Runs::kLengthsFieldNumber;
    if ((!values && !lengths) || !field->IsListOf(WireType::kVarint)) RefuseField(".runs", *field);
    (values ? run_values_ : run_lengths_) += field->body.CountVarints();
  }
}

void TensorReader::RefuseField(std::string_view within, const WireField& field) const {
  throw Invalid("{}{}: got an unknown field, number {} of wire type {}; the client may be newer than the server", name_,
                within, field.number, static_cast<int>(field.type));
}

void TensorReader::CheckPayload(const Shape& shape) const {
  std::vector<std::string_view> payloads;
  if (!data_.empty()) payloads.emplace_back("data");
  if (floats_ > 0) payloads.emplace_back("floats");
  if (ints_ > 0) payloads.emplace_back("ints");
  if (has_runs_) payloads.emplace_back("runs");
  if (shared_) payloads.emplace_back("shared");
  if (payloads.size() > 1) throw Invalid("{}: got {}; expected only one of them", name_, fmt::join(payloads, " and "));

  if (payloads.empty()) {
    if (shape.elements() == 0) return;
    throw Invalid("{}: got shape {} and no elements; expected data, floats, ints, runs or shared", name_, shape);
  }
  if (!data_.empty() || shared_) {
    if (!dtype_) throw Invalid("{}.dtype: got none; expected one, to go with {}", name_, payloads.front());
    if (shared_) return;
    const size_t expected = TensorView{*dtype_, shape}.bytes();
    if (data_.size() == expected) return;
    throw Invalid("{}.data: got {} bytes; expected {} for shape {} of {}", name_, data_.size(), expected, shape,
                  Name(*dtype_));
  }
  if (has_runs_) {
    if (run_values_ == run_lengths_) return;
    throw Invalid("{}.runs: got {} values and {} lengths; expected as many of each", name_, run_values_, run_lengths_);
  }
  if (floats_ + ints_ == shape.elements()) return;
  throw Invalid("{}.{}: got {} numbers; expected {} for shape {}", name_, payloads.front(), floats_ + ints_,
                shape.elements(), shape);
}

void TensorReader::AddTo(Arguments& arguments, RequestRegions& regions) const {
  const Shape shape(sizes_);
  if (std::ranges::any_of(sizes_, [](int64_t size) { return size < 0; })) {
    throw Invalid("{}.shape: got {}; expected no negative size", name_, shape);
  }
  CheckPayload(shape);
  const DType dtype = dtype_.value_or(floats_ > 0 ? DType::kFp32 : DType::kInt32);
  const bool plain_ints = ints_ > 0 && dtype == DType::kInt32;
  if (shared_) {
    arguments.SetInput(name_, regions.AddInput(name_, dtype, shape, *shared_));
  } else if (plain_ints || (!dtype_ && !has_runs_ && shape.elements() == 0)) {
    arguments.SetUntypedInput(name_, shape);
  } else {
    arguments.SetInput(name_, {dtype, shape});
  }
}

Tensor::Encoding TensorReader::encoding() const {
  if (floats_ + ints_ > 0) return Tensor::NUMBERS;
  return has_runs_ ? Tensor::RUNS : Tensor::DATA;
}

void TensorReader::CheckLongRuns(const Input& input) const {
  constexpr int64_t kLongRun = 1024;
  if (!has_runs_ || run_values_ >= input.shape.elements() / kLongRun) return;
  ReadRuns([&] { return wire::RunChecker(ToWire(input.dtype), input.shape.elements()); }, CpuContext(nullptr, 1, {}));
}

void TensorReader::Stage(DType dtype, std::span<std::byte> staging, const CpuContext& context, Device device) const {
  if (encoding() == Tensor::NUMBERS) return StageNumbers(dtype, staging, context);
  if (encoding() == Tensor::RUNS) return ReadRuns([&] { return wire::RunExpander(ToWire(dtype), staging); }, context);
  StageData(dtype, staging, context, device);
}

void TensorReader::StageData(DType dtype, std::span<std::byte> staging, const CpuContext& context,
                             Device device) const {
  // One core copies far slower than the memory allows, so idle cores copy pieces too.
  std::vector<Bytes> pieces;
  for (Bytes rest = data_; !rest.empty();) pieces.push_back(rest.Take(std::min(rest.size(), kPieceBytes)));
  context.ForEach(std::ssize(pieces), [&](int64_t index, int /*thread*/) {
    Bytes piece = pieces[index];
    const std::span<std::byte> place = staging.subspan(index * kPieceBytes, piece.size());
    device == Device::kCuda ? piece.StreamInto(place) : piece.TakeInto(place);
  });
  if (dtype != DType::kBool) return;
  const auto wrong = std::ranges::find_if(staging, [](std::byte byte) { return byte > std::byte{1}; });
  if (wrong == staging.end()) return;
  throw Invalid("{}.data[{}]: got {}; expected 0 or 1 for BOOL", name_, wrong - staging.begin(),
                std::to_integer<int>(*wrong));
}

void TensorReader::StageNumbers(DType dtype, std::span<std::byte> staging, const CpuContext& context) const {
  const int own_list = floats_ > 0 ? int{Tensor::kFloatsFieldNumber} : int{Tensor::kIntsFieldNumber};
  ListReader list(request_, {number_, list_.value_or(own_list)});
  if (floats_ > 0 && dtype == DType::kFp32) {
    while (!staging.empty()) {
      const size_t bytes = list.Rest().size();
      list.Rest().TakeInto(staging.first(bytes));
      staging = staging.subspan(bytes);
    }
    return;
  }
  const auto store = [&](auto value, const char* field, int64_t position) {
    if (Store(value, dtype, staging.data(), position)) return;
    throw Invalid("{}.{}[{}]: got {}; expected a value of {}", name_, field, position, value, Name(dtype));
  };
  for (int64_t position = 0; position < floats_ + ints_; ++position) {
    if (position % kValuesPerCheckpoint == 0) context.Check();
    if (floats_ > 0) {
      store(list.Rest().TakeFixed<float>(), "floats", position);
    } else {
      store(TakeInteger(list), "ints", position);
    }
  }
}

bool TensorReader::StageAsRuns(const Input& input, Job& job, const CpuContext& context) const {
  const std::span<LabelRun> runs = job.StagingForRuns(input, run_values_);
  if (runs.empty()) return false;
  ReadRuns([&] { return RunCopier{{ToWire(input.dtype), input.shape.elements()}, runs.data()}; }, context);
  return true;
}

template <class MakeSink>
void TensorReader::ReadRuns(MakeSink make_sink, const CpuContext& context) const {
  ListReader values(request_, {number_, Tensor::kRunsFieldNumber, Tensor::Runs::kValuesFieldNumber});
  ListReader lengths(request_, {number_, Tensor::kRunsFieldNumber, Tensor::Runs::kLengthsFieldNumber});
  try {
    auto sink = make_sink();
    for (int64_t run = 0; run < run_values_; ++run) {
      if (run % kValuesPerCheckpoint == 0) context.Check();
      sink.Append(TakeInteger(values), TakeInteger(lengths));
    }
    sink.Finish();
  } catch (const std::invalid_argument& error) {
    throw Invalid("{}.{}", name_, error.what());
  }
}

}  // namespace aftermath::server
