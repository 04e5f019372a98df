// The centres of each image on the GPU, in three kernels. The first reads the heat once for its cells' maxima. In the
// second, a thread for each cell lists its peak, as peaks.h describes. In the third, a block for each image keeps the
// hottest peaks by radix selection and sorts them by position. A list too long for one block, as noise gives, is first
// shortened by selecting within each chunk of it.
#include <utility>

#include "kernels/primitives/block_sort.cuh"
#include "kernels/primitives/prefix_sum.cuh"
#include "kernels/segmentation/panoptic_deeplab/deeplab.h"
#include "kernels/segmentation/tuning.h"

namespace aftermath::panoptic_deeplab {
namespace {

constexpr uint32_t kThreads = 256;
constexpr uint32_t kPeakThreads = 128;
constexpr uint32_t kResidentPeakBlocks = 8;  // Lets an H100 search a Cityscapes image in one wave.
constexpr uint32_t kMaxChoosingThreads = 1024;
constexpr uint32_t kMaxSharedCenters = 8192;
// A band of rows holds whole cells of any side.
constexpr uint32_t kBand = Cells::kMaxSide;

// A thread takes one column of a band. Also zeroes the counters of the kernels that follow.
template <class T>
__global__ void __launch_bounds__(kThreads) FindCellMaxima(const __grid_constant__ Deeplab deeplab) {
  const Maps& maps = deeplab.maps;
  const Cells& cells = deeplab.cells;
  const uint32_t padded_width = RoundUp(maps.width, cells.side);
  const uint32_t bands = CeilDiv(maps.height, kBand);
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t x = thread % padded_width;
  const uint32_t image = thread / padded_width / bands;
  const uint32_t top = thread / padded_width % bands * kBand;
  const uint32_t first = (image * maps.height + top) * maps.width + x;
  const bool inside = image < maps.images && x < maps.width;

  float heat[kBand];
#pragma unroll
  for (uint32_t y = 0; y < kBand; ++y) {
    heat[y] = inside && top + y < maps.height ? Widen(deeplab.heat.As<T>()[first + y * maps.width]) : -INFINITY;
  }
  AwaitPreviousKernel();
  LetNextKernelStart();
  if (thread == 0) *deeplab.tests = 0;
  if (thread < maps.images) deeplab.peak_counts[thread] = 0;

  const int side_bits = LowestBit(cells.side);
  const uint32_t last = cells.side - 1;
  float hottest = -INFINITY;
#pragma unroll
  for (uint32_t y = 0; y < kBand; ++y) {
    if (isnan(heat[y])) deeplab.report->Fail(FaultKind::kNanHeat, first + y * maps.width);
    hottest = fmaxf(hottest, heat[y]);
    if ((y & last) != last) continue;
#pragma unroll 1
    for (int distance = 1; distance < cells.side; distance *= 2) {
      hottest = fmaxf(hottest, __shfl_xor_sync(kWholeWarp, hottest, distance));
    }
    const uint32_t row = (top + y) >> side_bits;
    if (inside && (x & last) == 0 && row < cells.rows) {
      cells.maxima[(image * cells.rows + row) * cells.columns + (x >> side_bits)] = hottest;
    }
    hottest = -INFINITY;
  }
}

// Whether this lane's candidate is a peak. Few lanes have one, so the whole warp searches the window of each in turn.
template <class T>
__device__ __forceinline__ bool IsPeak(const PeakFinder<T>& finder, Pixel candidate) {
  bool is_peak = false;
  for (uint32_t lanes = __ballot_sync(kWholeWarp, static_cast<bool>(candidate)); lanes != 0; lanes &= lanes - 1) {
    const int lane = LowestBit(lanes);
    const Pixel tried{__shfl_sync(kWholeWarp, candidate.y, lane), __shfl_sync(kWholeWarp, candidate.x, lane)};
    const bool beaten = __any_sync(kWholeWarp, finder.IsBeaten(tried, Lane(), kWarpSize));
    if (Lane() == lane) is_peak = !beaten;
  }
  return is_peak;
}

// A warp's cells belong to one image, and claim their places in its list together.
template <class T>
__global__ void __launch_bounds__(kPeakThreads, kResidentPeakBlocks)
    ListPeaks(const __grid_constant__ Deeplab deeplab) {
  const Cells& cells = deeplab.cells;
  const uint32_t warps_per_image = CeilDiv(cells.per_image(), kWarpSize);
  const uint32_t warp = blockIdx.x * (kPeakThreads / kWarpSize) + Warp();
  const uint32_t image = warp / warps_per_image;
  const auto index = static_cast<int>(warp % warps_per_image * kWarpSize + Lane());
  const Cell cell{index / cells.columns, index % cells.columns};
  AwaitPreviousKernel();
  LetNextKernelStart();
  if (image >= deeplab.maps.images) return;

  const PeakFinder<T> finder(deeplab.maps, cells, deeplab.heat.As<T>(), image);
  const Pixel candidate = cell.row < cells.rows ? finder.Candidate(cell) : Pixel{};
  const bool is_peak = IsPeak(finder, candidate);
  const uint32_t peaks = __ballot_sync(kWholeWarp, is_peak);
  if (peaks == 0) return;
  const PeakKey key = is_peak ? finder.KeyOf(candidate) : 0;
  const uint32_t first = Lane() == 0 ? atomicAdd(&deeplab.peak_counts[image], __popc(peaks)) : 0;
  const uint32_t place = __shfl_sync(kWholeWarp, first, 0) + __popc(peaks & LanesBelow());
  if (is_peak && place < deeplab.peak_capacity) deeplab.peaks[size_t{image} * deeplab.peak_capacity + place] = key;
}

// Returns a bound that exactly `keep` of the distinct keys reach. The whole block finds it, a byte at a time.
__device__ __forceinline__ PeakKey RadixSelect(const PeakKey* keys, uint32_t count, uint32_t keep) {
  constexpr uint32_t kDigits = 256;
  constexpr uint32_t kDigitsPerLane = kDigits / kWarpSize;
  __shared__ uint32_t histogram[kDigits];
  __shared__ uint32_t chosen_digit;
  __shared__ uint32_t still_to_keep;  // How many keys with that digit stay; 0 if all do.
  PeakKey least = 0;
  for (int shift = 56; keep > 0; shift -= 8) {
    for (uint32_t digit = threadIdx.x; digit < kDigits; digit += blockDim.x) histogram[digit] = 0;
    __syncthreads();
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
      const PeakKey digit = (keys[i] ^ least) >> shift;
      if (digit < kDigits) atomicAdd(&histogram[digit], 1U);
    }
    __syncthreads();
    if (Warp() == 0) {
      const uint32_t highest = kDigits - 1 - Lane() * kDigitsPerLane;
      uint32_t own = 0;
      for (uint32_t i = 0; i < kDigitsPerLane; ++i) own += histogram[highest - i];
      uint32_t above = WarpPrefixSum(own) - own;
      for (uint32_t i = 0; i < kDigitsPerLane && above < keep; ++i) {
        const uint32_t here = histogram[highest - i];
        if (above + here >= keep) {
          chosen_digit = highest - i;
          still_to_keep = above + here == keep ? 0 : keep - above;
        }
        above += here;
      }
    }
    __syncthreads();
    least |= PeakKey{chosen_digit} << shift;
    keep = still_to_keep;
  }
  return least;
}

// Calls put(place, key) for the `keep` largest keys, or all if there are no more, in no order.
template <class Put>
__device__ __forceinline__ void KeepHottest(const PeakKey* keys, uint32_t count, uint32_t keep, const Put& put) {
  if (count <= keep) {
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) put(i, keys[i]);
    return;
  }
  __shared__ uint32_t kept;
  if (threadIdx.x == 0) kept = 0;
  const PeakKey least = RadixSelect(keys, count, keep);
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
    if (keys[i] >= least) put(atomicAdd(&kept, 1U), keys[i]);
  }
}

