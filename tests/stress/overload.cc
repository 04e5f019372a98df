// The server has half of the CPUs and the load the rest, so that making the load does not slow the server.

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <mutex>

#include "tests/server/direct_caller.h"
#include "tests/stress/load.h"
#include "tests/stress/messages.h"
#include "tests/stress/watched_server.h"

namespace aftermath::test {
namespace {

constexpr double kOverload = 10;
constexpr double kLeastThroughput = 0.8;
constexpr int64_t kFlatMemory = 16 << 20;
constexpr int kConnections = 32;

cpu_set_t OwnCpus() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof(cpus), &cpus);
  return cpus;
}

// Keeps the calling thread, and whatever it starts, on the first or second half of its CPUs.
class HalfOfTheCpus {
 public:
  explicit HalfOfTheCpus(bool first) {
    cpu_set_t half = all_;
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE && CPU_COUNT(&all_) > 1; ++cpu) {
      if (CPU_ISSET(cpu, &all_) && (seen++ < CPU_COUNT(&all_) / 2) != first) CPU_CLR(cpu, &half);
    }
    sched_setaffinity(0, sizeof(half), &half);
  }
  HalfOfTheCpus(const HalfOfTheCpus&) = delete;
  HalfOfTheCpus& operator=(const HalfOfTheCpus&) = delete;
  ~HalfOfTheCpus() { sched_setaffinity(0, sizeof(all_), &all_); }

 private:
  const cpu_set_t all_ = OwnCpus();
};

// With a thread on each of the caller's CPUs: a GPU takes more bytes than one thread can send.
Load LoadOf(const WatchedServer& server, const Message& message) {
  const cpu_set_t cpus = OwnCpus();
  return {server.address(), message, kConnections, std::min(CPU_COUNT(&cpus), kConnections)};
}

struct Filling {
  Seconds time{};
  int64_t waiting = 0;
  int64_t failed = 0;
  bool ended = false;
};

// Until no more calls wait than a while before. The lanes' queue takes requests that prove slow, a few at a time.
Filling FillQueues(Load& load, double rate, int64_t most_open) {
  constexpr Seconds kStep(1);
  Filling filling;
  for (int64_t before = -1; !filling.ended && filling.failed == 0 && filling.time < Caller::kPatience;
       filling.time += kStep) {
    const Outcomes step = load.Offer(rate, most_open, kStep);
    filling.failed += step.failed;
    filling.waiting = step.fewest_open;
    filling.ended = step.shed > 0 && filling.waiting <= before;
    before = filling.waiting;
  }
  return filling;
}

void Overload(const WatchedServer& server, std::chrono::milliseconds each, Seconds time, Verdict& verdict) {
  const Message message = Lasting(each, server.address());
  Load load = LoadOf(server, message);
  double peak = 0;
  for (const int64_t open : {2, 4, 16}) {
    const Outcomes outcomes = load.Offer(INFINITY, open, time / 4);
    peak = std::max(peak, outcomes.Rate(outcomes.answered));
    load.Settle();
  }
  Say("Requests of {} ms and {} bytes: at most {:.0f} a second", each.count(), message.bytes.size(), peak);

  // More would only wait in the client.
  const int64_t most_open = kConnections * server.Info().limits.at("max-streams");
  const MemoryWatch memory(server);
  const Filling filling = FillQueues(load, kOverload * peak, most_open);
  const int64_t filled = memory.growth();
  const Outcomes full = load.Offer(kOverload * peak, most_open, time / 2);
  const int64_t growth = memory.growth() - filled;
  const int64_t failed = filling.failed + full.failed + load.Settle().failed;
  verdict.Check(full.Rate(full.sent) >= 0.95 * kOverload * peak && full.shed > 0 && failed == 0,
                "of {:.0f} calls a second, {:.0f} left and {:.0f} got UNAVAILABLE; {} failed otherwise",
                kOverload * peak, full.Rate(full.sent), full.Rate(full.shed), failed);
  verdict.Check(full.Rate(full.answered) >= kLeastThroughput * peak,
                "{:.0f} a second were answered, {:.0f}% of the peak", full.Rate(full.answered),
                100 * full.Rate(full.answered) / peak);
  verdict.Check(filling.ended && growth <= kFlatMemory,
                "memory grew by {:.1f} MiB in the {:.0f} s until {} calls waited, then by {:.1f} in {:.0f} s",
                Mebibytes(filled), filling.time.count(), filling.waiting, Mebibytes(growth), full.seconds);
}

