// Measures or traces one mask on one CPU thread.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "kernels/core/cpu_context.h"
#include "kernels/detection/masks/cpu/patch_simd.h"
#include "kernels/detection/masks/tuning.h"

namespace aftermath::detection {

class Tracer {
 public:
  Tracer(const Masks& masks, const StripList& list, int row, const CpuContext& context)
      : masks_(masks), limits_(list.limits), shape_(list.shapes[row]), row_(row), context_(context) {}

  MaskMeasures Measure() {
    ForEachStrip([&](const Strip& strip) {
      if (masks_.rules.tests_stability) {
        measures_.outer_area += AreaAbove(strip, -kStabilityOffset);
        measures_.inner_area += AreaAbove(strip, kStabilityOffset);
      }
      std::array<ColumnExtent, kCpuStripColumns> extents;
      ForEachColumn(strip, 0, [&](const auto& patch, int x) {
        AddExtent(extents[x - strip.begin()] = strip.Measure(patch, x), x);
      });
      if (!masks_.rules.rescores) return;
      measures_.confidence += SumConfidence(strip, PatchAt(0), std::span(extents).first(strip.end() - strip.begin()));
    });
    return measures_;
  }

  // Adds the number of runs or edges to `total`, and only estimates them once that is past the capacity.
  std::vector<uint32_t> Trace(Coding coding, std::atomic<int64_t>& total) {
    const bool as_edges = coding == Coding::kEdges;
    std::vector<uint32_t> coded;
    uint32_t previous = 0;
    const auto flip = [&](uint32_t position) {
      coded.push_back(as_edges ? position : position - previous);
      previous = position;
    };
    ForEachStrip([&](const Strip& strip) {
      if (total > masks_.run_capacity) {
        int64_t estimate = 0;
        ForEachColumn(strip, 0, [&](const auto& patch, int x) { estimate += strip.EstimateEdges(patch, x); });
        total += estimate;
        return;
      }
      const int64_t before = std::ssize(coded);
      ForEachColumn(strip, 0, [&](const auto& patch, int x) {
        AddExtent(strip.Trace(patch, x, shape_.y.size + (as_edges ? 1 : 0), flip), x);
      });
      total += std::ssize(coded) - before;
    });
    if (!as_edges) {
      flip(static_cast<uint32_t>(shape_.x.size) * shape_.y.size);
      ++total;
    }
    return coded;
  }

  // After Trace(), the area and extent.
  [[nodiscard]] const MaskMeasures& measures() const { return measures_; }

 private:
  [[nodiscard]] Patch PatchAt(float level) const { return masks_.PatchAt(level, cells_.get(), signs_.get()); }

  template <class Visit>
  void ForEachStrip(const Visit& visit) {
    for (int index = 0; !shape_.empty() && index < limits_.StripsOf(shape_); ++index) {
      context_.Check();
      const Strip strip(shape_, limits_, index);
      LoadPatch(masks_, row_, strip, cells_.get());
      visit(strip);
    }
  }

  // Skips the columns that have no cell inside, except the first of them, where a run from the column before may end.
  template <class Visit>
  void ForEachColumn(const Strip& strip, float level, const Visit& visit) {
    const Patch patch = PatchAt(level);
    std::array<uint32_t, kMaxPatchColumns> any_inside;
    if (!PackSigns(strip, patch, signs_.get(), any_inside.data())) return;
    if (CountSignChanges(strip, patch) * tuning::cpu_cells_per_change() >
        int64_t{strip.patch_rows()} * strip.patch_columns()) {
      return ForEachSampledColumn(strip, patch, visit);
    }
    bool follows_inside = true;
    for (int x = strip.begin(); x < strip.end(); ++x) {
      const Strip::Taps taps = strip.TapsOf(x);
      const bool is_beside_inside = (any_inside[taps.left] | any_inside[taps.right]) != 0;
      if (is_beside_inside || follows_inside) visit(patch, x);
      follows_inside = is_beside_inside;
    }
  }

  template <class Visit>
  void ForEachSampledColumn(const Strip& strip, const Patch& patch, const Visit& visit) {
    sample_signs_.resize(static_cast<size_t>(strip.sign_rows()) * SampledPatch::kColumns);
    rows_past_.resize(static_cast<size_t>(strip.patch_rows()) * SampledPatch::kColumns);
    for (int first = strip.begin(); first < strip.end(); first += SampledPatch::kColumns) {
      SampleColumns(strip, patch, first, sample_signs_.data(), rows_past_.data());
      const SampledPatch sampled{patch, first, sample_signs_.data(), rows_past_.data()};
      for (int x = first; x < Min(first + SampledPatch::kColumns, strip.end()); ++x) visit(sampled, x);
    }
  }

  uint32_t AreaAbove(const Strip& strip, float level) {
    uint32_t area = 0;
    ForEachColumn(strip, level, [&](const auto& patch, int x) { area += strip.Measure(patch, x).area; });
    return area;
  }

  void AddExtent(const ColumnExtent& extent, int x) {
    if (extent.area == 0) return;
    measures_.area += extent.area;
    measures_.inverted_left = Max(measures_.inverted_left, ~static_cast<uint32_t>(x));
    measures_.inverted_top = Max(measures_.inverted_top, ~static_cast<uint32_t>(extent.top));
    measures_.right = x + 1;
    measures_.bottom = Max<uint32_t>(measures_.bottom, extent.bottom);
  }

  const Masks& masks_;
  StripLimits limits_;
  MaskShape shape_;
  int row_;
  const CpuContext& context_;
  MaskMeasures measures_{};
  std::unique_ptr<float[]> cells_ = std::make_unique_for_overwrite<float[]>(limits_.patch_cells + kCellsReadPastPatch);
  std::unique_ptr<uint32_t[]> signs_ = std::make_unique_for_overwrite<uint32_t[]>(SignWordsFor(limits_.patch_cells));
  std::vector<uint32_t> sample_signs_;
  std::vector<int> rows_past_;
};

}  // namespace aftermath::detection