// Each image's peaks after `passes` launches of SelectInChunks.
struct PeakLists {
  PeakKey* keys;
  uint32_t capacity;
  int passes;

  [[nodiscard]] __device__ uint32_t Length(uint32_t peak_count, uint32_t keep) const {
    for (int i = 0; i < passes; ++i) {
      const auto chunk = static_cast<uint32_t>(ChunkOfPeaks(keep));
      peak_count = peak_count / chunk * keep + Min(peak_count % chunk, keep);
    }
    return peak_count;
  }
};

// Each block keeps the `max_centers` hottest peaks of one chunk of one image.
__global__ void __launch_bounds__(kMaxChoosingThreads)
    SelectInChunks(const __grid_constant__ Deeplab deeplab, PeakLists from, PeakLists to) {
  const uint32_t keep = deeplab.max_centers;
  const auto chunk_length = static_cast<uint32_t>(ChunkOfPeaks(keep));
  const uint32_t chunks = to.capacity / keep;
  const uint32_t image = blockIdx.x / chunks;
  const uint32_t first = blockIdx.x % chunks * chunk_length;
  AwaitPreviousKernel();
  LetNextKernelStart();
  const uint32_t peak_count = deeplab.peak_counts[image];
  const uint32_t length = from.Length(peak_count, keep);
  if (peak_count > deeplab.peak_capacity || first >= length) return;
  KeepHottest(from.keys + size_t{image} * from.capacity + first, Min(chunk_length, length - first), keep,
              [&](uint32_t place, PeakKey key) { to.keys[size_t{blockIdx.x} * keep + place] = key; });
}

