// Label maps as runs, and back. Not part of the library's interface.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "aftermath/v1/tensor.pb.h"

namespace aftermath::client {

// Returns nothing for a map that is so noisy that runs would not be smaller.
std::optional<v1::Tensor::Runs> ToRuns(v1::Tensor::DataType dtype, std::span<const std::byte> map);

// Throws std::invalid_argument unless the runs fit the type and fill the map.
void FromRuns(const v1::Tensor::Runs& runs, v1::Tensor::DataType dtype, std::span<std::byte> map);

}  // namespace aftermath::client
