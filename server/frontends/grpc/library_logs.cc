#include "server/frontends/grpc/library_logs.h"

#include <grpcpp/grpcpp.h>

#include "server/monitoring/log.h"

// Both libraries have moved to Abseil's log since the versions in Debian 12.
#if GRPC_CPP_VERSION_MAJOR > 1 || GRPC_CPP_VERSION_MINOR >= 65

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>

namespace aftermath::server {
namespace {

class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    LogLevel level = entry.log_severity() == absl::LogSeverity::kInfo ? LogLevel::kDebug : LogLevel::kWarning;
    if (entry.log_severity() == absl::LogSeverity::kFatal) level = LogLevel::kError;
    Log(level, "{}:{}: {:.1000}", entry.source_basename(), entry.source_line(), entry.text_message());
  }
};

}  // namespace

void CaptureLibraryLogs() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(new Sink);
}

}  // namespace aftermath::server

#else

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>

namespace aftermath::server {

void CaptureLibraryLogs() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    Log(entry->severity == GPR_LOG_SEVERITY_ERROR ? LogLevel::kWarning : LogLevel::kDebug, "{}:{}: {:.1000}",
        entry->file, entry->line, entry->message);
  });
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel, const char* file, int line, const std::string& text) {
    Log(LogLevel::kWarning, "{}:{}: {:.1000}", file, line, text);
  });
}

}  // namespace aftermath::server

#endif
