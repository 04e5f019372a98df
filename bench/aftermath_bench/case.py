"""A request to an operator, in the API's names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Rng = np.random.Generator

BF16 = np.dtype([("bits", "<u2")])  # NumPy has no such type.


def widen(array: Array) -> Array:
    if array.dtype == BF16:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32, copy=False)


def narrow(array: Array, dtype: DTypeLike) -> Array:
    return (array.view(np.uint32) >> 16).astype(np.uint16).view(BF16) if dtype is BF16 else array.astype(dtype)


@dataclass(frozen=True)
class Case:
    op: str
    inputs: Arrays
    params: dict[str, Any]


@dataclass(frozen=True)
class Workload:
    """Makes a case from a seeded generator. The methods give variations of it."""

    op: str
    make_inputs: Callable[[Rng], Arrays]
    params: dict[str, Any]
    target_us: float | None = None
    """Device time on an H100."""
    cpu_speedup: float | None = None
    """The target on one CPU thread, over the best peer."""

    def case(self, seed: int) -> Case:
        inputs = self.make_inputs(np.random.default_rng(seed))
        return Case(self.op, {name: np.ascontiguousarray(array) for name, array in inputs.items()}, self.params)

    def target(self, microseconds: float, cpu_speedup: float | None = None) -> "Workload":
        return replace(self, target_us=microseconds, cpu_speedup=cpu_speedup)

    def given(self, **params: Any) -> "Workload":
        return replace(self, params=self.params | params)

    def edit(self, change: Callable[[Array], Array], *names: str) -> "Workload":
        def make_inputs(rng: Rng) -> Arrays:
            inputs = self.make_inputs(rng)
            return inputs | {name: change(inputs[name]) for name in names}

        return replace(self, make_inputs=make_inputs)

    def cast(self, dtype: DTypeLike, *names: str) -> "Workload":
        return self.edit(lambda array: narrow(array, dtype), *names)

    def axis_last(self, *names: str) -> "Workload":
        """Moves axis 1 of these inputs to the end."""
        return self.edit(lambda array: np.moveaxis(array, 1, -1), *names)
