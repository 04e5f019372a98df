// roi_pool and roi_align on the GPU: the choice of kernel. An ordinary request is one launch, or two that overlap.
//
//   staged.cuh              many RoIs on a map that fits in shared memory
//   small_bins.cuh          bins of few pixels, if the request is small or a RoI has few bins or channels
//   separable.cuh           any other RoI of more than a few channels whose tables and lines fit in shared memory
//   common/gpu/general.cuh  the rest; in round 1 or later, if only the RoI's coordinates show that it does not fit
#include <optional>

#include "kernels/roi/common/gpu/budget.cuh"
#include "kernels/roi/common/gpu/general.cuh"
#include "kernels/roi/common/plane_reader.h"
#include "kernels/roi/pooling/gpu/separable.cuh"
#include "kernels/roi/pooling/gpu/small_bins.cuh"
#include "kernels/roi/pooling/gpu/staged.cuh"
#include "kernels/roi/pooling/problem.h"

namespace aftermath::roi {
namespace {

// The general kernel pools this many channels at a time.
constexpr int kFewChannels = 4;
// A table of taps takes at most 8 KiB an axis.
constexpr int kMaxTable = 1024;

// blockIdx.x is the RoI. The blocks along y share its bins, and those along z its channels. If `late`, the separable
// kernel has run with the layout `after`, and this takes only the RoIs that did not fit it.
template <class Axis, class T, int kPlanes>
__global__ void __launch_bounds__(general::kThreads, general::kResidentBlocks)
    PoolGeneral(const Pooling pooling, const float samples_per_lane, bool late, const separable::Layout after) {
  const Features& map = pooling.features;
  if (pooling.budget.Idle(*pooling.report)) return;
  Roi roi{};
  if (!pooling.Read(blockIdx.x, roi)) return;
  const auto grid = pooling.GridOf<Axis>(roi);
  const bool admitted =
      late ? !(after.HoldsRows(grid.rows) && after.HoldsColumns(grid.columns, pooling.binning.width)) &&
                 pooling.budget.AdmitsLate(blockIdx.x, *pooling.report)
           : pooling.budget.Admits(blockIdx.x, grid.samples() * map.channels, *pooling.report);
  if (!admitted) return;
#pragma unroll 1
  for (int slice = static_cast<int>(blockIdx.z); slice * kPlanes < map.channels; slice += static_cast<int>(gridDim.z)) {
    const int channel = slice * kPlanes;

    const PlaneReader<T, kPlanes> pixel(map, roi.image, channel);
    T* pooled = static_cast<T*>(pooling.pooled) + pooling.PooledStart(blockIdx.x, channel);

    const auto write = [&](int plane, int bin, float value) {
      if (plane < pixel.planes()) *Advance(pooled, plane * pooling.binning.bins() + bin) = Narrow<T>(value);
    };
    general::Pool<kPlanes>(grid, pooling.binning, samples_per_lane, pixel, write);
  }
}

template <class Axis, class T>
void LaunchGeneral(const Pooling& pooling, const std::optional<separable::Layout>& after, const CudaContext& context) {
  // Enough blocks for a few RoIs to fill the GPU, and not so many that those with nothing to do take long.
  constexpr int kBlocks = 1 << 15;
  const int channel_slices = Max(Min(CeilDiv(pooling.features.channels, kFewChannels), kBlocks / pooling.roi_count), 1);
  const int bin_slices =
      general::BlocksPerRoi<Axis>(pooling.binning, pooling.features, pooling.roi_count * channel_slices);

  Launch(pooling.features.channels <= 3 && tuning::roi_three_channels() != 0 ? PoolGeneral<Axis, T, 3>
                                                                             : PoolGeneral<Axis, T, kFewChannels>,
         {dim3(pooling.roi_count, bin_slices, channel_slices), general::kThreads}, context, pooling,
         general::SamplesPerLane(), after.has_value(), after.value_or(separable::Layout{}));
}

// The size of a bin's record for a RoI somewhat larger than the map.
template <class Axis>
int LargeRoiRecordSize(int bins, int size, const Sampling& sampling) {
  return Axis(0, 1.5F * static_cast<float>(size), bins, size, {1, sampling.ratio}).record_size();
}

// A request with few blocks also splits each RoI by bin rows. A block keeps enough rows to give every thread a bin,
// unless bins can be so large that the first pass is most of the work.
int RowsPerBlock(const Pooling& pooling, const CudaContext& context) {
  const Binning& binning = pooling.binning;
  const auto rows_for = [&](int64_t blocks_each) {
    const int64_t uncut = int64_t{pooling.roi_count} * CeilDiv(pooling.features.channels, kGroupChannels);
    return CeilDiv(binning.height, CeilDiv(context.multiprocessors * blocks_each, uncut));
  };
  const int rows =
      Max(rows_for(Max<int64_t>(tuning::roi_blocks_by_rows(), 1)), CeilDiv(separable::kThreads, binning.width));
  return pooling.MaxReadsPerBin() > tuning::roi_large_bin_reads() ? Min(rows, rows_for(separable::kResidentBlocks))
                                                                  : rows;
}

struct SeparableLaunch {
  Grid grid;
  separable::Layout layout;
};

template <class Axis>
std::optional<SeparableLaunch> PlanSeparable(const Pooling& pooling, const CudaContext& context) {
  const Features& map = pooling.features;
  const Binning& binning = pooling.binning;
  const auto blocks_each = [&](int groups) {
    return int64_t{pooling.roi_count} * CeilDiv(map.channels, groups * kGroupChannels) / context.multiprocessors;
  };
  // More channels share the tables' cost; fewer make more blocks, and keep less in the cache at once.

  const int most_groups = map.channels_last || SizeOf(map.values.dtype) == 2 ? 4 : 2;
  int groups = 1;
  while (groups < most_groups && blocks_each(2 * groups) >= tuning::roi_blocks_before_grouping()) groups *= 2;
  const int wanted_rows = RowsPerBlock(pooling, context);
  const int row_record = LargeRoiRecordSize<Axis>(binning.height, map.height, binning.sampling);
  const int runs = CeilDiv(binning.height, Max(Min(wanted_rows, kMaxTable / row_record), 1));
  const int rows = CeilDiv(binning.height, runs);
  const int64_t column_table =
      Product({binning.width, LargeRoiRecordSize<Axis>(binning.width, map.width, binning.sampling)});
  const dim3 blocks(pooling.roi_count, CeilDiv(map.channels, groups * kGroupChannels), CeilDiv(binning.height, rows));

  // Adaptive records grow with the RoI, so small RoIs may fit where large ones do not.
  constexpr int kSmallestAdaptiveRecord = 5;
  const bool fits = Axis::kWeighted && binning.sampling.ratio == 0
                        ? binning.width <= kMaxTable / kSmallestAdaptiveRecord
                        : Max<int64_t>(row_record, column_table) <= kMaxTable;
  if (!fits || Max(blocks.y, blocks.z) > kMaxGridSide) return {};
  // Enough for most RoIs at once, while shared memory leaves the L1 cache half of its space.
  constexpr int kCells = 384;
  constexpr int kMaxCells = 1024;
  separable::Layout layout{groups,
                           rows,
                           Min(Max(kCells, map.width + 2), kMaxCells),
                           Min(rows * row_record, kMaxTable),
                           static_cast<int>(Min<int64_t>(column_table, kMaxTable)),
                           Divisor(rows),
                           Divisor(binning.width),
                           static_cast<int>(tuning::roi_gather_margin())};
  return {{{blocks, separable::kThreads, layout.shared_bytes()}, layout}};
}

// Makes the tables in a launch of their own, if each multiprocessor would otherwise make the same ones many times.
template <class Axis>
void PrepareIfWorthwhile(const Pooling& pooling, SeparableLaunch& launch, const CudaContext& context) {
  static_assert(Pooling::kPreparedBytes == separable::kThreads * sizeof(uint4),
                "a thread fetches one unit of the tables");

  const dim3 blocks = launch.grid.blocks;
  const size_t bytes = launch.layout.table_units() * sizeof(uint4);
  if (pooling.prepared == nullptr || bytes > Pooling::kPreparedBytes || blocks.z > 1 ||
      int64_t{blocks.x} * (blocks.y - 1) < context.multiprocessors * tuning::roi_tables_before_preparing()) {
    return;
  }
  launch.layout.prepared = static_cast<uint4*>(pooling.prepared);
  launch.grid.starts_early = true;
  Launch(separable::Prepare<Axis>, {blocks.x, separable::kTabulatingThreads, bytes}, context, pooling, launch.layout);
}

// Launches the staged kernel, or returns false if the request does not suit it.
template <class Axis, class T>
bool TryStaged(const Pooling& pooling, const CudaContext& context) {
  const Features& map = pooling.features;
  const Binning& binning = pooling.binning;
  // Every block looks through the RoIs of every image.
  constexpr int kMaxImages = 64;
  constexpr int kMaxSide = 64;
  if ((Axis::kWeighted && binning.sampling.ratio == 0) || map.images > kMaxImages ||
      Max(binning.height, binning.width) > kMaxSide) {
    return false;
  }
  // There must be enough bins to pay for copying the planes, and to keep a block busy while one thread has a large bin.

  constexpr int kMinBinsPerBlock = 256;
  const int channel_runs = CeilDiv(map.channels, kGroupChannels);
  const auto roi_runs = static_cast<int>(Max<int64_t>(context.multiprocessors / (channel_runs * map.images), 1));
  const int64_t bins_each = int64_t{pooling.roi_count} * binning.bins() / map.images;
  if (bins_each < int64_t{Max(map.pixels(), staged::kThreads)} * tuning::roi_staged_bins_per_pixel()) return false;
  if (bins_each / roi_runs < kMinBinsPerBlock) return false;

  constexpr int kMinRoisAtOnce = 32;
  constexpr int kMaxRoisAtOnce = 512;
  const int record = LargeRoiRecordSize<Axis>(1, Max(map.height, map.width), binning.sampling);
  const auto per_roi = static_cast<int64_t>(sizeof(Tap)) * record * (binning.height + binning.width);
  const auto plane_bytes = static_cast<int64_t>(sizeof(float)) * kGroupChannels * map.pixels();
  const auto static_bytes = static_cast<int64_t>(sizeof(staged::ListedRoi)) * (staged::kThreads + 1);
  const int64_t room = (context.shared_bytes_per_block - static_bytes - plane_bytes) / per_roi;
  if (room < kMinRoisAtOnce) return false;

  const auto at_once = static_cast<int>(Min<int64_t>(room, Min(CeilDiv(pooling.roi_count, roi_runs), kMaxRoisAtOnce)));
  const staged::Layout layout{at_once, record, Divisor(binning.height), Divisor(binning.width),
                              Divisor(binning.height + binning.width)};
  const auto shared_bytes = static_cast<size_t>(plane_bytes + at_once * per_roi);
  Launch(staged::Pool<Axis, T>, {dim3(channel_runs, map.images, roi_runs), staged::kThreads, shared_bytes}, context,
         pooling, layout);
  return true;
}

template <class Axis, class T>
void LaunchFor(const Pooling& pooling, const CudaContext& context) {
  const Features& map = pooling.features;
  if (map.images == 0 || map.channels == 0 || map.pixels() == 0) return LaunchGeneral<Axis, T>(pooling, {}, context);
  if (TryStaged<Axis, T>(pooling, context)) return;
  if (small_bins::TryToEnqueue<Axis, T>(pooling, context)) return;
  std::optional<SeparableLaunch> launch = PlanSeparable<Axis>(pooling, context);
  if (!launch || map.channels <= tuning::roi_general_channels()) return LaunchGeneral<Axis, T>(pooling, {}, context);
  PrepareIfWorthwhile<Axis>(pooling, *launch, context);
  Launch(map.channels_last ? separable::Pool<Axis, T, true> : separable::Pool<Axis, T, false>, launch->grid, context,
         pooling, launch->layout);
  if (pooling.budget.round > 0) LaunchGeneral<Axis, T>(pooling, launch->layout, context);
}

}  // namespace

void EnqueueOnGpu(const Pooling& pooling, const CudaContext& context) {
  ScheduleIfNeeded(pooling, context);
  VisitFloatType(pooling.features.values.dtype, [&]<class T>(T) {
    (pooling.reduction == Reduction::kMax ? LaunchFor<MaxAxis, T> : LaunchFor<MeanAxis, T>)(pooling, context);
  });
}

}  // namespace aftermath::roi
