#include "kernels/runtime/padding.h"

namespace aftermath {

void PadOnCpu(const Padding& padding) {
  const bool exact = (*padding.status = padding.FindStatus()) == Padding::kExact;
  int64_t first_row = 0;
  for (int image = 0; image < padding.images; ++image) {
    const int count = exact ? padding.counts[image] : 0;
    for (int i = 0; i < padding.output_count; ++i) padding.PadImage(padding.outputs[i], image, first_row, count, 0, 1);
    if (!exact) padding.counts[image] = -1;
    first_row += count;
  }
}

}  // namespace aftermath
