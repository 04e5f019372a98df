// Polling for a message, on a simulated clock and socket.

#include "proto/wire/arrival_poller.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

namespace aftermath::wire {
namespace {

using std::chrono::microseconds;

struct SimulatedClock {
  using duration = microseconds;                               // NOLINT(readability-identifier-naming)
  using time_point = std::chrono::time_point<SimulatedClock>;  // NOLINT(readability-identifier-naming)

  static time_point now() { return time; }

  static inline time_point time{std::chrono::seconds(1)};
};

// A look takes 1 us. A timer is 50 us late, and a sleeping thread takes 30 us to wake.
struct SimulatedSocket {
  [[nodiscard]] bool AwaitInput(SimulatedClock::time_point deadline) const {
    SimulatedClock::time_point& now = SimulatedClock::time;
    if (deadline > now && arrival > now) {
      now = (deadline < arrival ? std::min(deadline + microseconds(50), arrival) : arrival) + microseconds(30);
    } else {
      now += microseconds(1);
      ++looks;
    }
    return arrival <= now;
  }

  SimulatedClock::time_point arrival;
  mutable int looks = 0;
};

// Averages over the messages, in microseconds.
struct Cost {
  double delay = 0;
  double polling = 0;
};

Cost Simulate(const std::function<int()>& next_gap_us, int cores = 2, microseconds margin = kDefaultPollMargin) {
  constexpr int kMessages = 5000;
  PollingCores polling_cores(cores);
  ArrivalPoller<SimulatedClock> poller(margin, polling_cores);
  Cost cost;
  for (int message = 0; message < kMessages; ++message) {
    const SimulatedSocket socket{SimulatedClock::time + microseconds(next_gap_us())};
    EXPECT_TRUE(poller.AwaitInput(socket, SimulatedClock::time_point::max()));
    cost.delay += static_cast<double>((SimulatedClock::time - socket.arrival).count()) / kMessages;
    cost.polling += static_cast<double>(socket.looks) / kMessages;
  }
  return cost;
}

TEST(ArrivalPoller, MeetsRegularMessagesAwakeAtAnyRateForLittlePolling) {
  std::minstd_rand random(1);
  for (const int gap : {5, 465, 1667, 6160, 33'000}) {
    const Cost cost = Simulate([&] { return gap + static_cast<int>(random() % 40); });
    EXPECT_LT(cost.delay, 2) << gap;
    EXPECT_LT(cost.polling, 100) << gap;
  }
}

TEST(ArrivalPoller, RecoversFromAnOccasionalLateMessage) {
  int message = 0;
  EXPECT_LT(Simulate([&] { return ++message % 50 == 0 ? 3000 : 500; }).delay, 5);
}

TEST(ArrivalPoller, HardlyPollsForMessagesAtRandomTimes) {
  std::minstd_rand random(1);
  EXPECT_LT(Simulate([&] { return static_cast<int>(random() % 20'000); }).polling, 5);
}

TEST(ArrivalPoller, NeverPollsOnTheOnlyCoreOrWithoutAMargin) {
  EXPECT_EQ(Simulate([] { return 50; }, /*cores=*/1).polling, 0);
  EXPECT_EQ(Simulate([] { return 50; }, /*cores=*/16, microseconds(0)).polling, 0);
}

TEST(ArrivalPoller, KeepsADeadlineThatComesBeforeTheMessageIsDue) {
  PollingCores cores(2);
  ArrivalPoller<SimulatedClock> poller(kDefaultPollMargin, cores);
  for (int i = 0; i < 10; ++i) {
    poller.AwaitInput(SimulatedSocket{SimulatedClock::time + microseconds(5000)}, SimulatedClock::time_point::max());
  }
  const SimulatedClock::time_point start = SimulatedClock::time;
  EXPECT_FALSE(poller.AwaitInput(SimulatedSocket{start + microseconds(5000)}, start + microseconds(1000)));
  EXPECT_LT(SimulatedClock::time - start, microseconds(1100));
}

}  // namespace
}  // namespace aftermath::wire
