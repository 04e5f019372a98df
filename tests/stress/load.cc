#include "tests/stress/load.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <future>

namespace aftermath::test {

// One thread's connections and calls.
class Load::Sender {
 public:
  Sender(const std::string& address, const Message& message, int64_t connections)
      : method_(message.method), bytes_(message.bytes) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    while (std::ssize(stubs_) < connections) {
      stubs_.emplace_back(grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
    }
  }

  Outcomes Offer(double rate, int64_t most_open, Seconds time) {
    const Clock::time_point start = Clock::now();
    Outcomes outcomes{.fewest_open = INT64_MAX};
    for (Seconds now{}; now < time; now = Clock::now() - start) {
      const Seconds due = open_ < most_open ? Seconds(static_cast<double>(outcomes.sent) / rate) : time;
      if (due <= now) {
        Send();
        ++outcomes.sent;
      }
      Collect(std::min(due, time) - now, outcomes);
      outcomes.fewest_open = std::min(outcomes.fewest_open, open_);
    }
    return outcomes;
  }

  Outcomes Settle() {
    Outcomes outcomes;
    while (open_ > 0) Collect(std::chrono::seconds(1), outcomes);
    return outcomes;
  }

 private:
  struct Call {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  void Send() {
    auto* call = new Call;
    call->context.set_deadline(std::chrono::system_clock::now() + Caller::kPatience);
    call->reader = stubs_[sent_++ % stubs_.size()].PrepareUnaryCall(&call->context, method_, {&bytes_, 1}, &queue_);
    call->reader->StartCall();
    call->reader->Finish(&call->reply, &call->status, call);
    ++open_;
  }

  void Collect(Seconds wait, Outcomes& outcomes) {
    void* tag = nullptr;
    bool ok = false;
    const auto until = std::chrono::system_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(wait);
    if (queue_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) return;
    const std::unique_ptr<Call> call(static_cast<Call*>(tag));
    --open_;
    if (call->status.ok()) {
      ++outcomes.answered;
    } else if (call->status.error_code() == grpc::UNAVAILABLE &&
               call->status.error_message().find("--max-") != std::string::npos) {
      ++outcomes.shed;
    } else if (outcomes.failed++ == 0) {
      Say("{}", Reply{call->status, {}}.text());
    }
  }

  const std::string method_;
  const grpc::Slice bytes_;
  grpc::CompletionQueue queue_;
  std::vector<grpc::GenericStub> stubs_;
  size_t sent_ = 0;
  int64_t open_ = 0;
};

namespace {

int64_t Share(int64_t total, int64_t index, int64_t parts) { return total / parts + (index < total % parts ? 1 : 0); }

}  // namespace

Load::Load(const std::string& address, const Message& message, int connections, int threads) {
  for (int i = 0; i < threads; ++i) {
    senders_.push_back(std::make_unique<Sender>(address, message, Share(connections, i, threads)));
  }
}

template <class Work>
Outcomes Load::OnEverySender(Work work) {
  std::vector<std::future<Outcomes>> parts;
  parts.reserve(senders_.size());
  for (const auto& sender : senders_) {
    parts.push_back(std::async(std::launch::async, work, std::ref(*sender), std::ssize(parts)));
  }
  Outcomes total;
  for (std::future<Outcomes>& future : parts) {
    const Outcomes part = future.get();
    total.sent += part.sent;
    total.answered += part.answered;
    total.shed += part.shed;
    total.failed += part.failed;
    total.fewest_open += part.fewest_open;
  }
  return total;
}

Load::~Load() { Settle(); }

Outcomes Load::Offer(double rate, int64_t most_open, Seconds time) {
  const int64_t threads = std::ssize(senders_);
  Outcomes outcomes = OnEverySender([&](Sender& sender, int64_t index) {
    return sender.Offer(rate / static_cast<double>(threads), Share(most_open, index, threads), time);
  });
  outcomes.seconds = time.count();
  return outcomes;
}

Outcomes Load::Settle() {
  return OnEverySender([](Sender& sender, int64_t /*index*/) { return sender.Settle(); });
}

}  // namespace aftermath::test
