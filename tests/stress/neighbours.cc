#include <atomic>
#include <functional>

#include "tests/stress/heavy_requests.h"
#include "tests/stress/messages.h"
#include "tests/stress/small_calls.h"
#include "tests/stress/watched_server.h"

namespace aftermath::test {
namespace {

constexpr auto kTarget = std::chrono::milliseconds(5);

struct Neighbour {
  std::string name;
  int callers;
  std::function<Message()> make;
};

void Measure(const WatchedServer& server, const Neighbour& neighbour, Seconds time, Verdict& verdict) {
  const Message heavy = neighbour.make();
  const Clock::time_point end = Clock::now() + std::chrono::duration_cast<Clock::duration>(time);
  std::atomic<int> answered = 0;
  std::atomic<int> refused = 0;
  std::vector<std::jthread> callers(neighbour.callers);
  for (std::jthread& thread : callers) {
    thread = std::jthread([&] {
      const Caller caller(server.address());
      while (Clock::now() < end && refused == 0) {
        const Reply reply =
            caller.Send(heavy, std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now())).Finish();
        answered += reply.status.ok() ? 1 : 0;
        if (!reply.status.ok() && Clock::now() < end && refused++ == 0) Say("{}", reply.text());
      }
    });
  }
  SmallCalls small(server.address());
  std::this_thread::sleep_until(end);
  const SmallCalls::Summary summary = small.Stop();
  callers.clear();
  verdict.Check(summary.p99 < kTarget && summary.failures == 0 && refused == 0, "beside {:50} ({:4} done): {}",
                neighbour.name, answered.load(), summary.ToString());
}

}  // namespace

void ProveNeighbours(const Settings& settings, Verdict& verdict) {
  WatchedServer server(settings);
  Say("On {}. The target is a p99 under {} ms.", server.Device(), kTarget.count());
  std::vector<Neighbour> neighbours = {
      {"nothing", 0, [] { return Message(); }},
      {"four callers' requests of 15 ms", 4, [&] { return Lasting(std::chrono::milliseconds(15), server.address()); }},
      {"1 GiB of decoded maps", 1, [] { return MergeOfRuns(9200, "RUNS"); }},
      {"a message of 256 MiB", 1, [] { return MessageOfSize(int64_t{256} << 20); }},
  };
  if (!settings.operators.empty()) neighbours.resize(1);
  for (const HeavyRequest& heavy : HeavyRequests()) {
    if (settings.Selects(heavy.op))
      neighbours.push_back({heavy.name(), 1, [heavy] { return FromRequest(heavy.make()); }});
  }
  for (const Neighbour& neighbour : neighbours)
    Measure(server, neighbour, Seconds(settings.seconds.value_or(4)), verdict);
  server.Stop(verdict);
}

}  // namespace aftermath::test
