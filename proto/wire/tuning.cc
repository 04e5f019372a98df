#include "proto/wire/tuning.h"

#include <grpcpp/grpcpp.h>
#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <vector>

namespace aftermath::wire {

void AvoidGrpcThreadHandOffs() {
  // The names belong to a range of versions. Older ones work this way already, and complain of names they do not know.
#if GRPC_CPP_VERSION_MAJOR > 1 || GRPC_CPP_VERSION_MINOR >= 72
  setenv("GRPC_EXPERIMENTS",
         "-event_engine_client,-event_engine_listener,-event_engine_dns,-event_engine_dns_non_client_channel,"
         "-event_engine_callback_cq,-event_engine_for_all_other_endpoints",
         /*overwrite=*/0);
#endif
}

void KeepFreedPages() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // The most that glibc allows.
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
}

void FaultInPages() {
  constexpr size_t kBytes = 4 << 20;  // One detector's head.
  std::vector<std::byte> block(kBytes);
  explicit_bzero(block.data(), block.size());  // Or the compiler would drop the block.
}

}  // namespace aftermath::wire
