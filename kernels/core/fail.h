// Formatted errors. Kept apart from error.h so that CUDA files need not compile the formatting library.
#pragma once

#include <fmt/format.h>

#include <utility>

#include "kernels/core/error.h"
#include "kernels/core/tensor.h"

namespace aftermath {

// By convention the message reads "field: what arrived; what is expected".
template <class... Args>
[[nodiscard]] Error Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorCode::kInvalidArgument, fmt::format(format, std::forward<Args>(args)...)};
}

// The message names the limit and the flag that raises it.
template <class... Args>
[[nodiscard]] Error Exhausted(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorCode::kResourceExhausted, fmt::format(format, std::forward<Args>(args)...)};
}

}  // namespace aftermath

template <>
struct fmt::formatter<aftermath::Shape> : fmt::formatter<std::string> {
  auto format(const aftermath::Shape& shape, format_context& context) const {
    return formatter<std::string>::format(shape.ToString(), context);
  }
};
