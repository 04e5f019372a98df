#include "server/frontends/typed/request_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/core/fail.h"
#include "proto/wire/schema.h"
#include "server/pipeline/models.h"

namespace aftermath::server::typed {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

bool IsSharedOutputs(const FieldDescriptor& field) { return field.name() == "shared_outputs"; }
bool IsOutputSpace(const FieldDescriptor& field) { return field.name() == "output_space"; }

WireType WireTypeOf(const FieldDescriptor& field) {
  switch (field.type()) {
    case FieldDescriptor::TYPE_BOOL:
    case FieldDescriptor::TYPE_ENUM:
    case FieldDescriptor::TYPE_INT32:
    case FieldDescriptor::TYPE_INT64:
      return WireType::kVarint;
    case FieldDescriptor::TYPE_FLOAT:
      return WireType::kFixed32;
    case FieldDescriptor::TYPE_DOUBLE:
      return WireType::kFixed64;
    case FieldDescriptor::TYPE_STRING:
      return WireType::kSized;
    default:
      if (wire::IsTensor(field) || IsSharedOutputs(field) || IsOutputSpace(field)) return WireType::kSized;
      throw std::logic_error(fmt::format("{} has a type that no parameter can have", field.full_name()));
  }
}

const FieldDescriptor& FindKnownField(const Descriptor& type, const WireField& field) {
  const FieldDescriptor* known = type.FindFieldByNumber(field.number);
  if (known == nullptr) {
    throw Invalid("{}: got an unknown field, number {}; the client may be newer than the server", type.name(),
                  field.number);
  }
  const WireType expected = WireTypeOf(*known);
  if (known->is_repeated() ? field.IsListOf(expected) : field.type == expected) return *known;
  throw Invalid("{}: got wire type {}; expected {}, for a field of type {}", known->name(),
                static_cast<int>(field.type), static_cast<int>(expected), known->type_name());
}

// Protobuf's parser would cut the value to 32 bits. It is kept whole, so that the operator can refuse it.
int64_t TakeInteger(Bytes& bytes) { return static_cast<int64_t>(bytes.TakeVarint()); }

double TakeReal(const FieldDescriptor& field, Bytes& bytes) {
  return field.type() == FieldDescriptor::TYPE_FLOAT ? bytes.TakeFixed<float>() : bytes.TakeFixed<double>();
}

// Nothing for the zero that stands for "unspecified".
std::optional<Parameter> EnumValue(const FieldDescriptor& field, int64_t number) {
  const auto& type = *field.enum_type();
  std::vector<std::string_view> names;
  for (int i = 0; i < type.value_count(); ++i) {
    const std::string_view name = type.value(i)->name();
    const bool unspecified = name.ends_with("_UNSPECIFIED");
    if (type.value(i)->number() == number) return unspecified ? std::nullopt : std::optional(std::string(name));
    if (!unspecified) names.push_back(name);
  }
  throw Invalid("{}: got {}, which this server does not know; expected one of {}", field.name(), number,
                fmt::join(names, ", "));
}

std::optional<Parameter> Scalar(const FieldDescriptor& field, Bytes bytes) {
  if (WireTypeOf(field) != WireType::kVarint) return TakeReal(field, bytes);
  const int64_t value = TakeInteger(bytes);
  if (field.type() == FieldDescriptor::TYPE_ENUM) return EnumValue(field, value);
  if (field.type() == FieldDescriptor::TYPE_BOOL) return value != 0;
  return value;
}

void Extend(std::optional<Parameter>& parameter, const FieldDescriptor& field, Bytes bytes, int64_t max_length) {
  const auto append = [&]<class T>(T value) {
    if (!parameter) parameter = std::vector<T>();
    auto& list = std::get<std::vector<T>>(*parameter);
    CheckListLength(field.name(), std::ssize(list) + 1, max_length);
    list.push_back(value);
  };
  const bool integers = WireTypeOf(field) == WireType::kVarint;
  while (!bytes.empty()) integers ? append(TakeInteger(bytes)) : append(TakeReal(field, bytes));
}

std::string_view WithoutLevel(std::string_view name) { return name.substr(0, name.find('.')); }

// `entry` is an entry of a protobuf map: the key is its field 1, and the value its field 2.
void AddSharedOutput(Bytes entry, RequestRegions& regions) {
  std::string name;
  RegionSlice slice;
  while (const std::optional<WireField> field = TakeField(entry)) {
    if (field->type != WireType::kSized || field->number > 2) throw Invalid("shared_outputs: got a malformed entry");
    if (field->number == 1) name = field->body.ToName();
    if (field->number == 2) MergeShared("shared_outputs", field->body, slice);
  }
  regions.AddOutput(name, slice);
}

}  // namespace

