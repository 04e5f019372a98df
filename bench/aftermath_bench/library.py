"""The kernels, through the C interface of native/interface.cc."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from aftermath_bench.case import BF16, Arrays, Case

# In the order of aftermath::DType.
DTYPES = [np.dtype(dtype) for dtype in ("<f4", "<f2", BF16, "u1", "<u2", "<i4", "<i8", "?")]


class KernelError(RuntimeError):
    pass


class CArray(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 6),
        ("data", ctypes.c_void_p),
    )


class Library:
    def __init__(self, name: str, handle: ctypes.CDLL, tuning: str = "") -> None:
        """`tuning` overrides thresholds of the kernels' tuning.h files: "name=1,other=0"."""
        self.name = name
        self._handle = handle
        self._tuning = [setting.partition("=") for setting in tuning.split(",") if setting]

    def call(self, name: str, *arguments: Any) -> None:
        function = getattr(self._handle, f"Aftermath{name}")
        function.restype = ctypes.c_char_p
        if message := function(*arguments):
            raise KernelError(message.decode())

    def time(self, name: str, *arguments: Any) -> float:
        microseconds = ctypes.c_double()
        self.call(name, *arguments, ctypes.byref(microseconds))
        return microseconds.value

    def open_gpu(self) -> str:
        name = ctypes.c_char_p()
        self.call("OpenGpu", ctypes.byref(name))
        return (name.value or b"").decode()

    def time_default_stream(self, enqueue: Callable[[], object]) -> float:
        self.call("Start")
        enqueue()
        return self.time("Stop")

    @contextmanager
    def request(self, case: Case, on_gpu: bool, threads: int = 1) -> Iterator["Request"]:
        pointer = ctypes.c_void_p()
        self.call("New", case.op.encode(), on_gpu, threads, ctypes.byref(pointer))
        try:
            for name, _, value in self._tuning:
                self.call("Tune", name.encode(), ctypes.c_int64(int(value)))
            for name, array in case.inputs.items():
                described = (DTYPES.index(array.dtype), array.ndim, array.shape, array.ctypes.data)
                self.call("SetInput", pointer, ctypes.byref(CArray(name.encode(), *described)))
            for name, value in case.params.items():
                kind, *arguments = _parameter(value)
                self.call(f"Set{kind}", pointer, name.encode(), *arguments)
            yield Request(self, pointer, on_gpu)
        finally:
            self.call("Delete", pointer)
            if self._tuning:
                self.call("Untune")


class Request:
    def __init__(self, library: Library, pointer: ctypes.c_void_p, on_gpu: bool) -> None:
        self._library = library
        self._pointer = pointer
        self._on_gpu = on_gpu

    def run(self) -> Arrays:
        outputs: Arrays = {}

        def receive(pointer: Any) -> None:
            array = pointer.contents
            output = np.empty(array.shape[: array.rank], DTYPES[array.dtype])
            ctypes.memmove(output.ctypes.data, array.data, output.nbytes)
            outputs[array.name.decode()] = output

        self._library.call("Run", self._pointer, ctypes.CFUNCTYPE(None, ctypes.POINTER(CArray))(receive))
        return outputs

    def time(self) -> float:
        return self._library.time("TimeOnGpu" if self._on_gpu else "TimeOnCpu", self._pointer)


def _parameter(value: Any) -> tuple[Any, ...]:
    match value:
        case bool():
            return "Bool", value
        case int():
            return "Int", ctypes.c_int64(value)
        case float():
            return "Float", ctypes.c_double(value)
        case str():
            return "Name", value.encode()
    if all(isinstance(item, int) for item in value):
        return "Ints", (ctypes.c_int64 * len(value))(*value), len(value)
    return "Floats", (ctypes.c_double * len(value))(*value), len(value)
