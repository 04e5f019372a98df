// The log, on standard error. A thread of its own writes it, so a log that nobody reads holds up no request.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <variant>

#include "server/base/config.h"

namespace aftermath::server {

struct LogField {
  std::string_view name;
  std::variant<std::string_view, int64_t> value;
};

// Call it before any other thread starts.
void StartLog(const LogOptions& options);
const LogOptions& CurrentLogOptions();

// The lines that were lost because standard error did not take them quickly enough.
int64_t DroppedLogLines();

// Waits briefly for the queued lines to be written, and ends the process without running destructors: gRPC's own
// threads may still be running, and would touch what those free.
[[noreturn]] void FlushLogAndExit(int status);

// Logs an error as the process dies. Takes no lock and allocates nothing. The text must need no escaping.
void LogFromSignalHandler(std::string_view text);

// Control characters are escaped, so an event is one line whoever wrote its text.
void LogLine(LogLevel level, std::string_view text, std::span<const LogField> fields = {});

template <class... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  LogLine(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace aftermath::server
