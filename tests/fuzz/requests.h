#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tests/support/tensor.h"

namespace aftermath::fuzz {

// The request that a fuzzer's input stands for: its shapes mostly agree, so that it gets to run, and its sizes, types,
// elements and parameters are often extreme. Nothing if it would have too many elements.
std::optional<test::Request> RequestFrom(const std::string& op, std::string_view input);

}  // namespace aftermath::fuzz
