"""Blocks of memory that another process can map."""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from aftermath.errors import AftermathError, ResourceExhaustedError

# A block's bytes as an array or a tensor, and the fields of RegisterRegionRequest that name it.
Block = tuple[Any, dict[str, Any]]

IPC_HANDLE_BYTES = 64


@contextlib.contextmanager
def host_block(size: int, folder: str) -> Iterator[Block]:
    """The file has a name only inside the `with`, so that a crash later on leaves nothing behind."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="aftermath-", dir=folder))
            os.fchmod(file.fileno(), 0o660)  # As the server's socket is.
            os.posix_fallocate(file.fileno(), 0, size)  # Or a full folder would be a SIGBUS on first use.
            memory = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
        except OSError as error:
            raise ResourceExhaustedError(f"cannot share {size} bytes in {folder}: {error.strerror}") from error
        yield memory, {"file": Path(file.name).name}


@contextlib.contextmanager
def cuda_block(size: int, device: int) -> Iterator[Block]:
    """An allocation of its own: PyTorch's hold other tensors too, and some kinds cannot be shared at all."""
    torch = sys.modules["torch"]
    torch.cuda.init()
    pointer, handle = ctypes.c_uint64(), ctypes.create_string_buffer(IPC_HANDLE_BYTES)
    _driver_call(device, "cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(size))
    allocation = Exposed(pointer.value, (size,))
    weakref.finalize(allocation, _driver_call, device, "cuMemFree_v2", pointer).atexit = False
    _driver_call(device, "cuIpcGetMemHandle", handle, pointer)
    yield torch.as_tensor(allocation, device=f"cuda:{device}"), {"cuda_handle": handle.raw}


class Exposed:
    """Memory for NumPy or PyTorch to view. The views keep this object, and so `owner`, alive."""

    def __init__(self, address: int, shape: tuple[int, ...], typestr: str = "|u1", owner: object = None) -> None:
        self.owner = owner
        interface = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 3}
        self.__array_interface__ = self.__cuda_array_interface__ = interface


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _context(device: int) -> ctypes.c_void_p:
    """The one that PyTorch uses."""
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
        raise AftermathError(f"CUDA: {(text.value or b'unknown error').decode()}")
