// roi_pool and roi_align on the CPU. Small RoIs are pooled directly. The others are sorted by image and top edge, and
// neighbours form batches. A task takes one batch through one group of channels. If the batch reads its window of a
// channels-first map densely, the task first copies that window to a tile.
#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <utility>

#include "kernels/core/cpu_context.h"
#include "kernels/primitives/per_thread.h"
#include "kernels/roi/common/cpu/cost.h"
#include "kernels/roi/common/cpu/loops.h"
#include "kernels/roi/pooling/cpu/roi_simd.h"
#include "kernels/roi/pooling/problem.h"
#include "kernels/roi/tuning.h"

namespace aftermath::roi {
namespace {

// Work for a task, in taps of one vector: about a millisecond.
constexpr int64_t kTaskTaps = 1 << 19;
constexpr int kRoisPerTask = 1024;
// A request with fewer samples is not worth waking a thread for.
constexpr double kSharedSamples = 1 << 18;

// Starting on a plane of a RoI costs as much as this many taps.
constexpr int kTapsPerStart = 32;
// Finding the pixels that a RoI reads costs as much as interleaving this many.
constexpr double kPixelsPerPlacing = 16;

// A RoI with the window of the map that it reads.
struct PlacedRoi {
  Roi roi;
  int index;
  Window window;
  int64_t taps;
  bool is_small;
};

// Consecutive RoIs of one image, and the window around them all.
struct Batch {
  int first;
  int count;
  Window window;
  int64_t taps;
  int64_t roi_pixels;  // The sum of its RoIs' windows.

  static Batch Of(int first, const PlacedRoi& placed) {
    return {first, 1, placed.window, placed.taps, placed.window.pixels()};
  }
};

struct ThreadScratch {
  TapTable table;
  float* tile;

  ThreadScratch(Carver& carver, const Pooling& pooling)
      : table(carver, pooling.binning, pooling.features),
        tile(carver.Take<float>(pooling.features.channels_last || pooling.features.channels < 2
                                    ? 0
                                    : std::min(pooling.features.pixels(), kMaxTilePixels) * kTileChannels)) {}
};

// Channels are shared evenly between tasks.
int ChannelGroups(const Features& map) {
  return CeilDiv(map.channels, map.channels_last ? kMaxInterleavedChannels : kTileChannels);
}

struct Workspace {
  std::span<PlacedRoi> rois;
  Batch* batches;
  PerThread<ThreadScratch, Pooling> threads;

