"""What the operators need from whatever runs them."""

from typing import Any, Protocol, TypeAlias

Inputs: TypeAlias = dict[str, Any]
"""Tensors by name, as the caller gave them: any kind of array, or nested lists."""
Parameters: TypeAlias = dict[str, Any]
"""The other arguments by name, `preset` among them. Each is a bool, int, float, str, or non-empty list of numbers."""
Outputs: TypeAlias = dict[str, Any]
"""NumPy arrays by name, with BF16 as int16. A large output on a GPU may be a PyTorch tensor there instead."""


class Backend(Protocol):
    def run(self, op: str, inputs: Inputs, parameters: Parameters, timeout: float | None) -> Outputs:
        """Runs an operator such as "panoptic_merge", or raises an `AftermathError`. No argument is None.

        The operator "info" gives the fields of `ServerInfo`.
        """


class AsyncBackend(Protocol):
    async def run(self, op: str, inputs: Inputs, parameters: Parameters, timeout: float | None) -> Outputs:
        """As `Backend.run`."""
