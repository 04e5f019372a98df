#include "kernels/segmentation/label_maps/cpu/paint.h"

#include <algorithm>
#include <cstring>

#include "kernels/primitives/checkpoints.h"

namespace aftermath::label_maps {
namespace {

// Each band makes the row after its last again, so bands are only as short as it takes to keep every thread busy.
int BandRows(const Contest& contest, int threads) {
  constexpr int kTasksPerThread = 3;
  constexpr int kLeastRows = 4;
  constexpr int64_t kLeastWork = 1 << 17;  // Cells and pixels, which take about as long as waking a thread.
  const SmallMaps& maps = contest.maps;
  if (threads == 1 || contest.images == 0) return std::max(maps.height, 1);
  const int64_t work = int64_t{maps.channels} * maps.cells() + contest.canvas.pixels();
  const int64_t bands =
      std::min<int64_t>(CeilDiv(kTasksPerThread * threads, contest.images), CeilDiv(work, kLeastWork));
  return std::max(CeilDiv(maps.height, bands), kLeastRows);
}

// Voids the pixels of an image's canvas that have no sample.
void FillAround(const Contest& contest, int image, const ImageSampler& sampler, Checkpoints checkpoints) {
  constexpr int64_t kPixelsAtOnce = 1 << 18;
  const Canvas& canvas = contest.canvas;
  const size_t slot_bytes = contest.slots_are_bytes ? 1 : sizeof(int32_t);
  int64_t from = image * canvas.pixels();
  const auto fill_until = [&](int64_t end) {
    for (; from < end; from += kPixelsAtOnce) {
      const int64_t pixels = std::min(kPixelsAtOnce, end - from);
      std::memset(static_cast<std::byte*>(contest.slots) + from * slot_bytes, kNoSlot, pixels * slot_bytes);
      if (contest.confidence != nullptr) std::fill_n(contest.confidence + from, pixels, 0.0F);
      checkpoints.Spend(pixels);
    }
  };
  for (int y = sampler.y.first_pixel; y < sampler.y.end_pixel; ++y) {
    const int64_t row = image * canvas.pixels() + int64_t{y} * canvas.width;
    fill_until(row + sampler.x.first_pixel);
    from = row + sampler.x.end_pixel;
  }
  fill_until((image + 1) * canvas.pixels());
}

}  // namespace

BandScratch::BandScratch(Carver& carver, const Contest& contest) {
  const int64_t channels = contest.maps.channels;
  const int64_t stride = RowStride(contest.maps.width);
  for (float*& row : rows) row = carver.Take<float>(channels * stride);
  winners = carver.Take<int32_t>(stride);
  candidates = carver.Take<uint32_t>(CeilDiv(channels, kSlotsPerWord) * stride);
  tap_cells = carver.Take<int32_t>(contest.canvas.width + kMostLanes);
  tap_fractions = carver.Take<float>(contest.canvas.width + kMostLanes);
  vectors = carver.Take<float>(channels * 2 * kMostLanes);
  listed = carver.Take<int32_t>(channels);
  tallies = carver.Take<QueryTally>(channels);
}

CpuPainter::CpuPainter(Carver& carver, const Contest& contest, int threads)
    : contest_(contest),
      band_rows_(BandRows(contest, threads)),
      samplers_(carver.Take<ImageSampler>(contest.images)),
      scratch_(carver, contest, Threads(contest, threads)) {}

int64_t CpuPainter::Threads(const Contest& contest, int threads) {
  return std::min<int64_t>(threads, int64_t{contest.images} * CeilDiv(contest.maps.height, BandRows(contest, threads)));
}

void CpuPainter::Paint(const MakeRow& make_row, const CpuContext& context) const {
  for (int image = 0; image < contest_.images; ++image) samplers_[image] = contest_.SetUp(image);
  if (contest_.report->failed()) return;
  if (contest_.areas != nullptr) std::fill_n(contest_.areas, contest_.FirstSlot(contest_.images), ClassTally{});
  const int bands = CeilDiv(contest_.maps.height, band_rows_);
  context.ForEach(int64_t{contest_.images} * bands, [&](int64_t task, int thread) {
    const auto image = static_cast<int>(task / bands);
    const int first_row = static_cast<int>(task % bands) * band_rows_;
    if (first_row == 0) FillAround(contest_, image, samplers_[image], Checkpoints(context));
    PaintBand({contest_, make_row, context, scratch_[thread], samplers_[image], image, first_row,
               std::min(first_row + band_rows_, contest_.maps.height), thread});
  });
}

}  // namespace aftermath::label_maps
