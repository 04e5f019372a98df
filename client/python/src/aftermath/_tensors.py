"""Callers' arrays as the API's element types, and back. PyTorch is never imported unless the caller has done so."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, Union

import numpy as np
from numpy.typing import NDArray

from aftermath.errors import InvalidArgumentError

if TYPE_CHECKING:
    import torch

Array: TypeAlias = NDArray[Any]
TensorLike: TypeAlias = Union[Array, "torch.Tensor", Sequence[Any]]
"""A NumPy, PyTorch, CuPy or JAX array, on any device and with any strides, or nested lists of numbers."""
Levels: TypeAlias = Union[Array, "torch.Tensor", Sequence[Any], Sequence[TensorLike]]
"""One array, or a list with an array for each level of a feature pyramid."""
Features = TypeVar("Features", Array, "torch.Tensor")
"""An input whose kind and device the outputs share."""

# NumPy has no BF16, so its bits are held as this.
STORAGE = {
    "FP32": "<f4",
    "FP16": "<f2",
    "BF16": "<i2",
    "UINT8": "u1",
    "UINT16": "<u2",
    "INT32": "<i4",
    "INT64": "<i8",
    "BOOL": "?",
    "INT8": "i1",
}
SENT_AS = {
    "float32": "FP32", "float64": "FP32", "float16": "FP16", "bfloat16": "BF16", "bool": "BOOL",
    "uint8": "UINT8", "uint16": "UINT16", "int8": "INT32", "int16": "INT32", "int32": "INT32",
    "uint32": "INT64", "uint64": "INT64", "int64": "INT64",
}  # fmt: skip
# Only these inputs take int8 as it is.
QUANTISED_INPUTS = {"head", "boxes", "objectness", "extras", "prototypes", "mask_logits"}
MOST_LEVELS = 8

SENT_AS_IT_IS = {np.dtype(storage): name for name, storage in STORAGE.items() if name not in ("BF16", "INT8")}


class WireTensor(NamedTuple):
    dtype: str
    """The API's name for it, or "" for whole numbers that suit a float input too."""
    array: Array
    """In C order."""


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_cupy(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def on_host(value: Any) -> Array:
    """Any kind of array as NumPy's, copied only if it lies on a GPU."""
    return np.asarray(value.numpy(force=True) if is_torch(value) else value.get() if is_cupy(value) else value)


@functools.lru_cache
def kind_of(dtype: Any) -> str:
    """NumPy's name for its own or PyTorch's type, which either takes microseconds to tell."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def sent_as(name: str, kind: str) -> str:
    """The API's type for an input whose elements are of this kind."""
    return "INT8" if kind == "int8" and name.partition(".")[0] in QUANTISED_INPUTS else SENT_AS[kind]


def is_levels(value: Any) -> bool:
    """Whether this is a list of levels. Lists of numbers are one tensor, and so are equal matrices: a batch's."""
    if not isinstance(value, (list, tuple)) or not value or not hasattr(value[0], "shape"):
        return False
    try:
        first, *others = [item.shape for item in value]
    except AttributeError:
        return False
    return len(first) > 2 or (len(first) == 2 and any(shape != first for shape in others))


def by_level(name: str, levels: Sequence[Any]) -> dict[str, Any]:
    """Back ends take the levels of `head` as the inputs "head.0", "head.1" and so on."""
    if len(levels) > MOST_LEVELS:
        raise InvalidArgumentError(
            f"{name}: got a list of {len(levels)} tensors; expected at most {MOST_LEVELS} levels"
        )
    return {f"{name}.{level}": tensor for level, tensor in enumerate(levels)}


def to_wire(name: str, value: Any) -> WireTensor:
    """Copies only what is not on the host, in C order and of one of the API's types already."""
    if type(value) is np.ndarray and (dtype := SENT_AS_IT_IS.get(value.dtype)) and value.flags.c_contiguous:
        return WireTensor(dtype, value)
    given, is_literal, from_torch = value, isinstance(value, (list, tuple)), is_torch(value)
    try:
        if not from_torch:
            value = on_host(value)
        kind = kind_of(value.dtype)
        if kind not in SENT_AS:
            raise TypeError(f"got elements of type {kind}; expected floats, integers or booleans")
        if from_torch:
            value = value.contiguous()
            value = (value.view(sys.modules["torch"].int16) if kind == "bfloat16" else value).numpy(force=True)
        elif kind == "bfloat16":
            value = value.view(np.int16)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"{name}: {_why_not_a_tensor(given) or error}") from error
    if kind == "uint64" and value.max(initial=0) > np.iinfo(np.int64).max:
        raise InvalidArgumentError(f"{name}: got {value.max()}; expected integers below 2^63")
    dtype = sent_as(name, kind)
    return WireTensor("" if is_literal and kind == "int64" else dtype, np.asarray(value, STORAGE[dtype], order="C"))


def _why_not_a_tensor(value: Any) -> str | None:
    """Recognises all of a model's outputs passed in place of one, and ragged lists."""
    if isinstance(value, Mapping):
        return f"got a {type(value).__name__} with the keys {list(value)!r:.200}; expected one of its tensors"
    if not isinstance(value, (list, tuple)):
        return None
    if any(hasattr(item, "shape") for item in value):
        items = ", ".join(str(list(item.shape)) if hasattr(item, "shape") else type(item).__name__ for item in value)
        return f"got a {type(value).__name__} of {items:.200}; expected one tensor, such as a model's first output"
    try:
        np.shape(value)
    except (TypeError, ValueError, RuntimeError):
        return "got nested lists whose lengths differ, or that hold more than numbers; expected one tensor"
    return None


def like(array: Any, model: Features) -> Features:
    """An output as the same kind of array as an input, and on its device."""
    given: Any = model
    if is_torch(array) and is_torch(given):
        return array.to(given.device)  # type: ignore[no-any-return]
    if type(array) is type(given) and not isinstance(array, np.ndarray):
        return array  # type: ignore[no-any-return]
    if not isinstance(array, np.ndarray):  # It lies on a GPU because another input does, and is of that one's kind.
        array = to_wire("output", array).array
    if is_torch(given):
        result = sys.modules["torch"].from_numpy(array).to(given.device)
    elif is_cupy(given):
        with given.device:
            result = sys.modules["cupy"].asarray(array)
    elif hasattr(given, "__array_namespace__") and not isinstance(given, np.ndarray):
        result = given.__array_namespace__().asarray(array, device=given.device)
    else:
        result = array
    return result.view(given.dtype) if array.dtype == STORAGE["BF16"] else result  # type: ignore[no-any-return]
