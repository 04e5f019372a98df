// Mostly plain loops over the shared definitions, which the compiler turns into vectors for each instruction set.
#include "kernels/detection/masks/cpu/patch_simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/masks/cpu/patch_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/resampling-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::LoadFloats;
using aftermath::HWY_NAMESPACE::MixLanes;
using aftermath::HWY_NAMESPACE::Prefetch;

using Floats = hn::CappedTag<float, 8>;

constexpr int kPrefetchedRows = 6;

// Whether each row of the patch is neighbouring elements of the input, a vector of them at least.
HWY_INLINE bool HasVectorRows(const MaskMaps& maps, const Strip& strip) {
  return !strip.sparse() && maps.cell_stride == 1 && maps.kind != MapKind::kOverBox &&
         strip.patch_columns() >= static_cast<int>(hn::Lanes(Floats()));
}

// Fills such a patch with read(offset), the vector at an offset in the map. A row's last two vectors may overlap.
template <class Read>
HWY_INLINE void FillByVectors(const MaskMaps& maps, const Strip& strip, float* HWY_RESTRICT cells, const Read& read) {
  const auto lanes = static_cast<int>(hn::Lanes(Floats()));
  const int columns = strip.patch_columns();
  for (int row = 0; row < strip.patch_rows(); ++row, cells += columns) {
    const int start = maps.Offset(strip.MapRow(row), strip.MapColumn(0));
    for (int i = 0; i < columns; i += lanes) {
      const int column = std::min(i, columns - lanes);
      hn::StoreU(read(start + column), Floats(), cells + column);
    }
  }
}

// Copies the elements under the strip from the map that starts at `map`.
template <class T>
void Gather(const MaskMaps& maps, const T* map, const Strip& strip, float* HWY_RESTRICT elements) {
  // The hardware does not follow a strip from one row to the next.
  const size_t rows_ahead = sizeof(T) * kPrefetchedRows * maps.width * maps.cell_stride;
  if (HasVectorRows(maps, strip)) {
    return FillByVectors(maps, strip, elements, [&](int offset) HWY_ATTR {
      Prefetch(map + offset, rows_ahead);
      return LoadFloats(Floats(), map + offset);
    });
  }
  const int columns = strip.patch_columns();
  std::array<int, kMaxPatchColumns> map_columns;
  for (int i = 0; i < columns; ++i) map_columns[i] = strip.MapColumn(i);
  for (int row = 0; row < strip.patch_rows(); ++row, elements += columns) {
    for (int i = 0; i < columns; ++i) {
      const int offset = maps.Offset(strip.MapRow(row), map_columns[i]);
      if (i % 2 == 0) Prefetch(map + Max(offset, 0), rows_ahead);
      elements[i] = offset < 0 ? maps.nothing() : Widen(map[offset]);
    }
  }
}

template <class T>
void SumPrototypes(const MaskMaps& maps, const float* coefficients, const Strip& strip, float* HWY_RESTRICT cells) {
  const T* prototypes = maps.values.As<T>() + strip.shape().map;
  if (HasVectorRows(maps, strip)) {
    return FillByVectors(maps, strip, cells, [&](int offset) HWY_ATTR {
      auto sum = hn::Zero(Floats());
      for (int channel = 0; channel < maps.channels; ++channel) {
        const auto values = LoadFloats(Floats(), prototypes + maps.Start(0, channel) + offset);
        sum = hn::Add(sum, hn::Mul(hn::Set(Floats(), coefficients[channel]), values));
      }
      return sum;
    });
  }
  const int size = strip.patch_rows() * strip.patch_columns();
  const auto prototype = std::make_unique_for_overwrite<float[]>(size);
  std::fill_n(cells, size, 0.0F);
  for (int channel = 0; channel < maps.channels; ++channel) {
    Gather(maps, prototypes + maps.Start(0, channel), strip, prototype.get());
    const float coefficient = coefficients[channel];
    for (int i = 0; i < size; ++i) cells[i] += coefficient * prototype[i];
  }
}

// Turns elements into cells' values, and returns whether all were valid. The loop has a version for each rule.
HWY_INLINE bool Convert(MapKind kind, bool probabilities, float* HWY_RESTRICT cells, int size) {
  MaskMaps maps{};
  maps.kind = kind;
  maps.probabilities = probabilities;
  int valid = 0;
  for (int i = 0; i < size; ++i) {
    valid += maps.valid().Contains(cells[i]) ? 1 : 0;
    cells[i] = maps.CellValue(cells[i]);
  }
  return valid == size;
}

