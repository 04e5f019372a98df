#include "server/monitoring/phases.h"

#include <string>

#if AFTERMATH_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace aftermath::server {
namespace {

constexpr std::array<std::string_view, kPhases.size()> kPhaseNames = {"queue", "copy in", "compute", "copy out"};

}  // namespace

void PhaseTimes::Enter(std::optional<Phase> phase) {
  const Clock::time_point now = Clock::now();
  if (current_) {
    std::optional<Clock::duration>& spent = spent_.at(static_cast<size_t>(*current_));
    spent = spent.value_or(Clock::duration::zero()) + (now - since_);
  }
  current_ = phase;
  since_ = now;
}

#if AFTERMATH_CUDA
ProfilerRange::ProfilerRange(std::string_view name) { nvtxRangePushA(std::string(name).c_str()); }
ProfilerRange::~ProfilerRange() { nvtxRangePop(); }
#else
ProfilerRange::ProfilerRange(std::string_view /*name*/) {}
ProfilerRange::~ProfilerRange() = default;
#endif

ScopedPhase::ScopedPhase(PhaseTimes& times, Phase phase)
    : times_(times), range_(kPhaseNames.at(static_cast<size_t>(phase))) {
  times_.Enter(phase);
}

}  // namespace aftermath::server
