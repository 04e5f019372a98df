#include <malloc.h>

#include <algorithm>
#include <cstdlib>

#include "proto/wire/tuning.h"
#include "server/base/process_limits.h"
#include "server/flags.h"
#include "server/frontends/grpc/library_logs.h"
#include "server/monitoring/crash_log.h"
#include "server/monitoring/http_server.h"
#include "server/monitoring/log.h"
#include "server/serve.h"

namespace aftermath::server {
namespace {

constexpr int kWrongUsage = 2;

// Connections must not take the descriptors that probes, regions and the process's own files need.
void FitConnectionsToDescriptors(Config& config) {
  constexpr int64_t kOwnDescriptors = 128;
  const int64_t limit = RaiseDescriptorLimit();
  const int64_t spare = limit - kOwnDescriptors - HttpServer::kMaxConnections;
  config.max_direct_connections = std::clamp<int64_t>(spare / 4, 0, config.max_direct_connections);
  const int64_t for_connections = spare - std::min(config.max_regions, spare / 2) - config.max_direct_connections;
  const int64_t per_listener = std::max<int64_t>(for_connections / std::ssize(config.listen), 1);
  if (per_listener >= config.max_connections) return;
  config.max_connections = per_listener;
  Log(LogLevel::kWarning, "the limit of {} open files lowers --max-connections to {}", limit, per_listener);
}

int Main(int argc, char** argv) {
  std::optional<Config> config;
  try {
    config = ParseFlags(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "aftermath-server: {}\nSee aftermath-server --help.\n", error.what());
    return kWrongUsage;
  }
  if (!config) return EXIT_SUCCESS;

  wire::AvoidGrpcThreadHandOffs();
  wire::KeepFreedPages();
  // Any thread may receive a request. With a heap for each thread, every heap would in time grow to hold the
  // whole queue.
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 1);
  // Otherwise each kernel is loaded during the first request that needs it.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*overwrite=*/0);

  StartLog(config->log);
  LogCrashes();
  CaptureLibraryLogs();
  Log(LogLevel::kInfo, "aftermath-server {}", AFTERMATH_VERSION);
  FitConnectionsToDescriptors(*config);
  try {
    Serve(*config, OpenBackend);
  } catch (const std::exception& error) {
    LogLine(LogLevel::kError, error.what());
    FlushLogAndExit(EXIT_FAILURE);
  }
}

}  // namespace
}  // namespace aftermath::server

int main(int argc, char** argv) { return aftermath::server::Main(argc, argv); }
