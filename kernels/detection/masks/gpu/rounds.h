// Runs the stages of a long request a few milliseconds at a time, with a wait and a checkpoint after each launch.
//
// Only the device knows how long a request is, so the first listing allows the samples of one round, and a request
// that has more is listed again here. No fault ends a stage early, so the first in the input is the one reported.
#pragma once

#include "kernels/core/cpu_context.h"
#include "kernels/detection/masks/masks.h"

namespace aftermath::detection {

class MaskRounds {
 public:
  MaskRounds(const Masks& masks, const CudaContext& context, const Checkpoint& checkpoint);

  // Takes the fault out of the device's report.
  void Restart(const Report& stopped) const;
  void Measure() const;
  void Trace(const StripList& list, Coding coding, MaskMeasures* measures) const;
  // Waits for the kernels so far, and throws if the caller has given up.
  void EndRound() const;

 private:
  [[nodiscard]] StripList::Progress ProgressOf(const StripList& list) const;
  void Copy(void* to, const void* from, size_t bytes) const;

  const Masks& masks_;
  const CudaContext& context_;
  const Checkpoint& checkpoint_;
  uint32_t strips_per_round_;
};

}  // namespace aftermath::detection
