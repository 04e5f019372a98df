// Formatted errors. Kept apart from error.h so that CUDA files need not compile the formatting library.
#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "kernels/core/error.h"
#include "kernels/core/tensor.h"

namespace aftermath {

// By convention the message reads "field: what arrived; what is expected".
template <class... Args>
[[nodiscard]] Error Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorCode::kInvalidArgument, fmt::format(format, std::forward<Args>(args)...)};
}

// For a limit of the front end's own. The message names it, and the setting that raises it.
template <class... Args>
[[nodiscard]] Error Exhausted(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorCode::kResourceExhausted, fmt::format(format, std::forward<Args>(args)...)};
}

// The message says what was asked for and what the limit is, but not how to raise it.
template <class... Args>
[[nodiscard]] Error PastLimit(Limit limit, fmt::format_string<Args...> format, Args&&... args) {
  return {limit, fmt::format(format, std::forward<Args>(args)...)};
}

[[nodiscard]] inline Error NoCuda() { return {ErrorCode::kDeviceFailure, "this build has no CUDA back end"}; }

// Ends the message of an error from PastLimit with the setting that raises the limit. Other errors stay as they are.
// `setting` is a format for the limit's name, whose words `separator` joins: "--max-{}" with '-'.
[[nodiscard]] Error WithRemedy(const Error& error, std::string_view setting, char separator = '_');

}  // namespace aftermath

template <>
struct fmt::formatter<aftermath::Shape> : fmt::formatter<std::string> {
  auto format(const aftermath::Shape& shape, format_context& context) const {
    return formatter<std::string>::format(shape.ToString(), context);
  }
};
