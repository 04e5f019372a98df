#include "server/base/process_limits.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace aftermath::server {
namespace {

int64_t SoftLimit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT64_MAX));
}

}  // namespace

int64_t ThreadStackBytes() {
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  size_t bytes = 0;
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return static_cast<int64_t>(bytes);
}

int64_t RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  return SoftLimit(RLIMIT_NOFILE);
}

int64_t AllocatableBytes(int more_threads) {
  int64_t mapped_pages = 0;
  int64_t data_pages = 0;
  int64_t skipped = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> skipped >> skipped >> skipped >> skipped >> data_pages;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t left = std::min(SoftLimit(RLIMIT_DATA) - data_pages * page, SoftLimit(RLIMIT_AS) - mapped_pages * page);
  return std::max<int64_t>(left - more_threads * ThreadStackBytes(), 0);
}

}  // namespace aftermath::server
