#include "server/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <nlohmann/json.hpp>
#include <string>

namespace aftermath::server {
namespace {

LogOptions current_options;

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  return kLevels.at(static_cast<size_t>(level));
}

std::string WithoutEnds(const std::string& enclosed) { return enclosed.substr(1, enclosed.size() - 2); }

std::string AsText(std::string_view text, std::span<const LogField> fields) {
  std::string line(text);
  for (const LogField& field : fields) {
    std::visit([&](const auto& value) { line += fmt::format(" {}={}", field.name, value); }, field.value);
  }
  return WithoutEnds(fmt::format("{:?}", line));
}

std::string AsJsonMembers(std::string_view text, std::span<const LogField> fields) {
  nlohmann::ordered_json event = {{"message", text}};
  for (const LogField& field : fields) {
    std::visit([&](const auto& value) { event[std::string(field.name)] = value; }, field.value);
  }
  return WithoutEnds(event.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace));
}

}  // namespace

void StartLog(const LogOptions& options) {
  current_options = options;
  spdlog::set_default_logger(spdlog::stderr_color_mt("aftermath"));
  spdlog::set_pattern(options.format == LogFormat::kJson ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
                                                         : "%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(ToSpdlog(options.level));
}

const LogOptions& CurrentLogOptions() { return current_options; }

void LogLine(LogLevel level, std::string_view text, std::span<const LogField> fields) {
  if (level < current_options.level) return;
  spdlog::log(ToSpdlog(level),
              current_options.format == LogFormat::kJson ? AsJsonMembers(text, fields) : AsText(text, fields));
}

}  // namespace aftermath::server
