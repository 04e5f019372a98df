#include "tests/stress/small_calls.h"

#include <algorithm>
#include <tuple>

#include "tests/server/caller.h"
#include "tests/support/workloads.h"

namespace aftermath::test {

SmallCalls::SmallCalls(const std::string& address) {
  constexpr int kClients = 4;
  for (int seed = 1; seed <= kClients; ++seed) {
    clients_.emplace_back([this, address, seed](const std::stop_token& stop) { Call(address, seed, stop); });
  }
}

void SmallCalls::Call(const std::string& address, int seed, const std::stop_token& stop) {
  Workloads random(seed);
  const Message request = FromRequest(random.Nms(1, 100, 4, 5));
  const Caller caller(address);
  std::ignore = caller.Health();  // Connects.
  do {
    std::this_thread::sleep_for(std::chrono::microseconds(random.Between(1000, 7000)));
    const Clock::time_point start = Clock::now();
    const bool answered = caller.Call(request).status.ok();
    const Seconds latency = Clock::now() - start;
    const std::scoped_lock lock(mutex_);
    latencies_.push_back(latency);
    failures_ += answered ? 0 : 1;
  } while (!stop.stop_requested());
}

SmallCalls::Summary SmallCalls::Stop() {
  for (std::jthread& client : clients_) client.request_stop();
  clients_.clear();
  std::ranges::sort(latencies_);
  const size_t calls = latencies_.size();
  return {calls, failures_, latencies_[calls / 2], latencies_[calls * 99 / 100], latencies_.back()};
}

std::string SmallCalls::Summary::ToString() const {
  return fmt::format("{} small calls, {} failed; median {:.2f} ms, p99 {:.2f}, slowest {:.1f}", calls, failures,
                     Milliseconds(median), Milliseconds(p99), Milliseconds(slowest));
}

}  // namespace aftermath::test
