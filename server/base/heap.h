#pragma once

#include <cstddef>

namespace aftermath::server {

// The bytes that malloc has handed out, without the blocks that it maps one by one, such as slots. Slow.
size_t HeapBytes();

}  // namespace aftermath::server
