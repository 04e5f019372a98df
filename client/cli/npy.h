// NumPy's format for one array, versions 1 to 3.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "client/cli/array.h"

namespace aftermath::cli {

// Fills as much of its argument as is left to read, and returns how much that was.
using Reader = std::function<size_t(std::span<std::byte>)>;

// Reads to the end. Throws, naming the cause, unless there is exactly one whole array of a plain type.
Array ReadNpy(const Reader& read);

// What comes before the tensor's bytes in its file.
std::string NpyHeader(const client::Tensor& tensor);

}  // namespace aftermath::cli
