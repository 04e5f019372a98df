// What the API's element types are.
#pragma once

#include <cstdint>

#include "aftermath/v1/tensor.pb.h"

namespace aftermath::wire {

using DataType = v1::Tensor::DataType;

constexpr bool IsFloat(DataType dtype) {
  return dtype == v1::Tensor::FP32 || dtype == v1::Tensor::FP16 || dtype == v1::Tensor::BF16;
}

// Bytes an element.
constexpr int SizeOf(DataType dtype) {
  if (dtype == v1::Tensor::INT64) return 8;
  if (dtype == v1::Tensor::FP32 || dtype == v1::Tensor::INT32) return 4;
  return dtype == v1::Tensor::UINT8 || dtype == v1::Tensor::INT8 || dtype == v1::Tensor::BOOL ? 1 : 2;
}

// Calls `visit` with a value of the type that holds an integer or BOOL element.
template <class Visit>
decltype(auto) VisitInteger(DataType dtype, Visit&& visit) {
  if (dtype == v1::Tensor::INT64) return visit(int64_t{});
  if (dtype == v1::Tensor::INT32) return visit(int32_t{});
  if (dtype == v1::Tensor::UINT16) return visit(uint16_t{});
  if (dtype == v1::Tensor::INT8) return visit(int8_t{});
  return visit(uint8_t{});
}

// Whether an integer or BOOL element can have this value.
constexpr bool Holds(DataType dtype, int64_t value) {
  if (dtype == v1::Tensor::INT64) return true;
  if (dtype == v1::Tensor::INT32) return value >= INT32_MIN && value <= INT32_MAX;
  if (dtype == v1::Tensor::INT8) return value >= INT8_MIN && value <= INT8_MAX;
  return value >= 0 && value < (dtype == v1::Tensor::BOOL ? 2 : 1 << (8 * SizeOf(dtype)));
}

}  // namespace aftermath::wire
