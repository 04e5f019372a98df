#include "server/monitoring/crash_log.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>

#include "server/monitoring/log.h"

namespace aftermath::server {
namespace {

// By signal number. A sanitizer has handlers of its own, which still get their turn.
std::array<struct sigaction, NSIG> previous_actions;

void OnFatalSignal(int signal, siginfo_t* info, void* /*context*/) {
  LogFromSignalHandler(errno == ENOMEM ? "the server is out of memory and must exit; raise its memory limit, or lower "
                                         "--max-held-bytes and --max-request-bytes"
                                       : "the server has crashed");
  sigaction(signal, &previous_actions[signal], nullptr);
  // A fault recurs by itself when this handler returns. A signal that was sent does not.
  if (info->si_code <= 0) raise(signal);
}

[[noreturn]] void OnTerminate() {
  try {
    if (std::current_exception()) std::rethrow_exception(std::current_exception());
  } catch (const std::bad_alloc&) {
    errno = ENOMEM;
  } catch (const std::exception& error) {
    Log(LogLevel::kError, "nothing caught an exception: {}", error.what());
  }
  std::abort();
}

}  // namespace

void LogCrashes() {
  struct sigaction action{};
  action.sa_sigaction = OnFatalSignal;
  action.sa_flags = SA_SIGINFO;
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE}) {
    sigaction(signal, &action, &previous_actions[signal]);
  }
  std::set_terminate(OnTerminate);
}

}  // namespace aftermath::server
