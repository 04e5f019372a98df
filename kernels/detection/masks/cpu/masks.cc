// Masks on the CPU. In each stage a task takes one mask.
#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "kernels/detection/masks/cpu/tracer.h"
#include "kernels/detection/masks/polygons.h"
#include "kernels/detection/masks/selection.h"

namespace aftermath::detection {
namespace {

template <class Task>
void ForEachMask(const StripList& list, const CpuContext& context, const Task& task) {
  context.ForEach(list.progress->masks, [&](int64_t row, int /*thread*/) { task(static_cast<int>(row)); });
}

// With `measures` it also fills in the masks' areas and extents.
void Trace(const Masks& masks, const StripList& list, Coding coding, MaskMeasures* measures,
           const CpuContext& context) {
  std::vector<std::vector<uint32_t>> coded(list.progress->masks);
  std::atomic<int64_t> total = 0;
  ForEachMask(list, context, [&](int row) {
    Tracer tracer(masks, list, row, context);
    coded[row] = tracer.Trace(coding, total);
    if (measures != nullptr) measures[row] = tracer.measures();
  });
  if (total > masks.run_capacity) return masks.report->RequestCapacity(kMaskRunCapacity, total);
  Checkpoints checkpoints(context);
  uint32_t next = 0;
  for (size_t row = 0; row < coded.size(); ++row) {
    const std::vector<uint32_t> own = std::move(coded[row]);
    const auto size = static_cast<uint32_t>(own.size());
    if (coding == Coding::kEdges) {
      masks.edge_spans[row] = {next, next + size};
      std::ranges::copy(own, masks.edges + next);
    } else {
      masks.run_counts[row] = static_cast<int32_t>(size);
      std::ranges::copy(own, masks.runs + next);
    }
    next += size;
    checkpoints.Spend(size + 1);
  }
  if (coding == Coding::kRunLengths) masks.report->SetRows(kMaskRowCounter, total);
}

template <bool kOverSmaller>
void FindSuppressors(const Masks& masks, int row, const CpuContext& context) {
  const JudgedInstance own = Judge(masks, row);
  if (!own.passes) return;
  const int first = masks.first_instance[own.image];
  const int count = masks.first_instance[own.image + 1] - first;
  uint32_t* words = masks.selection.suppressors + int64_t{row} * masks.selection.words;
  std::fill_n(words, CeilDiv(count, kSignsPerWord), 0);
  for (int i = 0; i < count; ++i) {
    const int other = first + i;
    if (!MaySuppress<kOverSmaller>(masks, other, own, row)) continue;
    if (masks.compares_pixels()) {
      context.Check();
      const Word64 work = Atomic::Add(*masks.selection.overlap_work, OverlapWork(masks, row, other));
      if (std::cmp_greater(work, masks.most_samples)) return masks.report->Fail(MaskFault::kTooMuchOverlap, 0);
      if (!OverlapsTooMuch<kOverSmaller>(masks, row, other, CommonPixels(masks, row, other, 0, 1))) continue;
    }
    words[i / kSignsPerWord] |= 1U << i % kSignsPerWord;
  }
}

void Select(const Masks& masks, const CpuContext& context) {
  const StripList& list = masks.candidates;
  ForEachMask(list, context, [&](int row) { masks.measures[row] = Tracer(masks, list, row, context).Measure(); });
  if (masks.compares_pixels()) Trace(masks, list, Coding::kEdges, nullptr, context);
  if (masks.rules.suppresses && !masks.report->stopped()) {
    const auto find_suppressors = masks.rules.over_smaller ? FindSuppressors<true> : FindSuppressors<false>;
    ForEachMask(list, context, [&](int row) { find_suppressors(masks, row, context); });
  }
  if (!masks.report->stopped()) SelectInstances<OneThread>(masks, Checkpoints(context));
}

void MakePolygons(const Masks& masks, const CpuContext& context) {
  ForEachMask(masks.kept, context, [&](int row) { FindRings<OneThread>(masks, row, Checkpoints(context)); });
  PlacePolygons<OneThread>(masks, masks.kept.progress->masks);
  if (masks.report->stopped()) return;
  ForEachMask(masks.kept, context, [&](int row) { WritePolygon<OneThread>(masks, row); });
}

// Marks each edge's pixel, and then lets each row take over from the one above.
void FillDense(const Masks& masks, int row, Checkpoints checkpoints) {
  const Outline outline = masks.OutlineOf(row);
  const int64_t width = masks.canvas.width;
  uint8_t* pixels = masks.dense + row * masks.canvas.pixels();
  constexpr int64_t kPixelsAtOnce = 1 << 20;
  for (int64_t first = 0; first < masks.canvas.pixels(); first += kPixelsAtOnce) {
    const int64_t count = std::min(kPixelsAtOnce, masks.canvas.pixels() - first);
    std::fill_n(pixels + first, count, 0);
    checkpoints.Spend(count);
  }
  if (outline.count == 0) return;
  int64_t top = masks.canvas.height;
  int64_t bottom = 0;
  for (int edge = 0; edge < outline.count; ++edge) {
    const int64_t y = outline.RowOf(edge);
    if (y < masks.canvas.height) pixels[y * width + outline.ColumnOf(edge)] = 1;
    top = std::min(top, y);
    bottom = std::max(bottom, y);
    checkpoints.Spend(1);
  }
  const int64_t left = outline.ColumnOf(0);
  const int64_t right = outline.ColumnOf(outline.count - 1);
  for (int64_t y = top + 1; y <= std::min<int64_t>(bottom, masks.canvas.height - 1); ++y) {
    for (int64_t x = left; x <= right; ++x) pixels[y * width + x] ^= pixels[(y - 1) * width + x];
    checkpoints.Spend(right - left + 1);
  }
}

}  // namespace

void MakeMasksOnCpu(const Masks& masks, const CpuContext& context) {
  const Report& report = *masks.report;
  PlaceImages<OneThread>(masks);
  ListInstances<OneThread>(masks, !report.stopped(), Checkpoints(context));
  if (masks.rules.selects && !report.stopped()) Select(masks, context);
  if (report.stopped()) return;
  const bool writes_all = masks.is_given && !masks.rules.selects;
  Trace(masks, masks.kept, masks.coding(), writes_all ? masks.measures : nullptr, context);
  if (report.stopped()) return;
  if (writes_all) WriteAllInstances<OneThread>(masks, Checkpoints(context));
  if (masks.format == MaskFormat::kPolygons) MakePolygons(masks, context);
  if (masks.format == MaskFormat::kDense)
    ForEachMask(masks.kept, context, [&](int row) { FillDense(masks, row, Checkpoints(context)); });
}

}  // namespace aftermath::detection
