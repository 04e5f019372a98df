// aftermath-calls: times whole calls from the C++ client, or is one of the floors under them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "bench/calls/empty_server.h"
#include "bench/calls/model.h"
#include "bench/calls/second_process.h"
#include "bench/calls/sharing.h"
#include "client/cli/gather.h"
#include "client/client.h"
#include "kernels/runtime/stream.h"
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
  bool grpc = false;
  bool shrink = false;
  int64_t model_us = 0;
  int clients = 1;
  double seconds = 1;
};

// A client with a connection of its own, and its request.
class Caller {
 public:
  Caller(const Settings& settings, const client::Request& given)
      : client_(settings.server, {.wait_for_server = true,
                                  .shared_memory = settings.memory != "none",
                                  .shrink = settings.shrink,
                                  .direct = !settings.grpc}),
        request_(settings.memory == "none" ? given : InSharedMemory(client_, given, settings.memory == "cuda")) {}

  [[nodiscard]] const client::Request& request() const { return request_; }
  void Call() const { std::ignore = client_.Call(request_); }

 private:
  client::Client client_;
  client::Request request_;
};

// Calls until the time is up. The calls before `start` are a warm-up.
std::vector<double> TimeCalls(const Settings& settings, const client::Request& request, Clock::time_point start) {
  const Caller caller(settings, request);
  std::vector<double> microseconds;
  for (Clock::time_point now = Clock::now(); microseconds.empty() || now < start + Seconds(settings.seconds);) {
    caller.Call();
    const Clock::time_point began = std::exchange(now, Clock::now());
    if (began >= start) microseconds.push_back(Seconds(now - began).count() * 1e6);
  }
  return microseconds;
}

// The first steps are not timed: they pay for the block before, if the server had the GPU then.
std::vector<double> TimeBlock(const std::function<void()>& step) {
  constexpr int kSettlingFrames = 2;
  constexpr int kTimedFrames = 8;
  std::vector<double> microseconds;
  for (int frame = -kSettlingFrames; frame < kTimedFrames; ++frame) {
    const Clock::time_point began = Clock::now();
    step();
    if (frame >= 0) microseconds.push_back(Seconds(Clock::now() - began).count() * 1e6);
  }
  return microseconds;
}

// Prints blocks of whole frames, and the blocks of the model alone that came before, between and after them.
void MeasureFrames(const Settings& settings, const client::Request& request) {
  constexpr int kWarmUpFrames = 20;
  constexpr size_t kFewestRounds = 6;
  const Caller caller(settings, request);
  const Model model(caller.request(), std::chrono::microseconds(settings.model_us));
  const auto model_alone = [&] { model.Run(); };
  const auto whole_frame = [&] {
    model.Run();
    caller.Call();
  };
  for (int frame = 0; frame < kWarmUpFrames; ++frame) whole_frame();
  std::vector<std::vector<double>> frames;
  std::vector<std::vector<double>> alone = {TimeBlock(model_alone)};
  const auto end = Clock::now() + Seconds(2 * settings.seconds);
  while (frames.size() < kFewestRounds || Clock::now() < end) {
    frames.push_back(TimeBlock(whole_frame));
    alone.push_back(TimeBlock(model_alone));
  }
  fmt::print("{{\"frames_us\": {}, \"alone_us\": {}}}\n", frames, alone);
}

void MeasureCalls(const Settings& settings, const client::Request& request) {
  constexpr std::chrono::milliseconds kWarmUp(150);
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

void Measure(const Settings& settings) {
  const auto op = std::ranges::find(client::Operators(), settings.op, &client::Operator::name);
  if (op == client::Operators().end()) throw std::runtime_error("expected an operator, or --serve-empty");
  const client::Request request = cli::GatherRequest(*op, {}, settings.files);
  if (settings.model_us == 0) return MeasureCalls(settings, request);
  if (settings.memory != "cuda") throw std::runtime_error("--model-us needs --memory=cuda");
  MeasureFrames(settings, request);
}

int Run(int argc, char** argv) {
  Settings settings;
  std::vector<std::string> listen;
  bool tuned = false;
  std::string mailbox;
  CLI::App app("Times whole calls from the C++ client, and prints the result as JSON.", "aftermath-calls");
  app.add_option("operator", settings.op);
  app.add_option("files", settings.files, "The inputs and parameters, as for the aftermath command");
  app.add_option("--server", settings.server);
  app.add_option("--memory", settings.memory, "The shared memory that large tensors lie in")
      ->check(CLI::IsMember({"none", "host", "cuda"}));
  app.add_flag("--grpc", settings.grpc, "Call through gRPC even where a direct call can be made");
  app.add_flag("--shrink", settings.shrink, "Send fewer bytes, as the client does by default");
  app.add_option("--model-us", settings.model_us, "Occupy the GPU for so long before each call, and time whole frames")
      ->check(CLI::PositiveNumber);
  app.add_option("--clients", settings.clients)->check(CLI::PositiveNumber);
  app.add_option("--seconds", settings.seconds)->check(CLI::PositiveNumber);
  app.add_option("--serve-empty", listen, "Instead, serve an empty handler at these addresses until killed");
  app.add_flag("--tuned", tuned, "Tune the empty handler's process as aftermath-server's is");
  app.add_option("--second-process", mailbox, "Instead, spin on this file as the quickest possible sidecar");
  CLI11_PARSE(app, argc, argv);

  if (!mailbox.empty()) SpinAsSecondProcess(mailbox);
  if (listen.empty() || tuned) {
    wire::AvoidGrpcThreadHandOffs();
    wire::KeepFreedPages();
  }
  if (!listen.empty()) ServeEmpty(listen);
  Measure(settings);
  return 0;
}

}  // namespace
}  // namespace aftermath::bench

int main(int argc, char** argv) try { return aftermath::bench::Run(argc, argv); } catch (const std::exception& error) {
  fmt::print(stderr, "aftermath-calls: {}\n", error.what());
  return 1;
}
