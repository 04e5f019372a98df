// Converts between the kernels' element types and the API's, which are in the same order.
#pragma once

#include "kernels/core/tensor.h"
#include "proto/wire/dtype.h"

namespace aftermath::server {

constexpr wire::DataType ToWire(DType dtype) { return static_cast<wire::DataType>(static_cast<int>(dtype) + 1); }
constexpr DType FromWire(wire::DataType dtype) { return static_cast<DType>(dtype - 1); }

static_assert(ToWire(DType::kFp32) == v1::Tensor::FP32 && ToWire(DType::kInt8) == v1::Tensor::DataType_MAX);

}  // namespace aftermath::server
