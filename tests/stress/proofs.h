// What aftermath-stress can show of a real server. Each proof starts servers of its own, and prints as it goes.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace aftermath::test {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline double Milliseconds(Seconds time) { return time.count() * 1e3; }
inline double Mebibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

inline Seconds ReadClock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

using OperatorNames = std::set<std::string>;

struct Settings {
  std::string device = "auto";
  std::vector<std::string> server_flags;
  int64_t requests = 1'000'000;
  int clients = 32;
  std::optional<double> seconds;
  OperatorNames operators;  // All of them if it is empty.

  [[nodiscard]] bool Selects(const std::string& op) const { return operators.empty() || operators.contains(op); }
};

template <class... Args>
void Say(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}\n", fmt::format(format, std::forward<Args>(args)...));
  std::fflush(stdout);
}

class Verdict {
 public:
  // Prints a finding, and whether it is as it should be.
  template <class... Args>
  void Check(bool holds, fmt::format_string<Args...> format, Args&&... args) {
    failures_ += holds ? 0 : 1;
    Say("{:7}{}", holds ? "ok" : "FAILED", fmt::format(format, std::forward<Args>(args)...));
  }

  [[nodiscard]] int failures() const { return failures_; }

 private:
  int failures_ = 0;
};

void ProveSoak(const Settings& settings, Verdict& verdict);
void ProveLimits(const Settings& settings, Verdict& verdict);
void ProveGrowth(const Settings& settings, Verdict& verdict);
void ProveOverload(const Settings& settings, Verdict& verdict);
void ProveBadCallers(const Settings& settings, Verdict& verdict);
void ProveNeighbours(const Settings& settings, Verdict& verdict);
void ProveDeadlines(const Settings& settings, Verdict& verdict);
void ProveCoverage(const Settings& settings, Verdict& verdict);

OperatorNames OperatorsPastLimits();
OperatorNames OperatorsThatGrow();

// The process that ProveBadCallers kills.
void HoldEverything(const std::string& address);

}  // namespace aftermath::test
