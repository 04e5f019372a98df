#include "server/pipeline/admission.h"

namespace aftermath::server {

void Admission::Release::operator()(Admission* admission) const {
  const std::scoped_lock lock(admission->mutex_);
  if (--admission->active_calls_ == 0) admission->idle_.notify_all();
}

Admission::Ticket Admission::Admit() {
  const std::scoped_lock lock(mutex_);
  if (draining_) return nullptr;
  ++active_calls_;
  return Ticket(this);
}

void Admission::BeginDrain() {
  const std::scoped_lock lock(mutex_);
  draining_ = true;
}

bool Admission::WaitUntilIdle(Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, timeout, [this] { return active_calls_ == 0; });
}

}  // namespace aftermath::server
