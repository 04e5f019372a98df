#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "proto/wire/tuning.h"
#include "server/backend.h"
#include "server/flags.h"
#include "server/log.h"
#include "server/server.h"

namespace aftermath::server {
namespace {

constexpr int kWrongUsage = 2;

// Ends the process, unless it throws at start.
[[noreturn]] void Serve(const Config& config) {
  // Every thread inherits the mask, so that only sigwait sees these.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads any more is no reason to stop.

  wire::AvoidGrpcThreadHandOffs();
  wire::KeepFreedPages();
  // Otherwise each kernel is loaded during the first request that needs it.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*overwrite=*/0);

  Log(LogLevel::kInfo, "aftermath-server {}", AFTERMATH_VERSION);
  std::atomic<bool> device_lost = false;
  const Backend backend = OpenBackend(config, [&](const Error& cause) {
    Log(LogLevel::kError, "the GPU is lost until the server restarts: {}", cause.what());
    device_lost = true;
    kill(getpid(), SIGTERM);
  });
  Server server(config, backend);
  int signal = 0;
  sigwait(&stop_signals, &signal);
  Log(LogLevel::kInfo, "draining");
  server.Stop();
  Log(LogLevel::kInfo, "stopped");
  // Without destructors: gRPC's own threads may still be closing connections, and would touch what they free.
  std::_Exit(device_lost ? EXIT_FAILURE : EXIT_SUCCESS);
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
  StartLog(config->log_level);
  try {
    Serve(*config);
  } catch (const std::exception& error) {
    LogLine(LogLevel::kError, error.what());
    return EXIT_FAILURE;
  }
}

}  // namespace
}  // namespace aftermath::server

int main(int argc, char** argv) { return aftermath::server::Main(argc, argv); }
