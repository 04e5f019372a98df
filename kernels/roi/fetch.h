// Reading a RoI's inputs in two steps. Nothing looks at a value until all are asked for, so a GPU waits for memory
// once.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/core/report.h"
#include "kernels/roi/budget.h"

namespace aftermath::roi {

// One element of any type.
class FetchedNumber {
 public:
  FetchedNumber() = default;
  AFTERMATH_HD FetchedNumber(const AnyArray& numbers, int64_t index) {
    if (SizeOf(numbers.dtype) == 4) {
      bits_ = numbers.As<uint32_t>()[index];
    } else if (SizeOf(numbers.dtype) == 8) {
      bits_ = numbers.As<uint64_t>()[index];
    } else {
      bits_ = SizeOf(numbers.dtype) == 2 ? numbers.As<uint16_t>()[index] : numbers.As<uint8_t>()[index];
    }
  }

  [[nodiscard]] AFTERMATH_HD int64_t Integer(DType dtype) const {
    return dtype == DType::kInt32 ? static_cast<int32_t>(bits_) : static_cast<int64_t>(bits_);
  }

  [[nodiscard]] AFTERMATH_HD float Float(DType dtype) const {
    if (dtype == DType::kFp32) return BitCast<float>(static_cast<uint32_t>(bits_));
    const auto half = static_cast<uint16_t>(bits_);
    return dtype == DType::kFp16 ? Widen(Fp16{half}) : Widen(Bf16{half});
  }

 private:
  uint64_t bits_ = 0;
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

  // Reports the first that is not finite, and then returns false.
  AFTERMATH_HD bool Check(int64_t index, Report& report) const {
    int first = kCount;
    for (int i = kCount - 1; i >= 0; --i) first = fabsf(at[i]) <= FLT_MAX ? first : i;
    if (first < kCount) report.Fail(Flaw::kRoi, index * kCount + first);
    return first == kCount;
  }
};

}  // namespace aftermath::roi
