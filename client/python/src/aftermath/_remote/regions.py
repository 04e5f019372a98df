"""A client's shared regions: the buffers that it has handed out, and scratch space for calls."""

import math
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from aftermath._remote import fork
from aftermath._remote.endpoint import CLOSED, Endpoint, Failure
from aftermath._remote.memory import Block, Exposed, cuda_block, free_bytes, host_block
from aftermath._remote.registration import Registration
from aftermath.errors import AftermathError, ResourceExhaustedError

# A GPU's ordinal, or None for the host.
Device = int | None

# Calls in progress beyond this many go inline, so that a burst cannot use up the server's regions.
MOST_SCRATCH_REGIONS = 8
SCRATCH_GRANULE = 2 << 20
# Results that a caller keeps may hold this many of those regions, each of at most this many times their own size.
MOST_LENT_REGIONS = 4
MOST_LENT_EXCESS = 4
# On the host, fewer bytes than this are copied sooner than a second region pays for itself.
LEAST_LENT_HOST_BYTES = 512 << 10
# After scratch space could not be had, calls that need as much go inline for this long without trying again.
RETRY_SECONDS = 10.0


class Region:
    """A block of memory that is registered, or on its way to that, for as long as this object lives."""

    def __init__(self, block: Block, device: Device, registration: Registration) -> None:
        self.memory = memory = block.memory
        self.mapping = block.mapping
        self.device = device
        self.size = len(memory)
        self.address: int = memory.ctypes.data if device is None else memory.data_ptr()
        self.registered = registration.outcome
        self.name = ""
        """Empty until `confirm` has found it registered."""
        self.reader: Any = None
        """The CUDA stream that may still be reading a result from it."""
        self.is_lost = False
        """Whether the server has refused it, or has restarted since it took it."""
        self.release = weakref.finalize(self, fork.only_in_this_process(registration.release))
        self.release.atexit = False

    def confirm(self) -> Failure | None:
        """Takes note of the server's answer, which must have come."""
        outcome = self.registered.result()
        if isinstance(outcome, Failure):
            self.is_lost = True
            self.release()
            return outcome
        self.name = outcome
        return None

    def view(self, exposed: Exposed) -> Any:
        if self.device is None:
            return np.asarray(exposed)
        return sys.modules["torch"].as_tensor(exposed, device=self.memory.device)


class Loan:
    """Scratch space that results lie in. It is given back when the last of them lets go of this."""

    def __init__(self, region: Region, give_back: Callable[[Region], None]) -> None:
        self.region = region
        self._give_back = give_back
        if region.mapping is not None:
            fork.copy_for_children(region.mapping)

    def __del__(self) -> None:
        if self.region.mapping is not None:
            fork.stop_copying_for_children(self.region.mapping)
        self._give_back(self.region)


class Regions:
    """Thread-safe. No method waits for the server."""

    def __init__(self, endpoint: Endpoint, folder: str, wait_for_server: bool) -> None:
        self.output_bytes: dict[tuple[str, Device], int] = {}
        """How much space each method's outputs last took on each device."""
        self._endpoint = endpoint
        self._folder = folder
        self._wait_for_server = wait_for_server
        self._lock = threading.Lock()
        self._is_closed = False
        self._buffers: list[weakref.ref[Region]] = []
        self._scratch: weakref.WeakSet[Region] = weakref.WeakSet()
        self._idle: list[Region] = []
        self._loans: weakref.WeakSet[Loan] = weakref.WeakSet()
        # For each device, the least size of scratch space that is not worth asking for, and until when.
        self._unavailable: dict[Device, tuple[int, float]] = {}

    def new_buffer(self, size: int, device: Device) -> Region:
        with self._lock:
            region = self._new_region(max(size, 1), device)
            if region.mapping is not None:
                fork.copy_for_children(region.mapping)
            self._buffers = [*(known for known in self._buffers if known()), weakref.ref(region)]
            return region

    def buffer_at(self, address: int, device: Device) -> Region | None:
        for known in self._buffers:
            region = known()
            if region and region.device == device and 0 <= address - region.address < region.size:
                return None if region.is_lost else region
        return None

    def lease(self, size: int, device: Device) -> Region | None:
        """Scratch space, or None if there is none to be had. It is released if dropped, and kept if given back."""
        with self._lock:
            idle = sorted((region for region in self._idle if region.device == device), key=lambda region: region.size)
            if fitting := next((region for region in idle if region.size >= size), None):
                self._idle.remove(fitting)
                return fitting
            least, until = self._unavailable.get(device, (0, -math.inf))
            if size >= least and time.monotonic() < until:
                return None
            if idle:  # The largest makes way for a larger one.
                self._idle.remove(idle[-1])
                self._scratch.discard(idle.pop())
            if sum(region.device == device and not region.is_lost for region in self._scratch) >= MOST_SCRATCH_REGIONS:
                return None
            # It has room to spare, so that slowly growing requests do not each need a new one.
            granules = size * 9 // 8 // SCRATCH_GRANULE + 1
            try:
                region = self._new_region(granules * SCRATCH_GRANULE, device)
            except AftermathError as error:
                if self._is_closed or (device is None and not isinstance(error, ResourceExhaustedError)):
                    raise
                self.note_unavailable(size, device, error)
                return None
            self._scratch.add(region)
            return region

    def note_unavailable(self, size: int, device: Device, reason: AftermathError) -> None:
        """Has calls go inline for a while. If only room was lacking, smaller ones still try."""
        is_first = device not in self._unavailable
        least = size if isinstance(reason, ResourceExhaustedError) else 0
        self._unavailable[device] = least, time.monotonic() + RETRY_SECONDS
        if is_first:
            tensors = (
                "large tensors will be"
                if device is None
                else f"tensors on cuda:{device} will be copied to the host and"
            )
            warnings.warn(f"{tensors} sent inline: {reason}", stacklevel=1)

    def give_back(self, region: Region) -> None:
        """Takes no lock, since the garbage collector may call it at any point."""
        if not region.is_lost and not self._is_closed:
            self._idle.append(region)

    def lend(self, region: Region, used_bytes: int) -> Loan | None:
        """Lets results hold leased space, unless they would hold too many regions or waste too much of this one."""
        if region.device is None and not self._is_worth_lending(region, used_bytes):
            return None
        with self._lock:
            if len(self._loans) >= MOST_LENT_REGIONS or region.size > MOST_LENT_EXCESS * used_bytes + SCRATCH_GRANULE:
                return None
            self._loans.add(loan := Loan(region, self.give_back))
            return loan

    def _is_worth_lending(self, region: Region, used_bytes: int) -> bool:
        """The next call may need another region, and to go inline for want of one would cost more than a copy."""
        if used_bytes < LEAST_LENT_HOST_BYTES or None in self._unavailable:
            return False
        has_another = any(idle.device is None and idle.size >= region.size for idle in self._idle)
        return has_another or free_bytes(self._folder) >= 2 * region.size

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            regions = [*self._scratch, *filter(None, (known() for known in self._buffers))]
            self._idle.clear()
        for region in regions:
            region.release()

    def _new_region(self, size: int, device: Device) -> Region:
        if self._is_closed:
            raise CLOSED.error()
        block = host_block(size, self._folder) if device is None else cuda_block(size, device)
        return Region(block, device, Registration(self._endpoint, block, self._wait_for_server))
