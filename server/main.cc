#include <malloc.h>

#include <cstdlib>

#include "proto/wire/tuning.h"
#include "server/flags.h"
#include "server/log.h"
#include "server/monitoring/library_logs.h"
#include "server/serve.h"

namespace aftermath::server {
namespace {

constexpr int kWrongUsage = 2;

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
  // Any thread may receive a request. With a heap for each, every one would in time keep room for all that wait.
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 1);
  // Otherwise each kernel is loaded during the first request that needs it.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*overwrite=*/0);

  StartLog(config->log);
  CaptureLibraryLogs();
  Log(LogLevel::kInfo, "aftermath-server {}", AFTERMATH_VERSION);
  try {
    Serve(*config, OpenBackend);
  } catch (const std::exception& error) {
    LogLine(LogLevel::kError, error.what());
    std::_Exit(EXIT_FAILURE);  // As Serve does: gRPC's threads may still be writing to the log.
  }
}

}  // namespace
}  // namespace aftermath::server

int main(int argc, char** argv) { return aftermath::server::Main(argc, argv); }
