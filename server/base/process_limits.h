// The limits that the operating system puts on this process.
#pragma once

#include <cstdint>

namespace aftermath::server {

// Raises the limit on open files as far as the process may, and returns it.
int64_t RaiseDescriptorLimit();

// What each new thread takes of RLIMIT_DATA and RLIMIT_AS.
int64_t ThreadStackBytes();

// The bytes that the process may still allocate under RLIMIT_DATA and RLIMIT_AS, once it has started `more_threads`.
int64_t AllocatableBytes(int more_threads);

}  // namespace aftermath::server
