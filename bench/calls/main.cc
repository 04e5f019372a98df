// aftermath-calls: times whole calls from the C++ client, or serves the empty handler that is their floor.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <future>
#include <string>
#include <vector>

#include "bench/calls/empty_server.h"
#include "bench/calls/sharing.h"
#include "client/cli/gather.h"
#include "client/client.h"
#include "kernels/runtime/cuda.h"
#include "proto/wire/tuning.h"

namespace aftermath::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Settings {
  std::string op;
  std::vector<std::string> files;
  std::string server;
  std::string memory = "none";
  bool stream = false;
  bool shrink = false;
  int64_t spin_us = 0;
  int clients = 1;
  double seconds = 1;
};

// Calls over a connection of its own until the time is up. The calls before `start` warm it up.
std::vector<double> TimeCalls(const Settings& settings, const client::Request& given, Clock::time_point start) {
  const bool shared = settings.memory != "none";
  const client::Client client(settings.server, {.wait_for_server = true,
                                                .shared_memory = shared,
                                                .spin = std::chrono::microseconds(settings.spin_us),
                                                .shrink = settings.shrink});
  const client::Request request = shared ? InSharedMemory(client, given, settings.memory == "cuda") : given;
  client::Stream stream(client);
  std::vector<double> microseconds;
  for (Clock::time_point now = Clock::now(); microseconds.empty() || now < start + Seconds(settings.seconds);) {
    std::ignore = settings.stream ? stream.Call(request) : client.Call(request);
    const Clock::time_point began = std::exchange(now, Clock::now());
    if (began >= start) microseconds.push_back(Seconds(now - began).count() * 1e6);
  }
  return microseconds;
}

void Measure(const Settings& settings) {
  constexpr std::chrono::milliseconds kWarmUp(150);
  const auto op = std::ranges::find(client::Operators(), settings.op, &client::Operator::name);
  if (op == client::Operators().end()) throw std::runtime_error("expected an operator, or --serve-empty");
  const client::Request request = cli::GatherRequest(*op, {}, settings.files);

  if (settings.memory == "cuda") std::ignore = CudaStream();  // Making a context takes longer than the warm-up.
  const Clock::time_point start = Clock::now() + kWarmUp;
  std::vector<std::future<std::vector<double>>> clients(settings.clients);
  for (auto& client : clients)
    client = std::async(std::launch::async, [&] { return TimeCalls(settings, request, start); });
  std::vector<double> all;
  for (auto& client : clients) std::ranges::copy(client.get(), std::back_inserter(all));
  const double rate = static_cast<double>(all.size()) / Seconds(Clock::now() - start).count();
  std::ranges::sort(all);
  fmt::print("{{\"p50_us\": {:.1f}, \"p99_us\": {:.1f}, \"calls_per_s\": {:.0f}}}\n", all[all.size() / 2],
             all[all.size() * 99 / 100], rate);
}

int Run(int argc, char** argv) {
  Settings settings;
  std::vector<std::string> listen;
  bool tuned = false;
  int busy_us = 0;
  CLI::App app("Times whole calls from the C++ client, and prints the result as JSON.", "aftermath-calls");
  app.add_option("operator", settings.op);
  app.add_option("files", settings.files, "The inputs and parameters, as for the aftermath command");
  app.add_option("--server", settings.server);
  app.add_option("--memory", settings.memory, "The shared memory that large tensors lie in")
      ->check(CLI::IsMember({"none", "host", "cuda"}));
  app.add_flag("--stream", settings.stream, "Call over one long-lived stream");
  app.add_flag("--shrink", settings.shrink, "Send fewer bytes, as the client does by default");
  app.add_option("--spin-us", settings.spin_us, "How long a call polls before it sleeps");
  app.add_option("--clients", settings.clients)->check(CLI::PositiveNumber);
  app.add_option("--seconds", settings.seconds)->check(CLI::PositiveNumber);
  app.add_option("--serve-empty", listen, "Instead, serve an empty handler at these addresses until killed");
  app.add_flag("--tuned", tuned, "Tune the empty handler's process as aftermath-server's is");
  app.add_option("--busy-us", busy_us, "Have the empty handler spin for so long before it answers");
  CLI11_PARSE(app, argc, argv);

  if (listen.empty() || tuned) {
    wire::AvoidGrpcThreadHandOffs();
    wire::KeepFreedPages();
  }
  if (!listen.empty()) ServeEmpty(listen, std::chrono::microseconds(busy_us));
  Measure(settings);
  return 0;
}

}  // namespace
}  // namespace aftermath::bench

int main(int argc, char** argv) try { return aftermath::bench::Run(argc, argv); } catch (const std::exception& error) {
  fmt::print(stderr, "aftermath-calls: {}\n", error.what());
  return 1;
}
