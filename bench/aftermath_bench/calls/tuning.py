"""The settings that docs/transports.md gives a Python caller, for this process alone."""

import ctypes
import os

# glibc's M_MMAP_THRESHOLD at the most that it allows, and M_TRIM_THRESHOLD.
MALLOC_SETTINGS = {-3: 32 << 20, -1: 256 << 20}


def tune_process() -> None:
    """Comes before anything imports gRPC."""
    if "GRPC_EXPERIMENTS" not in os.environ:
        os.environ["GRPC_EXPERIMENTS"] = "-event_engine_client"
        import grpc  # noqa: PLC0415

        # Some versions read it on import, and others for their first channel. This one never connects.
        grpc.insecure_channel(f"unix:{os.devnull}").close()
        del os.environ["GRPC_EXPERIMENTS"]  # The servers and the stock client must not inherit it.
    for setting, value in MALLOC_SETTINGS.items():
        ctypes.CDLL(None).mallopt(setting, value)
