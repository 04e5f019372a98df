// Reads the scales and zero points of `detect`'s inputs.
#pragma once

#include <vector>

#include "kernels/detection/detect/schema.h"

namespace aftermath::detection {

// A float tensor has the default Quantisation.
struct QuantisedInput : Input {
  Quantisation quantisation;
};

// A quantised input must have both parameters, and a float one neither.
Quantisation ReadQuantisation(ArgumentReader& reader, const QuantisationFields& fields, const Input& input);

// The input's one tensor, or one for each level, or none.
std::vector<QuantisedInput> ReadBranch(ArgumentReader& reader, const BranchFields& fields);

// Whether the request has any of the four parameters.
bool HasQuantisation(const ArgumentReader& reader, const BranchFields& fields);

}  // namespace aftermath::detection
