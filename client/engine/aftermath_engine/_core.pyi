from collections.abc import Callable, Mapping, Sequence
from typing import Any

version: str

def default_limits() -> dict[str, int]: ...
def describe_operators() -> dict[str, list[tuple[str, str]]]:
    """Each operator's fields with their kinds: input, bool, int, float, choice, ints, floats or output."""

def read_presets(path: str, limits: Mapping[str, int], /) -> dict[str, tuple[str, dict[str, Any], dict[str, str]]]:
    """Each preset's operator, its parameters, and the same as text."""

def usable_cpus() -> int: ...
def empty_on_gpu(gpu: int, dtype: str, shape: Sequence[int], /) -> tuple[Any, int]:
    """An object with `__dlpack__`, and its address."""

def place(inputs: dict[str, Any], quantised_inputs: set[str], /) -> tuple[dict[str, Any], int | None, int, Any] | None:
    """The fields of `Placement`, or None if an input needs its framework's Python to export or convert it."""

def open_gpu(ordinal: int, /) -> str:
    """Gives its name, or raises if it cannot run the kernels."""

class TuningOverride:
    """Overrides a threshold of a tuning.h for as long as it lives."""

    def __init__(self, name: str, value: int, /) -> None: ...

class Engine:
    def __init__(self, limits: Mapping[str, int], threads: int, retained_bytes: int = ...) -> None: ...
    def run(
        self,
        op: str,
        inputs: dict[str, Any],
        parameters: dict[str, Any],
        timeout: float | None,
        gpu: int | None = None,
        stream: int = 0,
        empty: Callable[[str, tuple[int, ...]], tuple[Any, int]] | None = None,
        on_enqueued: Callable[[], object] | None = None,
    ) -> dict[str, Any]:
        """`empty` gives a dense output's array and address. Every other output is a NumPy array."""

    def release_memory(self) -> None: ...

class FixedSizeCall:
    def __init__(
        self, op: str, inputs: dict[str, Any], parameters: dict[str, Any], limits: Mapping[str, int], gpu: int | None
    ) -> None: ...
    @property
    def outputs(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of each."""

    @property
    def workspace_bytes(self) -> int: ...
    def enqueue(self, outputs: Sequence[int], status: int, workspace: int, stream: int, /) -> None:
        """Takes addresses."""
