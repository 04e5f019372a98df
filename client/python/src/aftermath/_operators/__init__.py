"""Each operator's signature, documentation and result. Arguments have the names of the request's fields."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from typing_extensions import TypedDict

from aftermath import _wire
from aftermath._exchange import Call
from aftermath._tensors import Array

Result = TypeVar("Result")
Outputs = dict[str, Array]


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


def operator(method: str, parameters: Mapping[str, Any], finish: Callable[[Outputs], Result]) -> Call[Result]:
    """`parameters` are the declaring function's `locals()`, which spares it from naming each a second time."""
    arguments = dict(parameters)
    arguments |= arguments.pop("options")
    return Call(method, arguments, lambda *response: finish(_wire.decode_tensors(method, *response)))


def slices(counts: Array) -> list[slice]:
    """Where each group of rows lies, given how many rows each has."""
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(counts.tolist(), initial=0))))
