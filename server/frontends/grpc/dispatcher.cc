#include "server/frontends/grpc/dispatcher.h"

#include <sys/resource.h>

#include <algorithm>
#include <latch>
#include <tuple>
#include <utility>

#include "server/base/heap.h"
#include "server/base/status.h"

namespace aftermath::server {
namespace {

// The shortest time between two checks of the transfers. About 100 MB of requests can arrive in it.
constexpr auto kWatchInterval = std::chrono::milliseconds(20);
constexpr auto kNever = Clock::time_point::max();

// The chunks point into gRPC's own slices.
ReceivedMessage TakeMessage(grpc::ByteBuffer& buffer) {
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!buffer.Dump(slices.get()).ok()) throw Invalid("the request cannot be read");
  buffer.Clear();
  ReceivedMessage message{{}, slices};
  message.chunks.reserve(slices->size());
  for (const grpc::Slice& slice : *slices)
    message.chunks.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
  return message;
}

grpc::ByteBuffer ToByteBuffer(OutgoingMessage message) {
  const grpc::Slice slice(message.data.release(), message.size,
                          [](void* data) { delete[] static_cast<std::byte*>(data); });
  return {&slice, 1};
}

}  // namespace

// A call whose every step completes through the queue. It lives for as long as a step is under way or a task needs it.
class Dispatcher::GrpcCall final : public Call {
 public:
  // An asynchronous operation, and its tag in the completion queue.
  struct Step {
    void (GrpcCall::*on_complete)(bool ok);
    std::shared_ptr<CallContext> call = nullptr;
    // Stored last as a step begins and loaded first as it ends, so that the thread sanitizer, which cannot look into
    // gRPC's queue, sees the call pass between threads.
    std::atomic<Clock::time_point> due = kNever;
    bool may_block = false;

    void Complete(bool ok) {
      const std::shared_ptr<CallContext> alive = std::move(call);
      (static_cast<GrpcCall&>(*alive).*on_complete)(ok);
    }
  };

  explicit GrpcCall(Dispatcher& dispatcher) : Call(dispatcher.pipeline_), dispatcher_(dispatcher) {}

  ~GrpcCall() override {
    Close();
    const std::scoped_lock lock(dispatcher_.mutex_);
    dispatcher_.calls_.erase(this);
    if (dispatcher_.calls_.empty()) dispatcher_.no_calls_left_.notify_all();
  }

  void Await() {
    context_.AsyncNotifyWhenDone(Begin(done_));
    grpc::ServerCompletionQueue* queue = dispatcher_.queue_.get();
    dispatcher_.service_.RequestCall(&context_, &stream_, queue, queue, Begin(arrival_));
  }

  [[nodiscard]] const std::string& method() const override { return context_.method(); }
  [[nodiscard]] bool is_local() const override { return context_.peer().starts_with("unix:"); }

  [[nodiscard]] std::string_view traceparent() const override {
    // gRPC builds its map of headers when first asked, without a lock.
    std::call_once(headers_mapped_, [this] { std::ignore = context_.client_metadata(); });
    const auto& headers = context_.client_metadata();
    const auto found = headers.find("traceparent");
    return found == headers.end() ? std::string_view() : std::string_view(found->second.data(), found->second.size());
  }

  [[nodiscard]] Clock::time_point deadline() const override {
    const auto left = context_.deadline() - std::chrono::system_clock::now();
    return left > std::chrono::years(1) ? kNever : Clock::now() + left;
  }

  void Read() override {
    reading_since_ = Clock::now();
    stream_.Read(&message_, may_idle_ ? Begin(read_) : BeginTransfer(read_));
  }

  void Write(OutgoingMessage message) override {
    stream_.Write(ToByteBuffer(std::move(message)), BeginTransfer(write_));
  }
  void Finish(const Status& status) override {
    if (finished_.exchange(true)) return;
    if (status.output_bytes)
      context_.AddTrailingMetadata("aftermath-output-bytes", std::to_string(*status.output_bytes));
    stream_.Finish({static_cast<grpc::StatusCode>(status.code), status.message}, BeginTransfer(finish_));
  }
  void Reply(OutgoingMessage message) override {
    if (finished_.exchange(true)) return;
    stream_.WriteAndFinish(ToByteBuffer(std::move(message)), {}, grpc::Status::OK, BeginTransfer(finish_));
  }

