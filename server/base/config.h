// Everything that can be set by a flag or an environment variable.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/limits.h"
#include "proto/wire/address.h"
#include "proto/wire/arrival_poller.h"
#include "proto/wire/tls.h"

namespace aftermath::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };
enum class LoggedRequests : uint8_t { kNone, kFailed, kAll };

struct LogOptions {
  LogLevel level = LogLevel::kInfo;
  LogFormat format = LogFormat::kText;
  LoggedRequests requests = LoggedRequests::kNone;
};

struct ExecutorOptions {
  int64_t slots = 4;
  int64_t slot_bytes = int64_t{32} << 20;
  int64_t large_lanes = 2;
  int64_t large_staging_bytes = int64_t{128} << 20;
  int64_t max_queue = 256;  // For small and for large requests, each.
};

// The highest value of --max-regions.
inline constexpr int kMaxRegions = 4096;

// Large requests may fill only two thirds of --max-held-bytes, so that small calls and replies pass during a flood.
constexpr int64_t LimitForLargeRequests(int64_t max_held_bytes) { return max_held_bytes - max_held_bytes / 3; }

struct Config {
  // Marks a setting whose default follows from others. Complete replaces it.
  static constexpr int64_t kAutomatic = 0;

  std::vector<wire::Address> listen = {wire::Address::Parse(wire::kDefaultAddress)};
  std::optional<wire::Address> http_listen;
  wire::TlsFiles tls;  // For every TCP listener, if it has a certificate.
  bool allow_plaintext = false;
  std::optional<Device> device;  // Empty for a GPU if there is a usable one.
  int gpu = 0;
  LogOptions log;
  std::string shared_memory_folder = "/dev/shm";
  std::string presets;  // The file's path, if there is one.

  Limits limits;
  int64_t max_message_bytes = int64_t{256} << 20;
  int64_t max_list_length = int64_t{1} << 20;
  int64_t max_held_bytes = kAutomatic;
  int64_t max_regions = 256;
  int64_t max_region_bytes = int64_t{2} << 30;
  int64_t max_connections = 1024;
  int64_t max_direct_connections = 128;
  int64_t max_streams = kAutomatic;
  int64_t transfer_timeout_ms = 30'000;
  int64_t max_connection_age_ms = kAutomatic;
  int64_t drain_delay_ms = 0;
  int64_t drain_timeout_ms = 20'000;

  int64_t threads = kAutomatic;
  int64_t poll_margin_us = wire::kDefaultPollMargin.count();
  ExecutorOptions executor;
};

// A number in a Config. Flags, variables, --help and the Info call all come from this one list.
struct Setting {
  std::string_view flag;  // Without the dashes. If it ends in "bytes", the value may have a unit.
  int64_t& value;
  int64_t highest;
  std::string_view help;
  int64_t lowest = 1;
};

std::vector<Setting> Settings(Config& config);

// Fills in the automatic settings. Throws if some settings contradict each other, or are unsafe together.
void Complete(Config& config);

}  // namespace aftermath::server
