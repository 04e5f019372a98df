// Integer division by a divisor that is used many times.
#pragma once

#include <cuda_runtime.h>

namespace aftermath {

struct Division {
  int quotient;
  int remainder;
};

// Divides in two instructions instead of twenty. Exact while the dividend times the divisor is below 2^31.
class Divisor {
 public:
  Divisor() = default;
  __host__ __device__ explicit Divisor(int divisor) : divisor_(divisor), reciprocal_(0x7fffffffU / divisor + 1) {}

  [[nodiscard]] __device__ Division Divide(int dividend) const {
    const int quotient = static_cast<int>(__umulhi(2 * dividend, reciprocal_));
    return {quotient, dividend - quotient * divisor_};
  }

 private:
  int divisor_;
  unsigned reciprocal_;
};

}  // namespace aftermath
