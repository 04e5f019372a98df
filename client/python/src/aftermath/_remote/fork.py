"""What keeps a forked child and its parent apart.

gRPC can prepare for a fork only while no thread is inside it, so a fork first waits for this package's blocking calls.
The child never uses or destroys a channel that it inherited, since that would act on its parent's connection.
"""

import ctypes
import gc
import mmap
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

import grpc

from aftermath.errors import AftermathError

P = ParamSpec("P")
R = TypeVar("R")

LONGEST_WAIT_SECONDS = 1.0
# Linux's flag, which the mmap module lacks.
MAP_FIXED = 0x10
# gRPC's EventEngine gives a child new pollers even after a fork that found gRPC busy. With the older I/O layer, parent
# and child then take each other's events.
FIRST_GRPCIO_WITH_EVENT_ENGINE = (1, 80)
GRPCIO = tuple(map(int, grpc.__version__.split(".")[:2]))
SURVIVES_A_BUSY_FORK = GRPCIO >= FIRST_GRPCIO_WITH_EVENT_ENGINE and "-event_engine" not in os.getenv(
    "GRPC_EXPERIMENTS", ""
)


class Resettable(Protocol):
    def reset(self) -> None:
        """Forgets all channels, regions and locks, without closing any."""


_backends: weakref.WeakSet[Resettable] = weakref.WeakSet()
_grpc_owners: weakref.WeakSet[object] = weakref.WeakSet()
_asyncio_owners: weakref.WeakSet[object] = weakref.WeakSet()
# Unlike a WeakSet, it can be copied while other threads change it.
_mappings: set[weakref.ref[mmap.mmap]] = set()
_threads_in_grpc: set[int] = set()


class _State:
    forking = threading.RLock()
    """Held from before a fork until after it."""
    is_forking = False
    snapshots: tuple[tuple[mmap.mmap, bytes], ...] = ()
    inherited_asyncio = False
    inherited_call = False


def reset_in_children(backend: Resettable) -> None:
    _backends.add(backend)


def keep_in_children(owner: object, uses_asyncio: bool = False) -> None:
    """Has a child keep an object that holds a channel for ever, so that no destructor runs there."""
    (_asyncio_owners if uses_asyncio else _grpc_owners).add(owner)


def copy_for_children(mapping: mmap.mmap) -> None:
    """Has a child find private memory in place of a shared mapping, with its contents at the time of the fork."""
    _mappings.add(weakref.ref(mapping, _mappings.discard))


def stop_copying_for_children(mapping: mmap.mmap) -> None:
    _mappings.discard(weakref.ref(mapping))


def only_in_this_process(function: Callable[P, object]) -> Callable[P, None]:
    """For a finalizer, which a child would otherwise run on its parent's resources."""
    process = os.getpid()

    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        if os.getpid() == process:
            function(*args, **kwargs)

    return guarded


def between_forks(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Calls a function that enters gRPC, once no fork is under way. A fork waits for it to return."""
    thread = threading.get_ident()
    if thread in _threads_in_grpc:  # A finalizer or a signal handler has interrupted a call.
        return function(*args, **kwargs)
    try:
        _threads_in_grpc.add(thread)
        if _State.is_forking:
            _threads_in_grpc.discard(thread)
            with _State.forking:
                _threads_in_grpc.add(thread)
        return function(*args, **kwargs)
    finally:
        _threads_in_grpc.discard(thread)


def check_grpc_survived(uses_asyncio: bool) -> None:
    if _State.inherited_asyncio and (uses_asyncio or not SURVIVES_A_BUSY_FORK):
        cause = "an AsyncClient was open"
    elif _State.inherited_call and not SURVIVES_A_BUSY_FORK:
        cause = "another thread was in a call"
    else:
        return
    raise AftermathError(
        f"this process was forked while {cause}, and gRPC cannot survive that. "
        'Fork earlier, or start processes with the "spawn" or "forkserver" method'
    )


def _before_fork() -> None:
    if _asyncio_owners:
        gc.collect()  # gRPC's thread for asyncio runs until the last channel is freed, and closed ones lie in cycles.
    _State.forking.acquire()
    _State.is_forking = True
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while _threads_in_grpc - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)
    _State.snapshots = tuple((mapping, mapping[:]) for known in _mappings.copy() if (mapping := known()) is not None)


def _after_fork() -> None:
    _State.snapshots, _State.is_forking = (), False
    _State.forking.release()


def _in_child() -> None:
    _State.inherited_asyncio |= bool(_asyncio_owners)
    _State.inherited_call |= bool(_threads_in_grpc)
    _threads_in_grpc.clear()
    for owner in (*_grpc_owners, *_asyncio_owners):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))  # Even the interpreter's exit leaves this reference.
    for backend in _backends:
        backend.reset()
    for mapping, contents in _State.snapshots:
        _make_private(mapping)
        mapping[:] = contents
    _mappings.clear()
    _after_fork()


def _make_private(mapping: mmap.mmap) -> None:
    """Maps new memory over the same addresses, which arrays still point to."""
    address = ctypes.byref(ctypes.c_char.from_buffer(mapping))
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
    ctypes.CDLL(None).mmap(address, ctypes.c_size_t(len(mapping)), access, flags, -1, ctypes.c_long(0))


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
