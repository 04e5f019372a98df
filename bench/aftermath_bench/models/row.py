"""A row of the table. Each module in `subjects` lists those with targets in `ROWS`, and others in `SWEEP`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from aftermath import Engine

Work: TypeAlias = Callable[[], Any]
Peers: TypeAlias = Iterator[tuple[str, Work]]


@dataclass(frozen=True)
class Contest:
    ours: Work
    check: Callable[[Any], None]
    """Raises a RuntimeError if what `ours` returned is wrong."""
    peers: Callable[[], Peers]
    """Called only if the peers are wanted: "library" is what the model's users call, and "lean" our best PyTorch."""


@dataclass(frozen=True)
class Setting:
    engine: Engine
    device: str
    rng: np.random.Generator

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array).to(self.device)

    def compiled(self, function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
        """The function under `torch.compile` on a GPU, and nothing on the CPU."""
        if self.device == "cuda":
            yield torch.compile(function, dynamic=False)


@dataclass(frozen=True)
class Row:
    prepare: Callable[[Setting], Contest]
    gpu_target_us: float | None = None
    target_ratio: float = 1
    """How many times faster than the best peer it should be on one thread, and on a GPU if it has no target there."""
