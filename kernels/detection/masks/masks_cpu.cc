// Masks on the CPU: a task traces each detection's strips, and their runs are then joined.
#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "kernels/core/cpu_context.h"
#include "kernels/detection/masks/masks.h"

namespace aftermath::detection {
namespace {

template <class T>
void SumPrototypes(const Masks& masks, const T* prototypes, const float* coefficients, const Strip& strip,
                   float* patch) {
  const int size = strip.patch_size();
  std::array<int, kPatchCapacity> cells;
  for (int i = 0; i < size; ++i) cells[i] = strip.CellOf(i, masks.width);
  std::fill_n(patch, size, 0.0F);
  for (int channel = 0; channel < masks.channels; ++channel) {
    const T* prototype = prototypes + int64_t{channel} * masks.height * masks.width;
    const float coefficient = coefficients[channel];
    for (int i = 0; i < size; ++i) patch[i] += coefficient * Widen(prototype[cells[i]]);
  }
}

// Adds the number of runs to `total`, and stops keeping them once that is past the capacity.
std::vector<int32_t> TraceMask(const Masks& masks, const MaskShape& shape, int64_t detection,
                               std::atomic<int64_t>& total, const CpuContext& context) {
  std::vector<int32_t> runs;
  uint32_t previous = 0;
  const auto flip = [&](uint32_t position) {
    runs.push_back(static_cast<int32_t>(position - previous));
    previous = position;
  };
  std::array<float, kPatchCapacity> patch;
  for (int index = 0; index < shape.strips(); ++index) {
    context.Check();
    const Strip strip(shape, index);
    VisitFloatType(masks.prototypes.dtype, [&]<class T>(T) {
      SumPrototypes(masks, masks.PrototypesOf<T>(shape.image), masks.coefficients + detection * masks.channels, strip,
                    patch.data());
    });
    const int64_t before = std::ssize(runs);
    for (int column = 0; column < strip.columns(); ++column) strip.Trace(patch.data(), column, flip);
    if (strip.is_last()) flip(strip.image_pixels());
    total += std::ssize(runs) - before;
    if (total > masks.run_capacity) runs.clear();
  }
  return runs;
}

}  // namespace

void TraceMasksOnCpu(const Masks& masks, const CpuContext& context) {
  if (masks.report->stopped()) return;
  std::vector<MaskShape> shapes;
  int64_t samples = 0;
  for (int image = 0; image < masks.images; ++image) {
    if (!masks.CheckImage(image)) return;
    for (int i = 0; i < masks.counts[image]; ++i) {
      shapes.push_back(masks.ShapeOf(image, std::ssize(shapes)));
      samples += masks.Samples(shapes.back());
    }
  }
  if (samples > masks.most_samples) return masks.report->Fail(MaskFault::kTooMuchWork, 0);

  std::vector<std::vector<int32_t>> runs(shapes.size());
  std::atomic<int64_t> total = 0;
  context.ForEach(std::ssize(shapes), [&](int64_t detection, int /*thread*/) {
    runs[detection] = TraceMask(masks, shapes[detection], detection, total, context);
  });
  if (total > masks.run_capacity) return masks.report->RequestCapacity(kMaskRunCapacity, total);
  int32_t* next = masks.runs;
  for (size_t detection = 0; detection < runs.size(); ++detection) {
    masks.run_counts[detection] = static_cast<int32_t>(runs[detection].size());
    next = std::ranges::copy(runs[detection], next).out;
  }
  masks.report->SetRows(kMaskRowCounter, total);
}

}  // namespace aftermath::detection
