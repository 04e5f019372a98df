#include "server/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <string>

namespace aftermath::server {
namespace {

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  return kLevels.at(static_cast<size_t>(level));
}

}  // namespace

void StartLog(LogLevel level) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("aftermath"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(ToSpdlog(level));
}

void LogLine(LogLevel level, std::string_view text) {
  if (!spdlog::should_log(ToSpdlog(level))) return;
  const std::string quoted = fmt::format("{:?}", text);
  spdlog::log(ToSpdlog(level), std::string_view(quoted).substr(1, quoted.size() - 2));
}

}  // namespace aftermath::server
