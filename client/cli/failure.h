#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace aftermath::cli {

// Ends the command with a message for its user.
template <class... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] inline void FailWithErrno() { Fail("{}", std::strerror(errno)); }

// Runs `step`, and says of any failure that it concerns `subject`: a file, an array in it, or an option.
template <class Step>
auto About(std::string_view subject, const Step& step) {
  try {
    return step();
  } catch (const std::runtime_error& error) {
    Fail("{}: {}", subject, error.what());
  }
}

}  // namespace aftermath::cli
