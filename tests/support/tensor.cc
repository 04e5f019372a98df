#include "tests/support/tensor.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "kernels/core/element.h"

namespace aftermath::test {
namespace {

template <class Value, class Convert>
Tensor Build(DType dtype, const Shape& shape, const std::vector<Value>& values, Convert convert) {
  if (std::ssize(values) != shape.elements()) throw std::logic_error("values do not fill " + shape.ToString());
  Tensor tensor{dtype, shape, std::vector<std::byte>(values.size() * SizeOf(dtype))};
  std::ranges::transform(values, reinterpret_cast<decltype(convert(Value{}))*>(tensor.bytes.data()), convert);
  return tensor;
}

}  // namespace

std::vector<float> Tensor::floats() const {
  std::vector<float> values(shape.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = AnyArray{bytes.data(), dtype}.Float(i);
  return values;
}

std::vector<int64_t> Tensor::integers() const {
  std::vector<int64_t> values(shape.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = AnyArray{bytes.data(), dtype}.Integer(i);
  return values;
}

Tensor Floats(const Shape& shape, const std::vector<float>& values, DType dtype) {
  return VisitFloatType(
      dtype, [&]<class T>(T) { return Build(dtype, shape, values, [](float value) { return Narrow<T>(value); }); });
}

Tensor Integers(const Shape& shape, const std::vector<int64_t>& values, DType dtype) {
  return VisitIntegerType(dtype, [&]<class T>(T) {
    return Build(dtype, shape, values, [](int64_t value) { return static_cast<T>(value); });
  });
}

Tensor CopyOf(const TensorView& view) {
  const auto bytes = view.As<std::byte>();
  return {view.dtype, view.shape, {bytes.begin(), bytes.end()}};
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  constexpr int64_t kShown = 24;
  out << Name(tensor.dtype) << tensor.shape.ToString();
  const AnyArray values{tensor.bytes.data(), tensor.dtype};
  for (int64_t i = 0; i < std::min(tensor.shape.elements(), kShown); ++i) {
    IsFloat(tensor.dtype) ? out << ' ' << values.Float(i) : out << ' ' << values.Integer(i);
  }
  return out << (tensor.shape.elements() > kShown ? " ..." : "");
}

Arguments Request::arguments() const {
  Arguments arguments;
  for (const auto& [name, tensor] : inputs) arguments.SetInput(name, tensor.view());
  for (const auto& [name, value] : parameters) arguments.Set(name, value);
  return arguments;
}

}  // namespace aftermath::test
