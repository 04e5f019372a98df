"""The operators inside the caller's process."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import Self

from aftermath._local import core
from aftermath._local.backend import LocalBackend
from aftermath._methods import Operators
from aftermath.errors import InvalidArgumentError
from aftermath.fixed_size import FixedSize

MOST_THREADS = 1024


class Engine(Operators):
    """The methods of `Client`, with no server. Threads and the children of a fork may share one.

    A call runs where its tensors lie: on their GPU and the caller's current stream, or on the CPU.

    ```python
    engine = Engine()
    (found,) = engine.detect(head, layout="yolov8", num_classes=80)
    ```
    """

    _backend: LocalBackend

    def __init__(
        self,
        *,
        presets: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        timeout: float | None = None,
        max_request_bytes: int | None = None,
        max_images: int | None = None,
        max_iou_tests: int | None = None,
        max_samples: int | None = None,
        max_center_tests: int | None = None,
    ) -> None:
        """Starts no thread and touches no GPU. Each limit has the meaning and default of the server's flag.

        Args:
            presets: The path of a presets file.
            threads: The most CPU threads that share a large call. Default: the cores that the process may use.
            timeout: Seconds that a call may take. Default: no limit. Each call takes a `timeout` too.
            max_request_bytes: Of a call's inputs, outputs and workspace.
            max_images: In a batch.
            max_iou_tests: In a call's suppression.
            max_samples: In a call's pooling, masks or maps.
            max_center_tests: Pixels times centres, in `panoptic_deeplab`.
        """
        given = locals()
        limits = {
            name: default if given[f"max_{name}"] is None else _whole_number(f"max_{name}", given[f"max_{name}"])
            for name, default in core.default_limits().items()
        }
        threads = core.usable_cpus() if threads is None else _whole_number("threads", threads, MOST_THREADS)
        named = {} if presets is None else core.read_presets(os.fspath(presets), limits)
        self._backend = LocalBackend(limits, threads, named, timeout)
        self.fixed_size = FixedSize(limits, named)
        """The forms that never wait, for CUDA graphs and `torch.compile`."""

    @property
    def timeout(self) -> float | None:
        """Seconds that a call may take, unless it has a `timeout` of its own."""
        return self._backend.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._backend.timeout = seconds

    def empty(self, shape: Sequence[int], dtype: Any = np.float32, device: Any = "cpu") -> Any:
        """An ordinary array or tensor, for a program that also runs with a `Client`. The engine reads any in place."""
        if type(dtype).__module__ == "torch":
            return sys.modules["torch"].empty(tuple(shape), dtype=dtype, device=device)
        if device != "cpu":
            raise InvalidArgumentError(f"dtype: got {dtype}; expected a PyTorch type for a buffer on {device}")
        return np.empty(shape, dtype)

    def close(self) -> None:
        """Frees the memory that is kept between calls. Results stay usable."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _whole_number(name: str, value: Any, highest: int = sys.maxsize) -> int:
    if not isinstance(value, (int, np.integer)) or not 1 <= value <= highest:
        raise InvalidArgumentError(f"{name}: got {value!r:.80}; expected a whole number from 1 to {highest}")
    return int(value)
