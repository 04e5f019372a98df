// A request of mask_targets, as both back ends see it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/roi/grid.h"

namespace aftermath {
class CpuContext;
}

namespace aftermath::mask_targets {

// A RoI with what it was matched to. A negative match or label means none.
struct Assignment {
  float box[4];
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

  // Reports what is wrong with the RoI, and then returns false.
  AFTERMATH_HD bool Read(int64_t index, Assignment& assignment) const {
    const double match = Number(matches, index);
    const double label = Number(classes, index);
    const bool finite = roi::ReadCoordinates(rois, index * 4, assignment.box, *report);
    const bool matched = ToIndex(match, masks_per_image, assignment.match);
    const bool labelled = ToIndex(label, num_classes, assignment.label);
    if (!matched) report->Fail(roi::Flaw::kMatch, index);
    if (!labelled) report->Fail(roi::Flaw::kClass, index);
    if (assignment.match < 0) assignment.label = -1;
    return finite && matched && labelled;
  }

  [[nodiscard]] AFTERMATH_HD roi::BinGrid<roi::MeanAxis> GridOf(const Assignment& assignment) const {
    return {assignment.box, binning, masks};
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
  AFTERMATH_HD static double Number(const AnyArray& numbers, int64_t index) {
    return IsFloat(numbers.dtype) ? numbers.Float(index) : static_cast<double>(numbers.Integer(index));
  }

  // False unless the number is whole and below `count`. An infinity is not whole.
  AFTERMATH_HD static bool ToIndex(double number, int count, int& index) {
    const bool valid = number < count && number - floor(number) == 0;
    index = valid && number >= 0 ? static_cast<int>(number) : -1;
    return valid;
  }
};

size_t CpuWorkspaceBytes(const Problem& problem, int threads);
void RunOnCpu(const Problem& problem, std::byte* workspace, int threads, const CpuContext& context);
void RunOnGpu(const Problem& problem, const CudaContext& context);

}  // namespace aftermath::mask_targets
