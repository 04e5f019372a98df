// A request of mask_targets, as both back ends see it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/roi/common/fetch.h"
#include "kernels/roi/common/grid.h"

namespace aftermath {
class CpuContext;
}

namespace aftermath::mask_targets {

// A RoI with what it was matched to. A negative match or label means none.
struct Assignment {
  roi::Coordinates<4> box;
  int match;
  int label;
};

struct Problem {
  roi::Features masks;  // Each mask is an image of one channel.
  int masks_per_image = 0;
  roi::Binning binning;
  AnyArray rois;
  AnyArray matches;
  AnyArray classes;
  int roi_count = 0;
  int rois_per_image = 0;
  int num_classes = 0;
  bool compact = false;
  float* targets = nullptr;
  float* weights = nullptr;
  roi::Budget budget;
  Report* report = nullptr;

  // Reads a RoI. If it is invalid, reports why and returns false.
  AFTERMATH_HD bool Read(int64_t index, Assignment& assignment) const {
    const roi::FetchedNumber match(matches, index);
    const roi::FetchedNumber label(classes, index);
    assignment.box = roi::Coordinates<4>::Fetch(rois, index);
    const bool finite = assignment.box.Check(index, *report);
    const bool matched = ToIndex(match, matches.dtype, masks_per_image, assignment.match);
    const bool labelled = ToIndex(label, classes.dtype, num_classes, assignment.label);
    if (!matched) report->Fail(roi::FaultKind::kMatch, index);
    if (!labelled) report->Fail(roi::FaultKind::kClass, index);
    if (assignment.match < 0) assignment.label = -1;
    return finite && matched && labelled;
  }

  [[nodiscard]] AFTERMATH_HD roi::BinGrid<roi::MeanAxis> GridOf(const Assignment& assignment) const {
    return {assignment.box.at, binning, masks};
  }

  [[nodiscard]] AFTERMATH_HD double Samples(const Assignment& assignment) const {
    return assignment.match < 0 ? 0 : GridOf(assignment).samples();
  }

  [[nodiscard]] AFTERMATH_HD double Samples(int64_t index) const {
    Assignment assignment{};
    return Read(index, assignment) ? Samples(assignment) : 0;
  }

  // The matched mask, counted over the whole batch.
  [[nodiscard]] AFTERMATH_HD int64_t MaskOf(int index, const Assignment& assignment) const {
    return int64_t{index / rois_per_image} * masks_per_image + assignment.match;
  }

  // How often `targets` holds each RoI's target.
  [[nodiscard]] AFTERMATH_HD int copies() const { return compact ? 1 : num_classes; }

 private:
  // False unless the number is whole and below `count`.
  AFTERMATH_HD static bool ToIndex(const roi::FetchedNumber& fetched, DType dtype, int count, int& index) {
    int64_t number = fetched.Integer();
    if (IsFloat(dtype)) {
      const float value = fetched.Float(dtype);
      number = value - floorf(value) == 0 ? static_cast<int64_t>(Clamp(value, -1, 0x1p31F)) : count;
    }
    index = number >= 0 && number < count ? static_cast<int>(number) : -1;
    return number < count;
  }
};

size_t CpuWorkspaceBytes(const Problem& problem, int threads);
void ComputeOnCpu(const Problem& problem, std::byte* memory, int threads, const CpuContext& context);
void EnqueueOnGpu(const Problem& problem, const CudaContext& context);

}  // namespace aftermath::mask_targets
