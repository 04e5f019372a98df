#include "server/frontends/direct/direct_call.h"

#include <stdexcept>
#include <utility>

namespace aftermath::server::direct {

DirectCall::DirectCall(Pipeline& pipeline, std::string method, std::string traceparent, Clock::time_point deadline)
    : Call(pipeline), method_(std::move(method)), traceparent_(std::move(traceparent)), deadline_(deadline) {}

void DirectCall::Read() { throw std::logic_error("a direct call has one request"); }

void DirectCall::Write(OutgoingMessage /*message*/) { throw std::logic_error("a direct call has one reply"); }

void DirectCall::End(Answer answer) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(has_ended_, true)) return;
  answer_ = std::move(answer);
  ended_.notify_one();
}

DirectCall::Answer DirectCall::TakeAnswer() {
  const auto has_ended = [this] { return has_ended_; };
  std::unique_lock lock(mutex_);
  // With an older glibc, the standard library moves a deadline to the system's clock, and the last one would overflow.
  if (deadline_ == Clock::time_point::max()) ended_.wait(lock, has_ended);
  if (has_ended_ || ended_.wait_until(lock, deadline_, has_ended)) return std::move(answer_);
  // The executor looks at the deadline only of a request that runs, so one that waits is taken off its queue here.
  lock.unlock();
  MarkCancelled();
  lock.lock();
  ended_.wait(lock, has_ended);
  return {{StatusCode::kDeadlineExceeded, "the request's deadline passed"}, {}};
}

}  // namespace aftermath::server::direct
