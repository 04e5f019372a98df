#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <variant>

namespace aftermath::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };
enum class LoggedRequests : uint8_t { kNone, kFailed, kAll };

struct LogOptions {
  LogLevel level = LogLevel::kInfo;
  LogFormat format = LogFormat::kText;
  LoggedRequests requests = LoggedRequests::kNone;
};

struct LogField {
  std::string_view name;
  std::variant<std::string_view, int64_t> value;
};

// Sends the log to standard error. Comes before any other thread starts.
void StartLog(const LogOptions& options);
const LogOptions& CurrentLogOptions();

// Control characters are escaped, so an event is one line whoever wrote its text.
void LogLine(LogLevel level, std::string_view text, std::span<const LogField> fields = {});

template <class... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  LogLine(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace aftermath::server
