#include "server/pipeline/operator_request.h"

#include <utility>

#include "server/monitoring/call_log.h"

namespace aftermath::server {

OperatorRequest::OperatorRequest(Pipeline& pipeline, CallContext& call)
    : Task(call.deadline()),
      pipeline_(pipeline),
      call_(call),
      regions_(std::in_place, pipeline.regions, call.is_local()) {}

void OperatorRequest::Start(ReceivedMessage message, Done done) {
  done_ = std::move(done);
  arrived_ = Clock::now();
  message_ = std::move(message);
  outcome_.received_bytes = static_cast<int64_t>(message_.size());
  try {
    if (outcome_.received_bytes > config().max_message_bytes) {
      throw Exhausted("the request has {} bytes, past the limit of {} for a message; --max-message-bytes raises it",
                      outcome_.received_bytes, config().max_message_bytes);
    }
    message_hold_ = pipeline_.held_bytes.ForRequest(outcome_.received_bytes);
    decoded_ = Decode(message_.chunks);
    regions_->CheckIntact();
    Job job = MakeJob(pipeline_.executor.target().device);
    regions_->FillOutputSpace(job);
    CheckPlan(job.plan());
    choice_ = pipeline_.router.Choose(*op(), job.plan().inputs(), call_.is_local());
    Submit(choice_.device == job.plan().target().device ? std::move(job) : MakeJob(choice_.device));
  } catch (...) {
    Finish(std::current_exception());
  }
}

Job OperatorRequest::MakeJob(Device device) {
  Target target = pipeline_.executor.target();
  if (device != target.device) target = {device, target.limits, /*threads=*/1};
  Job job(op()->MakePlan(*decoded_.arguments, target, std::bind_front(&OperatorRequest::Fetch, this)),
          regions_->destinations());
  if (decoded_.prefers_runs) job.PreferRuns();
  return job;
}

void OperatorRequest::Fetch(const Input& input, std::span<std::byte> to) {
  if (input.location == Device::kCpu) return Stage(input, to, CpuContext(nullptr, 1, {}));
  const ScopedGpu gpu(config().gpu);
  Download(to, input.data, /*stream=*/nullptr);
}

// The executor's pointer shares ownership of the call, and the call owns this request.
void OperatorRequest::Submit(Job job) {
  outcome_.device = choice_.device;
  pipeline_.executor.Submit({call_.shared_from_this(), this}, std::move(job));
}

void OperatorRequest::OnStart() { started_ = Clock::now(); }

void OperatorRequest::CheckTimeout() const {
  if (Clock::now() - started_ > choice_.cpu_timeout) throw Error(ErrorCode::kResourceExhausted, "too slow for the CPU");
}

void OperatorRequest::Collect(std::span<const Result> results) {
  pipeline_.router.Record(std::exchange(choice_, {choice_.device}), Clock::now() - started_);
  regions_->CheckIntact();
  message_hold_.reset();  // The message is about to be freed, so the reply may use its share of the limit.
  Encode(results);
  pipeline_.router.CountAnswer(choice_.device);
}

std::span<std::byte> OperatorRequest::AllocateReply(size_t bytes) {
  reply_hold_ = pipeline_.held_bytes.ForReply(static_cast<int64_t>(bytes));
  reply_ = OutgoingMessage::Allocate(bytes);
  return reply_.bytes();
}

// A request that the router sent to the CPU can pass its timeout there, or a limit that it would not pass on the GPU.
bool OperatorRequest::ShouldRetryOnGpu(const std::exception_ptr& failure) const {
  return choice_.history != nullptr && choice_.device == Device::kCpu &&
         ToStatus(failure).code == StatusCode::kResourceExhausted;
}

void OperatorRequest::RetryOnGpu() {
  pipeline_.router.Record(choice_, 2 * choice_.cpu_timeout);
  choice_ = {Device::kCuda};
  Submit(MakeJob(Device::kCuda));
}

void OperatorRequest::Finish(std::exception_ptr failure) noexcept {
  try {
    if (failure && ShouldRetryOnGpu(failure)) return RetryOnGpu();
    // A region that shrank reads as zeros, so it is the likelier cause of any fault that was found in the data.
    if (failure) regions_->CheckIntact();
  } catch (...) {
    failure = std::current_exception();
  }
  // Freeing a large message takes a while, so that waits until the caller has been answered.
  const ReceivedMessage message = std::move(message_);
  message_hold_.reset();
  regions_.reset();
  const Status status = failure ? ToStatus(failure) : Status();
  if (failure) reply_ = {};
  if (!status.output_bytes) Record(status);
  // `done` may destroy this request.
  const Done done = std::move(done_);
  done(status, std::move(reply_));
}

void OperatorRequest::Record(const Status& status) {
  outcome_.op = op();
  outcome_.code = status.code;
  outcome_.total = Clock::now() - arrived_;
  outcome_.phases = phases();
  outcome_.sent_bytes = static_cast<int64_t>(reply_.size);
  pipeline_.metrics.Count(outcome_);
  LogEnd(call_, status, &outcome_);
  OnEnd(outcome_);
}

}  // namespace aftermath::server
