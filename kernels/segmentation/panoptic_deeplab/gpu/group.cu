// Each thing pixel's nearest centre, on the GPU. A warp takes a tile of 32 by 8 pixels, with a column for each lane.
// The lanes first test 32 centres at a time against the box around the tile's votes, and the pixels are then compared
// with only the few that pass. If there are many centres, a tile that spans several objects is taken one cluster of
// votes at a time, so that each box stays small. At worst every pixel is compared with every centre, which the limit on
// tests bounds.
#include "kernels/core/launch.cuh"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/reduce.cuh"
#include "kernels/segmentation/panoptic_deeplab/deeplab.h"
#include "kernels/segmentation/tuning.h"

namespace aftermath::panoptic_deeplab {
namespace {

constexpr uint32_t kThreads = 128;
constexpr uint32_t kTilesPerBlock = kThreads / kWarpSize;
constexpr uint32_t kRows = 8;

constexpr float kClusterReach = 24;  // How far a cluster's votes lie from its first, in pixels.

// A lane's column of the tile. Sets of its pixels are bit masks of rows.
struct Column {
  uint32_t image;
  uint32_t top;
  uint32_t x;
  uint32_t rows;  // How many lie in the image.
};

// A bit for each row that is a thing.
__device__ __forceinline__ uint32_t ThingRows(const Deeplab& deeplab, uint32_t first, uint32_t rows) {
  uint32_t labels[kRows];
  panoptic::VisitLabels(deeplab.classes, [&](const auto* classes) {
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) {
      labels[row] = row < rows ? panoptic::Saturated(classes[first + row * deeplab.maps.width]) : ~0U;
    }
  });
  uint32_t things = 0;
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) things |= deeplab.things.Bit(labels[row]) << row;
  return things;
}

template <class T>
__device__ __forceinline__ void LoadVotes(const Deeplab& deeplab, const Column& column, uint32_t things,
                                          Point (&votes)[kRows]) {
  const Planes& offsets = deeplab.offsets;
  const auto first =
      static_cast<uint32_t>(offsets.Start(deeplab.maps, column.image, column.top * deeplab.maps.width + column.x));
  const uint32_t row_stride = deeplab.maps.width * offsets.pixel_stride;
  T dy[kRows] = {};
  T dx[kRows] = {};
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    if ((things >> row & 1) == 0) continue;
    dy[row] = offsets.values.As<T>()[first + row * row_stride];
    dx[row] = offsets.values.As<T>()[first + row * row_stride + offsets.channel_stride];
  }
  bool numbers = true;
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    votes[row] = Vote(column.top + row, column.x, Widen(dy[row]), Widen(dx[row]));
    numbers &= !isnan(votes[row].y) & !isnan(votes[row].x);
  }
  if (!numbers) {
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) deeplab.CheckVote(votes[row], first + row * row_stride);
  }
}

__device__ __forceinline__ VoteBox WarpBox(const Point (&votes)[kRows], uint32_t rows) {
  VoteBox box;
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    if ((rows >> row & 1) != 0) box.Include(votes[row]);
  }
  return {{WarpMin(box.low.y), WarpMin(box.low.x)}, {-WarpMin(-box.high.y), -WarpMin(-box.high.x)}};
}

// Returns those of `rows` that vote near one seed, which the first lane with any rows supplies.
__device__ __forceinline__ uint32_t FirstCluster(const Point (&votes)[kRows], uint32_t rows) {
  Point seed{};
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) seed = (rows >> row & 1) != 0 ? votes[row] : seed;
  const int lane = LowestBit(__ballot_sync(kWholeWarp, rows != 0));
  seed = {__shfl_sync(kWholeWarp, seed.y, lane), __shfl_sync(kWholeWarp, seed.x, lane)};
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    if (fmaxf(fabsf(votes[row].y - seed.y), fabsf(votes[row].x - seed.x)) > kClusterReach) rows &= ~(1U << row);
  }
  return rows;
}

