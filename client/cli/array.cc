#include "client/cli/array.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "client/cli/failure.h"
#include "client/cli/precision.h"

namespace aftermath::cli {
namespace {

using client::DType;
using Kind = client::Field::Kind;

constexpr std::array<std::pair<DType, ElementType>, 8> kSharedTypes = {{
    {DType::kFp32, {ElementType::kFloat, 4}},
    {DType::kFp16, {ElementType::kFloat, 2}},
    {DType::kUint8, {ElementType::kUnsigned, 1}},
    {DType::kUint16, {ElementType::kUnsigned, 2}},
    {DType::kInt32, {ElementType::kSigned, 4}},
    {DType::kInt64, {ElementType::kSigned, 8}},
    {DType::kBool, {ElementType::kBool, 1}},
    {DType::kInt8, {ElementType::kSigned, 1}},
}};

template <class T>
T Load(const Array& array, int64_t position) {
  T value{};
  std::memcpy(&value, &array.bytes[position * sizeof(T)], sizeof(T));
  return value;
}

// Calls `visit` with a value of the elements' type.
template <class Visit>
auto VisitType(ElementType type, Visit visit) {
  const bool is_signed = type.kind == ElementType::kSigned;
  if (type.kind == ElementType::kFloat) {
    if (type.bytes == 2) return visit(_Float16{});
    return type.bytes == 4 ? visit(float{}) : visit(double{});
  }
  if (type.bytes == 1) return is_signed ? visit(int8_t{}) : visit(uint8_t{});
  if (type.bytes == 2) return is_signed ? visit(int16_t{}) : visit(uint16_t{});
  if (type.bytes == 4) return is_signed ? visit(int32_t{}) : visit(uint32_t{});
  return is_signed ? visit(int64_t{}) : visit(uint64_t{});
}

// Whether the integer type holds the number.
template <class Integer, class T>
bool Holds(T number) {
  if constexpr (std::is_integral_v<T>) {
    return std::in_range<Integer>(number);
  } else {
    const auto wide = static_cast<double>(number);
    return wide >= std::numeric_limits<Integer>::min() && wide < std::ldexp(1.0, std::numeric_limits<Integer>::digits);
  }
}

[[noreturn]] void RefuseElement(const Array& array, int64_t position, std::string_view problem) {
  client::Shape index = array.shape;
  int64_t rest = position;
  for (size_t axis = index.size(); axis-- > 0; rest /= array.shape[axis]) index[axis] = rest % array.shape[axis];
  const long double number = array[position];
  Fail("element {} is {}, {}", client::ToString(index),
       array.type.kind == ElementType::kFloat ? fmt::to_string(static_cast<double>(number))
                                              : fmt::format("{:.0f}", number),
       problem);
}

std::vector<float> ToFloats(const Array& array) {
  return VisitType(array.type, [&]<class T>(T) {
    std::vector<float> floats(array.size());
    for (int64_t position = 0; position < std::ssize(floats); ++position) {
      const T number = Load<T>(array, position);
      const float rounded = floats[position] = static_cast<float>(number);
      if constexpr (std::is_integral_v<T>) {
        if (!Holds<T>(rounded) || static_cast<T>(rounded) != number) {
          RefuseElement(array, position, "which FP32 cannot hold exactly");
        }
      } else if (std::isinf(rounded) && rounded != number) {
        RefuseElement(array, position, "beyond the range of FP32");
      }
    }
    return floats;
  });
}

template <class Integer>
std::vector<Integer> ToIntegers(const Array& array) {
  return VisitType(array.type, [&]<class T>(T) {
    std::vector<Integer> integers(array.size());
    for (int64_t position = 0; position < std::ssize(integers); ++position) {
      const T number = Load<T>(array, position);
      if (Holds<Integer>(number)) {
        integers[position] = static_cast<Integer>(+number);  // The + promotes an int8_t to a number.
      } else if (!std::isnan(array[position])) {
        RefuseElement(array, position, "beyond the range of INT64");
      }
      if (static_cast<T>(integers[position]) != number)
        RefuseElement(array, position, "and this input takes whole numbers");
    }
    return integers;
  });
}

bool FitsBytes(const Array& array) {
  return VisitType(array.type, [&, size = array.size()]<class T>(T) {
    int64_t position = 0;
    while (position < size && Holds<uint8_t>(Load<T>(array, position))) ++position;
    return position == size;
  });
}

client::Tensor ToTensor(const Array& array, Kind kind) {
  const bool has_floats = array.type.kind == ElementType::kFloat;
  // Every input that takes both kinds of number takes bytes, and masks take no other integers.
  const bool has_wide_integers = !has_floats && (array.type.bytes > 1 || array.type.kind == ElementType::kSigned);
  if (kind == Kind::kTensor && has_wide_integers && FitsBytes(array)) return {array.shape, ToIntegers<uint8_t>(array)};
  const bool needs_floats = kind == Kind::kTensor ? has_floats : kind == Kind::kFloatTensor;
  for (const auto& [dtype, type] : kSharedTypes) {
    const bool suits =
        has_floats == needs_floats && dtype != DType::kInt8 && (dtype != DType::kBool || kind == Kind::kTensor);
    if (type == array.type && suits) return {dtype, array.shape, array.bytes, array.owner};
  }
  if (needs_floats) return {array.shape, ToFloats(array)};
  if (!has_floats && array.type.bytes < 4) return {array.shape, ToIntegers<int32_t>(array)};
  return {array.shape, ToIntegers<int64_t>(array)};
}

bool HoldsBytes(const Array& array) {
  return array.type == ElementType{ElementType::kSigned, 1} || array.type == ElementType{ElementType::kUnsigned, 1};
}

// A network's own outputs are bytes only when they are quantised, and then they mean nothing without their scale.
void RefuseQuantised(const Array& array, const client::Field& field) {
  if (!HoldsBytes(array) || (field.name != "centers" && field.name != "offsets")) return;
  Fail("holds {}, as a quantised model writes; expected floats, so save (q - zero_point) * scale",
       array.type.kind == ElementType::kSigned ? "int8" : "uint8");
}

// The only texts that a request takes are the names of presets and enum values, which are ASCII.
std::string ToText(const Array& array) {
  const Array letters{{ElementType::kUnsigned, array.type.word_bytes()}, {}, array.bytes, nullptr};
  std::string text;
  for (int64_t position = 0; position < letters.size() && letters[position] != 0; ++position) {
    text += letters[position] >= ' ' && letters[position] <= '~' ? static_cast<char>(letters[position]) : '?';
  }
  return text;
}

// Returns whether every number was written as an integer, and has an exact form in any input's type.
bool Flatten(const nlohmann::json& json, std::span<const int64_t> shape, std::vector<double>& numbers) {
  if (shape.empty()) {
    if (!json.is_number()) Fail("expected a number in place of {}", json.dump());
    return std::abs(numbers.emplace_back(json.get<double>())) <= 0x1p24 && json.is_number_integer();
  }
  if (!json.is_array() || std::ssize(json) != shape[0]) Fail("expected {} elements in {}", shape[0], json.dump());
  bool whole = true;
  for (const nlohmann::json& element : json) whole &= Flatten(element, shape.subspan(1), numbers);
  return whole;
}

template <class T>
Array ArrayOf(char kind, const client::Shape& shape, const std::vector<double>& numbers) {
  const auto elements = std::make_shared<const std::vector<T>>(numbers.begin(), numbers.end());
  return {{kind, sizeof(T)}, shape, std::as_bytes(std::span(*elements)), elements};
}

// Works on the bits, since half floats are slow to widen. `infinity` is 0 for integers.
template <class Bits>
std::pair<long double, long double> ExtremesAs(const Array& array, Bits infinity = 0) {
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
  // Flipping a negative float's other bits makes floats sort as integers do. The flip is its own inverse.
  const auto flip = [=](Bits bits) {
    return static_cast<Bits>(infinity != 0 && std::cmp_less(bits, 0) ? bits ^ kMagnitude : bits);
  };
  std::array<Bits, 2> ends = {kMagnitude, std::numeric_limits<Bits>::min()};
  for (int64_t position = 0, size = array.size(); position < size; ++position) {
    const auto bits = Load<Bits>(array, position);
    const bool is_nan = infinity != 0 && (bits & kMagnitude) > infinity;
    ends = {std::min(ends[0], is_nan ? ends[0] : flip(bits)), std::max(ends[1], is_nan ? ends[1] : flip(bits))};
  }
  ends = {flip(ends[0]), flip(ends[1])};
  const Array pair{array.type, {2}, std::as_bytes(std::span(ends)), nullptr};
  return {pair[0], pair[1]};
}

}  // namespace

std::pair<long double, long double> Extremes(const client::Tensor& tensor) {
  const Array array = ViewOf(tensor);
  if (tensor.dtype() == DType::kFp32) return ExtremesAs<int32_t>(array, 0x7f800000);
  if (tensor.dtype() == DType::kFp16) return ExtremesAs<int16_t>(array, 0x7c00);
  if (tensor.dtype() == DType::kInt32) return ExtremesAs<int32_t>(array);
  if (tensor.dtype() == DType::kInt64) return ExtremesAs<int64_t>(array);
  return tensor.dtype() == DType::kUint16 ? ExtremesAs<uint16_t>(array) : ExtremesAs<uint8_t>(array);
}

ElementType ElementTypeOf(DType dtype) {
  for (const auto& [shared, type] : kSharedTypes) {
    if (shared == dtype) return type;
  }
  Fail("NumPy has no type for {}", client::Name(dtype));
}

long double Array::operator[](int64_t position) const {
  return VisitType(type, [&]<class T>(T) { return static_cast<long double>(Load<T>(*this, position)); });
}

Array ViewOf(const client::Tensor& tensor) {
  return {ElementTypeOf(tensor.dtype()), tensor.shape(), tensor.bytes(), nullptr};
}

Array ParseArray(const std::string& json) {
  constexpr size_t kDeepest = 6;
  const auto parsed = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_array()) Fail("expected a JSON array, such as [[0,0,10,10]]");
  client::Shape shape;
  for (const nlohmann::json* level = &parsed; level != nullptr && level->is_array();) {
    shape.push_back(std::ssize(*level));
    level = level->empty() ? nullptr : &level->front();
  }
  if (shape.size() > kDeepest) Fail("has {} axes; a tensor has at most {}", shape.size(), kDeepest);
  std::vector<double> numbers;
  if (Flatten(parsed, shape, numbers)) return ArrayOf<int32_t>(ElementType::kSigned, shape, numbers);
  return ArrayOf<double>(ElementType::kFloat, shape, numbers);
}

