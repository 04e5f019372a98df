// An array of any of NumPy's plain types, and what it becomes in a request.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "client/request.h"
#include "client/schema.h"

namespace aftermath::cli {

// NumPy's letter for a kind of element, and the element's size.
struct ElementType {
  static constexpr char kBool = 'b';
  static constexpr char kSigned = 'i';
  static constexpr char kUnsigned = 'u';
  static constexpr char kFloat = 'f';
  static constexpr char kAscii = 'S';
  static constexpr char kUtf32 = 'U';

  char kind = kFloat;
  size_t bytes = 4;

  bool operator==(const ElementType&) const = default;
  [[nodiscard]] bool is_text() const { return kind == kAscii || kind == kUtf32; }
  // The size of a number, or of one letter of a text.
  [[nodiscard]] size_t word_bytes() const {
    if (!is_text()) return bytes;
    return kind == kUtf32 ? 4 : 1;
  }
};

// Throws for BF16, which NumPy lacks.
ElementType ElementTypeOf(client::DType dtype);

// In C order and the machine's byte order.
struct Array {
  ElementType type;
  client::Shape shape;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;

  [[nodiscard]] int64_t size() const { return static_cast<int64_t>(bytes.size() / type.bytes); }
  // Exact for every type.
  [[nodiscard]] long double operator[](int64_t position) const;
};

// Valid while the tensor is.
Array ViewOf(const client::Tensor& tensor);

// The least and the greatest of a tensor's elements, of which it has some. NaNs count only if all are.
std::pair<long double, long double> Extremes(const client::Tensor& tensor);

// The array that JSON such as "[[0,0,10,10]]" spells.
Array ParseArray(const std::string& json);

// The array as a value of the field. Only float64 is ever rounded, to the FP32 that the operators compute in, and boxes
// that this would spoil throw. Any other change of type keeps each element's value, or throws.
client::Value ToValue(const Array& array, const client::Field& field);

}  // namespace aftermath::cli
