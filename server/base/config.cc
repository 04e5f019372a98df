#include "server/base/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/runtime/cpu_count.h"
#include "server/base/listeners.h"

namespace aftermath::server {
namespace {

constexpr int64_t kMinAutomaticHeldBytes = int64_t{512} << 20;

// Ceilings that keep the arithmetic on each setting from overflowing.
constexpr int64_t kMaxMemory = int64_t{1} << 40;
constexpr int64_t kMaxWork = kSaturatedSize - 1;
constexpr int64_t kMaxThreads = 1024;
constexpr int64_t kMaxPollMarginUs = 1'000'000;

constexpr int64_t kDefaultCallsPerConnection = 128;
constexpr int64_t kRemoteConnectionAgeMs = 60'000;
constexpr int64_t kInfiniteMs = INT32_MAX;  // gRPC reads this value as no limit.

void CompleteListeners(Config& config) {
  config.tls.Check();
  const bool has_tls = !config.tls.cert.empty();
  if (!has_tls && !config.tls.ca.empty()) throw std::invalid_argument("--tls-client-ca needs --tls-cert and --tls-key");
  const auto remote = std::ranges::find_if_not(config.listen, IsLocal);
  const bool has_remote = remote != config.listen.end();
  if (has_remote && !has_tls && !config.allow_plaintext) {
    throw std::invalid_argument(
        fmt::format("--listen: other machines can reach {}; expected --tls-cert and --tls-key, or --allow-plaintext",
                    remote->ToString()));
  }
  if (config.max_connection_age_ms == Config::kAutomatic) {
    config.max_connection_age_ms = has_remote ? kRemoteConnectionAgeMs : kInfiniteMs;
  }
  if (config.max_streams == Config::kAutomatic) {
    // Each registered region keeps a call open, and only callers on a Unix socket have regions.
    const bool has_unix = std::ranges::any_of(config.listen, &wire::Address::is_unix);
    config.max_streams = kDefaultCallsPerConnection + (has_unix ? config.max_regions : 0);
  }
}

}  // namespace

std::vector<Setting> Settings(Config& config) {
  Limits& limits = config.limits;
  ExecutorOptions& executor = config.executor;
  return {
      {"max-message-bytes", config.max_message_bytes, INT32_MAX, "A request or a reply, as sent"},
      {"max-request-bytes", limits.request_bytes, kMaxMemory,
       "A request's decoded inputs, outputs and workspace. Large requests share this much GPU memory"},
      {"max-images", limits.images, INT32_MAX, "Images in a batch"},
      {"max-iou-tests", limits.iou_tests, kMaxWork, "Box pairs that a request's suppression may test"},
      {"max-samples", limits.samples, kMaxWork, "Samples that a request's RoIs, masks or maps may take"},
      {"max-center-tests", limits.center_tests, kMaxWork, "Pixels times centres in a request"},
      {"max-list-length", config.max_list_length, INT32_MAX, "Values in a list parameter"},
      {"max-held-bytes", config.max_held_bytes, kMaxMemory,
       "All received requests and unsent replies (default: twice --max-message-bytes, at least 512MiB)"},
      {"max-queue", executor.max_queue, INT32_MAX, "Waiting requests, small and large each"},
      {"max-regions", config.max_regions, kMaxRegions, "Registered shared regions"},
      {"max-region-bytes", config.max_region_bytes, kMaxMemory,
       "All registered host memory, which is pinned for a GPU"},
      {"max-connections", config.max_connections, INT32_MAX, "Open connections on each listener"},
      {"max-direct-connections", config.max_direct_connections, kMaxThreads,
       "Connections for direct calls, which skip gRPC. Each has a thread", 0},
      {"max-streams", config.max_streams, INT32_MAX,
       "Calls at once on each connection (default: 128, plus --max-regions with a Unix socket)"},
      {"transfer-timeout-ms", config.transfer_timeout_ms, INT32_MAX, "Time to receive or send one message"},
      {"max-connection-age-ms", config.max_connection_age_ms, kInfiniteMs,
       "Clients then reconnect, and find new servers (default: 60000 with a listener beyond loopback, else never)"},
      {"drain-delay-ms", config.drain_delay_ms, INT32_MAX, "Time to go on serving, though not ready, after SIGTERM", 0},
      {"drain-timeout-ms", config.drain_timeout_ms, INT32_MAX, "Time for accepted requests to finish after that"},
      {"threads", config.threads, kMaxThreads,
       "CPU cores to use (default: those that the affinity mask and the container's quota allow)"},
      {"poll-margin-us", config.poll_margin_us, kMaxPollMarginUs,
       "A direct connection polls for this long before and after its next request is due", 0},
      {"slots", executor.slots, kMaxThreads, "Small requests that run at once"},
      {"slot-bytes", executor.slot_bytes, kMaxMemory, "Memory of each slot. A request that needs more is large"},
      {"large-lanes", executor.large_lanes, kMaxThreads, "Large requests that run at once"},
      {"large-staging-bytes", executor.large_staging_bytes, kMaxMemory,
       "Host memory kept, and pinned for a GPU, for large requests. Past it they use pageable memory"},
  };
}

void Complete(Config& config) {
  CompleteListeners(config);
  if (config.threads == Config::kAutomatic) config.threads = UsableCpus();
  if (config.max_held_bytes == Config::kAutomatic) {
    config.max_held_bytes = std::max(kMinAutomaticHeldBytes, 2 * config.max_message_bytes);
  }
  if (LimitForLargeRequests(config.max_held_bytes) < config.max_message_bytes) {
    throw std::invalid_argument(
        fmt::format("--max-held-bytes: got {}; expected at least one and a half times --max-message-bytes, which is {}",
                    config.max_held_bytes, config.max_message_bytes));
  }
}

}  // namespace aftermath::server
