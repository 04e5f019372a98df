// Plain loops over the shared definitions, which the compiler turns into vectors for each instruction set.
#include "kernels/detection/masks/cpu/patch_simd.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/masks/cpu/patch_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::LoadFloats;

using Floats = hn::CappedTag<float, 8>;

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
  if (HasVectorRows(maps, strip)) {
    return FillByVectors(maps, strip, elements,
                         [&](int offset) HWY_ATTR { return LoadFloats(Floats(), map + offset); });
  }
  const int columns = strip.patch_columns();
  std::array<int, kMaxPatchColumns> map_columns;
  for (int i = 0; i < columns; ++i) map_columns[i] = strip.MapColumn(i);
  for (int row = 0; row < strip.patch_rows(); ++row, elements += columns) {
    for (int i = 0; i < columns; ++i) {
      const int offset = maps.Offset(strip.MapRow(row), map_columns[i]);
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
  std::array<float, kCpuPatchCells> prototype;
  std::fill_n(cells, size, 0.0F);
  for (int channel = 0; channel < maps.channels; ++channel) {
    Gather(maps, prototypes + maps.Start(0, channel), strip, prototype.data());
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
HWY_EXPORT(SumConfidence);

void LoadPatch(const Masks& masks, int row, const Strip& strip, float* cells) {
  HWY_DYNAMIC_DISPATCH(LoadPatch)(masks, row, strip, cells);
}

bool PackSigns(const Strip& strip, const Patch& patch, uint32_t* signs, uint32_t* any_inside) {
  return HWY_DYNAMIC_DISPATCH(PackSigns)(strip, patch, signs, any_inside);
}

uint64_t SumConfidence(const Strip& strip, const Patch& patch, std::span<const ColumnExtent> extents) {
  return HWY_DYNAMIC_DISPATCH(SumConfidence)(strip, patch, extents);
}

}  // namespace aftermath::detection
#endif
