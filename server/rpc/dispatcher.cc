#include "server/rpc/dispatcher.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <latch>
#include <tuple>
#include <utility>

#include "server/rpc/call_log.h"
#include "server/rpc/status.h"

namespace aftermath::server {
namespace {

// How often transfers are looked at, at most. Requests can arrive at about 100 MB in this time.
constexpr auto kWatchInterval = std::chrono::milliseconds(20);
constexpr auto kNever = Dispatcher::Clock::time_point::max();

// Leaves out the blocks that malloc maps one by one, such as slots.
size_t HeapBytes() { return mallinfo2().uordblks; }

}  // namespace

// A call whose every step completes through the queue. It lives for as long as a step is under way or a task needs it.
class Dispatcher::QueuedCall final : public Call {
 public:
  // The tag of a step.
  struct Step {
    void (QueuedCall::*on_complete)(bool ok);
    std::shared_ptr<Call> call = nullptr;
    // Stored last as a step begins and loaded first as it ends, so that the thread sanitizer, which cannot look into
    // gRPC's queue, sees the call change hands.
    std::atomic<Clock::time_point> due = kNever;
    bool may_block = false;

    void Complete(bool ok) {
      const std::shared_ptr<Call> alive = std::move(call);
      (static_cast<QueuedCall&>(*alive).*on_complete)(ok);
    }
  };

