#include "kernels/core/arguments.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "kernels/core/element.h"
#include "kernels/core/fail.h"

namespace aftermath {
namespace {

std::string_view KindOf(const Parameter& value) {
  static constexpr std::array kKinds = {"a boolean", "an integer", "a fraction", "a name", "a list", "a list"};
  return kKinds.at(value.index());
}

template <class T>
const T& Expect(std::string_view name, const Parameter& value, std::string_view expected) {
  if (!std::holds_alternative<T>(value)) throw Invalid("{}: got {}; expected {}", name, KindOf(value), expected);
  return std::get<T>(value);
}

int32_t InRange(std::string_view name, int64_t value, int32_t lowest, int32_t highest) {
  if (value < lowest || value > highest) throw Invalid("{}: got {}; expected {} to {}", name, value, lowest, highest);
  return static_cast<int32_t>(value);
}

float NotNan(std::string_view name, double value) {
  if (std::isnan(value)) throw Invalid("{}: got NaN; expected a number", name);
  return static_cast<float>(value);
}

void CheckType(const Input& input, Accepts accepts) {
  const auto require = [&](bool accepted, std::string_view expected) {
    if (!accepted) throw Invalid("{}: got dtype {}; expected {}", input.name, Name(input.dtype), expected);
  };
  switch (accepts) {
    case Accepts::kFloats:
      return require(IsFloat(input.dtype), "FP32, FP16 or BF16");
    case Accepts::kIntegers:
      return require(IsInteger(input.dtype), "UINT8, UINT16, INT32 or INT64");
    case Accepts::kNumbers:
      return require(IsFloat(input.dtype) || IsInteger(input.dtype), "a float or integer type");
    case Accepts::kFloatsOrBytes:
      return require(IsFloat(input.dtype) || input.dtype == DType::kUint8 || input.dtype == DType::kBool,
                     "FP32, FP16, BF16, UINT8 or BOOL");
    case Accepts::kFloatsOrQuantised:
      return require(IsFloat(input.dtype) || IsQuantised(input.dtype), "FP32, FP16, BF16, UINT8 or INT8");
  }
}

void CheckSize(const Input& input, const Limits& limits) {
  const auto sizes = input.shape.sizes();
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
    throw Invalid("{}: got shape {}; expected no negative size", input.name, input.shape);
  }
  if (static_cast<int64_t>(input.bytes()) > limits.request_bytes) {
    throw PastLimit(Limit::kRequestBytes, "{}: shape {} of {} is past the limit of {} bytes for a request", input.name,
                    input.shape, Name(input.dtype), limits.request_bytes);
  }
  if (std::ranges::any_of(sizes, [](int64_t size) { return size > kIntMax; })) {
    throw Invalid("{}: got shape {}; expected sizes of at most {}", input.name, input.shape, kIntMax);
  }
}

}  // namespace

Arguments& Arguments::Set(std::string_view name, Parameter value) {
  return Replace({std::string(name), std::move(value)});
}

Arguments& Arguments::SetInput(std::string_view name, const TensorView& tensor) {
  return Replace({std::string(name), Tensor{tensor}});
}

Arguments& Arguments::SetUntypedInput(std::string_view name, const Shape& shape) {
  return Replace({std::string(name), Tensor{{DType::kInt32, shape}, true}});
}

Arguments& Arguments::Inherit(const Arguments& defaults) {
  for (const Entry& entry : defaults.entries_) {
    if (std::ranges::find(entries_, entry.name, &Entry::name) == entries_.end()) entries_.push_back(entry);
  }
  return *this;
}

Arguments& Arguments::Unset(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& earlier) { return earlier.name == name; });
  return *this;
}

Arguments& Arguments::Replace(Entry entry) {
  Unset(entry.name);
  entries_.push_back(std::move(entry));
  return *this;
}

ArgumentReader::ArgumentReader(const Arguments& arguments, const Target& target, FetchInput fetch)
    : entries_(arguments.entries_), target_(target), fetch_(std::move(fetch)), read_(entries_.size()) {}

bool ArgumentReader::Has(std::string_view name) const {
  return std::ranges::find(entries_, name, &Arguments::Entry::name) != entries_.end();
}

bool ArgumentReader::Has(const Field& field) const {
  return Has(field.name) || (!field.level_names.empty() && Has(field.level_names.front()));
}

template <class Kind>
const Kind* ArgumentReader::Take(std::string_view name) {
  const auto entry = std::ranges::find(entries_, name, &Arguments::Entry::name);
  if (entry == entries_.end()) return nullptr;
  read_[entry - entries_.begin()] = true;
  if (const auto* value = std::get_if<Kind>(&entry->value)) return value;
  throw Invalid("{}: expected {}", name, std::is_same_v<Kind, Parameter> ? "a parameter" : "a tensor");
}

const Parameter& ArgumentReader::TakeOrDefault(const Field& field) {
  if (const auto* value = Take<Parameter>(field.name)) return *value;
  if (!field.fallback) Require(field);
  return *field.fallback;
}

void ArgumentReader::Require(const Field& field) const {
  if (Has(field)) return;
  throw Invalid("{}: this {} is required", field.name, field.kind == FieldKind::kInput ? "input" : "parameter");
}

Input ArgumentReader::Read(const InputField& field) {
  if (field.required) Require(field);
  return ReadInput(field.name, field.accepts);
}

