#include "server/services/exchange.h"

#include <utility>

#include "server/rpc/call_log.h"
#include "server/rpc/status.h"

namespace aftermath::server {
namespace {

// The CPU's ways of failing that the GPU need not share: its patience, and limits on memory and work.
bool MaySucceedOnGpu(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == ErrorCode::kResourceExhausted;
  } catch (...) {
    return false;
  }
}

}  // namespace

Exchange::Exchange(const Resources& resources, Call& call)
    : Task(call.deadline()),
      resources_(resources),
      call_(call),
      regions_(std::in_place, resources.regions, call.is_local()) {}

void Exchange::Begin(grpc::ByteBuffer& message, Done done) {
  done_ = std::move(done);
  arrived_ = Clock::now();
  outcome_.received_bytes = static_cast<int64_t>(message.Length());
  try {
    request_.emplace(message, config().max_message_bytes, resources_.held);
    work_ = Read(request_->bytes());
    regions_->CheckIntact();
    Job job = MakeJob(resources_.executor.target().device);
    regions_->FillOutputSpace(job);
    CheckPlan(job.plan());
    choice_ = resources_.router.Choose(op()->name, job.plan().inputs());
    Submit(choice_.device == job.plan().target().device ? std::move(job) : MakeJob(choice_.device));
  } catch (...) {
    Finish(std::current_exception());
  }
}

Job Exchange::MakeJob(Device device) const {
  Target target = resources_.executor.target();
  if (device != target.device) target = {device, target.limits, /*threads=*/1};
  Job job(op()->MakePlan(*work_.arguments, target), regions_->destinations());
  if (work_.prefers_runs) job.PreferRuns();
  return job;
}

// The task keeps the call alive, whose handler keeps the exchange until it is done.
void Exchange::Submit(Job job) {
  outcome_.device = choice_.device;
  resources_.executor.Submit({call_.shared_from_this(), this}, std::move(job));
}

void Exchange::OnStart() { started_ = Clock::now(); }

void Exchange::CheckInTime() const {
  if (Clock::now() - started_ > choice_.patience) throw Error(ErrorCode::kResourceExhausted, "too slow for the CPU");
}

void Exchange::Collect(std::span<const Result> results) {
  resources_.router.Record(std::exchange(choice_, {choice_.device}), Clock::now() - started_);
  regions_->CheckIntact();
  request_->ReleaseHold();
  Write(results);
  resources_.router.CountAnswer(choice_.device);
}

std::span<std::byte> Exchange::AllocateReply(size_t bytes) {
  reply_hold_ = resources_.held.ForReply(static_cast<int64_t>(bytes));
  reply_ = grpc::Slice(bytes);
  return std::as_writable_bytes(std::span(const_cast<uint8_t*>(reply_.begin()), bytes));
}

void Exchange::Finish(std::exception_ptr failure) noexcept {
  if (failure && choice_.history != nullptr && choice_.device == Device::kCpu && MaySucceedOnGpu(failure)) {
    resources_.router.Record(choice_, 2 * choice_.patience);
    choice_ = {Device::kCuda};
    return Submit(MakeJob(Device::kCuda));
  }
  try {
    if (failure) regions_->CheckIntact();  // The likelier cause than whatever was found in blank memory.
  } catch (const Error&) {
    failure = std::current_exception();
  }
  // Freeing a large message takes a while, which the caller need not wait for.
  if (request_) request_->ReleaseHold();
  const std::optional<HeldRequest> request = std::exchange(request_, std::nullopt);
  regions_.reset();
  const grpc::Status status = failure ? ToStatus(failure) : grpc::Status::OK;
  Record(status);
  // `done` may let go of this exchange.
  const Done done = std::move(done_);
  done(status, failure ? grpc::ByteBuffer() : grpc::ByteBuffer(&reply_, 1));
}

void Exchange::Record(const grpc::Status& status) {
  outcome_.op = op();
  outcome_.code = status.error_code();
  outcome_.total = Clock::now() - arrived_;
  outcome_.phases = phases();
  outcome_.sent_bytes = status.ok() ? static_cast<int64_t>(reply_.size()) : 0;
  if (!OutputBytesOf(status)) {
    resources_.metrics.Count(outcome_);
    LogEnd(call_, status, &outcome_);
  }
  OnEnd(outcome_);
}

}  // namespace aftermath::server
