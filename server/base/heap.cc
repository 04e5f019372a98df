#include "server/base/heap.h"

#include <malloc.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace aftermath::server {

#if __GLIBC_PREREQ(2, 33)

size_t HeapBytes() { return mallinfo2().uordblks; }

#else

// The wheel's glibc has only mallinfo, which counts in 32 bits, so the figure comes from malloc_info's last totals.
size_t HeapBytes() {
  char* text = nullptr;
  size_t length = 0;
  FILE* const stream = open_memstream(&text, &length);
  if (stream == nullptr) return SIZE_MAX;  // The heap is full.
  malloc_info(0, stream);
  const bool complete = fclose(stream) == 0 && text != nullptr && std::string_view(text).ends_with("</malloc>\n");
  const std::unique_ptr<char, decltype(&free)> owner(text, free);
  if (!complete) return SIZE_MAX;

  const auto bytes = [report = std::string_view(text)](std::string_view type) {
    constexpr std::string_view kSize = "size=\"";
    return std::strtoull(&report[report.find(kSize, report.rfind(type)) + kSize.size()], nullptr, 10);
  };
  return bytes("<system type=\"current\"") - bytes("<total type=\"fast\"") - bytes("<total type=\"rest\"");
}

#endif

}  // namespace aftermath::server
