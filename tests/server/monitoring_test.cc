// The parts of monitoring that need no server.

#include <gmock/gmock.h>

#include <thread>

#include "server/monitoring/phases.h"
#include "server/monitoring/trace_parent.h"

namespace aftermath::server {
namespace {

const std::string kTrace = "0123456789abcdef0123456789abcdef";
const std::string kSpan = "fedcba9876543210";
const std::string kIds = "-" + kTrace + "-" + kSpan;

TEST(TraceParentTest, GivesTheIdsOfThisAndLaterVersions) {
  for (const std::string& header : {"00" + kIds + "-01", "07" + kIds + "-00-more"}) {
    const std::optional<TraceParent> parent = TraceParent::Parse(header);
    ASSERT_TRUE(parent) << header;
    EXPECT_EQ(parent->trace_id, kTrace);
    EXPECT_EQ(parent->span_id, kSpan);
  }
}

TEST(TraceParentTest, IgnoresAMalformedHeader) {
  for (const std::string& header :
       {std::string(), "00" + kIds, "00" + kIds + "-1", "00" + kIds + "-01-more", "07" + kIds + "-01more",
        "ff" + kIds + "-01", "00-" + std::string(32, '0') + "-" + kSpan + "-01",
        "00-" + kTrace + "-" + std::string(16, '0') + "-01", "00-" + kTrace + "-FEDCBA9876543210-01",
        "00-" + kTrace + R"(-","level":"fake"-01)"}) {
    EXPECT_FALSE(TraceParent::Parse(header)) << header;
  }
}

TEST(PhaseTimesTest, APhaseThatRecursAddsUpAndOneThatNeverCameHasNoTime) {
  constexpr std::chrono::milliseconds kStay(2);
  PhaseTimes times;
  for (int attempt = 0; attempt < 2; ++attempt) {
    times.Enter(Phase::kQueue);
    const ScopedPhase computing(times, Phase::kCompute);
    std::this_thread::sleep_for(kStay);
  }
  EXPECT_TRUE(times[Phase::kQueue]);
  EXPECT_GE(times[Phase::kCompute], 2 * kStay);
  EXPECT_FALSE(times[Phase::kCopyOut]);
}

}  // namespace
}  // namespace aftermath::server
