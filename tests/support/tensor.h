// Tensors that own their elements, for writing requests and keeping answers.
#pragma once

#include <cstddef>
#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "kernels/core/arguments.h"

namespace aftermath::test {

struct Tensor {
  DType dtype = DType::kFp32;
  Shape shape;
  std::vector<std::byte> bytes;

  [[nodiscard]] TensorView view() const { return {dtype, shape, bytes.data()}; }
  [[nodiscard]] std::vector<float> floats() const;
  [[nodiscard]] std::vector<int64_t> integers() const;

  // Bit for bit.
  bool operator==(const Tensor&) const = default;
};

Tensor Floats(const Shape& shape, const std::vector<float>& values, DType dtype = DType::kFp32);
Tensor Integers(const Shape& shape, const std::vector<int64_t>& values, DType dtype = DType::kInt32);
Tensor CopyOf(const TensorView& view);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

using Tensors = std::map<std::string, Tensor>;
using Parameters = std::map<std::string, Parameter>;

struct Request {
  std::string op;
  Tensors inputs;
  Parameters parameters;

  // Views of this request's tensors.
  [[nodiscard]] Arguments arguments() const;
};

}  // namespace aftermath::test
