#include "server/monitoring/log.h"

#include <poll.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <thread>

namespace aftermath::server {
namespace {

// Past this many unwritten lines, the oldest are dropped.
constexpr size_t kMaxQueuedLines = 4096;

LogOptions current_options;

// The thread starts with every signal blocked, so that it never takes one that another thread waits for.
void StartWriterThread() {
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &usual);
  spdlog::init_thread_pool(kMaxQueuedLines, 1);
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
}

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
  StartWriterThread();
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_color_sink_mt>("aftermath"));
  spdlog::set_pattern(options.format == LogFormat::kJson ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
                                                         : "%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v",
                      spdlog::pattern_time_type::utc);
  // LogLine applies --log-level. Trace lines are queued but not written, which FlushLogAndExit relies on.
  spdlog::set_level(spdlog::level::trace);
  spdlog::default_logger()->sinks().front()->set_level(spdlog::level::debug);
}

const LogOptions& CurrentLogOptions() { return current_options; }

int64_t DroppedLogLines() {
  const auto writer = spdlog::thread_pool();
  return writer ? static_cast<int64_t>(writer->overrun_counter()) : 0;
}

void FlushLogAndExit(int status) {
  if (const auto writer = spdlog::thread_pool()) {
    // The one thread takes this marker off the queue only after it has written every earlier line.
    spdlog::trace("end");
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
    while (writer->queue_size() > 0 && std::chrono::steady_clock::now() < give_up) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  std::_Exit(status);
}

void LogFromSignalHandler(std::string_view text) {
  namespace chrono = std::chrono;
  std::this_thread::sleep_for(chrono::milliseconds(50));  // Lets the log's thread write the lines that are queued.

  // gmtime takes a lock, so the date is worked out here.
  const auto now = chrono::floor<chrono::milliseconds>(chrono::system_clock::now());
  const auto midnight = chrono::floor<chrono::days>(now);
  const chrono::year_month_day date(midnight);
  const chrono::hh_mm_ss time(now - midnight);
  const bool json = current_options.format == LogFormat::kJson;
  std::array<char, 512> line{};
  const char* end =
      fmt::format_to_n(line.data(), line.size(), "{}{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z{}{}{}\n",
                       json ? R"({"time":")" : "", static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                       static_cast<unsigned>(date.day()), time.hours().count(), time.minutes().count(),
                       time.seconds().count(), time.subseconds().count(),
                       json ? R"(","level":"error","message":")" : " error ", text, json ? R"("})" : "")
          .out;
  pollfd output{STDERR_FILENO, POLLOUT, 0};
  if (poll(&output, 1, 0) == 1) std::ignore = write(STDERR_FILENO, line.data(), end - line.data());
}

void LogLine(LogLevel level, std::string_view text, std::span<const LogField> fields) {
  if (level < current_options.level) return;
  spdlog::log(ToSpdlog(level),
              current_options.format == LogFormat::kJson ? AsJsonMembers(text, fields) : AsText(text, fields));
}

}  // namespace aftermath::server
