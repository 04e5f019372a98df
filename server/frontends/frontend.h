#pragma once

namespace aftermath::server {

// A transport that brings calls to the routes, from its construction until FinishStop. The server updates the
// pipeline's Admission before each of these steps, and takes every front end through a step before the next.
class Frontend {
 public:
  Frontend() = default;
  Frontend(const Frontend&) = delete;
  Frontend& operator=(const Frontend&) = delete;
  virtual ~Frontend() = default;

  // Sends Handler::OnUnready to the open calls.
  virtual void OnUnready() = 0;
  // Stops listening, sends clients elsewhere, and sends Handler::OnDraining to the open calls. Does not wait.
  virtual void BeginStop() = 0;
  // Cancels the calls that remain, and returns once all are gone. `drained` says whether all admitted calls have ended.
  virtual void FinishStop(bool drained) = 0;
};

}  // namespace aftermath::server
