// The last step of a fixed-size call, on either device: it turns the report into a status, and spreads the rows that
// the operator wrote one image after another over padded outputs.
#pragma once

#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/report.h"

namespace aftermath {

struct Padding {
  static constexpr int kMostOutputs = 8;
  // The values of Status, whose header CUDA files need not compile.
  enum : int32_t { kExact, kRefused, kOverflow };

  // Rows are copied as 32-bit words.
  struct Output {
    const uint32_t* packed;
    uint32_t* padded;
    int64_t row_words;
  };

  const Report* report;
  int last_round;
  int32_t* status;
  int32_t* counts;
  int images;  // Zero for an operator without rows.
  int rows_per_image;
  int output_count;
  Output outputs[kMostOutputs];

  [[nodiscard]] AFTERMATH_HD int32_t FindStatus() const {
    if (report->overflowed()) return kOverflow;
    if (report->failed()) return kRefused;
    return report->continues_after(last_round) ? kOverflow : kExact;
  }

  // Writes the words first, first + stride, ... of one image's part of an output.
  AFTERMATH_HD void PadImage(const Output& output, int image, int64_t first_row, int count, int first,
                             int stride) const {
    const int64_t words = rows_per_image * output.row_words;
    const uint32_t* from = output.packed + first_row * output.row_words;
    for (int64_t word = first; word < words; word += stride) {
      output.padded[image * words + word] = word < count * output.row_words ? from[word] : 0;
    }
  }
};

void PadOnCpu(const Padding& padding);
void EnqueuePadding(const Padding& padding, const CudaContext& context);

}  // namespace aftermath
