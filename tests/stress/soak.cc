// Every client has cases of its own, so a reply that holds any of another request's bytes is a wrong one.

#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <deque>
#include <future>
#include <map>

#include "kernels/core/registry.h"
#include "kernels/core/runner.h"
#include "tests/fuzz/requests/requests.h"
#include "tests/stress/transports.h"
#include "tests/support/outcome.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

constexpr int kSmallRounds = 5;
constexpr size_t kMostSmallBytes = 32 << 10;
// One request in so many is a case of about a megabyte, or one that is too large for a slot.
constexpr int64_t kBiggerEvery = 400;
constexpr int kFailuresShown = 10;
// Two processes take turns on a GPU, which slows both. This keeps the one that shares its memory from setting the pace.
constexpr auto kGpuClientPause = std::chrono::milliseconds(10);
// malloc keeps the pages of its fullest moment, which a short run has not reached by its middle.
constexpr int64_t kRequestsToSettle = 200'000;
constexpr int64_t kAllowedGrowth = 4 << 20;

// Requests of about a megabyte.
constexpr std::array<Request (*)(Workloads&), 15> kMedium = {
    [](Workloads& random) { return random.Nms(1, 2100, 80, 20); },
    [](Workloads& random) { return random.Detect(1, 2100, 80, 20); },
    [](Workloads& random) { return random.DetectWithPrototypes({1, 32, 80, 80}, 2100, 10, {480, 640}); },
    [](Workloads& random) { return random.RawDetect(1, {320, 320}, 40); },
    [](Workloads& random) { return random.InstanceMasks({16, 128, 128}, {480, 640}); },
    [](Workloads& random) { return random.Scattered("merge_boxes", 20'000); },
    [](Workloads& random) { return random.Keypoints({5, 17, 64, 48}); },
    [](Workloads& random) { return random.SemanticMap({1, 19, 64, 128}, {480, 640}); },
    [](Workloads& random) { return random.PanopticQueries({1, 50, 64, 64}, {480, 640}); },
    [](Workloads& random) { return random.PanopticMerge({1, 256, 512}, 30); },
    [](Workloads& random) { return random.PanopticDeeplab({1, 192, 256}, 20); },
    [](Workloads& random) { return random.Pooling("roi_pool", {1, 64, 38, 50}, 64, 7); },
    [](Workloads& random) { return random.Pooling("roi_align", {1, 64, 38, 50}, 64, 7); },
    [](Workloads& random) { return random.MaskTargets({2, 4, 128, 128}, 16, 28, false); },
    [](Workloads& random) { return random.Rotated({1, 98, 32, 32}, 100, 7); },
};

// A fault in the data, which the device itself has to find.
Request Spoiled(Request request, const std::string& input) {
  const float nan = NAN;
  std::memcpy(request.inputs.at(input).bytes.data() + sizeof(nan), &nan, sizeof(nan));
  return request;
}

Case Solve(Request request, Runner& cpu) {
  Case solved{std::move(request), {}, {}};
  try {
    for (const Result& result : cpu.Run(solved.request.op, solved.request.arguments())) {
      solved.outputs.emplace(result.name, CopyOf(result));
    }
  } catch (const Error& error) {
    solved.refusal = error.what();
  }
  return solved;
}

size_t BytesOf(const Tensors& tensors) {
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.bytes.size();
  return bytes;
}

// A small request with random options, and its answer.
Case RandomCase(const Operator& op, Workloads& random) {
  Runner cpu({.limits = fuzz::kQuickLimits});
  for (;;) {
    Case solved = Solve(fuzz::SeededRequest(op.name, random.Between(0, INT32_MAX - 1)), cpu);
    if (solved.refusal.empty() && BytesOf(solved.request.inputs) + BytesOf(solved.outputs) <= kMostSmallBytes)
      return solved;
  }
}

struct Tally {
  std::atomic<int64_t> asked = 0;
  std::atomic<int64_t> answered = 0;
  std::atomic<int64_t> refused = 0;  // Rightly.
  std::atomic<int64_t> wrong = 0;
  std::atomic<int64_t> lost = 0;

  [[nodiscard]] int64_t done() const { return answered + refused + wrong + lost; }
};

class Client {
 public:
  Client(int number, const Transport& transport, bool on_gpu)
      : transport_(transport), on_gpu_(on_gpu), random_(number + 1) {
    Runner cpu({});
    for (int round = 0; round < kSmallRounds; ++round) {
      for (Request& request : random_.SmallOfEach()) cases_.push_back(Solve(std::move(request), cpu));
      for (const Operator& op : Operators()) cases_.push_back(RandomCase(op, random_));
    }
    cases_.push_back(Solve(number % 3 == 0 ? Spoiled(random_.Pooling("roi_align", {1, 2, 9, 9}, 3, 2), "rois")
                                           : Spoiled(random_.Nms(1, 40, 2, 3), "scores"),
                           cpu));
    small_cases_ = std::ssize(cases_);
    // Each transport meets every one of these, among three of its clients.
    for (size_t kind = number / HostTransports().size() % 3; kind < kMedium.size(); kind += 3) {
      cases_.push_back(Solve(kMedium.at(kind)(random_), cpu));
    }
    if (transport.sends_runs) cases_.push_back(Solve(random_.PanopticMerge({1, 2400, 2400}, 20, DType::kUint8), cpu));
  }

  void Connect(const WatchedServer& server) { ask_ = transport_.connect(server, cases_); }
  [[nodiscard]] std::string_view transport() const { return transport_.name; }
  [[nodiscard]] int64_t calls() const { return calls_; }

  void CallOnce(Tally& tally) {
    const bool bigger = ++calls_ % kBiggerEvery == 0;
    const int64_t index =
        bigger ? random_.Between(small_cases_, std::ssize(cases_) - 1) : random_.Between(0, small_cases_ - 1);
    const Case& asked = cases_[index];
    const auto fail = [&](std::atomic<int64_t>& count, std::string_view what) {
      if (++count <= kFailuresShown) Say("over {}: {}\n  {}", transport(), what, Describe(asked.request));
    };
    try {
      const Tensors outputs = ask_(index);
      const std::string difference =
          on_gpu_ ? DifferenceAcrossDevices(asked.request, outputs, asked.outputs) : Difference(outputs, asked.outputs);
      if (!difference.empty()) return fail(tally.wrong, difference);
      ++tally.answered;
    } catch (const Refused& refusal) {
      if (refusal.what() != asked.refusal) return fail(tally.wrong, refusal.what());
      ++tally.refused;
    } catch (const std::exception& error) {
      fail(tally.lost, error.what());
    }
  }

 private:
  const Transport transport_;
  const bool on_gpu_;
  Workloads random_;
  std::vector<Case> cases_;  // The small ones first.
  int64_t small_cases_ = 0;
  Ask ask_;
  int64_t calls_ = 0;
};

using Clients = std::vector<std::unique_ptr<Client>>;

Clients MakeClients(int count, const WatchedServer& server) {
  const bool on_gpu = server.Info().device != "cpu";
  std::vector<std::future<std::unique_ptr<Client>>> making;
  making.reserve(count);
  for (int number = 0; number < count; ++number) {
    const Transport transport =
        on_gpu && number == count - 1 ? GpuMemoryTransport() : HostTransports()[number % HostTransports().size()];
    making.push_back(
        std::async(std::launch::async, [=] { return std::make_unique<Client>(number, transport, on_gpu); }));
  }
  Clients clients;
  for (auto& client : making) clients.emplace_back(client.get())->Connect(server);
  return clients;
}

// Returns the server's resident bytes by the number of requests done.
std::map<int64_t, int64_t> Run(const Settings& settings, const WatchedServer& server, const Clients& clients,
                               Tally& tally) {
  constexpr int kReports = 10;
  const Clock::time_point start = Clock::now();
  const Seconds allowed(settings.seconds.value_or(INFINITY));
  const auto may_go_on = [&] { return Clock::now() - start < allowed && tally.lost < 100 * kFailuresShown; };
  std::vector<std::jthread> threads;
  for (const auto& client : clients) {
    threads.emplace_back([&] {
      while (may_go_on() && tally.asked++ < settings.requests) {
        client->CallOnce(tally);
        if (client->transport() == GpuMemoryTransport().name) std::this_thread::sleep_for(kGpuClientPause);
      }
    });
  }
  std::map<int64_t, int64_t> resident;
  for (int report = 1; report <= kReports && may_go_on(); ++report) {
    while (tally.done() < settings.requests * report / kReports && may_go_on()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    const int64_t done = tally.done();
    const double seconds = Seconds(Clock::now() - start).count();
    resident[done] = server.ResidentBytes();
    Say("{:9} requests in {:5.1f} s, {:6.0f} a second; {} wrong, {} lost; the server has {:.1f} MiB", done, seconds,
        static_cast<double>(done) / seconds, tally.wrong.load(), tally.lost.load(), Mebibytes(resident[done]));
  }
  return resident;
}

}  // namespace

void ProveSoak(const Settings& settings, Verdict& verdict) {
  WatchedServer server(settings);
  Say("{} requests from {} clients to {}", settings.requests, settings.clients, server.Device());
  Clients clients = MakeClients(settings.clients, server);
  Tally tally;
  const std::map<int64_t, int64_t> resident = Run(settings, server, clients, tally);

  std::map<std::string_view, int64_t> calls;
  for (const auto& client : clients) calls[client->transport()] += client->calls();
  for (const auto& [transport, count] : calls) Say("{:9} over {}", count, transport);
  verdict.Check(tally.done() == settings.requests, "{} of {} requests were made", tally.done(), settings.requests);
  verdict.Check(tally.wrong == 0 && tally.lost == 0, "{} right answers, {} right refusals, {} wrong, {} lost",
                tally.answered.load(), tally.refused.load(), tally.wrong.load(), tally.lost.load());
  auto counted = server.Info().requests;
  verdict.Check(counted["cpu"] + counted["cuda"] == tally.answered,
                "the server counts {} answers from its CPU and {} from its GPU", counted["cpu"], counted["cuda"]);
  if (tally.done() >= kRequestsToSettle) {
    const int64_t growth = resident.rbegin()->second - resident.lower_bound(resident.rbegin()->first / 2)->second;
    verdict.Check(growth <= kAllowedGrowth, "the server's memory grew by {:.1f} MiB in the second half",
                  Mebibytes(growth));
  }
  clients.clear();
  server.Stop(verdict);
}

}  // namespace aftermath::test
