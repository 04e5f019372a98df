import ctypes
import os

import grpc

# glibc's M_MMAP_THRESHOLD at the most that it allows, M_TRIM_THRESHOLD and M_TOP_PAD.
MALLOC_SETTINGS = {-3: 32 << 20, -1: 256 << 20, -2: 16 << 20}


def tune_process() -> None:
    """Shortens every call, by two settings that hold for the whole process. Call it before anything uses gRPC.

    A calling thread then does gRPC's I/O itself, unless GRPC_EXPERIMENTS is set. And glibc keeps up to 256 MiB of freed
    memory, so that the buffers of one large call are not faulted in again for the next.
    """
    if "GRPC_EXPERIMENTS" not in os.environ:
        # gRPC reads it once, for its first channel; this one never connects. Child processes must not inherit it.
        os.environ["GRPC_EXPERIMENTS"] = "-event_engine_client"
        grpc.insecure_channel(f"unix:{os.devnull}").close()
        del os.environ["GRPC_EXPERIMENTS"]
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting, value in MALLOC_SETTINGS.items():
            mallopt(setting, value)