void LoadPatch(const Masks& masks, int row, const Strip& strip, float* cells) {
  const MaskMaps& maps = masks.maps;
  if (maps.kind == MapKind::kPrototypes) {
    const float* coefficients = masks.detected.extras + int64_t{row} * maps.channels;
    return VisitFloatType(maps.values.dtype, [&]<class T>(T) { SumPrototypes<T>(maps, coefficients, strip, cells); });
  }
  VisitFloatType(maps.values.dtype,
                 [&]<class T>(T) { Gather(maps, maps.values.As<T>() + strip.shape().map, strip, cells); });
  const int size = strip.patch_rows() * strip.patch_columns();
  bool all_valid = false;
  if (maps.probabilities) {
    all_valid = Convert(maps.kind, true, cells, size);
  } else if (maps.kind == MapKind::kOverBox) {
    all_valid = Convert(MapKind::kOverBox, false, cells, size);
  } else {
    all_valid = Convert(MapKind::kOverInput, false, cells, size);
  }
  for (int column = 0; !all_valid && column < strip.patch_columns(); ++column) {
    masks.ReportCells(strip.shape().map, strip.MapRow(0), strip.patch_rows(), strip.MapColumn(column));
  }
}

bool PackSigns(const Strip& strip, const Patch& shared_patch, uint32_t* HWY_RESTRICT signs,
               uint32_t* HWY_RESTRICT any_inside) {
  const Patch patch = shared_patch;
  const int columns = strip.patch_columns();
  std::fill_n(any_inside, columns, 0);
  for (int first = 0; first < strip.patch_rows(); first += kSignsPerWord, signs += columns) {
    std::fill_n(signs, columns, 0);
    for (int bit = 0; bit < std::min(kSignsPerWord, strip.patch_rows() - first); ++bit) {
      const float* cells = patch.cells + ptrdiff_t{first + bit} * columns;
      for (int i = 0; i < columns; ++i) signs[i] |= patch.IsInside(cells[i] - patch.level) ? 1U << bit : 0;
    }
    for (int i = 0; i < columns; ++i) any_inside[i] |= signs[i];
  }
  return std::any_of(any_inside, any_inside + columns, [](uint32_t word) { return word != 0; });
}

int CountSignChanges(const Strip& strip, const Patch& patch) {
  int changes = 0;
  for (int i = 0; i < strip.sign_rows() * strip.patch_columns(); ++i) {
    changes += std::popcount((patch.signs[i] ^ patch.signs[i] >> 1) & INT32_MAX);
  }
  return changes;
}

using Columns = hn::CappedTag<float, SampledPatch::kColumns>;
using Ints = hn::RebindToSigned<Columns>;
using FloatLanes = hn::Vec<Columns>;

HWY_INLINE hn::Mask<Columns> AreInside(const Patch& patch, FloatLanes values) {
  return hn::Gt(values, hn::Set(Columns(), patch.highest_outside));
}

// Strip::FirstRowPast, with the same bits. The samples `upper` are at the map's row `cell`.
HWY_INLINE hn::Vec<Ints> FirstRowsPast(const Patch& patch, const MaskAxis& y, FloatLanes upper, FloatLanes lower,
                                       int cell, hn::Mask<Columns> enter) {
  const auto all = [](auto value) HWY_ATTR { return hn::Set(Columns(), static_cast<float>(value)); };
  const auto share = hn::Div(upper, hn::Sub(upper, lower));
  const auto position = hn::Add(all(cell), hn::IfThenElse(hn::IsNaN(share), all(0.5F), share));
  const auto crossing = hn::Mul(hn::Sub(position, all(y.origin)), all(y.inverse_step));
  const auto rows = hn::Clamp(hn::Add(crossing, all(1.5F)), all(0), all(y.end - y.first_pixel + 1));
  const auto nearest = hn::Sub(hn::ConvertTo(Ints(), rows), hn::Set(Ints(), 1));  // From the first pixel.
  const auto at_nearest = hn::Clamp(hn::Add(all(y.origin), hn::Mul(hn::ConvertTo(Columns(), nearest), all(y.step))),
                                    all(y.first_cell), all(y.last_cell));
  const auto sample = MixLanes(Columns(), upper, lower, hn::Clamp(hn::Sub(at_nearest, all(cell)), all(0), all(1)));
  const auto is_short = hn::VecFromMask(Ints(), hn::RebindMask(Ints(), hn::Xor(AreInside(patch, sample), enter)));
  return hn::Min(hn::Sub(hn::Add(nearest, hn::Set(Ints(), y.first_pixel)), is_short), hn::Set(Ints(), y.end - 1));
}

