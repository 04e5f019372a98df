// A request of roi_pool or roi_align, as both back ends see it. The two differ only in their kind of axis.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/tensor.h"
#include "kernels/roi/common/fetch.h"
#include "kernels/roi/common/grid.h"

namespace aftermath {
class CpuContext;
}

namespace aftermath::roi {

enum class Reduction : uint8_t { kMax, kMean };

struct Roi {
  int image;
  float box[4];
};

struct Pooling {
  static constexpr int kRoiValues = 5;
  static constexpr int kPreparedBytes = 2048;

  Reduction reduction = Reduction::kMax;
  Features features;
  Binning binning;
  AnyArray rois;
  int roi_count = 0;
  void* pooled = nullptr;
  // Null, or kPreparedBytes for each RoI, in which the GPU may make its tables ahead.
  void* prepared = nullptr;
  Budget budget;
  Report* report = nullptr;

  // Reads a RoI. If it is invalid, reports why and returns false.
  AFTERMATH_HD bool Read(int64_t index, Roi& roi) const {
    const auto row = Coordinates<kRoiValues>::Fetch(rois, index);
    const bool finite = row.Check(index, *report);
    const float image = row.at[0];
    const bool in_batch = image >= 0 && image < static_cast<double>(features.images) && image == floorf(image);
    if (!in_batch) report->Fail(FaultKind::kRoi, index * kRoiValues);
    roi = {in_batch ? static_cast<int>(image) : 0, {row.at[1], row.at[2], row.at[3], row.at[4]}};
    return finite && in_batch;
  }

  template <class Axis>
  [[nodiscard]] AFTERMATH_HD BinGrid<Axis> GridOf(const Roi& roi) const {
    return {roi.box, binning, features};
  }

  [[nodiscard]] AFTERMATH_HD double Samples(const Roi& roi) const {
    return features.channels *
           (reduction == Reduction::kMax ? GridOf<MaxAxis>(roi).samples() : GridOf<MeanAxis>(roi).samples());
  }

  [[nodiscard]] AFTERMATH_HD double Samples(int64_t index) const {
    Roi roi{};
    return Read(index, roi) ? Samples(roi) : 0;
  }

  // The most pixels that one bin reads in one channel, if no RoI is larger than the map.
  [[nodiscard]] int64_t MaxReadsPerBin() const {
    constexpr int64_t kReadsPerSample = 4;
    const int64_t pixels = int64_t{features.height / binning.height + 1} * (features.width / binning.width + 1);
    if (reduction == Reduction::kMax) return pixels;
    const int ratio = binning.sampling.ratio;
    return ratio == 0 ? kReadsPerSample * pixels : Product({kReadsPerSample, ratio, ratio});
  }

  // Where a RoI's first bin of a channel lies in `pooled`.
  [[nodiscard]] AFTERMATH_HD int64_t PooledStart(int64_t index, int channel) const {
    return (index * features.channels + channel) * binning.bins();
  }
};

size_t CpuWorkspaceBytes(const Pooling& pooling, int threads);
void ComputeOnCpu(const Pooling& pooling, std::byte* memory, int threads, const CpuContext& context);
void EnqueueOnGpu(const Pooling& pooling, const CudaContext& context);

}  // namespace aftermath::roi
