// The boundary between transports and protocols. A transport, such as gRPC, implements Call and moves raw messages. A
// protocol, such as the typed API, adds a Route for each of its methods, whose Handler reacts to those messages.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "server/base/call_context.h"
#include "server/base/status.h"
#include "server/monitoring/outcome.h"
#include "server/pipeline/admission.h"
#include "server/pipeline/message.h"

namespace aftermath::server {

class Call;
struct Pipeline;

// Serves one call, which owns it. The transport reads the first message unasked. An exception from OnMessage ends the
// call with the status that it stands for.
class Handler {
 public:
  explicit Handler(Call& call) : call_(call) {}
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  virtual ~Handler() = default;

  // The handler may move the message away.
  virtual void OnMessage(ReceivedMessage& message) = 0;
  virtual void OnNoMoreMessages();
  virtual void OnWritten() {}

  // These three may come at any time, from any thread, and more than once.
  virtual void OnCancelled() {}
  virtual void OnUnready() {}
  virtual void OnDraining() {}

 protected:
  [[nodiscard]] Call& call() const { return call_; }

 private:
  Call& call_;
};

struct Route {
  std::function<std::unique_ptr<Handler>(Call& call)> make_handler;
  // The call runs operators. A draining server refuses new ones and waits for the rest; it waits for no other call.
  bool needs_admission = false;
  // OnMessage may take long, so the transport must serve other calls on another thread meanwhile.
  bool may_block = false;
  // --transfer-timeout-ms does not apply to the wait for a message.
  bool may_idle = false;
};

// By the method's path.
using Routes = std::map<std::string, Route, std::less<>>;

// A route for calls of one message. `answer` ends the call, at once or later, or throws.
Route SimpleRoute(std::function<void(const ReceivedMessage& message, Call& call)> answer, bool may_block = false);

// Returns a token. When its last copy is destroyed, the call ends with an empty message.
std::shared_ptr<void> ReplyWhenReleased(Call& call);

inline Status TransferTimedOut() {
  return {StatusCode::kCancelled, "a message took longer than --transfer-timeout-ms"};
}

// Methods may be called from any thread, with at most one read and one write or finish under way. A transfer that takes
// longer than --transfer-timeout-ms cancels the call.
class Call : public CallContext {
 public:
  explicit Call(Pipeline& pipeline) : pipeline_(pipeline) {}

  [[nodiscard]] const Admission& admission() const;

  // Leads to OnMessage or OnNoMoreMessages.
  virtual void Read() = 0;
  // Leads to OnWritten, unless the call is cancelled.
  virtual void Write(OutgoingMessage message) = 0;
  // Each ends the call: with a last message and OK, or with a status alone. Only the first counts.
  virtual void Reply(OutgoingMessage message) = 0;
  virtual void Finish(const Status& status) = 0;

  // Passes an event to the handler, if the call has one yet.
  void Notify(void (Handler::*event)());

 protected:
  // The rest is for the transport.

  // Admits the call and makes its handler. Returns null if it has refused the call instead.
  const Route* Open(const Routes& routes);
  // Passes the message that `take_message` returns to the handler. An exception from either ends the call.
  void Deliver(const std::function<ReceivedMessage()>& take_message);
  // May come before Open.
  void MarkCancelled();
  // Counts and logs a call that ends without its request being read, or its reply being delivered.
  void RecordDrop(DropReason reason, const Status& status);
  // Likewise, and ends the call.
  void Refuse(DropReason reason, const Status& status);
  // Destroys the handler and ends the admission. The transport's destructor calls it first.
  void Close();

 private:
  Pipeline& pipeline_;
  Admission::Ticket ticket_;
  std::unique_ptr<Handler> handler_;
  std::atomic<Handler*> published_handler_ = nullptr;  // For threads other than the one that opens the call.
  std::atomic<bool> cancelled_ = false;
};

}  // namespace aftermath::server
