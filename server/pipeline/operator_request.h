// One request to an operator, from its message to its reply, whichever protocol and transport carry them.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "server/base/call_context.h"
#include "server/base/status.h"
#include "server/pipeline/message.h"
#include "server/pipeline/pipeline.h"
#include "server/pipeline/regions/request_regions.h"

namespace aftermath::server {

// A protocol's subclass decodes the request, stages its inputs (Task::Stage) and encodes the reply. This class applies
// the limits, resolves shared regions, picks the device, runs the job, and counts and logs the outcome. An exception
// from a subclass's method fails the request.
class OperatorRequest : public Task {
 public:
  // Called once. On failure the reply is empty. The reply counts against --max-held-bytes until the request is
  // destroyed, so keep the request until the reply has been sent.
  using Done = std::function<void(const Status& status, OutgoingMessage reply)>;

  // The call must own the request.
  OperatorRequest(Pipeline& pipeline, CallContext& call);

  // May or may not call `done` before it returns.
  void Start(ReceivedMessage message, Done done);
  void Cancel() { pipeline_.executor.Cancel(*this); }

  // The message that reports a failure on a stream. Without one, the failure ends the stream.
  [[nodiscard]] virtual std::optional<OutgoingMessage> EncodeFailure(const Status& /*status*/) const { return {}; }

 protected:
  struct Decoded {
    const Arguments* arguments;  // Must live as long as the request.
    bool prefers_runs = false;   // If set, Encode also takes label maps as Result::runs.
  };

  // Null until the operator is known, which is during Decode at the latest.
  [[nodiscard]] virtual const Operator* op() const = 0;
  // The message stays valid until Encode has returned. Tensors in shared regions are resolved through regions().
  virtual Decoded Decode(std::span<const Chunk> message) = 0;
  // Throws to refuse the request before any work is done.
  virtual void CheckPlan(const Plan& /*plan*/) {}
  // Writes the reply into what AllocateReply returns. Results that went to a region have no `data`.
  virtual void Encode(std::span<const Result> results) = 0;
  // Called before the caller can learn the outcome.
  virtual void OnEnd(const RequestOutcome& /*outcome*/) noexcept {}

  std::span<std::byte> AllocateReply(size_t bytes);
  [[nodiscard]] const Config& config() const { return pipeline_.config; }
  [[nodiscard]] const Models& models() const { return pipeline_.models; }
  [[nodiscard]] RequestRegions& regions() { return *regions_; }
  // Where the request runs.
  [[nodiscard]] Device device() const { return choice_.device; }

 private:
  [[nodiscard]] Job MakeJob(Device device);
  void Fetch(const Input& input, std::span<std::byte> to);
  void Submit(Job job);
  [[nodiscard]] std::string_view name() const final { return op()->name; }
  void OnStart() final;
  void CheckTimeout() const final;
  void Collect(std::span<const Result> results) final;
  void Finish(std::exception_ptr failure) noexcept final;
  [[nodiscard]] bool ShouldRetryOnGpu(const std::exception_ptr& failure) const;
  void RetryOnGpu();
  void Record(const Status& status);

  Pipeline& pipeline_;
  CallContext& call_;
  Done done_;
  ReceivedMessage message_;
  HeldBytes::Hold message_hold_;
  std::optional<RequestRegions> regions_;
  Decoded decoded_{};
  Router::Choice choice_;
  RequestOutcome outcome_;
  Clock::time_point arrived_;
  Clock::time_point started_;
  HeldBytes::Hold reply_hold_;
  OutgoingMessage reply_;
};

}  // namespace aftermath::server
