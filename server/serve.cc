#include "server/serve.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <optional>

#include "server/monitoring/http_server.h"
#include "server/monitoring/log.h"
#include "server/server.h"

namespace aftermath::server {
namespace {

// Every thread inherits the mask, so that only the one that waits for these sees them.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// `server` is null until it is warm.
HttpServer::Pages MonitoringPages(const std::atomic<const Server*>& server) {
  const auto readiness = [&]() -> HttpServer::Page {
    const Server* warm = server;
    if (warm == nullptr) return {false, "starting\n"};
    return warm->pipeline().admission.ready() ? HttpServer::Page{true, "ready\n"}
                                              : HttpServer::Page{false, "stopping\n"};
  };
  const auto metrics = [&]() -> HttpServer::Page {
    const Server* warm = server;
    return {true, warm != nullptr ? warm->pipeline().RenderMetrics() : Metrics::RenderStarting()};
  };
  return {{"/livez", [] { return HttpServer::Page{true, "alive\n"}; }}, {"/readyz", readiness}, {"/metrics", metrics}};
}

// A second signal cuts the wait short.
void WaitForCallersToLeave(const sigset_t& stop_signals, int64_t milliseconds) {
  Log(LogLevel::kInfo, "not ready, but serving for {} ms more", milliseconds);
  const timespec delay{milliseconds / 1000, milliseconds % 1000 * 1'000'000};
  sigtimedwait(&stop_signals, nullptr, &delay);
}

}  // namespace

void Serve(const Config& config,
           const std::function<Backend(const Config&, const Executor::DeviceLost&)>& open_backend) {
  const sigset_t stop_signals = BlockStopSignals();
  std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads any more is no reason to stop.

  std::atomic<const Server*> warm_server = nullptr;
  std::optional<HttpServer> http;
  if (config.http_listen) {
    http.emplace(*config.http_listen, MonitoringPages(warm_server));
    Log(LogLevel::kInfo, "metrics and probes at http://{}", http->address().ToString());
  }

  std::atomic<bool> device_lost = false;
  const Backend backend = open_backend(config, [&](const Error& cause) {
    Log(LogLevel::kError, "the GPU is lost until the server restarts: {}", cause.what());
    device_lost = true;
    kill(getpid(), SIGTERM);
  });
  Server server(config, backend);
  warm_server = &server;
  for (const wire::Address& address : server.addresses()) Log(LogLevel::kInfo, "listening on {}", address.ToString());

  int signal = 0;
  sigwait(&stop_signals, &signal);
  server.MarkUnready();
  if (config.drain_delay_ms > 0 && !device_lost) WaitForCallersToLeave(stop_signals, config.drain_delay_ms);
  Log(LogLevel::kInfo, "draining");
  server.Stop();
  Log(LogLevel::kInfo, "stopped");
  FlushLogAndExit(device_lost ? EXIT_FAILURE : EXIT_SUCCESS);
}

}  // namespace aftermath::server
