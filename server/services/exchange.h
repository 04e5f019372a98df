// One request and its reply, whichever protocol and kind of call carries them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "kernels/core/registry.h"
#include "server/config.h"
#include "server/executor/executor.h"
#include "server/executor/router.h"
#include "server/models.h"
#include "server/monitoring/metrics.h"
#include "server/regions/region_use.h"
#include "server/rpc/call.h"
#include "server/rpc/messages.h"

namespace aftermath::server {

// What all exchanges share. It outlives them.
struct Resources {
  const Config& config;
  const Models& models;
  Executor& executor;
  Router& router;
  HeldBytes& held;
  RegionRegistry& regions;
  Metrics& metrics;
};

// A protocol says how to read the request, stage its inputs (Task::Stage) and write the reply. This class sees to the
// limits, the regions, the choice of device and the run. What a protocol's method throws fails the request.
class Exchange : public Task {
 public:
  // Called once. On failure the reply is empty. The exchange should live until the reply has left, as it counts its
  // bytes.
  using Done = std::function<void(const grpc::Status& status, const grpc::ByteBuffer& reply)>;

  Exchange(const Resources& resources, Call& call);

  // Takes the message's bytes. May or may not call `done` before it returns.
  void Begin(grpc::ByteBuffer& message, Done done);
  void Cancel() { resources_.executor.Cancel(*this); }

  // The message that tells a stream's caller of a failure. Nothing to end the stream with that status instead.
  [[nodiscard]] virtual std::optional<grpc::ByteBuffer> FailureMessage(const grpc::Status& /*status*/) const {
    return {};
  }

 protected:
  struct Work {
    const Arguments* arguments;  // Must live as long as the exchange.
    bool prefers_runs = false;   // Write then takes Result::runs too.
  };

  // Null until it is known, which is during Read at the latest.
  [[nodiscard]] virtual const Operator* op() const = 0;
  // The request's bytes stay valid until Write has returned. Tensors in regions go through regions().
  virtual Work Read(const Bytes& request) = 0;
  // A chance to refuse before any work is done.
  virtual void CheckPlan(const Plan& /*plan*/) {}
  // Fills what AllocateReply returns. Results that went to a region have no `data`.
  virtual void Write(std::span<const Result> results) = 0;
  // Comes before the caller can learn the outcome.
  virtual void OnEnd(const RequestOutcome& /*outcome*/) noexcept {}

  std::span<std::byte> AllocateReply(size_t bytes);
  [[nodiscard]] const Config& config() const { return resources_.config; }
  [[nodiscard]] const Models& models() const { return resources_.models; }
  [[nodiscard]] RegionUse& regions() { return *regions_; }
  // Where the request runs.
  [[nodiscard]] Device device() const { return choice_.device; }

 private:
  [[nodiscard]] Job MakeJob(Device device) const;
  void Submit(Job job);
  [[nodiscard]] std::string_view name() const final { return op()->name; }
  void OnStart() final;
  void CheckInTime() const final;
  void Collect(std::span<const Result> results) final;
  void Finish(std::exception_ptr failure) noexcept final;
  void Record(const grpc::Status& status);

  const Resources& resources_;
  Call& call_;
  Done done_;
  std::optional<HeldRequest> request_;
  std::optional<RegionUse> regions_;
  Work work_{};
  Router::Choice choice_;
  RequestOutcome outcome_;
  Clock::time_point arrived_;
  Clock::time_point started_;
  HeldBytes::Hold reply_hold_;
  grpc::Slice reply_;
};

using MakeExchange = std::function<std::shared_ptr<Exchange>(Call& call)>;

// A call of one request.
Route UnaryRoute(MakeExchange make_exchange);
// A call of any number, which run one after another. It may stay idle for as long as its caller likes.
Route StreamRoute(MakeExchange make_exchange);

}  // namespace aftermath::server
