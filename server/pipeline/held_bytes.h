// Bounds the memory of the requests that have arrived and the replies that have not left.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "kernels/core/fail.h"
#include "server/base/config.h"

namespace aftermath::server {

class HeldBytes {
 public:
  struct Release {
    int64_t bytes;
    void operator()(HeldBytes* owner) const { owner->held_ -= bytes; }
  };
  // Counts its bytes for as long as it lives.
  using Hold = std::unique_ptr<HeldBytes, Release>;

  explicit HeldBytes(int64_t limit) : limit_(limit) {}

  [[nodiscard]] int64_t bytes() const { return held_; }

  // Both throw if there is no room now.
  Hold ForRequest(int64_t bytes) { return Take(bytes, bytes > kSmallRequest ? LimitForLargeRequests(limit_) : limit_); }
  Hold ForReply(int64_t bytes) { return Take(bytes, limit_); }

 private:
  static constexpr int64_t kSmallRequest = 1 << 20;

  Hold Take(int64_t bytes, int64_t room) {
    for (int64_t held = held_; held + bytes <= room;) {
      if (held_.compare_exchange_weak(held, held + bytes)) return {this, {bytes}};
    }
    throw Error(ErrorCode::kUnavailable,
                fmt::format("other calls leave no room for a message of {} bytes within the limit of {}; "
                            "--max-held-bytes raises it",
                            bytes, limit_));
  }

  const int64_t limit_;
  std::atomic<int64_t> held_ = 0;
};

}  // namespace aftermath::server
