// rotated_ps_roi_align on the CPU. A task takes one bin of one image through many RoIs, with vectors along the bin's
// bank of channels. Channels-first planes are interleaved into a tile first, if enough RoIs read them.
#include <algorithm>
#include <atomic>

#include "kernels/core/cpu_context.h"
#include "kernels/primitives/per_thread.h"
#include "kernels/roi/rotated_ps_roi_align/problem.h"
#include "kernels/roi/tuning.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/roi/rotated_ps_roi_align/cpu.cc"
#include <hwy/foreach_target.h>

#include "kernels/roi/common/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::rotated_ps_roi_align::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using roi::HWY_NAMESPACE::Floats;
using roi::HWY_NAMESPACE::Vector;
using roi::HWY_NAMESPACE::Words;

// Neighbours::Mix, on vectors.
HWY_INLINE Vector Mix(const Neighbours& around, Vector at_low, Vector at_high) {
  return hn::Add(at_low, hn::Mul(hn::Set(Floats(), around.fraction), hn::Sub(at_high, at_low)));
}

}  // namespace

// What PoolChannel does, for kTileChannels at once.
void PoolChannels(const Problem& problem, const roi::Interleaved& pixels, const BinSamples& samples, float* values,
                  int32_t* argmax) {
  for (int channel = 0; channel < roi::kTileChannels; channel += roi::HWY_NAMESPACE::LaneCount()) {
    Vector pooled = hn::Set(Floats(), Pooled(problem.mode).value);
    auto winners = hn::Zero(Words());
    for (int row = 0, number = 0; row < samples.rows.count; ++row) {
      const auto y = Neighbours::Of(samples.rows[row], problem.features.height);
      for (int column = 0; column < samples.columns.count; ++column, ++number) {
        const auto x = Neighbours::Of(samples.columns[column], problem.features.width);
        const auto along = [&](int line) HWY_ATTR {
          const int64_t start = pixels.origin + channel + line * pixels.row_stride;
          return Mix(x, roi::HWY_NAMESPACE::LoadFloats(pixels.values, start + x.low * pixels.pixel_stride),
                     roi::HWY_NAMESPACE::LoadFloats(pixels.values, start + x.high * pixels.pixel_stride));
        };
        const Vector sample = Mix(y, along(y.low), along(y.high));
        if (problem.mode == Mode::kMean) {
          pooled = hn::Add(pooled, sample);
        } else {
          const auto wins = hn::Lt(pooled, sample);
          pooled = hn::IfThenElse(wins, sample, pooled);
          winners = hn::IfThenElse(hn::RebindMask(Words(), wins), hn::Set(Words(), number), winners);
        }
      }
    }
    hn::StoreU(pooled, Floats(), values + channel);
    hn::StoreU(winners, Words(), argmax + channel);
  }
}

// Compiled for each instruction set so that it can use its fused multiply-add.
BinSamples FindSamples(const Problem& problem, int index, const Quad& quad, int bin) {
  return problem.SamplesOf(index, quad, bin);
}

}  // namespace aftermath::rotated_ps_roi_align::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::rotated_ps_roi_align {

HWY_EXPORT(PoolChannels);
HWY_EXPORT(FindSamples);

namespace {

using roi::kTileChannels;

constexpr int kRoisPerTask = 4096;
// Samples between checkpoints.
constexpr double kCheckedSamples = 1 << 16;

bool UsesTiles(const Problem& problem) {
  const roi::Features& map = problem.features;
  return !map.channels_last && map.pixels() <= roi::kMaxTilePixels &&
         int64_t{map.pixels()} * kTileChannels <= int64_t{problem.rois_per_image} *
                                                      std::min(problem.bank, kTileChannels) *
                                                      tuning::rotated_cpu_tile_pixels();
}

bool ReadsInPlace(const roi::Features& map) { return map.channels_last && map.channels >= kTileChannels; }

int64_t TaskCount(const Problem& problem) {
  return problem.features.images * problem.bins() * CeilDiv(problem.bank, kTileChannels) *
         CeilDiv(problem.rois_per_image, kRoisPerTask);
}

struct ThreadScratch {
  float* tile;

  ThreadScratch(Carver& carver, const Problem& problem)
      : tile(carver.Take<float>(UsesTiles(problem) ? problem.features.pixels() * kTileChannels : 0)) {}
};

struct Workspace {
  Quad* quads;
  PerThread<ThreadScratch, Problem> threads;

