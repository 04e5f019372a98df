#include "proto/wire/tuning.h"

#include <grpcpp/grpcpp.h>
#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace aftermath::wire {

void AvoidGrpcThreadHandOffs() {
  // gRPC logs an error for a name that it does not know, so each is listed only for the versions that have it. Those
  // before 1.72 work this way already. The list has been checked up to 1.86.
  constexpr int kVersion = 100 * GRPC_CPP_VERSION_MAJOR + GRPC_CPP_VERSION_MINOR;
  if (kVersion < 172) return;
  std::string experiments = "-event_engine_client,-event_engine_callback_cq,-event_engine_for_all_other_endpoints";
  if (kVersion < 184) experiments += ",-event_engine_dns,-event_engine_dns_non_client_channel";
  if (kVersion < 186) experiments += ",-event_engine_listener";
  setenv("GRPC_EXPERIMENTS", experiments.c_str(), /*overwrite=*/0);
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
