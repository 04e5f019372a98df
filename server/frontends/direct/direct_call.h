#pragma once

#include <condition_variable>
#include <mutex>
#include <string>

#include "server/frontends/call.h"

namespace aftermath::server::direct {

// A call of one request and one answer. Whichever thread ends it leaves the answer here, for the connection to send.
class DirectCall final : public Call {
 public:
  struct Answer {
    Status status;
    OutgoingMessage reply;
  };

  DirectCall(Pipeline& pipeline, std::string method, std::string traceparent, Clock::time_point deadline);
  ~DirectCall() override { Close(); }

  [[nodiscard]] const std::string& method() const override { return method_; }
  [[nodiscard]] Clock::time_point deadline() const override { return deadline_; }
  [[nodiscard]] bool is_local() const override { return true; }
  [[nodiscard]] std::string_view traceparent() const override { return traceparent_; }

  // No method of a direct call streams, so these two throw.
  void Read() override;
  void Write(OutgoingMessage message) override;
  void Reply(OutgoingMessage message) override { End({Status(), std::move(message)}); }
  void Finish(const Status& status) override { End({status, {}}); }

  // Waits until the call has ended, and cancels it at its deadline.
  Answer TakeAnswer();

  // The connection is this call's transport.
  using Call::Close;
  using Call::Deliver;
  using Call::MarkCancelled;
  using Call::Open;
  using Call::RecordDrop;
  using Call::Refuse;

 private:
  void End(Answer answer);

  const std::string method_;
  const std::string traceparent_;
  const Clock::time_point deadline_;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  Answer answer_;
};

}  // namespace aftermath::server::direct
