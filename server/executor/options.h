#pragma once

#include <cstdint>

namespace aftermath::server {

struct ExecutorOptions {
  int64_t slots = 4;
  int64_t slot_bytes = int64_t{32} << 20;
  int64_t large_lanes = 2;
  int64_t large_staging_bytes = int64_t{128} << 20;
  int64_t max_queue = 256;  // For small and for large requests, each.
};

}  // namespace aftermath::server
