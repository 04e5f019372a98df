// Random requests of every operator, for the fuzzers, the soak, and the tests that hold one device to the other.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/core/limits.h"
#include "tests/support/tensor.h"

namespace aftermath::fuzz {

// The request that a fuzzer's input stands for. Most are valid, with random options. In the others the shapes mostly
// agree, but sizes, types, elements and parameters are often extreme. Nothing if it would have too many elements.
std::optional<test::Request> RequestFrom(std::string_view op, std::string_view input);

std::string RandomInput(uint32_t seed);
// The request of a random input that stands for one.
test::Request SeededRequest(std::string_view op, uint32_t seed);

// Few random requests pass these, and the others are quick.
inline constexpr Limits kQuickLimits{
    .request_bytes = 32 << 20, .iou_tests = 1 << 22, .samples = 1 << 22, .center_tests = 1 << 22};

}  // namespace aftermath::fuzz
