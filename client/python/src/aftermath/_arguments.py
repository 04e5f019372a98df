"""The checks of a call's arguments that do not depend on the back end."""

import operator
import sys
import typing
from collections.abc import Callable, Iterable, Mapping, Set
from types import NoneType, UnionType
from typing import Any, Literal, Union

import numpy as np

from aftermath._backend import Inputs, Parameters
from aftermath._tensors import MOST_LEVELS, SENT_AS, Array, Features, Levels, is_torch, kind_of, on_host, sent_as
from aftermath.errors import InvalidArgumentError

# Makes a parameter's value plain Python, or raises a TypeError that says what is expected.
Converter = Callable[[Any], Any]

# Rounding to FP32 spoils a box when it moves an edge by more than this share of the box's side.
MOST_ROUNDING_SHARE = 1 / 256
# Only coordinates above 131,072 are moved by more than this, so no photo's are.
MOST_ROUNDING_PIXELS = 1 / 256


class Signature:
    """Which arguments of an operator are tensors, and the types of the others, read from their annotations."""

    def __init__(self, op: str, annotations: Mapping[str, Any]) -> None:
        self._op = op
        self._tensors = {name for name, annotation in annotations.items() if _is_tensor(annotation)}
        with_levels = [name for name, annotation in annotations.items() if annotation in (Levels, Levels | None)]
        self._tensors |= {f"{name}.{level}" for name in with_levels for level in range(MOST_LEVELS)}
        self.features = [name for name, annotation in annotations.items() if annotation is Features]
        self._converters = {
            name: _converter(annotation) for name, annotation in annotations.items() if name not in self._tensors
        }
        self._names = set(annotations)

    def split(self, arguments: Mapping[str, Any]) -> tuple[Inputs, Parameters, float | None]:
        """Checks the arguments, and gives the tensors, the parameters and the timeout. None means the default."""
        inputs, parameters = {}, {}
        names = self._names
        for name, value in arguments.items():
            if value is None and name in names:
                continue
            if name in self._tensors:
                inputs[name] = value
            elif name not in names:
                raise TypeError(f"{self._op}() got an unexpected keyword argument {name!r}")
            else:
                try:
                    parameters[name] = self._converters[name](value)
                except TypeError as error:
                    raise InvalidArgumentError(f"{name}: got {value!r:.80}; {error}") from None
        for name in self.features:
            refuse_gradients(name, inputs.get(name))
        return inputs, parameters, parameters.pop("timeout", None)


def name_the_given_type(error: InvalidArgumentError, inputs: Inputs) -> None:
    """Rewrites a refusal of a tensor's type, if that is not the caller's type but the one it was converted to."""
    message = str(error)
    name = message.partition(":")[0]
    if hasattr(inputs.get(name), "dtype") and (kind := kind_of(inputs[name].dtype)) in SENT_AS:
        sent = sent_as(name, kind)
        if sent != kind.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP"):
            error.args = (message.replace(f"got dtype {sent}", f"got dtype {kind}", 1),)


def refuse_boxes_beyond_fp32(boxes: Any, box_format: str | None, preset: str | None) -> None:
    """Refuses 64-bit boxes that are too small for their distance from the origin, such as those in map coordinates.

    A few slivers among ordinary boxes are no reason to refuse.
    """
    exact = _as_float64(boxes)
    if exact is None or exact.ndim < 2 or exact.shape[-1] < 4 or not exact.size:
        return
    exact = exact.reshape(-1, exact.shape[-1])[:, :4]
    with np.errstate(all="ignore"):
        moved = np.abs(exact.astype(np.float32) - exact)
        moved = np.maximum(moved[:, :2], moved[:, 2:])
        between_corners, as_given = np.abs(exact[:, 2:] - exact[:, :2]), np.abs(exact[:, 2:])
        if box_format is None and preset:  # The preset may name any format.
            sides = np.minimum(between_corners, as_given)
        else:
            sides = between_corners if str(box_format or "xyxy").lower() == "xyxy" else as_given
        spoilt = np.isfinite(moved) & (sides > 0) & (moved > sides * MOST_ROUNDING_SHARE)
    rows = spoilt.any(1)
    if 2 * np.count_nonzero(rows) <= np.count_nonzero((sides > 0).any(1)):
        rows = (spoilt & (moved > MOST_ROUNDING_PIXELS)).any(1)
    if rows.any():
        first = rows.argmax()
        raise InvalidArgumentError(
            f"boxes: got the box {exact[first].tolist()}, which rounding to FP32 precision moves by "
            f"{moved[first].max():.2g}; expected coordinates that FP32 can hold. Subtract a nearby origin first"
        )


def _as_float64(value: Any) -> Array | None:
    """Gives None for a tensor that is not rounded to FP32, or that the back end will refuse."""
    if isinstance(value, (list, tuple)):
        try:
            value = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            return None
        return value.astype(np.float64, copy=False) if kind_of(value.dtype) in {"float64", "int64"} else None
    if not hasattr(value, "dtype") or kind_of(value.dtype) != "float64":
        return None
    return on_host(value.to_dense() if is_torch(value) else value)


def refuse_gradients(name: str, value: Any) -> None:
    if is_torch(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise InvalidArgumentError(
            f"{name}: got a tensor that requires gradients, which this operator does not compute; "
            f"expected {name}.detach(), or a call under torch.no_grad()"
        )


def _is_tensor(annotation: Any) -> bool:
    return annotation is Features or Array in typing.get_args(annotation)


def _converter(annotation: Any) -> Converter:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Union, UnionType):
        (only,) = set(members) - {NoneType}
        return _converter(only)
    if origin is Literal:
        return lambda value: _choice(value, members)
    if origin is Iterable:
        return {int: _integers, float: _numbers}[members[0]]
    converters: dict[type, Converter] = {bool: _flag, int: _integer, float: _number, str: _text}
    return converters[annotation]


def _plain(value: Any) -> Any:
    """Unwraps NumPy's and PyTorch's scalars and vectors."""
    return value.tolist() if hasattr(value, "tolist") else value


def _flag(value: Any) -> bool:
    if type(value) is not bool and (value := _plain(value)) not in (False, True):
        raise TypeError("expected True or False")
    return bool(value)


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    if type(value := _plain(value)) is bool or not hasattr(value, "__index__"):
        raise TypeError("expected an integer")
    return operator.index(value)


def _number(value: Any) -> float:
    if type(value) is not float and not hasattr(value := _plain(value), "__float__"):
        raise TypeError("expected a number")
    return float(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("expected a string")
    return value


def _choice(value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or (choice := value.lower()) not in choices:
        raise TypeError(f"expected one of {', '.join(choices)}")
    return choice


def _integers(value: Any) -> list[int]:
    if type(value) is range and value:
        return list(value)
    return _list(value, int, _integer)


def _numbers(value: Any) -> list[float]:
    """These belong to classes by position, which a set has not and a mapping would give as its keys."""
    if isinstance(value, (Mapping, Set)):
        raise TypeError("expected a list, in the order of the classes")
    return _list(value, float, _number)


def _list(value: Any, kind: type, convert: Converter) -> list[Any]:
    value = _plain(value)
    if type(value) in (list, tuple) and set(map(type, value)) == {kind}:
        return list(value)
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        raise TypeError("expected a list of numbers")
    # A request cannot tell an empty list from none, which for a filter means the opposite.
    if not (items := list(map(convert, value))):
        raise TypeError("expected at least one number, not an empty list")
    return items
