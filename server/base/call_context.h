#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

namespace aftermath::server {

using Clock = std::chrono::steady_clock;

// What the pipeline and the log know about the call that carries a request. It is always owned by a shared_ptr.
class CallContext : public std::enable_shared_from_this<CallContext> {
 public:
  CallContext() = default;
  CallContext(const CallContext&) = delete;
  CallContext& operator=(const CallContext&) = delete;
  virtual ~CallContext() = default;

  // "/package.Service/Method".
  [[nodiscard]] virtual const std::string& method() const = 0;
  // Clock::time_point::max() if the caller set none.
  [[nodiscard]] virtual Clock::time_point deadline() const = 0;
  // Whether the caller is on a Unix socket.
  [[nodiscard]] virtual bool is_local() const = 0;
  // The W3C traceparent header as the caller sent it, or the empty string.
  [[nodiscard]] virtual std::string_view traceparent() const = 0;
};

}  // namespace aftermath::server
