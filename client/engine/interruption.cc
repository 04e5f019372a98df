#include "client/engine/interruption.h"

#include <nanobind/nanobind.h>

#include "kernels/core/error.h"

namespace aftermath::python {
namespace {

// Taking the GIL from a busy thread takes 5 ms, so this is seldom enough to cost a tenth at most.
constexpr auto kSignalInterval = std::chrono::milliseconds(50);

}  // namespace

Interruption::Interruption(std::optional<double> timeout_seconds) : timeout_seconds_(timeout_seconds) {}

void Interruption::Check() {
  const Clock::time_point now = Clock::now();
  if (timeout_seconds_ && std::chrono::duration<double>(now - start_).count() >= *timeout_seconds_) {
    throw Error(ErrorCode::kDeadlineExceeded, "the request's deadline passed");
  }
  if (std::this_thread::get_id() != caller_ || now - signals_checked_ < kSignalInterval) return;
  const nanobind::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  signals_checked_ = Clock::now();
}

}  // namespace aftermath::python