  Workspace(Carver& carver, const Problem& problem, int thread_count)
      : quads(carver.Take<Quad>(problem.roi_count)),
        threads(carver, problem, std::min<int64_t>(thread_count, TaskCount(problem))) {}
};

// Copies the quads, and holds them to the limits. Their bins are counted only if a quick bound is not enough.
void ReadQuads(const Problem& problem, Quad* quads, const CpuContext& context) {
  bool surely_within_limits = true;
  for (int index = 0; index < problem.roi_count; ++index) {
    if (!problem.Read(index, quads[index])) continue;
    const double bound = quads[index].SampleBound(problem.down, problem.across);
    surely_within_limits &= bound <= problem.max_bin_samples && problem.cost.Of(bound) <= problem.budget.share;
  }
  if (problem.report->failed() || surely_within_limits) return;
  const int per_task = CeilDiv(kRoisPerTask, problem.bins());
  std::atomic<double> samples = 0;
  context.ForEach(CeilDiv(problem.roi_count, per_task), [&](int64_t task, int /*thread*/) {
    double own = 0;
    for (int64_t index = task * per_task; index < std::min<int64_t>((task + 1) * per_task, problem.roi_count);
         ++index) {
      own += problem.Samples(index, quads[index]);
    }
    samples += own;
  });
  if (samples > problem.budget.limit) problem.report->Fail(roi::FaultKind::kSamples, 0);
}

// The operator's definition.
Pooled PoolChannel(const Problem& problem, int64_t plane, const BinSamples& samples) {
  const roi::Features& map = problem.features;
  const auto pixel = [&](int y, int x) { return map.values.Float(plane + (y * map.width + x) * map.pixel_stride()); };
  Pooled pooled(problem.mode);
  for (int row = 0, number = 0; row < samples.rows.count; ++row) {
    const auto y = Neighbours::Of(samples.rows[row], map.height);
    for (int column = 0; column < samples.columns.count; ++column, ++number) {
      pooled.Add(problem.mode, Interpolate(y, Neighbours::Of(samples.columns[column], map.width), pixel), number);
    }
  }
  return pooled;
}

void RunTask(const Problem& problem, const Quad* quads, int64_t task, float* tile, const CpuContext& context) {
  const roi::Features& map = problem.features;
  const int runs = CeilDiv(problem.rois_per_image, kRoisPerTask);
  const int groups = CeilDiv(problem.bank, kTileChannels);
  const int first_roi = static_cast<int>(task % runs) * kRoisPerTask;
  const int in_bank = static_cast<int>(task / runs % groups) * kTileChannels;
  const int bin = static_cast<int>(task / runs / groups % problem.bins());
  const int image = static_cast<int>(task / runs / groups / problem.bins());
  const int channel = bin * problem.bank + in_bank;
  const int channels = std::min(kTileChannels, problem.bank - in_bank);

  const bool tiled = UsesTiles(problem);
  const bool in_place = ReadsInPlace(map);
  // Vectors that would run past a pixel's last channel start early.
  const int early = in_place ? std::max(channel + kTileChannels - map.channels, 0) : 0;
  const roi::Interleaved pixels = tiled ? FillTile(map, image, channel, {0, map.height, 0, map.width}, tile)
                                        : roi::Interleaved::InPlace(map, image, channel - early);
  double unchecked = 0;
  for (int roi = first_roi; roi < std::min(first_roi + kRoisPerTask, problem.rois_per_image); ++roi) {
    const int index = image * problem.rois_per_image + roi;
    const BinSamples samples = HWY_DYNAMIC_DISPATCH(FindSamples)(problem, index, quads[index], bin);
    float values[kTileChannels];
    int32_t argmax[kTileChannels];
    if (tiled || in_place) HWY_DYNAMIC_DISPATCH(PoolChannels)(problem, pixels, samples, values, argmax);
    const roi::Destination output{problem.pooled, map.values.dtype, int64_t{index} * map.channels + channel};
    for (int i = 0; i < channels; ++i) {
      const Pooled pooled = tiled || in_place ? Pooled(values[early + i], argmax[early + i])
                                              : PoolChannel(problem, map.Start(image, channel + i), samples);
      output.Set(i, pooled.Finish(problem.mode, samples.rows.count * samples.columns.count));
      problem.argmax[output.start + i] = pooled.argmax;
    }
    unchecked += samples.count();
    if (unchecked < kCheckedSamples) continue;
    context.Check();
    unchecked = 0;
  }
}

}  // namespace

// A bilinear sample takes as long for one channel on its own as for a whole vector of them.
SampleCost CpuSampleCost(const Problem& problem) {
  constexpr double kBilinearCost = 32;
  const bool by_vectors = UsesTiles(problem) || ReadsInPlace(problem.features);
  const double cost = kBilinearCost * problem.bins() * CeilDiv(problem.bank, by_vectors ? kTileChannels : 1);
  return {cost, cost};
}

size_t CpuWorkspaceBytes(const Problem& problem, int threads) {
  Carver carver;
  const Workspace workspace(carver, problem, threads);
  return carver.bytes();
}

void ComputeOnCpu(const Problem& problem, std::byte* memory, int threads, const CpuContext& context) {
  Carver carver(memory);
  const Workspace workspace(carver, problem, threads);
  ReadQuads(problem, workspace.quads, context);
  if (problem.report->failed()) return;
  context.ForEach(TaskCount(problem), [&](int64_t task, int thread) {
    RunTask(problem, workspace.quads, task, workspace.threads[thread].tile, context);
  });
}

}  // namespace aftermath::rotated_ps_roi_align
#endif
