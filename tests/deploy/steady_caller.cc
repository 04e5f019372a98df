// Calls a service from several threads until its standard input ends, then prints what became of the calls as JSON.
//
//   steady-caller ADDRESS CA CERT KEY
#include <atomic>
#include <chrono>
#include <iostream>
#include <limits>
#include <mutex>
#include <nlohmann/json.hpp>
#include <string>
#include <thread>
#include <vector>

#include "client/client.h"

namespace aftermath::client {
namespace {

constexpr int kThreads = 3;
constexpr std::chrono::milliseconds kPause(2);

class Tally {
 public:
  // `echo` sends a number through the service, and should get the same one back.
  void CallUntil(const std::stop_token& stop, const auto& echo) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(kPause)) {
      const auto number = static_cast<float>(++calls_);
      try {
        if (echo(number) != number) Fail("a wrong answer");
      } catch (const Error& error) {
        Fail(error.what());
      }
    }
  }

  [[nodiscard]] nlohmann::json ToJson() const {
    return {{"answered", calls_ - failures_.size()}, {"failures", failures_}};
  }

 private:
  void Fail(const std::string& message) {
    const std::scoped_lock lock(mutex_);
    failures_.push_back(message);
  }

  std::atomic<size_t> calls_ = 0;
  std::mutex mutex_;
  std::vector<std::string> failures_;
};

float EchoByCall(const Client& client, float number) {
  const Outputs outputs = client.Call(Request("roi_pool")
                                          .Set("features", Tensor({1, 1, 1, 1}, std::vector{number}))
                                          .Set("rois", Tensor({1, 5}, std::vector<float>(5)))
                                          .Set("pooled_height", 1)
                                          .Set("pooled_width", 1));
  return outputs["pooled"].As<float>()[0];
}

// A stream stays with one server, so it uses another operator than the calls whose spread is counted.
float EchoByStream(Stream& stream, float number) {
  const Outputs outputs = stream.Call(Request("nms")
                                          .Set("boxes", Tensor({1, 4}, std::vector<float>{0, 0, 1, 1}))
                                          .Set("scores", Tensor({1}, std::vector{number}))
                                          .Set("iou_threshold", 0.5));
  return outputs["scores"].As<float>()[0];
}

void CallUntilInputEnds(const Client& client, Tally& tally) {
  Stream stream(client);
  std::vector<std::jthread> threads;
  threads.emplace_back([&](const std::stop_token& stop) {
    tally.CallUntil(stop, [&](float number) { return EchoByStream(stream, number); });
  });
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&](const std::stop_token& stop) {
      tally.CallUntil(stop, [&](float number) { return EchoByCall(client, number); });
    });
  }
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}

}  // namespace
}  // namespace aftermath::client

int main(int /*argc*/, char** argv) {
  namespace client = aftermath::client;
  const client::Tls tls{.ca = argv[2], .cert = argv[3], .key = argv[4]};
  client::Tally tally;
  client::CallUntilInputEnds(client::Client(argv[1], {.tls = tls}), tally);
  std::cout << tally.ToJson() << '\n';
}
