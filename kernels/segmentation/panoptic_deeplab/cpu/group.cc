// panoptic_deeplab on the CPU, up to the merge. Each step is a loop over small pieces of the batch, shared among tasks.
#include <algorithm>
#include <array>

#include <functional>

#include "kernels/core/cpu_context.h"
#include "kernels/segmentation/panoptic_deeplab/cpu/group_simd.h"

namespace aftermath::panoptic_deeplab {
namespace {

constexpr int64_t kTaskElements = 1 << 16;
// Pixels of a tile mostly vote for the same few centres.
constexpr uint32_t kTileWidth = 32;
constexpr uint32_t kTileHeight = kBatchPixels / kTileWidth;

// Calls work(image, piece) for every piece of every image. A piece has about `elements` to work on.
void ForEachPiece(const CpuContext& context, const Maps& maps, int64_t pieces, int64_t elements,
                  const std::function<void(uint32_t, uint32_t)>& work) {
  const int64_t per_task = CeilDiv(kTaskElements, Max<int64_t>(elements, 1));
  const int64_t count = maps.images * pieces;
  context.ForEach(CeilDiv(count, per_task), [&](int64_t task, int /*thread*/) {
    for (int64_t i = task * per_task; i < Min((task + 1) * per_task, count); ++i) {
      work(static_cast<uint32_t>(i / pieces), static_cast<uint32_t>(i % pieces));
    }
  });
}

// The largest of each pixel's channels and its index, for at most kBatchPixels. Reports any NaN.
struct Largest {
  std::array<float, kBatchPixels> values;
  std::array<int32_t, kBatchPixels> channels;

