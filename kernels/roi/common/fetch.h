// Reads a RoI's inputs in two steps: first every load is issued, and only then is any value used. So a GPU thread waits
// for memory once.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/core/report.h"
#include "kernels/roi/common/budget.h"

namespace aftermath::roi {

// One element of a tensor of any type. Each width has its own member, because converting to a common one would wait for
// the load.
class FetchedNumber {
 public:
  FetchedNumber() = default;
  AFTERMATH_HD FetchedNumber(const AnyArray& numbers, int64_t index) {
    if (numbers.dtype == DType::kInt32 || numbers.dtype == DType::kFp32) {
      word_ = numbers.As<int32_t>()[index];
    } else if (numbers.dtype == DType::kInt64) {
      wide_ = numbers.As<int64_t>()[index];
    } else {
      narrow_ = SizeOf(numbers.dtype) == 2 ? numbers.As<uint16_t>()[index] : numbers.As<uint8_t>()[index];
    }
  }

  [[nodiscard]] AFTERMATH_HD int64_t Integer() const { return wide_ | word_ | narrow_; }

  [[nodiscard]] AFTERMATH_HD float Float(DType dtype) const {
    if (dtype == DType::kFp32) return BitCast<float>(word_);
    return dtype == DType::kFp16 ? Widen(Fp16{narrow_}) : Widen(Bf16{narrow_});
  }

 private:
  int64_t wide_ = 0;
  int32_t word_ = 0;
  uint16_t narrow_ = 0;
};

// One row of `rois`.
template <int kCount>
struct alignas(kCount % 4 == 0 ? 16 : 4) Coordinates {
  float at[kCount];

  AFTERMATH_HD static Coordinates Fetch(const AnyArray& rois, int64_t index) {
    if (rois.dtype == DType::kFp32) return rois.As<Coordinates>()[index];
    Coordinates row{};
    for (int i = 0; i < kCount; ++i) row.at[i] = rois.Float(index * kCount + i);
    return row;
  }

  // Returns false if a coordinate is not finite, and reports the first such.
  AFTERMATH_HD bool Check(int64_t index, Report& report) const {
    int first = kCount;
    for (int i = kCount - 1; i >= 0; --i) first = fabsf(at[i]) <= FLT_MAX ? first : i;
    if (first < kCount) report.Fail(FaultKind::kRoi, index * kCount + first);
    return first == kCount;
  }
};

}  // namespace aftermath::roi