  [[nodiscard]] Clock::time_point transfer_due() const {
    return std::min({read_.due.load(), write_.due.load(), finish_.due.load()});
  }
  [[nodiscard]] Clock::time_point reading_since() const { return reading_since_; }

  void CancelAsStalled() {
    if (std::exchange(stalled_, true)) return;
    RecordDrop(DropReason::kStalled, TransferTimedOut());
    context_.TryCancel();
  }

  // Ends the call if its message is still arriving.
  void Shed() {
    if (reading_since_.exchange(kNever) == kNever) return;
    Refuse(DropReason::kNoRoom,
           {StatusCode::kUnavailable, "other calls leave no room to receive this one; --max-held-bytes raises it"});
  }

 private:
  Step* Begin(Step& step, Clock::time_point due = kNever) {
    step.call = shared_from_this();
    step.due = due;
    return &step;
  }

  Step* BeginTransfer(Step& step) { return Begin(step, Clock::now() + dispatcher_.transfer_timeout_); }

  void OnArrival(bool ok) {
    if (!ok) {
      done_.call.reset();  // The server has shut down, and gRPC never completes `done_` for a call that did not arrive.
      return;
    }
    dispatcher_.AwaitCall();
    const Route* route = Open(dispatcher_.routes_);
    if (route == nullptr) return;
    if (route->needs_admission) dispatcher_.WatchOftenIfCallsOverlap();
    read_.may_block = route->may_block;
    may_idle_ = route->may_idle;
    Read();
  }

  void OnRead(bool ok) {
    if (reading_since_.exchange(kNever) == kNever) return;  // The call was shed.
    ok ? Deliver([this] { return TakeMessage(message_); }) : Notify(&Handler::OnNoMoreMessages);
  }

  void OnWritten(bool ok) {
    if (ok) Notify(&Handler::OnWritten);
  }

  void OnFinished(bool /*ok*/) {}

  // May run before OnArrival.
  void OnDone(bool /*ok*/) {
    if (context_.IsCancelled()) MarkCancelled();
  }

  Dispatcher& dispatcher_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer message_;
  std::atomic<Clock::time_point> reading_since_ = kNever;
  std::atomic<bool> finished_ = false;
  mutable std::once_flag headers_mapped_;
  bool stalled_ = false;
  bool may_idle_ = false;

  Step arrival_{&GrpcCall::OnArrival};
  Step read_{&GrpcCall::OnRead};
  Step write_{&GrpcCall::OnWritten};
  Step finish_{&GrpcCall::OnFinished};
  Step done_{&GrpcCall::OnDone};
};

Dispatcher::Dispatcher(grpc::ServerBuilder& builder, Pipeline& pipeline, Routes routes, size_t max_heap_growth)
    : pipeline_(pipeline),
      routes_(std::move(routes)),
      transfer_timeout_(std::chrono::milliseconds(pipeline.config.transfer_timeout_ms)),
      max_heap_bytes_(HeapBytes() + max_heap_growth),
      queue_(builder.AddCompletionQueue()) {
  builder.RegisterAsyncGenericService(&service_);
}

Dispatcher::~Dispatcher() { Stop(); }

void Dispatcher::Start(int threads, const std::function<void()>& prepare_thread) {
  const auto prepared = std::make_shared<std::latch>(threads);
  for (int thread = 0; thread < threads; ++thread) {
    AwaitCall();
    threads_.emplace_back([this, prepared, prepare_thread] {
      prepare_thread();
      prepared->arrive_and_wait();
      Poll();
    });
  }
  threads_.emplace_back([this] { WatchTransfers(); });
  prepared->wait();
}

void Dispatcher::AwaitCall() {
  const auto call = std::make_shared<GrpcCall>(*this);
  {
    const std::scoped_lock lock(mutex_);
    calls_.emplace(call.get(), call);
  }
  call->Await();
}

