#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace aftermath::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// Sends the log to standard error, from this level up.
void StartLog(LogLevel level);

// Control characters are escaped, so the text is one line whoever wrote it.
void LogLine(LogLevel level, std::string_view text);

template <class... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  LogLine(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace aftermath::server
