// Process-wide settings that shorten a call at either end. For main(): call them before starting a thread or using
// gRPC.
#pragma once

namespace aftermath::wire {

// Has the threads that wait on completion queues do gRPC's I/O themselves, which saves several hand-offs a call. Does
// nothing if the user has set GRPC_EXPERIMENTS.
void AvoidGrpcThreadHandOffs();

// Has malloc keep freed pages, so that the buffers of one large message are not faulted in again for the next.
void KeepFreedPages();

// Has it keep some for the calling thread's first messages too. Comes after KeepFreedPages, on each thread.
void FaultInPages();

}  // namespace aftermath::wire
