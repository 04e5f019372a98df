#include "tests/support/outcome.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/runtime/parameters.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using MayDiffer = std::function<bool(const Tensor& got, const Tensor& wanted)>;

std::string FirstOtherElement(const Tensor& got, const Tensor& wanted) {
  const int64_t position = (std::ranges::mismatch(got.bytes, wanted.bytes).in1 - got.bytes.begin()) / SizeOf(got.dtype);
  const auto element = [&](const Tensor& tensor) {
    return IsFloat(got.dtype) ? fmt::to_string(tensor.floats()[position]) : fmt::to_string(tensor.integers()[position]);
  };
  return fmt::format("{}: got {}; expected {}", got.shape.Unravel(position), element(got), element(wanted));
}

std::string FirstDifference(const Tensors& got, const Tensors& wanted, const MayDiffer& may_differ) {
  for (const auto& [name, tensor] : got) {
    if (!wanted.contains(name)) return name + " was not asked for";
  }
  for (const auto& [name, expected] : wanted) {
    if (!got.contains(name)) return name + " is missing";
    const Tensor& tensor = got.at(name);
    if (tensor.dtype != expected.dtype || tensor.shape != expected.shape ||
        tensor.bytes.size() != expected.bytes.size()) {
      return fmt::format("{}: got {} {}; expected {} {}", name, Name(tensor.dtype), tensor.shape, Name(expected.dtype),
                         expected.shape);
    }
    if (tensor != expected && !may_differ(tensor, expected)) return name + FirstOtherElement(tensor, expected);
  }
  return "";
}

// Infinite if an element is not finite.
float LargestMagnitude(const Tensor& tensor) {
  if (!IsFloat(tensor.dtype)) return UINT8_MAX;
  float largest = 0;
  for (const float value : tensor.floats()) largest = std::isnan(value) ? INFINITY : std::max(largest, std::abs(value));
  return largest;
}

// Rounding may change which of two samples wins.
bool FewWinnersDiffer(const Tensor& got, const Tensor& wanted) {
  const auto winners = got.view().As<int32_t>();
  const auto expected = wanted.view().As<int32_t>();
  size_t others = 0;
  for (size_t bin = 0; bin < winners.size(); ++bin) others += winners[bin] == expected[bin] ? 0 : 1;
  return others <= 1 + winners.size() / 1000;
}

}  // namespace

std::string Describe(const Request& request) {
  std::string text = request.op;
  for (const auto& [name, input] : request.inputs)
    text += fmt::format(" {}={}{}", name, Name(input.dtype), input.shape);
  for (const auto& [name, value] : request.parameters) text += fmt::format(" {}={}", name, FormatParameter(value));
  return text;
}

Outcome OutcomeOn(Device device, const Request& request, const Limits& limits) {
  try {
    return {RunOn(device, request, limits), std::nullopt};
  } catch (const Error& error) {
    return {{}, error};
  }
}

std::string Difference(const Tensors& got, const Tensors& wanted) {
  return FirstDifference(got, wanted, [](const Tensor& /*got*/, const Tensor& /*wanted*/) { return false; });
}

std::string DifferenceAcrossDevices(const Request& request, const Tensors& got, const Tensors& wanted) {
  if (FindOperator(request.op).exact) return Difference(got, wanted);
  return FirstDifference(got, wanted, [&](const Tensor& tensor, const Tensor& expected) {
    const float largest = LargestMagnitude(request.inputs.at(request.inputs.contains("masks") ? "masks" : "features"));
    // Sums that may overflow, or that have an infinity with a weight of zero, depend on their order.
    if (largest > FLT_MAX / 0x1p20F) return true;
    if (!IsFloat(tensor.dtype)) return FewWinnersDiffer(tensor, expected);
    // An output of 16 bits may also round the other way.
    const float step = tensor.dtype == DType::kBf16 ? 0x1p-7F : 0x1p-10F;
    const float tolerance = largest * (tensor.dtype == DType::kFp32 ? 1e-5F : step);
    return std::ranges::equal(tensor.floats(), expected.floats(),
                              [&](float a, float b) { return std::abs(a - b) <= tolerance; });
  });
}

}  // namespace aftermath::test