// A direct connection has one call open at a time, so each of the `callers` has a thread. They start at most `rate`
// calls a second between them. Returns when the last has ended.
Outcomes OfferDirectly(const WatchedServer& server, const Message& message, int64_t callers, double rate,
                       Seconds time) {
  const std::string request = DirectRequest(message);
  const Seconds interval(static_cast<double>(callers) / rate);
  std::vector<DirectCaller> connections;
  while (std::ssize(connections) < callers) connections.emplace_back(server.address());
  const Clock::time_point start = Clock::now();
  Outcomes outcomes;
  std::mutex mutex;
  const auto call_until_the_end = [&](const DirectCaller& caller, Seconds first) {
    for (Seconds due = first; due < time && Clock::now() < start + time; due += interval) {
      std::this_thread::sleep_until(start + due);
      caller.Send(request);
      const grpc::Status status = caller.Read().status;
      const bool shed =
          status.error_code() == grpc::UNAVAILABLE && status.error_message().find("--max-") != std::string::npos;
      const std::scoped_lock lock(mutex);
      if (!status.ok() && !shed) ++outcomes.failed;
      ++outcomes.sent;
      outcomes.answered += status.ok() ? 1 : 0;
      outcomes.shed += shed ? 1 : 0;
    }
  };
  std::vector<std::future<void>> threads;
  for (const DirectCaller& caller : connections) {
    const Seconds first = interval * static_cast<double>(threads.size()) / static_cast<double>(callers);
    threads.push_back(std::async(std::launch::async, call_until_the_end, std::cref(caller), first));
  }
  for (std::future<void>& thread : threads) thread.get();
  outcomes.seconds = Seconds(Clock::now() - start).count();
  return outcomes;
}

void OverloadDirectly(const WatchedServer& server, Seconds time, Verdict& verdict) {
  constexpr int kCallers = 100;
  const Message message = Lasting(std::chrono::milliseconds(5), server.address());
  const Outcomes calm = OfferDirectly(server, message, 4, INFINITY, time / 4);
  const double peak = calm.Rate(calm.answered);
  const Outcomes full = OfferDirectly(server, message, kCallers, kOverload * peak, time / 2);
  verdict.Check(full.shed > 0 && full.failed == 0 && full.Rate(full.answered) >= kLeastThroughput * peak,
                "of {:.0f} direct calls a second, {:.0f} got UNAVAILABLE and {:.0f} an answer, {:.0f}% of the peak; {} "
                "failed otherwise",
                full.Rate(full.sent), full.Rate(full.shed), full.Rate(full.answered),
                100 * full.Rate(full.answered) / peak, full.failed);
}

// Here it is the bytes that are too many.
void Flood(const WatchedServer& server, bool directly, Seconds time, Verdict& verdict) {
  constexpr int64_t kMessageBytes = 64 << 20;
  const auto limits = server.Info().limits;
  const int64_t open = static_cast<int64_t>(kOverload) * limits.at("max-held-bytes") / kMessageBytes;
  const int64_t promised = 2 * limits.at("max-held-bytes") + limits.at("max-request-bytes");
  const Message message = MessageOfSize(kMessageBytes);
  Load load = LoadOf(server, message);
  const MemoryWatch memory(server);
  const Outcomes flood =
      directly ? OfferDirectly(server, message, open, INFINITY, time) : load.Offer(INFINITY, open, time);
  const Outcomes rest = load.Settle();
  verdict.Check(
      flood.answered > 0 && flood.failed + rest.failed == 0 && memory.growth() <= promised,
      "{} {}messages of 64 MiB at a time: {} answered, {} UNAVAILABLE, {} failed; memory grew by {:.0f} of {:.0f} MiB",
      open, directly ? "direct " : "", flood.answered + rest.answered, flood.shed + rest.shed,
      flood.failed + rest.failed, Mebibytes(memory.growth()), Mebibytes(promised));
}

}  // namespace

void ProveOverload(const Settings& settings, Verdict& verdict) {
  std::optional<HalfOfTheCpus> cpus(std::in_place, /*first=*/true);
  WatchedServer server(settings);
  // The default queues have room for a call from every direct connection.
  WatchedServer short_queues(settings, {"--max-queue=16"});
  cpus.emplace(/*first=*/false);
  Say("On {}.", server.Device());
  const Seconds time(settings.seconds.value_or(8));
  for (const int each : {5, 25}) Overload(server, std::chrono::milliseconds(each), time, verdict);
  Flood(server, /*directly=*/false, time, verdict);
  server.Stop(verdict);
  OverloadDirectly(short_queues, time, verdict);
  Flood(short_queues, /*directly=*/true, time, verdict);
  short_queues.Stop(verdict);
}

}  // namespace aftermath::test