void Dispatcher::Poll() {
  void* tag = nullptr;
  bool ok = false;
  gate_.Enter();
  while (queue_->Next(&tag, &ok)) {
    auto* step = static_cast<GrpcCall::Step*>(tag);
    if (step->due.load() != kNever) step->due = kNever;
    const bool takes_long = step->may_block;
    if (takes_long) gate_.Leave();
    step->Complete(ok);
    if (takes_long) gate_.Enter();
  }
  gate_.Leave();
}

Dispatcher::Calls Dispatcher::LiveCalls() {
  Calls live;
  const std::scoped_lock lock(mutex_);
  for (const auto& entry : calls_) {
    if (auto call = entry.second.lock()) live.push_back(std::move(call));
  }
  return live;
}

// Only overlapping calls can flood the heap, so a lone call does not pay for waking the watching thread.
void Dispatcher::WatchOftenIfCallsOverlap() {
  if (pipeline_.admission.active_calls() < 2) return;
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(watching_often_, true)) watch_needed_.notify_one();
}

// This thread sleeps for at most the transfer timeout, so a transfer that begins meanwhile is not due before it wakes.
void Dispatcher::WatchTransfers() {
  std::unique_lock lock(mutex_);
  while (!watch_needed_.wait_for(lock, kWatchInterval, [this] { return stopped_; })) {
    lock.unlock();
    const Clock::time_point next_due = CancelStalledCalls();
    ShedArrivingRequests();
    lock.lock();
    watching_often_ = pipeline_.admission.active_calls() > 1 || drain_timed_out_;
    watch_needed_.wait_until(lock, next_due, [this] { return stopped_ || watching_often_; });
  }
}

Clock::time_point Dispatcher::CancelStalledCalls() {
  const Clock::time_point now = Clock::now();
  Clock::time_point next_due = now + transfer_timeout_;
  for (const auto& call : LiveCalls()) {
    const Clock::time_point due = call->transfer_due();
    if (due <= now) call->CancelAsStalled();
    next_due = std::min(next_due, due);
  }
  // A cancelled call stays overdue while its write is stuck in a full socket, and only closing that ends it.
  next_due <= now || drain_timed_out_ ? stalled_connections_.Sweep() : stalled_connections_.Forget();
  return next_due;
}

// gRPC does not give a message's size until all of it has arrived, so the heap's size is watched instead. gRPC's own
// ResourceQuota does not help: once a flood has filled it, the server goes on refusing connections after the flood.
void Dispatcher::ShedArrivingRequests() {
  // Measuring the heap is slow, and the process cannot have grown without a page fault.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  if (usage.ru_minflt == std::exchange(page_faults_, usage.ru_minflt)) return;
  const Clock::time_point recent = Clock::now() - kWatchInterval;
  std::multimap<Clock::time_point, std::shared_ptr<GrpcCall>> arriving;
  for (auto& call : LiveCalls()) {
    if (const Clock::time_point since = call->reading_since(); since < recent) arriving.emplace(since, std::move(call));
  }
  if (arriving.size() < 2 || HeapBytes() <= max_heap_bytes_) return;
  // The older half of the messages are nearer to complete, so the newer half is refused.
  for (auto entry = std::next(arriving.begin(), std::ssize(arriving) / 2); entry != arriving.end(); ++entry) {
    entry->second->Shed();
  }
}

void Dispatcher::NotifyCalls(void (Handler::*event)()) {
  for (const auto& call : LiveCalls()) call->Notify(event);
}

void Dispatcher::CloseStalledConnections() {
  const std::scoped_lock lock(mutex_);
  watching_often_ = drain_timed_out_ = true;
  watch_needed_.notify_one();
}

void Dispatcher::Stop() {
  std::unique_lock lock(mutex_);
  no_calls_left_.wait(lock, [this] { return calls_.empty(); });
  if (std::exchange(stopped_, true)) return;
  watch_needed_.notify_one();
  lock.unlock();
  queue_->Shutdown();
  Poll();
  threads_.clear();
}

}  // namespace aftermath::server