RequestReader::RequestReader(const Descriptor& type, const Bytes& request, int64_t max_list_length,
                             RequestRegions& regions) {
  std::vector<std::optional<Parameter>> parameters(type.field_count());
  std::optional<RegionSlice> output_space;
  Bytes rest = request;
  while (const std::optional<WireField> field = TakeField(rest)) {
    const FieldDescriptor& known = FindKnownField(type, *field);
    if (IsSharedOutputs(known)) {
      AddSharedOutput(field->body, regions);
    } else if (IsOutputSpace(known)) {
      MergeShared(known.name(), field->body, output_space ? *output_space : output_space.emplace());
    } else if (known.name() == "preset") {
      preset_ = field->body.ToName();
    } else if (known.type() == FieldDescriptor::TYPE_MESSAGE) {
      MergeTensor(known.name(), request, *field);
    } else if (known.is_repeated()) {
      Extend(parameters[known.index()], known, field->body, max_list_length);
    } else {
      parameters[known.index()] = Scalar(known, field->body);
    }
  }

  for (const TensorReader& tensor : tensors_) {
    tensor.AddTo(arguments_, regions);
    if (WithoutLevel(tensor.name()) == type.field(0)->name()) output_encoding_ = tensor.encoding();
  }
  if (output_space) regions.SetOutputSpace(*output_space);
  for (int i = 0; i < type.field_count(); ++i) {
    std::optional<Parameter>& parameter = parameters[i];
    if (!parameter) continue;
    if (type.field(i)->name() == "output_encoding") {
      std::ignore = v1::Tensor::Encoding_Parse(std::get<std::string>(*parameter), &output_encoding_);
    } else {
      arguments_.Set(type.field(i)->name(), std::move(*parameter));
    }
  }
}

// Each of a tensor's levels becomes an input of its own.
void RequestReader::MergeTensor(std::string_view name, const Bytes& request, const WireField& tensor) {
  const auto whole = [&]() -> TensorReader& {
    const auto earlier = std::ranges::find(tensors_, name, &TensorReader::name);
    return earlier != tensors_.end() ? *earlier : tensors_.emplace_back(name, request, tensor.number);
  };
  if (tensor.body.empty()) std::ignore = whole();
  for (Bytes rest = tensor.body, from = rest; const std::optional<WireField> field = TakeField(rest); from = rest) {
    if (field->number != v1::Tensor::kLevelsFieldNumber || field->type != WireType::kSized) {
      whole().MergeField(*field);
      continue;
    }
    const auto level = std::ranges::count(level_names_, name, WithoutLevel);
    if (level == kMaxLevels) throw Invalid("{}.levels: got more than {}; expected at most that", name, kMaxLevels);
    level_names_.push_front(fmt::format("{}.{}", name, level));
    tensors_.emplace_back(level_names_.front(), from.Take(from.size() - rest.size()), field->number).Merge(field->body);
  }
}

const TensorReader& RequestReader::tensor(const Input& input) const {
  return *std::ranges::find(tensors_, input.name, &TensorReader::name);
}

}  // namespace aftermath::server::typed
