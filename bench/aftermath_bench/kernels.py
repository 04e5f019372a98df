"""The kernels, through the engine's compiled module, with the tensors already in the memory of their device."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from aftermath._local import core
from aftermath._tensors import STORAGE
from aftermath_bench import stopwatch, timing
from aftermath_bench.case import BF16, Array, Arrays, Case

DTYPES = {name: np.dtype(storage) for name, storage in STORAGE.items()} | {"BF16": BF16}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class OnGpu(NamedTuple):
    array: Any
    address: int
    dtype: str
    shape: tuple[int, ...]

    @staticmethod
    def empty(dtype: str, shape: tuple[int, ...]) -> "OnGpu":
        return OnGpu(*core.empty_on_gpu(0, dtype, shape), dtype, shape)

    @staticmethod
    def copy_of(array: Array) -> "OnGpu":
        made = OnGpu.empty(DTYPE_NAMES[array.dtype], array.shape)
        stopwatch.copy(made.address, array.ctypes.data, array.nbytes)
        return made

    def copy(self) -> Array:
        """On the host."""
        array = np.empty(self.shape, DTYPES[self.dtype])
        stopwatch.copy(array.ctypes.data, self.address, array.nbytes)
        return array


class Request:
    """One case, to be run and timed repeatedly. Its workspace and large outputs are allocated once."""

    def __init__(self, case: Case, on_gpu: bool, threads: int = 1) -> None:
        self._case = case
        self._gpu = 0 if on_gpu else None
        self._engine = core.Engine({}, threads, retained_bytes=sys.maxsize)
        self._inputs = {
            name: OnGpu.copy_of(array).array if on_gpu else _on_host(array) for name, array in case.inputs.items()
        }
        self._dense_outputs: list[tuple[Array | OnGpu, int]] = []
        self._dense_outputs_used = 0

    def run(self) -> Arrays:
        return {name: output.copy() for name, output in self._run().items()}

    def time(self) -> float:
        return timing.once(self._run) if self._gpu is None else stopwatch.time_until_stopped(self._run)

    def _run(self, on_enqueued: Callable[[], object] | None = None) -> dict[str, Any]:
        self._dense_outputs_used = 0
        case = self._case
        return self._engine.run(case.op, self._inputs, case.params, None, self._gpu, 0, self._empty, on_enqueued)

    def _empty(self, dtype: str, shape: tuple[int, ...]) -> tuple[Array | OnGpu, int]:
        if self._dense_outputs_used == len(self._dense_outputs):
            made = _empty_on_host(dtype, shape) if self._gpu is None else OnGpu.empty(dtype, shape)
            self._dense_outputs.append((made, made.address if isinstance(made, OnGpu) else made.ctypes.data))
        self._dense_outputs_used += 1
        return self._dense_outputs[self._dense_outputs_used - 1]


def _on_host(array: Array) -> Any:
    return ("BF16", array.view(np.uint16)) if array.dtype == BF16 else array


def _empty_on_host(dtype: str, shape: tuple[int, ...]) -> Array:
    return np.empty(shape, DTYPES[dtype])


@contextmanager
def tuned(settings: str) -> Iterator[None]:
    """Overrides thresholds of the kernels' tuning.h files: "name=1,other=0"."""
    pairs = [setting.partition("=") for setting in settings.split(",") if setting]
    overrides = [core.TuningOverride(name, int(value)) for name, _, value in pairs]
    try:
        yield
    finally:
        overrides.clear()
