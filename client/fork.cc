#include "client/fork.h"

#include <pthread.h>

#include <atomic>

#include "client/error.h"

namespace aftermath::client {
namespace {

std::atomic<bool> forked = false;

}  // namespace

void BeginUsingGrpc() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { forked = true; });
  if (!forked) return;
  throw Error(Status::kFailedPrecondition,
              "this process was forked from one that had already called a server, and gRPC does not survive a fork; "
              "fork before the first call or buffer, or exec in the child");
}

bool IsForkedFromGrpcUser() { return forked; }

}  // namespace aftermath::client