  Largest(const Planes& planes, int64_t start, uint32_t count, FaultKind nan_fault, Report& report) {
    if (FindLargest(planes, start, count, values.data(), channels.data())) return;
    for (int64_t channel = 0; channel < planes.channels; ++channel) {
      for (int64_t pixel = 0; pixel < count; ++pixel) {
        const int64_t position = start + channel * planes.channel_stride + pixel * planes.pixel_stride;
        if (IsNan(planes.values.Float(position))) report.Fail(nan_fault, position);
      }
    }
  }
};

void FindBestClasses(const Deeplab& deeplab, uint32_t image, uint32_t first) {
  const uint32_t pixels = deeplab.maps.image_pixels();
  const uint32_t count = Min(kBatchPixels, pixels - first);
  const Largest largest(deeplab.logits, deeplab.logits.Start(deeplab.maps, image, first), count, FaultKind::kNanLogit,
                        *deeplab.report);
  std::copy_n(largest.channels.begin(), count, deeplab.best_classes + size_t{image} * pixels + first);
}

// Fills one row of cells. Its pixel rows are treated as channels, so that Largest reduces them by vectors.
void FindCellMaxima(const Deeplab& deeplab, uint32_t image, uint32_t row) {
  const Maps& maps = deeplab.maps;
  const uint32_t side = deeplab.cells.side;
  const Planes lines{deeplab.heat, Min(side, maps.height - row * side), 1, maps.width};
  float* maxima = deeplab.cells.maxima + (size_t{image} * deeplab.cells.rows + row) * deeplab.cells.columns;
  for (uint32_t first = 0; first < maps.width; first += kBatchPixels) {
    const uint32_t count = Min(kBatchPixels, maps.width - first);
    const Largest columns(lines, (image * maps.height + row * side) * maps.width + first, count, FaultKind::kNanHeat,
                          *deeplab.report);
    for (uint32_t x = 0; x < count; x += side) {
      float top = columns.values[x];
      for (uint32_t i = x + 1; i < Min(x + side, count); ++i) top = Max(top, columns.values[i]);
      *maxima++ = top;
    }
  }
}

template <class T>
void ListPeaks(const Deeplab& deeplab, uint32_t image, int row) {
  const PeakFinder<T> finder(deeplab.maps, deeplab.cells, deeplab.heat.As<T>(), image);
  for (int column = 0; column < deeplab.cells.columns; ++column) {
    const Pixel candidate = finder.Candidate({row, column});
    if (!candidate || finder.IsBeaten(candidate, 0, 1)) continue;
    const uint32_t place = Atomic::Increment(deeplab.peak_counts[image]);
    if (place < deeplab.peak_capacity)
      deeplab.peaks[size_t{image} * deeplab.peak_capacity + place] = finder.KeyOf(candidate);
  }
}

void ChooseCenters(const Deeplab& deeplab, uint32_t image) {
  const uint32_t count = deeplab.center_counts[image] = deeplab.AdmitCenters(deeplab.peak_counts[image]);
  if (count == 0) return;
  PeakKey* peaks = deeplab.peaks + size_t{image} * deeplab.peak_capacity;
  std::nth_element(peaks, peaks + count, peaks + deeplab.peak_counts[image], std::greater());
  uint32_t* positions = deeplab.center_positions + size_t{image} * deeplab.center_capacity;
  std::transform(peaks, peaks + count, positions, [](PeakKey peak) { return PositionOf(peak); });
  std::sort(positions, positions + count);
  for (uint32_t index = 0; index < count; ++index) deeplab.SetCenter(image, index, positions[index]);
}

void FindNearestCenters(std::span<const Point> centers, bool search, Votes& votes) {
  VoteBox box;
  for (uint32_t i = 0; i < votes.count; ++i) box.Include({votes.y[i], votes.x[i]});
  float bound = INFINITY;
  const auto count = static_cast<uint32_t>(centers.size());
  const Range around = search ? box.Around(centers.data(), count) : Range{0, count};
  for (uint32_t i = around.begin; i < around.end; ++i) bound = Min(bound, box.MaxDistance(centers[i]));
  const Range within = search ? box.Within(centers.data(), count, bound) : Range{0, count};
  std::fill_n(votes.distance.begin(), votes.count, INFINITY);
  std::fill_n(votes.instance.begin(), votes.count, centers.empty() ? 0 : 1);
  for (uint32_t i = within.begin; i < within.end; ++i) {
    if (box.MinDistance(centers[i]) <= bound) UpdateNearest(centers[i], static_cast<int32_t>(i + 1), votes);
  }
}

// Groups the tiles of one band of rows.
void GroupBand(const Deeplab& deeplab, uint32_t image, uint32_t top, const CpuContext& context) {
  const Maps& maps = deeplab.maps;
  const Planes& offsets = deeplab.offsets;
  const std::span centers(deeplab.centers + size_t{image} * deeplab.center_capacity, deeplab.center_counts[image]);
  const uint32_t bottom = Min(top + kTileHeight, maps.height);
  const uint32_t first = image * maps.image_pixels();
  int32_t* instances = deeplab.instances + first;
  std::fill(instances + size_t{top} * maps.width, instances + size_t{bottom} * maps.width, 0);

  Votes votes;
  std::array<uint32_t, kBatchPixels> voters;
  for (uint32_t left = 0; left < maps.width; left += kTileWidth) {
    const uint32_t right = Min(left + kTileWidth, maps.width);
    uint32_t count = 0;
    for (uint32_t y = top; y < bottom; ++y) {
      for (uint32_t x = left; x < right; ++x) {
        const uint32_t pixel = y * maps.width + x;
        if (deeplab.things.Bit(panoptic::Saturated(deeplab.classes.Integer(first + pixel))) == 0) continue;
        const int64_t start = offsets.Start(maps, image, pixel);
        const Point vote =
            Vote(y, x, offsets.values.Float(start), offsets.values.Float(start + offsets.channel_stride));
        deeplab.CheckVote(vote, start);
        votes.y[count] = vote.y;
        votes.x[count] = vote.x;
        voters[count++] = pixel;
      }
    }
    if (count == 0) continue;
    if (centers.size() * count > kTaskElements) context.Check();
    votes.count = count;
    FindNearestCenters(centers, centers.size() > deeplab.few_centers, votes);
    for (uint32_t i = 0; i < count; ++i) instances[voters[i]] = votes.instance[i];
  }
}

}  // namespace

void GroupOnCpu(const Deeplab& deeplab, const CpuContext& context) {
  const Maps& maps = deeplab.maps;
  if (deeplab.logits.values) {
    ForEachPiece(context, maps, CeilDiv(maps.image_pixels(), kBatchPixels),
                 int64_t{Min(kBatchPixels, maps.image_pixels())} * deeplab.logits.channels,
                 [&](uint32_t image, uint32_t piece) { FindBestClasses(deeplab, image, piece * kBatchPixels); });
  }
  const int64_t row_pixels = int64_t{maps.width} * deeplab.cells.side;
  ForEachPiece(context, maps, deeplab.cells.rows, row_pixels,
               [&](uint32_t image, uint32_t row) { FindCellMaxima(deeplab, image, row); });
  if (deeplab.report->stopped()) return;

  *deeplab.tests = 0;
  std::fill_n(deeplab.peak_counts, maps.images, 0);
  const auto list_peaks = VisitFloatType(deeplab.heat.dtype, []<class T>(T) { return &ListPeaks<T>; });
  ForEachPiece(context, maps, deeplab.cells.rows, row_pixels,
               [&](uint32_t image, uint32_t row) { list_peaks(deeplab, image, static_cast<int>(row)); });
  ForEachPiece(context, maps, 1, deeplab.peak_capacity,
               [&](uint32_t image, uint32_t) { ChooseCenters(deeplab, image); });
  if (deeplab.report->stopped()) return;

  ForEachPiece(context, maps, CeilDiv(maps.height, kTileHeight), int64_t{maps.width} * kTileHeight,
               [&](uint32_t image, uint32_t band) { GroupBand(deeplab, image, band * kTileHeight, context); });
}

}  // namespace aftermath::panoptic_deeplab