  Workspace(Carver& carver, const Pooling& pooling, int thread_count)
      : rois(carver.Take<PlacedRoi>(pooling.roi_count), pooling.roi_count),
        batches(carver.Take<Batch>(pooling.roi_count)),
        threads(carver, pooling,
                std::min<int64_t>(thread_count, int64_t{pooling.roi_count} * ChannelGroups(pooling.features))) {}
};

// A RoI with up to this many samples is pooled in less time than it takes to find its window and make its table. RoI
// Align gains only with few bins, because without a table it repeats work in every bin.
int64_t SmallRoiSamples(const Pooling& pooling) {
  constexpr int kFewBins = 4;
  constexpr int kNone = -1;
  const Binning& binning = pooling.binning;
  if (pooling.features.pixels() == 0) return kNone;
  if (pooling.reduction == Reduction::kMean) {
    return binning.sampling.ratio > 0 && binning.bins() <= kFewBins ? tuning::roi_cpu_small_mean_samples() : kNone;
  }
  return pooling.features.channels <= kSmallRoiPlanes ? tuning::roi_cpu_small_photo_samples()
                                                      : tuning::roi_cpu_small_max_samples();
}

// Copies the RoIs, which their sender may still change, holds them to the limit, and returns their samples. For now
// each RoI's window is the whole map, and its taps are estimated from its samples.
double ReadRois(const Pooling& pooling, std::span<PlacedRoi> rois) {
  const Features& map = pooling.features;
  const auto small_samples = static_cast<double>(Min<int64_t>(SmallRoiSamples(pooling), kMaxSmallRoiSamples));
  double samples = 0;
  double cost = 0;
  for (int index = 0; index < pooling.roi_count; ++index) {
    PlacedRoi& placed = rois[index];
    if (!pooling.Read(index, placed.roi)) continue;
    const double own = pooling.Samples(placed.roi);
    samples += own;
    cost += pooling.reduction == Reduction::kMax ? CpuCost(pooling.GridOf<MaxAxis>(placed.roi), pooling.binning, map)
                                                 : CpuCost(pooling.GridOf<MeanAxis>(placed.roi), pooling.binning, map);
    placed.index = index;
    placed.is_small = own <= small_samples;
    placed.window = {0, map.height, 0, map.width};
    placed.taps =
        static_cast<int64_t>(std::min(own / std::max(map.channels, 1), double{kTaskTaps})) + pooling.binning.bins();
  }
  if (cost > pooling.budget.limit) pooling.report->Fail(FaultKind::kSamples, 0);
  return samples;
}

template <class Visit>
void ForEachRoi(std::span<PlacedRoi> rois, const Workspace& workspace, const CpuContext& context, const Visit& visit) {
  context.ForEach(CeilDiv(std::ssize(rois), kRoisPerTask), [&](int64_t task, int thread) {
    ThreadScratch scratch = workspace.threads[thread];
    const auto rest = rois.subspan(task * kRoisPerTask);
    for (PlacedRoi& placed : rest.first(std::min<size_t>(rest.size(), kRoisPerTask))) visit(placed, scratch.table);
  });
}

// Returns the RoIs that remain.
std::span<PlacedRoi> PoolSmallRois(const Pooling& pooling, const Workspace& workspace, const CpuContext& context) {
  const std::span<PlacedRoi> small = std::ranges::partition(workspace.rois, std::logical_not(), &PlacedRoi::is_small);
  ForEachRoi(small, workspace, context,
             [&](const PlacedRoi& placed, TapTable& /*table*/) { PoolSmallRoi(pooling, placed.roi, placed.index); });
  return workspace.rois.first(workspace.rois.size() - small.size());
}

// Finds each RoI's true window and taps.
void PlaceExactly(const Pooling& pooling, const Workspace& workspace, const CpuContext& context) {
  ForEachRoi(workspace.rois, workspace, context, [&](PlacedRoi& placed, TapTable& table) {
    FillTaps(pooling, placed.roi, table);
    placed.window = {table.rows.first(), table.rows.end(), table.columns.first(), table.columns.end()};
    // A tile that is a whole vector wide fills far faster.
    Window& window = placed.window;
    window.right = std::max(window.right, std::min(window.left + kTileChannels, pooling.features.width));
    window.left = std::min(window.left, std::max(window.right - kTileChannels, 0));
    placed.taps = table.rows.taps() * table.columns.taps() + pooling.binning.bins();
    if (placed.taps > kTaskTaps / kRoisPerTask * kTileChannels) context.Check();
  });
}

void PlaceRois(const Pooling& pooling, const Workspace& workspace, const CpuContext& context) {
  const Features& map = pooling.features;
  const double tile_pixels = static_cast<double>(map.images) * ChannelGroups(map) * map.pixels();
  const bool whole_maps_pay = map.pixels() <= tuning::roi_cpu_whole_map_pixels() &&
                              tile_pixels <= kPixelsPerPlacing * static_cast<double>(workspace.rois.size());
  if (!whole_maps_pay) PlaceExactly(pooling, workspace, context);
  std::ranges::sort(workspace.rois, {},
                    [](const PlacedRoi& placed) { return std::pair(placed.roi.image, placed.window.top); });
}

Window Union(const Window& a, const Window& b) {
  if (a.pixels() == 0 || b.pixels() == 0) return a.pixels() == 0 ? b : a;
  return {std::min(a.top, b.top), std::max(a.bottom, b.bottom), std::min(a.left, b.left), std::max(a.right, b.right)};
}

std::span<const Batch> MakeBatches(const Pooling& pooling, const Workspace& workspace) {
  const Features& map = pooling.features;
  const int64_t most_taps = kTaskTaps / (map.channels_last ? kMaxInterleavedChannels / kTileChannels : 1);
  Batch* end = workspace.batches;
  for (int i = 0; i < std::ssize(workspace.rois); ++i) {
    const PlacedRoi& placed = workspace.rois[i];
    if (i > 0 && workspace.rois[i - 1].roi.image == placed.roi.image) {
      Batch& last = end[-1];
      const Batch grown{last.first, last.count + 1, Union(last.window, placed.window), last.taps + placed.taps,
                        last.roi_pixels + placed.window.pixels()};
      if (grown.taps <= most_taps && grown.window.pixels() <= kMaxTilePixels) {
        last = grown;
        continue;
      }
    }
    *end++ = Batch::Of(i, placed);
  }
  return {workspace.batches, end};
}

// Whether interleaving the batch's window is quicker than pooling each plane where it lies.
bool TilePays(const Pooling& pooling, const Batch& batch, int channels) {
  const int64_t pixels = batch.window.pixels();
  if (pooling.features.channels_last || channels < 2 || pixels > kMaxTilePixels) return false;
  // In place, one vector covers many columns of a row, and only one line for each bin row is reduced further. A tile
  // spends a vector on every tap, which for few channels and tall bins is more.
  const double rows_per_bin = std::sqrt(static_cast<double>(batch.taps) / batch.count / pooling.binning.bins());
  constexpr double kCostOfALine = 2.5;
  if (tuning::roi_cpu_tall_bins() != 0 && channels * (rows_per_bin / kTileChannels + 1) * kCostOfALine < rows_per_bin)
    return false;
  return pixels * kTileChannels <=
         (batch.taps + int64_t{kTapsPerStart} * batch.count) * channels * tuning::roi_cpu_tile_pixels_per_tap();
}

void PoolBatch(const Pooling& pooling, std::span<const PlacedRoi> rois, const Batch& batch, int channel, int channels,
               ThreadScratch scratch, const CpuContext& context) {
  const Features& map = pooling.features;
  const int image = rois[0].roi.image;
  const bool tiled = TilePays(pooling, batch, channels);
  const bool interleaved = tiled || (map.channels_last && channels >= kTileChannels);
  const Interleaved source =
      tiled ? FillTile(map, image, channel, batch.window, scratch.tile) : Interleaved::InPlace(map, image, channel);
  for (const PlacedRoi& placed : rois) {
    FillTaps(pooling, placed.roi, scratch.table);
    const auto from = [&](int first) {
      return Destination{pooling.pooled, map.values.dtype, pooling.PooledStart(placed.index, first)};
    };
    if (scratch.table.rows.taps() == 0 || scratch.table.columns.taps() == 0) {
      from(channel).Clear(int64_t{channels} * pooling.binning.bins());
      continue;
    }
    if (interleaved) {
      PoolInterleaved(source, channels, scratch.table, from(channel));
      continue;
    }
    for (int plane = channel; plane < channel + channels; ++plane) {
      if (placed.taps > kTaskTaps) context.Check();
      PoolPlane(map, image, plane, scratch.table, from(plane));
    }
  }
}

}  // namespace

size_t CpuWorkspaceBytes(const Pooling& pooling, int threads) {
  Carver carver;
  const Workspace workspace(carver, pooling, threads);
  return carver.bytes();
}

void ComputeOnCpu(const Pooling& pooling, std::byte* memory, int threads, const CpuContext& context) {
  Carver carver(memory);
  Workspace workspace(carver, pooling, threads);
  const double samples = ReadRois(pooling, workspace.rois);
  const Features& map = pooling.features;
  if (pooling.report->failed() || map.channels == 0) return;
  workspace.rois = PoolSmallRois(pooling, workspace, context);
  PlaceRois(pooling, workspace, context);
  const std::span<const Batch> batches = MakeBatches(pooling, workspace);

  const int groups = ChannelGroups(map);
  const auto group_start = [&](int64_t group) {
    return static_cast<int>(map.channels_last ? group * map.channels / groups
                                              : std::min<int64_t>(group * kTileChannels, map.channels));
  };
  const auto pool = [&](int64_t task, int thread) {
    const Batch& batch = batches[task / groups];
    const int channel = group_start(task % groups);
    const int channels = group_start(task % groups + 1) - channel;
    const auto rois = workspace.rois.subspan(batch.first, batch.count);
    const ThreadScratch scratch = workspace.threads[thread];
    if (batch.roi_pixels * tuning::roi_cpu_sparse_batch() >= batch.window.pixels()) {
      return PoolBatch(pooling, rois, batch, channel, channels, scratch, context);
    }
    for (const PlacedRoi& alone : rois)
      PoolBatch(pooling, {&alone, 1}, Batch::Of(0, alone), channel, channels, scratch, context);
  };
  const int64_t tasks = std::ssize(batches) * groups;
  if (samples >= kSharedSamples) return context.ForEach(tasks, pool);
  for (int64_t task = 0; task < tasks; ++task) pool(task, 0);
}

}  // namespace aftermath::roi
