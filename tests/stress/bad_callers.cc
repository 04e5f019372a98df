// The server here has one lane, and room for exactly one of its largest messages. So such a message is answered only
// when no other caller holds bytes or keeps the lane busy.

#include <unistd.h>

#include <csignal>
#include <deque>
#include <functional>

#include "tests/server/direct_caller.h"
#include "tests/stress/messages.h"
#include "tests/stress/slow_link.h"
#include "tests/stress/small_calls.h"
#include "tests/stress/watched_server.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using std::chrono::milliseconds;
using Direction = SlowLink::Direction;

constexpr int64_t kLargestMessage = 40'000'000;
constexpr milliseconds kTransferTimeout(1000);
// For the server to notice, and for the probe itself.
constexpr milliseconds kGrace(1000);
constexpr milliseconds kPatience(10'000);
constexpr int kCallers = 4;
constexpr int64_t kTrickle = 100'000;

// Takes far longer than this proof on any device.
Message Endless() { return FromRequest(Workloads(1).Crowd(500'000, /*oriented=*/true)); }

class Trial {
 public:
  Trial(const Settings& settings, Verdict& verdict)
      : server_(settings, {fmt::format("--max-message-bytes={}", kLargestMessage),
                           fmt::format("--max-held-bytes={}", kLargestMessage / 2 * 3),
                           fmt::format("--transfer-timeout-ms={}", kTransferTimeout.count()), "--large-lanes=1",
                           "--max-iou-tests=1000000000000000"}),
        verdict_(verdict) {
    Say("On {}, with --transfer-timeout-ms {}.", server_.Device(), kTransferTimeout.count());
    std::ignore = prober_.Health();  // Connects.
  }

  void SlowSenders(const std::string& name, int64_t rate) {
    const Message message = MessageOfSize(kLargestMessage / kCallers);
    std::deque<std::jthread> senders;
    std::deque<SlowLink> links;
    SmallCalls bystanders(server_.address());
    std::atomic<int> cut_off = 0;
    for (int sender = 0; sender < kCallers; ++sender) {
      senders.emplace_back([&, address = links.emplace_back(server_.address(), Direction::kToServer, rate).address()] {
        cut_off += Caller(address).Call(message).status.error_code() == grpc::CANCELLED ? 1 : 0;
      });
    }
    // A sender learns its fate only when its link moves again.
    const Seconds allowed = kTransferTimeout + kGrace / 2;
    std::this_thread::sleep_for(allowed);
    const SmallCalls::Summary meanwhile = bystanders.Stop();
    for (SlowLink& link : links) link.Hurry();
    senders.clear();
    verdict_.Check(cut_off == kCallers, "{} {} were cut off within {} s", cut_off.load(), name, allowed.count());
    CheckBystanders(meanwhile);
  }

  void SlowReaders(const std::string& name, int64_t rate) {
    const Message message = MergeOfRuns(1700, "DATA");  // Four such replies take most of the room.
    std::deque<std::jthread> readers;
    std::deque<SlowLink> links;
    SmallCalls bystanders(server_.address());
    for (int reader = 0; reader < kCallers; ++reader) {
      readers.emplace_back(
          [&, address = links.emplace_back(server_.address(), Direction::kFromServer, rate).address()] {
            std::ignore = Caller(address).Call(message);
          });
    }
    std::this_thread::sleep_for(kTransferTimeout / 2);
    verdict_.Check(!IsFree(), "{} hold their replies at first", name);
    CheckBystanders(bystanders.Stop());
    Await(name + " hold nothing", kTransferTimeout + kGrace, [&] { return IsFree(); });
    links.clear();
    readers.clear();
  }

  void Cancellations() {
    const Message endless = Endless();
    const Message small = FromRequest(Workloads(1).Crowd(20'000, /*oriented=*/true));
    Workloads random(1);
    const Caller caller(server_.address());
    constexpr int kCalls = 200;
    for (int call = 0; call < kCalls; ++call) {
      const Message& message = call % 10 == 0 ? endless : small;
      const milliseconds after(random.Between(0, call % 10 == 0 ? 100 : 15));
      const bool by_deadline = random.Between(0, 1) == 1;
      OpenCall open = caller.Send(message, by_deadline ? after : Caller::kPatience);
      if (!by_deadline) {
        std::this_thread::sleep_for(after);
        open.Cancel();
      }
      std::ignore = open.Finish();
    }
    Await(fmt::format("{} cancelled and expired calls hold nothing", kCalls), kGrace, [&] { return IsFree(); });
  }

  void DirectCancellations() {
    const Message endless = Endless();
    Workloads random(1);
    constexpr int kCalls = 20;
    for (int call = 0; call < kCalls; ++call) {
      const DirectCaller caller(server_.address());
      const milliseconds after(random.Between(1, 100));
      const bool by_deadline = call % 2 == 0;
      caller.Send(DirectRequest(endless, by_deadline ? after : milliseconds(0)));
      by_deadline ? void(caller.Read()) : std::this_thread::sleep_for(after);
    }
    Await(fmt::format("{} abandoned and expired direct calls hold nothing", kCalls), kGrace, [&] { return IsFree(); });
  }

  // Some stop half-way through a request, and the others never read their replies.
  void StalledDirectCallers() {
    const std::string request = DirectRequest(MessageOfSize(kLargestMessage / kCallers));
    const int64_t files = server_.OpenFiles();
    std::deque<DirectCaller> stalled;
    SmallCalls bystanders(server_.address());
    for (int caller = 0; caller < kCallers; ++caller) {
      stalled.emplace_back(server_.address()).Send(DirectRequest(MergeOfRuns(1700, "DATA")));
      stalled.emplace_back(server_.address()).Send(request.substr(0, request.size() / 2));
    }
    verdict_.Check(DirectCaller(server_.address()).Call(small_).status.ok(), "a direct call passes stalled ones");
    CheckBystanders(bystanders.Stop());
    Await("stalled direct callers hold no bytes or socket", kTransferTimeout + kGrace,
          [&] { return server_.OpenFiles() <= files && IsFree(); });
  }

  void DirectScribblers() {
    Workloads random(1);
    const DirectCaller bystander(server_.address());
    constexpr int kScribbles = 200;
    int answered = 0;
    for (int scribble = 0; scribble < kScribbles; ++scribble) {
      std::string request = DirectRequest(small_);
      for (int change = 0; change < 3; ++change)
        request[random.Between(0, 63)] = static_cast<char>(random.Between(0, 255));
      const DirectCaller scribbler = DirectCaller::Unadmitted(server_.address());
      if (scribble % 4 > 0) std::ignore = scribbler.ShowTicket(prober_);
      scribbler.Send(request);
      answered += bystander.Call(small_).status.ok() ? 1 : 0;
    }
    verdict_.Check(answered == kScribbles, "{} of {} direct calls were answered beside scribbled ones", answered,
                   kScribbles);
    Await("scribblers hold nothing", kGrace, [&] { return IsFree(); });
  }

  void KilledClients() {
    const client::Client observer(server_.address());
    std::ignore = observer.Info();
    const int64_t files = server_.OpenFiles();
    {
      std::deque<Process> clients;
      for (int client = 0; client < kCallers; ++client) {
        clients.emplace_back(std::vector<std::string>{"aftermath-stress", "--hold-everything", server_.address()})
            .WaitForErr("holding");
      }
      verdict_.Check(observer.Info().regions == kCallers && !IsFree(),
                     "clients hold regions, bytes and the lane until they are killed");
    }
    Await("killed clients hold no region, bytes, lane or socket", kGrace,
          [&] { return observer.Info().regions == 0 && server_.OpenFiles() <= files && IsFree(); });
  }

  void End() { server_.Stop(verdict_); }

 private:
  [[nodiscard]] bool IsFree() const { return prober_.Send(largest_, kGrace).Finish().status.ok(); }

  void Await(const std::string& claim, milliseconds allowed, const std::function<bool()>& holds) {
    const Clock::time_point start = Clock::now();
    bool held = false;
    while (!(held = holds()) && Clock::now() - start < kPatience) std::this_thread::sleep_for(milliseconds(20));
    const Seconds taken = Clock::now() - start;
    verdict_.Check(held && taken <= allowed, "{}{} after {:.2f} s", claim, held ? "" : ": still not so", taken.count());
  }

  void CheckBystanders(const SmallCalls::Summary& summary) {
    verdict_.Check(summary.failures == 0, "  meanwhile {}", summary.ToString());
  }

  WatchedServer server_;
  const Caller prober_{server_.address()};
  const Message largest_ = MessageOfSize(kLargestMessage);
  const Message small_ = FromRequest(Workloads(1).Nms(1, 100, 4, 5));
  Verdict& verdict_;
};

}  // namespace

void HoldEverything(const std::string& address) {
  const client::Buffer region =
      client::Client(address, {.shared_memory = true}).Allocate(client::DType::kUint8, {1 << 20});
  const Caller caller(address);
  const OpenCall idle_stream = caller.Open("/aftermath.v1.PostProcess/Stream");
  const OpenCall work = caller.Send(Endless());
  std::ignore = caller.Health();  // Follows the work's last byte.
  const DirectCaller idle_direct(address);
  const DirectCaller busy_direct(address);
  busy_direct.Send(DirectRequest(MergeOfRuns(1700, "DATA")));
  fmt::print(stderr, "holding\n");
  pause();
}

void ProveBadCallers(const Settings& settings, Verdict& verdict) {
  Trial trial(settings, verdict);
  trial.KilledClients();
  trial.Cancellations();
  trial.DirectCancellations();
  trial.DirectScribblers();
  trial.StalledDirectCallers();
  trial.SlowSenders("senders of 100 kB a second", kTrickle);
  trial.SlowSenders("senders that stall", 0);
  trial.SlowReaders("readers of 100 kB a second", kTrickle);
  trial.SlowReaders("readers that stall", 0);
  trial.End();
}

}  // namespace aftermath::test
