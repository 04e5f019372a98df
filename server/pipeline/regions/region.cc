#include "server/pipeline/regions/region.h"

#include "kernels/core/fail.h"

namespace aftermath::server {

ByteRange ByteRange::Within(uint64_t total, std::string_view name) const {
  if (offset <= total && size <= total - offset) return {offset, size == 0 ? total - offset : size};
  throw Invalid("{}: got offset {} and size {}; expected them to lie within the {} bytes that there are", name, offset,
                size, total);
}

}  // namespace aftermath::server