void SampleColumns(const Strip& strip, const Patch& shared_patch, int first_column, uint32_t* HWY_RESTRICT sample_signs,
                   int* HWY_RESTRICT rows_past) {
  constexpr int kColumns = SampledPatch::kColumns;
  const Patch patch = shared_patch;
  const MaskAxis y = strip.shape().y;
  std::array<int, kColumns> lefts;
  std::array<int, kColumns> rights;
  std::array<float, kColumns> weights;
  for (int i = 0; i < kColumns; ++i) {
    const Strip::Taps taps = strip.TapsOf(std::min(first_column + i, strip.end() - 1));
    lefts[i] = taps.left;
    rights[i] = taps.right;
    weights[i] = taps.weight;
  }
  for (int i = 0; i < kColumns; i += static_cast<int>(hn::Lanes(Columns()))) {
    // Picking from two neighbouring vectors is several times quicker than gathering.
    const auto lanes = static_cast<int>(hn::Lanes(Columns()));
    const bool are_close = lanes > 1 && rights[i + lanes - 1] - lefts[i] < 2 * lanes;
    auto upper = hn::Zero(Columns());
    auto signs = hn::Zero(Ints());
    for (int row = 0; row < strip.patch_rows(); ++row) {
      const auto cells_at = [&](const int* columns) HWY_ATTR {
        const float* cells = patch.cells + ptrdiff_t{row} * strip.patch_columns();
        const auto places = hn::LoadU(Ints(), columns);
        if (!are_close) return hn::GatherIndex(Columns(), cells, places);
        const float* window = cells + lefts[i];
        return hn::TwoTablesLookupLanes(Columns(), hn::LoadU(Columns(), window), hn::LoadU(Columns(), window + lanes),
                                        hn::IndicesFromVec(Columns(), hn::Sub(places, hn::Set(Ints(), lefts[i]))));
      };
      const auto left = hn::Sub(cells_at(&lefts[i]), hn::Set(Columns(), patch.level));
      const auto right = hn::Sub(cells_at(&rights[i]), hn::Set(Columns(), patch.level));
      const auto lower = MixLanes(Columns(), left, right, hn::LoadU(Columns(), &weights[i]));
      // Two cells that agree decide the sign, however their mix rounds.
      const auto unsure = hn::Xor(AreInside(patch, left), AreInside(patch, right));
      const auto inside = AreInside(patch, hn::IfThenElse(unsure, lower, left));
      const int bit = row % kSignsPerWord;
      if (bit == 0) signs = hn::Zero(Ints());
      signs = hn::Or(signs, hn::IfThenElseZero(hn::RebindMask(Ints(), inside), hn::Set(Ints(), 1 << bit)));
      hn::StoreU(signs, Ints(), reinterpret_cast<int*>(sample_signs) + ptrdiff_t{row / kSignsPerWord} * kColumns + i);
      hn::StoreU(FirstRowsPast(patch, y, upper, lower, strip.MapRow(row - 1), inside), Ints(),
                 rows_past + ptrdiff_t{row} * kColumns + i);
      upper = lower;
    }
  }
}

// Takes a few columns together, down the rows that any of them spans.
uint64_t SumConfidence(const Strip& strip, const Patch& patch, std::span<const ColumnExtent> extents) {
  constexpr int kColumns = 32;
  uint64_t sum = 0;
  for (int first = 0; first < std::ssize(extents); first += kColumns) {
    std::array<int, kColumns> tops{};
    std::array<int, kColumns> bottoms{};
    std::array<Strip::Taps, kColumns> taps{};
    ColumnExtent spanned;
    for (int i = 0; i < kColumns && first + i < std::ssize(extents); ++i) {
      spanned.top = std::min(spanned.top, tops[i] = extents[first + i].top);
      spanned.bottom = std::max(spanned.bottom, bottoms[i] = extents[first + i].bottom);
      taps[i] = strip.TapsOf(strip.begin() + first + i);
    }
    std::array<float, kColumns> upper{};
    std::array<float, kColumns> lower{};
    for (int y = spanned.top, cell = -1; y < spanned.bottom; ++y) {
      const Strip::RowTaps rows = strip.RowTapsOf(y);
      for (int i = 0; rows.upper != cell && i < kColumns; ++i) {
        upper[i] = strip.Across(patch, taps[i], rows.upper);
        lower[i] = strip.Across(patch, taps[i], rows.lower);
      }
      cell = rows.upper;
      int32_t of_row = 0;
      for (int i = 0; i < kColumns; ++i) {
        const int32_t confidence = Confidence(Strip::Mix(upper[i], lower[i], rows.weight));
        of_row += confidence & -static_cast<int32_t>(y >= tops[i]) & -static_cast<int32_t>(y < bottoms[i]);
      }
      sum += of_row;
    }
  }
  return sum;
}

}  // namespace
}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::detection {

HWY_EXPORT(LoadPatch);
HWY_EXPORT(PackSigns);
HWY_EXPORT(CountSignChanges);
HWY_EXPORT(SampleColumns);
HWY_EXPORT(SumConfidence);

void LoadPatch(const Masks& masks, int row, const Strip& strip, float* cells) {
  HWY_DYNAMIC_DISPATCH(LoadPatch)(masks, row, strip, cells);
}

bool PackSigns(const Strip& strip, const Patch& patch, uint32_t* signs, uint32_t* any_inside) {
  return HWY_DYNAMIC_DISPATCH(PackSigns)(strip, patch, signs, any_inside);
}

int CountSignChanges(const Strip& strip, const Patch& patch) {
  return HWY_DYNAMIC_DISPATCH(CountSignChanges)(strip, patch);
}

void SampleColumns(const Strip& strip, const Patch& patch, int first_column, uint32_t* sample_signs, int* rows_past) {
  HWY_DYNAMIC_DISPATCH(SampleColumns)(strip, patch, first_column, sample_signs, rows_past);
}

uint64_t SumConfidence(const Strip& strip, const Patch& patch, std::span<const ColumnExtent> extents) {
  return HWY_DYNAMIC_DISPATCH(SumConfidence)(strip, patch, extents);
}

}  // namespace aftermath::detection
#endif