// Sets the instance of each of `rows` to its nearest centre, counted from 1.
__device__ __forceinline__ void FindNearest(const Point* centers, uint32_t count, bool search,
                                            const Point (&votes)[kRows], uint32_t rows, int32_t (&instances)[kRows]) {
  const VoteBox box = WarpBox(votes, rows);
  const auto load = [&](uint32_t index) { return centers[Min(index, count - 1)]; };
  float bound = INFINITY;
  const Range around = search ? box.Around(centers, count) : Range{0, count};
#pragma unroll 4
  for (uint32_t i = around.begin; i < around.end; i += kWarpSize)
    bound = fminf(bound, box.MaxDistance(load(i + Lane())));
  bound = WarpMin(bound);

  float distances[kRows];
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    distances[row] = (rows >> row & 1) != 0 ? INFINITY : 0;
    if ((rows >> row & 1) != 0) instances[row] = 1;
  }
  const Range within = search ? box.Within(centers, count, bound) : Range{0, count};
  Point next = load(within.begin + Lane());
  for (uint32_t first = within.begin; first < within.end; first += kWarpSize) {
    const Point own = next;
    next = load(first + kWarpSize + Lane());
    const bool rival = first + Lane() < count && box.MinDistance(own) <= bound;
    for (uint32_t rivals = __ballot_sync(kWholeWarp, rival); rivals != 0; rivals &= rivals - 1) {
      const int lane = LowestBit(rivals);
      const Point center{__shfl_sync(kWholeWarp, own.y, lane), __shfl_sync(kWholeWarp, own.x, lane)};
#pragma unroll
      for (uint32_t row = 0; row < kRows; ++row) {
        const float distance = SquaredLength(votes[row].y - center.y, votes[row].x - center.x);
        if (distance < distances[row]) {
          distances[row] = distance;
          instances[row] = static_cast<int32_t>(first + lane + 1);
        }
      }
    }
  }
}

// Every round checks all the offsets, so that round 0 finds the first NaN. Each then groups only its share of the
// blocks.
template <class T>
__global__ void __launch_bounds__(kThreads, 8)
    Group(const __grid_constant__ Deeplab deeplab, int round, int max_clusters) {
  const Maps& maps = deeplab.maps;
  const uint32_t across = CeilDiv(maps.width, kWarpSize);
  const uint32_t down = CeilDiv(maps.height, kRows);
  const uint32_t tile = blockIdx.x * kTilesPerBlock + Warp();
  Column column{tile / across / down, tile / across % down * kRows, tile % across * kWarpSize + Lane(), 0};
  if (column.image < maps.images && column.x < maps.width) column.rows = Min(kRows, maps.height - column.top);
  const uint32_t first = (column.image * maps.height + column.top) * maps.width + column.x;

  const uint32_t things = ThingRows(deeplab, first, column.rows);
  const bool any_things = __any_sync(kWholeWarp, things != 0);
  Point votes[kRows];
  if (any_things) LoadVotes<T>(deeplab, column, things, votes);
  AwaitPreviousKernel();
  LetNextKernelStart();

  const auto tests = static_cast<int64_t>(*deeplab.tests);
  const uint32_t count = any_things ? deeplab.center_counts[column.image] : 0;
  const int64_t rounds = tests > deeplab.max_tests ? 0 : CeilDiv(tests, Deeplab::kTestsPerRound);
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    if (rounds > deeplab.rounds) deeplab.report->RequestCapacity(Capacity::kRounds, rounds);
    if (round + 1 < deeplab.rounds) deeplab.report->Continue(round);
  }
  if (deeplab.rounds > 1 && blockIdx.x % deeplab.rounds != round) return;

  int32_t instances[kRows] = {};
  uint32_t pending = count > 0 && rounds > 0 && rounds <= deeplab.rounds ? things : 0;
  for (int clusters = 1; __any_sync(kWholeWarp, pending != 0); ++clusters) {
    const bool search = count > deeplab.few_centers;
    const uint32_t rows = search && clusters < max_clusters ? FirstCluster(votes, pending) : pending;
    FindNearest(deeplab.centers + size_t{column.image} * deeplab.center_capacity, count, search, votes, rows,
                instances);
    pending &= ~rows;
  }
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    if (row < column.rows) deeplab.instances[first + row * maps.width] = instances[row];
  }
}

}  // namespace

void EnqueueGrouping(const Deeplab& deeplab, int round, const CudaContext& context) {
  const Maps& maps = deeplab.maps;
  const uint32_t tiles = maps.images * CeilDiv(maps.height, kRows) * CeilDiv(maps.width, kWarpSize);
  VisitFloatType(deeplab.offsets.values.dtype, [&]<class T>(T) {
    Launch(Group<T>, {CeilDiv(tiles, kTilesPerBlock), kThreads, 0, round == 0}, context, deeplab, round,
           static_cast<int>(tuning::deeplab_clusters()));
  });
}

}  // namespace aftermath::panoptic_deeplab
