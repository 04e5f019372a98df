"""Blocks of memory that another process can map."""

import contextlib
import ctypes
import functools
import mmap
import os
import secrets
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aftermath._remote import fork
from aftermath.errors import AftermathError, ResourceExhaustedError

IPC_HANDLE_BYTES = 64
CUDA_ERROR_OUT_OF_MEMORY = 2


class Block(NamedTuple):
    memory: Any
    """Its bytes, as an array or a CUDA tensor."""
    fields: dict[str, Any]
    """The fields of RegisterRegionRequest that name it."""
    unlink: Callable[[], object] = lambda: None
    """Removes its file's name once the server has opened it, so that a crash leaves nothing behind."""
    mapping: mmap.mmap | None = None


class _TemporaryName:
    """It is made before its file, so that no exception, even a signal handler's, can leave the file behind."""

    def __init__(self, folder: str) -> None:
        self.path = Path(folder, f"aftermath-{secrets.token_hex(8)}")
        self._remove = weakref.finalize(self, fork.only_in_this_process(_remove_if_there), self.path)

    def unlink(self) -> None:
        self._remove()


def _remove_if_there(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def host_block(size: int, folder: str) -> Block:
    name = _TemporaryName(folder)
    try:
        with open(name.path, "x+b", opener=functools.partial(os.open, mode=0o600)) as file:
            os.fchmod(file.fileno(), 0o660)  # The server's socket has the same mode.
            os.posix_fallocate(file.fileno(), 0, size)  # Otherwise a full folder would be a SIGBUS on first use.
            mapping = mmap.mmap(file.fileno(), size)
    except OSError as error:
        name.unlink()
        raise ResourceExhaustedError(f"cannot share {size} bytes in {folder}: {error.strerror}") from None
    return Block(np.frombuffer(mapping, np.uint8), {"file": name.path.name}, name.unlink, mapping)


def free_bytes(folder: str) -> int:
    try:
        status = os.statvfs(folder)
    except OSError:
        return 0
    return status.f_bavail * status.f_frsize


def cuda_block(size: int, device: int) -> Block:
    """An allocation of its own: PyTorch's hold other tensors too, and some kinds cannot be shared at all."""
    torch = sys.modules["torch"]
    torch.cuda.init()
    pointer, handle = ctypes.c_uint64(), ctypes.create_string_buffer(IPC_HANDLE_BYTES)
    _driver_call(device, "cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(size))
    allocation = Exposed(pointer.value, (size,))
    weakref.finalize(
        allocation, fork.only_in_this_process(_driver_call), device, "cuMemFree_v2", pointer
    ).atexit = False
    _driver_call(device, "cuIpcGetMemHandle", handle, pointer)
    return Block(torch.as_tensor(allocation, device=f"cuda:{device}"), {"cuda_handle": handle.raw})


class Exposed:
    """Memory for NumPy or PyTorch to view. The views keep this object, and so `owner`, alive."""

    def __init__(self, address: int, shape: tuple[int, ...], typestr: str = "|u1", owner: object = None) -> None:
        self.owner = owner
        interface = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 3}
        self.__array_interface__ = self.__cuda_array_interface__ = interface


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise AftermathError(f"CUDA: {error}") from None


@functools.cache
def _context(device: int) -> ctypes.c_void_p:
    """The device's primary context, which PyTorch uses too."""
    context = ctypes.c_void_p()
    _check(_driver().cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
    return context


def _driver_call(device: int, name: str, *arguments: Any) -> None:
    _check(_driver().cuCtxPushCurrent_v2(_context(device)))
    try:
        _check(getattr(_driver(), name)(*arguments))
    finally:
        _driver().cuCtxPopCurrent_v2(None)


def _check(status: int) -> None:
    if status != 0:
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        kind = ResourceExhaustedError if status == CUDA_ERROR_OUT_OF_MEMORY else AftermathError
        raise kind(f"CUDA: {(text.value or b'unknown error').decode()}")
