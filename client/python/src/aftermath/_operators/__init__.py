"""Each operator's signature, documentation and result. Arguments have the names of the request's fields."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from typing_extensions import TypedDict

from aftermath._backend import Outputs

Result = TypeVar("Result")
Call: TypeAlias = tuple[dict[str, Any], Callable[[Outputs], Result]]
"""What a declaration returns: its arguments by name, and the function that makes its result from the outputs."""


class CallOptions(TypedDict, total=False):
    """Every call takes:
    timeout: Seconds that it may take, in place of the client's.
    """

    timeout: float | None


class OperatorOptions(CallOptions, total=False):
    """Every operator takes:
    preset: One of the server's presets, which gives the parameters that the call leaves out. Without one, those
        that the operator's page calls required must be given.
    """

    preset: str | None


def operator(declared: dict[str, Any], finish: Callable[[Outputs], Result]) -> Call[Result]:
    """`declared` is the declaring function's `locals()`, which spares it from naming each argument a second time."""
    arguments = declared | declared["options"]
    del arguments["options"]
    return arguments, finish
