#include <algorithm>

#include "kernels/core/cuda_check.h"
#include "kernels/detection/masks/gpu/kernels.h"
#include "kernels/detection/masks/gpu/rounds.h"
#include "kernels/detection/masks/tuning.h"

namespace aftermath::detection {
namespace {

// A strip reads a patch of each prototype, and its columns pass each row of the patch.
uint32_t StripsPerRound(const MaskMaps& maps) {
  constexpr int64_t kMostPassedCells = int64_t{8} * kGpuPatchCells;
  const int64_t read = int64_t{kGpuPatchCells} * (maps.kind == MapKind::kPrototypes ? maps.channels : 1);
  return static_cast<uint32_t>(
      std::clamp<int64_t>(tuning::mask_samples_per_round() / (read + kMostPassedCells), 1, INT32_MAX));
}

}  // namespace

MaskRounds::MaskRounds(const Masks& masks, const CudaContext& context, const Checkpoint& checkpoint)
    : masks_(masks), context_(context), checkpoint_(checkpoint), strips_per_round_(StripsPerRound(masks.maps)) {}

void MaskRounds::Copy(void* to, const void* from, size_t bytes) const {
  CheckCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context_.stream));
  CheckCuda(cudaStreamSynchronize(context_.stream));
}

void MaskRounds::EndRound() const {
  CheckCuda(cudaStreamSynchronize(context_.stream));
  if (checkpoint_) checkpoint_();
}

void MaskRounds::Restart(const Report& stopped) const {
  Report report;
  report.SetRows(kRowCounter, stopped.rows(kRowCounter));
  Copy(masks_.report, &report, sizeof(report));
}

StripList::Progress MaskRounds::ProgressOf(const StripList& list) const {
  StripList::Progress progress{};
  Copy(&progress, list.progress, sizeof(progress));
  return progress;
}

void MaskRounds::Measure() const {
  Masks masks = masks_;
  masks.is_given = true;  // Which makes the kernel take only the strips of its round.
  masks.strips_per_round = strips_per_round_;
  const int64_t rounds = CeilDiv(int64_t{ProgressOf(masks.candidates).strips}, strips_per_round_);
  for (int round = 0; round < rounds; ++round) {
    EnqueueMeasuring(masks, round, context_);
    EndRound();
  }
}

// Blocks take strips from `taken` up to `strips`, and find the summaries of earlier rounds in place.
void MaskRounds::Trace(const StripList& list, Coding coding, MaskMeasures* measures) const {
  const StripList::Progress whole = ProgressOf(list);
  for (uint32_t first = 0; first < whole.strips; first += strips_per_round_) {
    const StripList::Progress part{whole.masks, std::min(first + strips_per_round_, whole.strips), first};
    Copy(list.progress, &part, sizeof(part));
    EnqueueTracing(masks_, list, coding, measures, kLastRound, context_);
    EndRound();
  }
}

}  // namespace aftermath::detection
