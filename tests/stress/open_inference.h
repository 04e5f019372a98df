// Requests and replies in the Open Inference Protocol, made and read by protobuf's own code.
#pragma once

#include "tests/server/caller.h"
#include "tests/support/tensor.h"

namespace inference {
class ModelInferResponse;
}

namespace aftermath::test {

// A ModelInfer call. With `as_numbers` the inputs go as `contents`, and otherwise as `raw_input_contents`.
Message ToInference(const Request& request, bool as_numbers);

Tensors OutputsOf(const inference::ModelInferResponse& response);

}  // namespace aftermath::test
