// What a request came to, and whether two runs of it agree as the contract says that they must.
#pragma once

#include <optional>
#include <string>

#include "kernels/core/error.h"
#include "tests/support/tensor.h"

namespace aftermath::test {

// Its shapes and parameters, on one line.
std::string Describe(const Request& request);

struct Outcome {
  Tensors outputs;
  std::optional<Error> refusal;
};

Outcome OutcomeOn(Device device, const Request& request, const Limits& limits = {});

// Empty if the outputs have the same bits, or else which output differs first, and where.
std::string Difference(const Tensors& got, const Tensors& wanted);
// The same for outputs of different devices, which an operator that is not exact may round differently.
std::string DifferenceAcrossDevices(const Request& request, const Tensors& got, const Tensors& wanted);

}  // namespace aftermath::test
