// Everything that can be set by a flag or an environment variable.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/limits.h"
#include "proto/wire/address.h"
#include "proto/wire/tls.h"
#include "server/executor/options.h"
#include "server/log.h"

namespace aftermath::server {

struct Config {
  // Zero, for a setting whose default follows from others.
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
  int64_t max_streams = 128;
  int64_t transfer_timeout_ms = 30'000;
  int64_t max_connection_age_ms = kAutomatic;
  int64_t drain_delay_ms = 0;
  int64_t drain_timeout_ms = 20'000;

  int64_t threads = kAutomatic;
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
