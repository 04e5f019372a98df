"""Results whose fields are cut out of their batch's outputs when they are first read.

Making every field of every image in the call would take longer than the kernels do on a GPU.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

Columns: TypeAlias = Mapping[str, Any]
"""By field, what an image's part is taken from with `[]`. A field that has no column is None."""


class Computed:
    """A column whose parts are more than slices."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __getitem__(self, part: Any) -> Any:
        return self._compute(part)


class ImageResult:
    """The base of a dataclass that is `cut_on_access`."""

    _columns: Columns = MappingProxyType({})
    _part: slice | int

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy holds this image only."""
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        return state | {name: value for name, value in vars(self).items() if name not in {"_columns", "_part"}}


Result = TypeVar("Result", bound=ImageResult)


class _Field:
    """Python asks it only while the instance has no value of its own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, result: ImageResult | None, _: type) -> Any:
        if result is None:
            return None
        column = result._columns.get(self._name)
        value = None if column is None else column[result._part]
        setattr(result, self._name, value)
        return value


def cut_on_access(kind: type[Result]) -> type[Result]:
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        setattr(kind, field.name, _Field(field.name))
    return kind


def results_of(kind: type[Result], columns: Columns, parts: Iterable[slice | int]) -> list[Result]:
    results, new = [], object.__new__
    for part in parts:
        result = new(kind)
        result._columns = columns
        result._part = part
        results.append(result)
    return results