__global__ void __launch_bounds__(kMaxChoosingThreads)
    ChooseCenters(const __grid_constant__ Deeplab deeplab, PeakLists lists) {
  __shared__ uint32_t admitted;
  const uint32_t image = blockIdx.x;
  AwaitPreviousKernel();
  // After the wait, so that the grouping kernel may read the classes before it waits itself.
  LetNextKernelStart();
  const uint32_t peak_count = deeplab.peak_counts[image];
  if (threadIdx.x == 0) admitted = deeplab.center_counts[image] = deeplab.AdmitCenters(peak_count);
  __syncthreads();
  const uint32_t count = admitted;
  if (count == 0) return;

  uint32_t* positions = count <= kMaxSharedCenters ? DynamicShared<uint32_t>()
                                                   : deeplab.center_positions + size_t{image} * deeplab.center_capacity;
  KeepHottest(lists.keys + size_t{image} * lists.capacity, lists.Length(peak_count, deeplab.max_centers), count,
              [&](uint32_t place, PeakKey key) { positions[place] = PositionOf(key); });
  BlockSort(positions, count);
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) deeplab.SetCenter(image, i, positions[i]);
}

}  // namespace

void EnqueueCenters(const Deeplab& deeplab, const CudaContext& context) {
  const Maps& maps = deeplab.maps;
  if (maps.pixels() == 0) return;
  VisitFloatType(deeplab.heat.dtype, [&]<class T>(T) {
    const uint32_t columns = maps.images * CeilDiv(maps.height, kBand) * RoundUp(maps.width, deeplab.cells.side);
    const bool follows_kernel = static_cast<bool>(deeplab.logits.values);
    Launch(FindCellMaxima<T>, {CeilDiv(columns, kThreads), kThreads, 0, follows_kernel}, context, deeplab);
    const uint32_t warps = maps.images * CeilDiv(deeplab.cells.per_image(), kWarpSize);
    Launch(ListPeaks<T>, {CeilDiv(warps, kPeakThreads / kWarpSize), kPeakThreads, 0, true}, context, deeplab);
  });

  PeakLists lists{deeplab.peaks, deeplab.peak_capacity, 0};
  PeakKey* spare = deeplab.selected_peaks;
  const int64_t chunk = ChunkOfPeaks(deeplab.max_centers);
  while (lists.capacity > Max<int64_t>(tuning::deeplab_chunks_per_block(), 1) * chunk) {
    const auto chunks = static_cast<uint32_t>(CeilDiv<int64_t>(lists.capacity, chunk));
    const PeakLists selected{std::exchange(spare, lists.keys), chunks * deeplab.max_centers, lists.passes + 1};
    Launch(SelectInChunks, {maps.images * chunks, kMaxChoosingThreads, 0, true}, context, deeplab, lists, selected);
    lists = selected;
  }
  const uint32_t threads = Min(RoundUp(CeilDiv(deeplab.peak_capacity, 8), kWarpSize), kMaxChoosingThreads);
  const size_t shared_bytes = Min(deeplab.center_capacity, kMaxSharedCenters) * sizeof(uint32_t);
  Launch(ChooseCenters, {maps.images, threads, shared_bytes, true}, context, deeplab, lists);
}

}  // namespace aftermath::panoptic_deeplab