  explicit QueuedCall(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  ~QueuedCall() override {
    handler_.reset();
    const std::scoped_lock lock(dispatcher_.mutex_);
    dispatcher_.calls_.erase(this);
    if (is_work_) --dispatcher_.work_calls_;
    if (dispatcher_.draining_) dispatcher_.stop_progressed_.notify_all();
  }

  void Await() {
    context_.AsyncNotifyWhenDone(Begin(done_));
    grpc::ServerCompletionQueue* queue = dispatcher_.queue_.get();
    dispatcher_.service_.RequestCall(&context_, &stream_, queue, queue, Begin(arrival_));
  }

  [[nodiscard]] const std::string& method() const override { return context_.method(); }
  [[nodiscard]] bool is_local() const override { return context_.peer().starts_with("unix:"); }
  [[nodiscard]] bool ready() const override { return dispatcher_.ready_; }
  [[nodiscard]] bool draining() const override { return dispatcher_.draining_; }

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

  void Write(const grpc::ByteBuffer& message) override { stream_.Write(message, BeginTransfer(write_)); }
  void Finish(const grpc::Status& status) override {
    if (finished_.exchange(true)) return;
    if (const auto bytes = OutputBytesOf(status))
      context_.AddTrailingMetadata("aftermath-output-bytes", std::to_string(*bytes));
    stream_.Finish({status.error_code(), status.error_message()}, BeginTransfer(finish_));
  }
  void Reply(const grpc::ByteBuffer& message) override {
    if (!finished_.exchange(true)) stream_.WriteAndFinish(message, {}, grpc::Status::OK, BeginTransfer(finish_));
  }

  [[nodiscard]] Clock::time_point transfer_due() const {
    return std::min({read_.due.load(), write_.due.load(), finish_.due.load()});
  }
  [[nodiscard]] Clock::time_point reading_since() const { return reading_since_; }

  void CancelAsStalled() {
    if (std::exchange(stalled_, true)) return;
    RecordDrop(Drop::kStalled, {grpc::CANCELLED, "a message took longer than --transfer-timeout-ms"});
    context_.TryCancel();
  }

  // Ends the call if its message is still arriving.
  void Shed() {
    if (reading_since_.exchange(kNever) == kNever) return;
    Refuse(Drop::kNoRoom,
           {grpc::UNAVAILABLE, "other calls leave no room to receive this one; --max-held-bytes raises it"});
  }

  void Notify(void (Handler::*event)()) {
    if (Handler* handler = published_handler_) (handler->*event)();
  }

 private:
  Step* Begin(Step& step, Clock::time_point due = kNever) {
    step.call = shared_from_this();
    step.due = due;
    return &step;
  }

  Step* BeginTransfer(Step& step) { return Begin(step, Clock::now() + dispatcher_.transfer_timeout_); }

  void RecordDrop(Drop drop, const grpc::Status& status) {
    dispatcher_.metrics_.Count(drop);
    LogEnd(*this, status);
  }

  void Refuse(Drop drop, const grpc::Status& status) {
    RecordDrop(drop, status);
    Finish(status);
  }

  void OnArrival(bool ok) {
    if (!ok) {
      done_.call.reset();  // The server has shut down, and a call that never came is never done.
      return;
    }
    dispatcher_.AwaitCall();
    const auto route = dispatcher_.routes_.find(method());
    if (route == dispatcher_.routes_.end()) {
      return Refuse(Drop::kUnknownMethod,
                    {grpc::UNIMPLEMENTED, "this server has no such method; it may be older than the client"});
    }
    if (route->second.is_work && !AcceptWork()) {
      return Refuse(Drop::kStopping, {grpc::UNAVAILABLE, "the server is stopping"});
    }
    read_.may_block = route->second.may_block;
    may_idle_ = route->second.may_idle;
    handler_ = route->second.make_handler(*this);
    published_handler_ = handler_.get();
    if (cancelled_) handler_->OnCancelled();
    if (draining()) handler_->OnDraining();
    Read();
  }

  bool AcceptWork() {
    const std::scoped_lock lock(dispatcher_.mutex_);
    if (dispatcher_.draining_) return false;
    is_work_ = true;
    if (++dispatcher_.work_calls_ > 1 && !std::exchange(dispatcher_.watching_closely_, true)) {
      dispatcher_.watch_needed_.notify_one();
    }
    return true;
  }

  void OnRead(bool ok) {
    if (reading_since_.exchange(kNever) == kNever) return;
    if (!ok) return handler_->OnNoMoreMessages();
    grpc::ByteBuffer message;
    message.Swap(&message_);
    try {
      handler_->OnMessage(message);
    } catch (...) {
      const grpc::Status status = ToStatus(std::current_exception());
      LogEnd(*this, status);
      Finish(status);
    }
  }

  void OnWritten(bool ok) {
    if (ok) handler_->OnWritten();
  }

  void OnFinished(bool /*ok*/) {}

  // May overtake OnArrival.
  void OnDone(bool /*ok*/) {
    if (!context_.IsCancelled()) return;
    cancelled_ = true;
    Notify(&Handler::OnCancelled);
  }

  Dispatcher& dispatcher_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer message_;
  std::unique_ptr<Handler> handler_;
  std::atomic<Handler*> published_handler_ = nullptr;
  std::atomic<bool> cancelled_ = false;
  std::atomic<Clock::time_point> reading_since_ = kNever;
  std::atomic<bool> finished_ = false;
  mutable std::once_flag headers_mapped_;
  bool stalled_ = false;
  bool may_idle_ = false;
  bool is_work_ = false;

  Step arrival_{&QueuedCall::OnArrival};
  Step read_{&QueuedCall::OnRead};
  Step write_{&QueuedCall::OnWritten};
  Step finish_{&QueuedCall::OnFinished};
  Step done_{&QueuedCall::OnDone};
};

Dispatcher::Dispatcher(grpc::ServerBuilder& builder, Routes routes, Metrics& metrics, Clock::duration transfer_timeout,
                       size_t max_heap_growth)
    : routes_(std::move(routes)),
      metrics_(metrics),
      transfer_timeout_(transfer_timeout),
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
  const auto call = std::make_shared<QueuedCall>(*this);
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
    auto* step = static_cast<QueuedCall::Step*>(tag);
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

// A transfer that begins during a long sleep is due after it, so a lone call never has to wake this thread.
void Dispatcher::WatchTransfers() {
  std::unique_lock lock(mutex_);
  while (!watch_needed_.wait_for(lock, kWatchInterval, [this] { return stopped_; })) {
    lock.unlock();
    const Clock::time_point next_due = CancelStalledCalls();
    ShedArrivingRequests();
    lock.lock();
    watching_closely_ = work_calls_ > 1 || drain_timed_out_;
    watch_needed_.wait_until(lock, next_due, [this] { return stopped_ || watching_closely_; });
  }
}

Dispatcher::Clock::time_point Dispatcher::CancelStalledCalls() {
  const Clock::time_point now = Clock::now();
  Clock::time_point next_due = now + transfer_timeout_;
  for (const auto& call : LiveCalls()) {
    const Clock::time_point due = call->transfer_due();
    if (due <= now) call->CancelAsStalled();
    next_due = std::min(next_due, due);
  }
  // A call stays overdue until it has really ended.
  next_due <= now || drain_timed_out_ ? frozen_.Sweep() : frozen_.Forget();
  return next_due;
}

// gRPC tells no message's size until all of it is here, so the heap has to tell. Its own ResourceQuota is no way out:
// once a flood has filled that, the server goes on refusing connections after the flood has passed.
void Dispatcher::ShedArrivingRequests() {
  // Measuring the heap is slow, and the process cannot have grown without a page fault.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  if (usage.ru_minflt == std::exchange(page_faults_, usage.ru_minflt)) return;
  const Clock::time_point recent = Clock::now() - kWatchInterval;
  std::multimap<Clock::time_point, std::shared_ptr<QueuedCall>> arriving;
  for (auto& call : LiveCalls()) {
    if (const Clock::time_point since = call->reading_since(); since < recent) arriving.emplace(since, std::move(call));
  }
  if (arriving.size() < 2 || HeapBytes() <= max_heap_bytes_) return;
  // The older half is nearer to being whole.
  for (auto entry = std::next(arriving.begin(), std::ssize(arriving) / 2); entry != arriving.end(); ++entry) {
    entry->second->Shed();
  }
}

void Dispatcher::TurnUnready() {
  ready_ = false;
  for (const auto& call : LiveCalls()) call->Notify(&Handler::OnUnready);
}

bool Dispatcher::Drain(Clock::duration timeout) {
  draining_ = true;
  for (const auto& call : LiveCalls()) call->Notify(&Handler::OnDraining);
  std::unique_lock lock(mutex_);
  if (stop_progressed_.wait_for(lock, timeout, [this] { return work_calls_ == 0; })) return true;
  watching_closely_ = drain_timed_out_ = true;
  watch_needed_.notify_one();
  return false;
}

void Dispatcher::Stop() {
  draining_ = true;
  std::unique_lock lock(mutex_);
  stop_progressed_.wait(lock, [this] { return calls_.empty(); });
  if (std::exchange(stopped_, true)) return;
  watch_needed_.notify_one();
  lock.unlock();
  queue_->Shutdown();
  Poll();
  threads_.clear();
}

}  // namespace aftermath::server
