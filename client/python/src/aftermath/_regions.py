"""A client's shared regions: the buffers that it has handed out, and scratch space for calls."""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np

from aftermath import _wire
from aftermath._memory import Exposed, cuda_block, host_block
from aftermath.errors import AftermathError, DeadlineExceededError, InvalidArgumentError

# A GPU's ordinal, or None for the host.
Device = int | None

# Otherwise a thread waits on each registration, reads every other call's reply too, and has to wake its caller.
REGION_CHANNEL_OPTION = ("SingleThreadedUnaryStream", 1)

# Calls in progress beyond this many go inline, so that a burst cannot use up the server's regions.
MOST_SCRATCH_REGIONS = 8
SCRATCH_GRANULE = 2 << 20
# Results that a caller keeps may hold this many of those regions, each of at most this many times their own size.
MOST_LENT_REGIONS = 4
MOST_LENT_EXCESS = 4


def _release(registration: Any) -> None:
    registration.cancel()
    # With no thread to take a cancelled call's last events, gRPC would never free it, and has no public way to.
    while registration._state.due:
        registration._consume_next_event()


class Region:
    """Registered for as long as this object lives."""

    def __init__(self, memory: Any, device: Device, name: str, registration: Any) -> None:
        self.memory = memory
        self.device = device
        self.name = name
        self.size = len(memory)
        self.address: int = memory.ctypes.data if device is None else memory.data_ptr()
        self.reader: Any = None
        """The CUDA stream that may still be reading a result from it."""
        self.is_registered = True
        """False once a refusal has shown that the server that knew it has gone."""
        weakref.finalize(self, _release, registration)

    def view(self, exposed: Exposed) -> Any:
        if self.device is None:
            return np.asarray(exposed)
        return sys.modules["torch"].as_tensor(exposed, device=self.memory.device)


class Loan:
    """Scratch space that results lie in. It is given back when the last of them lets go of this."""

    def __init__(self, region: Region, give_back: Callable[[Region], None]) -> None:
        self.region = region
        self._give_back = give_back

    def __del__(self) -> None:
        self._give_back(self.region)


class Regions:
    """Thread-safe."""

    def __init__(self, channel: grpc.Channel, folder: str, explain: Callable[[Any, str], AftermathError]) -> None:
        self._channel = channel
        self._folder = folder
        self._explain = explain
        self._lock = threading.Lock()
        self._buffers: list[weakref.ref[Region]] = []
        self._scratch: weakref.WeakSet[Region] = weakref.WeakSet()
        self._idle: list[Region] = []
        self._loans: weakref.WeakSet[Loan] = weakref.WeakSet()
        self._refused_gpus: set[int] = set()

    def buffer(self, size: int, device: Device, timeout: float, wait: bool) -> Any:
        """Bytes, as an array or a tensor, in a region that lasts until the last view of them is dropped."""
        region = self._register(max(size, 1), device, timeout, wait)
        with self._lock:
            self._buffers = [*(known for known in self._buffers if known()), weakref.ref(region)]
        return region.view(Exposed(region.address, (region.size,), owner=region))[:size]

    def containing(self, address: int, device: Device) -> Region | None:
        for known in self._buffers:
            region = known()
            if region and region.device == device and 0 <= address - region.address < region.size:
                return region if region.is_registered else None
        return None

    def lease(self, size: int, device: Device, timeout: float, wait: bool) -> Region | None:
        """Scratch space, unless too many calls have some. It is released if dropped, and kept if given back."""
        with self._lock:
            self._forget_lost_regions()
            idle = sorted((region for region in self._idle if region.device == device), key=lambda region: region.size)
            if idle:
                region = next((region for region in idle if region.size >= size), idle[-1])
                self._idle.remove(region)
                if region.size >= size:
                    return region
                self._scratch.discard(region)
                del idle, region  # It makes way for a larger one.
            if device in self._refused_gpus:
                return None
            if (
                sum(region.device == device and region.is_registered for region in self._scratch)
                >= MOST_SCRATCH_REGIONS
            ):
                return None
            # With room to spare, so that slowly growing requests do not each need a new one.
            try:
                region = self._register((size * 9 // 8 // SCRATCH_GRANULE + 1) * SCRATCH_GRANULE, device, timeout, wait)
            except InvalidArgumentError as error:
                if device is None:
                    raise
                warnings.warn(f"tensors on cuda:{device} will be copied to the host and sent: {error}", stacklevel=1)
                self._refused_gpus.add(device)
                return None
            self._scratch.add(region)
            return region

    def give_back(self, region: Region) -> None:
        """Takes no lock, since the garbage collector may call it at any point."""
        self._idle.append(region)

    def lend(self, region: Region, used_bytes: int) -> Loan | None:
        """Makes leased space give itself back, unless it cannot be spared for long."""
        with self._lock:
            if len(self._loans) >= MOST_LENT_REGIONS or region.size > MOST_LENT_EXCESS * used_bytes + SCRATCH_GRANULE:
                return None
            self._loans.add(loan := Loan(region, self.give_back))
            return loan

    def close(self) -> None:
        self._channel.close()
        self._idle.clear()

    def _forget_lost_regions(self) -> None:
        for region in [region for region in self._idle if not region.is_registered]:
            self._idle.remove(region)

    def _register(self, size: int, device: Device, timeout: float, wait: bool) -> Region:
        method = _wire.SERVICE.methods_by_name["RegisterRegion"]
        with host_block(size, self._folder) if device is None else cuda_block(size, device) as (memory, fields):
            request = _wire.message_class(method.input_type)(size=size, **fields).SerializeToString()
            registration: Any = self._channel.unary_stream(_wire.path(method.name))(request, wait_for_ready=wait)
            # The call lasts as long as the region, so it cannot have a deadline; only its first response can.
            alarm = threading.Timer(timeout, registration.cancel)
            alarm.start()
            try:
                response = next(registration)
            except grpc.RpcError as failure:
                if registration.cancelled():
                    _release(registration)
                    raise DeadlineExceededError(
                        "the server did not register shared memory within the timeout"
                    ) from None
                raise self._explain(failure, method.name) from None
            finally:
                alarm.cancel()
        return Region(memory, device, _wire.decode_message(method.name, response).name, registration)
