#include "kernels/runtime/cpu_count.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

#include "kernels/core/portable.h"

namespace aftermath {

int UsableCpus(const std::filesystem::path& cgroup) {
  cpu_set_t mask;
  const int64_t cpus =
      sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();

  // Version 2 of control groups, then version 1. Without a quota, one says "max" and the other -1.
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {
    std::ifstream(cgroup / "cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu/cpu.cfs_period_us") >> period;
  }
  return static_cast<int>(quota > 0 && period > 0 ? std::min(cpus, CeilDiv(quota, period)) : cpus);
}

}  // namespace aftermath