client::Value ToValue(const Array& array, const client::Field& field) {
  if (array.type.is_text() != field.is_text()) {
    Fail("holds {}", array.type.is_text() ? "text; expected numbers" : "numbers; expected a name");
  }
  if (field.is_input()) {
    if (field.may_be_quantised && HoldsBytes(array)) {
      const DType dtype = array.type.kind == ElementType::kSigned ? DType::kInt8 : DType::kUint8;
      return client::Tensor(dtype, array.shape, array.bytes, array.owner);
    }
    RefuseQuantised(array, field);
    client::Tensor tensor = ToTensor(array, field.kind);
    if (field.name == "boxes") CheckBoxesSurviveFp32(array);
    return tensor;
  }
  if (field.is_list ? array.shape.size() > 1 : array.size() != 1) {
    Fail("has the shape {}; expected {}", client::ToString(array.shape), field.is_list ? "a list" : "one value");
  }
  if (field.is_text()) return ToText(array);
  if (field.kind == Kind::kBool && (array[0] == 0 || array[0] == 1)) return array[0] == 1;
  if (field.is_list && array.type.kind == ElementType::kBool) Fail("holds booleans; expected a list of numbers");
  std::vector<double> numbers(array.size());
  for (int64_t position = 0; position < array.size(); ++position) {
    numbers[position] = static_cast<double>(array[position]);
  }
  if (field.is_list) return numbers;
  return numbers[0];
}

}  // namespace aftermath::cli