std::vector<Input> ArgumentReader::Read(const LevelsField& field) {
  std::vector<Input> tensors;
  if (const Input whole = ReadInput(field.name, field.accepts)) tensors.push_back(whole);
  const bool is_whole = !tensors.empty();
  while (!is_whole && tensors.size() < kMaxLevels && Has(field.level_names[tensors.size()])) {
    tensors.push_back(ReadInput(field.level_names[tensors.size()], field.accepts));
  }
  for (size_t i = 0; i < entries_.size(); ++i) {
    const std::string& name = entries_[i].name;
    if (read_[i] || !name.starts_with(field.name) || name[field.name.size()] != '.') continue;
    if (is_whole) throw Invalid("{:.64}: got {} too; expected one tensor, or one for each level", name, field.name);
    throw Invalid("{:.64}: expected at most {} levels, numbered from 0 without a gap", name, kMaxLevels);
  }
  if (field.required) Require(field);
  return tensors;
}

Input ArgumentReader::ReadInput(std::string_view name, Accepts accepts) {
  const auto* tensor = Take<Arguments::Tensor>(name);
  if (tensor == nullptr) return {{}, name};
  Input input{tensor->view, name, static_cast<int>(inputs_.size())};
  if (tensor->untyped && accepts != Accepts::kIntegers && accepts != Accepts::kNumbers) input.dtype = DType::kFp32;
  CheckType(input, accepts);
  CheckSize(input, target_.limits);
  return inputs_.emplace_back(input);
}

bool ArgumentReader::Read(const BoolField& field, std::optional<bool> fallback) {
  if (fallback && !Has(field)) return *fallback;
  return Expect<bool>(field.name, TakeOrDefault(field), "true or false");
}

int32_t ArgumentReader::Read(const IntField& field, std::optional<int32_t> fallback) {
  return ReadWithin(field, field.range, fallback);
}

int32_t ArgumentReader::ReadWithin(const IntField& field, IntRange range, std::optional<int32_t> fallback) {
  if (fallback && !Has(field)) return *fallback;
  return InRange(field.name, Expect<int64_t>(field.name, TakeOrDefault(field), "an integer"), range.lowest,
                 range.highest);
}

int32_t ArgumentReader::Read(const LimitField& field, std::optional<int32_t> fallback) {
  const int64_t value =
      fallback && !Has(field) ? *fallback : Expect<int64_t>(field.name, TakeOrDefault(field), "an integer");
  if (value == 0 || value < -1) {
    throw Invalid("{}: got {}; expected a positive count, or -1 for no limit", field.name, value);
  }
  return value == -1 ? kIntMax : InRange(field.name, value, 1, kIntMax);
}

float ArgumentReader::Read(const FloatField& field, std::optional<float> fallback) {
  if (fallback && !Has(field)) return *fallback;
  const Parameter& value = TakeOrDefault(field);
  if (const auto* whole = std::get_if<int64_t>(&value)) return static_cast<float>(*whole);
  return NotNan(field.name, Expect<double>(field.name, value, "a number"));
}

size_t ArgumentReader::ChoiceIndex(const Field& field) {
  const auto& value = Expect<std::string>(field.name, TakeOrDefault(field), "a name");
  const auto found = std::ranges::find(field.choices, value);
  if (found == field.choices.end()) {
    throw Invalid("{}: got {:.64}; expected one of {}", field.name, value, fmt::join(field.choices, ", "));
  }
  return found - field.choices.begin();
}

std::vector<int32_t> ArgumentReader::ReadWithin(const IntsField& field, IntRange range) {
  std::vector<int32_t> values;
  if (!field.required && !Has(field)) return values;
  for (const int64_t value : Expect<std::vector<int64_t>>(field.name, TakeOrDefault(field), "a list of integers")) {
    values.push_back(InRange(field.name, value, range.lowest, range.highest));
  }
  return values;
}

std::vector<float> ArgumentReader::Read(const FloatsField& field) {
  std::vector<float> values;
  if (!field.required && !Has(field)) return values;
  const Parameter& list = TakeOrDefault(field);
  if (const auto* whole = std::get_if<std::vector<int64_t>>(&list)) return {whole->begin(), whole->end()};
  for (const double value : Expect<std::vector<double>>(field.name, list, "a list of numbers")) {
    values.push_back(NotNan(field.name, value));
  }
  return values;
}

std::optional<std::vector<int64_t>> ArgumentReader::ValuesOf(const Input& input) const {
  std::vector<std::byte> bytes(input.bytes());
  if (bytes.empty() || (input.data != nullptr && input.location == Device::kCpu)) {
    std::ranges::copy(input.As<std::byte>(), bytes.begin());
  } else if (fetch_) {
    fetch_(input, bytes);
  } else {
    return std::nullopt;
  }
  const AnyArray elements{bytes.data(), input.dtype};
  std::vector<int64_t> values(input.shape.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = elements.Integer(i);
  return values;
}

void ArgumentReader::CheckImages(const Input& input, int64_t images) const {
  if (images <= target_.limits.images) return;
  throw PastLimit(Limit::kImages, "{}: {} images are past the limit of {} in a batch", input.name, images,
                  target_.limits.images);
}

std::vector<Input> ArgumentReader::Finish() {
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!read_[i]) throw Invalid("{:.64}: the operator has no such input or parameter", entries_[i].name);
  }
  return std::move(inputs_);
}

}  // namespace aftermath
