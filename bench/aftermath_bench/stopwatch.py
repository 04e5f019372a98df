"""Device time on the GPU's default stream, by bench/stopwatch.cu."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).with_name("libaftermath_stopwatch.so")))
    _check(library.StopwatchOpen())
    return library


def _check(error: int) -> None:
    if error:
        raise RuntimeError(f"the stopwatch met CUDA's error {error}")


def _call(name: str, *arguments: Any) -> None:
    _check(getattr(_library(), f"Stopwatch{name}")(*arguments))


def time_until_stopped(work: Callable[[Callable[[], object]], object]) -> float:
    """Microseconds from a cold cache until the last time that `work` calls the function that it is given."""
    milliseconds = ctypes.c_float()
    _call("Start")
    work(functools.partial(_call, "Stop"))
    _call("Elapsed", ctypes.byref(milliseconds))
    return milliseconds.value * 1e3


def time(enqueue: Callable[[], object]) -> float:
    return time_until_stopped(lambda stop: (enqueue(), stop()))


def time_read(size: int) -> float:
    """Of one kernel that only reads so many bytes."""
    return time(lambda: _call("Read", ctypes.c_size_t(size)))


def copy(to: int, source: int, size: int) -> None:
    _call("Copy", ctypes.c_void_p(to), ctypes.c_void_p(source), ctypes.c_size_t(size))
