// A request of rotated_ps_roi_align, as both back ends see it.
#pragma once

#include <cfloat>
#include <cstddef>
#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/primitives/bilinear.h"
#include "kernels/roi/common/features.h"
#include "kernels/roi/common/fetch.h"
#include "kernels/roi/rotated_ps_roi_align/quad.h"

namespace aftermath {
class CpuContext;
}

namespace aftermath::rotated_ps_roi_align {

enum class Mode : uint8_t { kMax, kMean };

// What a quad counts against the limit for each sample of its largest bin, over all its channels.
struct SampleCost {
  // A bin with more samples is long. Its sides slant by 64 pixels, which no detector's do.
  static constexpr double kLongBin = 4096;

  double in_short_bin = 0;
  double in_long_bin = 0;

  [[nodiscard]] AFTERMATH_HD double Of(double samples) const {
    return samples * (samples > kLongBin ? in_long_bin : in_short_bin);
  }
};

struct Problem {
  roi::Features features;
  AnyArray rois;
  AnyArray orders;
  int roi_count = 0;
  int rois_per_image = 0;
  GridSide down;
  GridSide across;
  int bank = 0;  // How many channels each bin pools.
  Mode mode = Mode::kMax;
  double max_bin_samples = 0;
  SampleCost cost;
  void* pooled = nullptr;
  int32_t* argmax = nullptr;
  roi::Budget budget;
  Report* report = nullptr;

  [[nodiscard]] AFTERMATH_HD int bins() const { return down.bins * across.bins; }

  // Reads a quad. If it is invalid, reports why and returns false.
  AFTERMATH_HD bool Read(int64_t index, Quad& quad) const {
    const auto fetched_order = orders ? roi::FetchedNumber(orders, index) : roi::FetchedNumber();
    const auto corners = roi::Coordinates<Quad::kValues>::Fetch(rois, index);
    const bool finite = corners.Check(index, *report);
    const int64_t order = orders ? fetched_order.Integer() : -1;
    const bool ordered = order >= -1 && order < Quad::kCorners;
    if (!ordered) report->Fail(roi::FaultKind::kOrder, index);
    if (finite && ordered) quad = Quad(corners.at, static_cast<int>(order), features.height, features.width);
    return finite && ordered;
  }

  // A bin with too many samples is reported, and gets none.
  [[nodiscard]] AFTERMATH_HD BinSamples SamplesOf(int64_t index, const Quad& quad, int bin) const {
    const BinSamples samples = quad.Samples(bin / across.bins, bin % across.bins, down, across);
    if (samples.count() <= max_bin_samples) return samples;
    report->Fail(roi::FaultKind::kBinSamples, index);
    return {};
  }

  // What a quad counts against the limit. Every bin counts as the largest, so that a GPU block, which sees one bin, can
  // tell when the quad is past its share.
  [[nodiscard]] AFTERMATH_HD double Samples(int64_t index, const Quad& quad) const {
    double most = 0;
    for (int bin = 0; bin < bins(); ++bin) most = Max(most, SamplesOf(index, quad, bin).count());
    return cost.Of(most);
  }

  [[nodiscard]] AFTERMATH_HD double Samples(int64_t index) const {
    Quad quad{};
    return Read(index, quad) ? Samples(index, quad) : 0;
  }
};

// One channel of one bin, as its samples arrive in row-major order.
struct Pooled {
  float value;
  int argmax = 0;

  AFTERMATH_HD explicit Pooled(Mode mode) : value(mode == Mode::kMax ? -FLT_MAX : 0) {}
  AFTERMATH_HD Pooled(float so_far, int winner) : value(so_far), argmax(winner) {}

  AFTERMATH_HD void Add(Mode mode, float sample, int number) {
    if (mode == Mode::kMean) {
      value += sample;
    } else if (value < sample) {
      value = sample;
      argmax = number;
    }
  }

  [[nodiscard]] AFTERMATH_HD float Finish(Mode mode, int samples) const {
    if (samples == 0) return 0;
    return mode == Mode::kMean ? value / static_cast<float>(samples) : value;
  }
};

SampleCost CpuSampleCost(const Problem& problem);
size_t CpuWorkspaceBytes(const Problem& problem, int threads);
void ComputeOnCpu(const Problem& problem, std::byte* memory, int threads, const CpuContext& context);
void EnqueueOnGpu(const Problem& problem, const CudaContext& context);

}  // namespace aftermath::rotated_ps_roi_align
