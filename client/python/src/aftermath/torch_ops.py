"""The fixed-size forms as PyTorch custom operators, `torch.ops.aftermath.*`.

`engine.fixed_size` uses them while it is being compiled or exported. Import this module before loading an exported
program that calls them.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from aftermath._arguments import refuse_gradients
from aftermath._backend import Inputs, Outputs, Parameters
from aftermath._local import core
from aftermath._local.enqueue import enqueue
from aftermath._local.frameworks import KINDS
from aftermath._methods import METHODS
from aftermath._tensors import SENT_AS, by_level, is_levels, kind_of, sent_as
from aftermath.errors import InvalidArgumentError

SCHEMA_TYPES = {
    "input": "Tensor",
    "levels": "Tensor[]",
    "bool": "bool",
    "int": "int",
    "float": "float",
    "choice": "str",
    "ints": "int[]",
    "floats": "float[]",
}
LIMIT_NAMES = list(core.default_limits())
FIELDS = core.describe_operators()
ARGUMENT_KINDS = {op: {name: kind for name, kind in fields if kind != "output"} for op, fields in FIELDS.items()}
# PyTorch lets an operator have 64 arguments, and each of these has four that are not its own.
MOST_NAMED = 60
OUTPUT_NAMES = {op: [*(name for name, kind in fields if kind == "output"), "status"] for op, fields in FIELDS.items()}
# Inductor's cache on disk holds code that passes arguments by position. Each call names this number, so that code from
# a release with other arguments is never reused.
SIGNATURE = zlib.crc32(repr(FIELDS).encode())
FEATURES = {op: METHODS[op].features for op in FIELDS}

Described = dict[str, tuple[str, tuple[Any, ...]]]
"""The type and shape of each tensor."""


def _packed_names(kinds: dict[str, str]) -> list[str]:
    """The last numeric parameters of an operator that has too many. They travel in `more_names` and `more_numbers`."""
    numeric = [name for name, kind in kinds.items() if kind not in ("input", "levels", "choice")]
    return numeric[len(numeric) - max(len(kinds) - MOST_NAMED, 0) :]


PACKED_NAMES = {op: _packed_names(kinds) for op, kinds in ARGUMENT_KINDS.items()}


def _unpacked(op: str, names: str, numbers: list[float]) -> dict[str, Any]:
    """`names` has a parameter's name once for each of its numbers."""
    values: dict[str, Any] = {}
    for name, number in zip(names.split(), numbers, strict=True):
        kind = ARGUMENT_KINDS[op][name]
        value = int(number) if kind in ("bool", "int", "ints") and number.is_integer() else number
        values[name] = [*values.get(name, ()), value] if kind in ("ints", "floats") else value
    return values


def call(op: str, arguments: dict[str, Any], limits: dict[str, int]) -> Outputs:
    """Calls the custom operator. `torch.compile` traces this function, so it keeps to plain Python."""
    firsts = (value[0] if is_levels(value) else value for value in arguments.values())
    device = next(value.device for value in firsts if isinstance(value, torch.Tensor))
    given: dict[str, Any] = {"more_names": "", "more_numbers": []}
    for name, value in arguments.items():
        kind = ARGUMENT_KINDS[op].get(name)
        if f"{name}_levels" in ARGUMENT_KINDS[op] and is_levels(value):
            given[f"{name}_levels"] = [level.detach() for level in value]
        elif kind == "input":
            if name in FEATURES[op]:
                refuse_gradients(name, value)
            given[name] = value.detach() if isinstance(value, torch.Tensor) else torch.tensor(value, device=device)
        elif name in PACKED_NAMES[op]:
            numbers = [float(number) for number in (value if kind in ("ints", "floats") else [value])]
            given["more_names"] += f"{name} " * len(numbers)
            given["more_numbers"] += numbers
        elif name != "timeout":
            given[name] = list(value) if kind in ("ints", "floats") else value
    results = getattr(torch.ops.aftermath, op)(
        **given, limits=[limits[name] for name in LIMIT_NAMES], signature=SIGNATURE
    )
    return {name: result for name, result in zip(OUTPUT_NAMES[op], results, strict=True) if result is not None}


def _fake(op: str, inputs: Inputs, parameters: Parameters, limits: dict[str, int]) -> Outputs:
    def plan(described: Described) -> Described:
        return core.FixedSizeCall(op, described, parameters, limits, None).outputs

    for name, tensor in inputs.items():
        if kind_of(tensor.dtype) not in SENT_AS:
            raise InvalidArgumentError(f"{name}: got elements of type {kind_of(tensor.dtype)}; expected real numbers")
    described = {name: (sent_as(name, kind_of(tensor.dtype)), tuple(tensor.shape)) for name, tensor in inputs.items()}
    outputs = _plan_symbolically(plan, described) | {"status": ("INT32", ())}
    first = next((tensor for tensor in inputs.values() if tensor.is_cuda), next(iter(inputs.values())))
    return {
        name: first.new_empty(shape, dtype=getattr(torch, KINDS[dtype])) for name, (dtype, shape) in outputs.items()
    }


def _plan_symbolically(plan: Callable[[Described], Described], inputs: Described) -> Described:
    """Plans need plain sizes, and asking a symbolic size for its value has the program compiled again for each value.

    So this tries to leave all symbolic sizes free, then only each tensor's first, and only then none.
    """
    for axes in (slice(None), slice(1)):
        symbols: list[Any] = []
        for _, shape in inputs.values():
            for size in shape[axes]:
                if isinstance(size, torch.SymInt) and not any(size == other for other in symbols):
                    symbols.append(size)
        if symbols and (outputs := _follow_symbols(plan, inputs, symbols, axes)) is not None:
            return outputs
    return plan({name: (dtype, tuple(map(int, shape))) for name, (dtype, shape) in inputs.items()})


def _follow_symbols(
    plan: Callable[[Described], Described], inputs: Described, symbols: list[Any], axes: slice
) -> Described | None:
    """Plans with two sets of stand-ins. Gives None unless each output size stays put or follows one symbol."""
    stand_ins = [range(first, first + len(symbols)) for first in (2, 3 + len(symbols))]

    def substitute(shape: tuple[Any, ...], values: range) -> Iterator[int]:
        for axis, size in enumerate(shape):
            is_free = isinstance(size, torch.SymInt) and axis in range(len(shape))[axes]
            yield values[symbols.index(size)] if is_free else int(size)

    try:
        one, other = (
            plan({name: (dtype, tuple(substitute(shape, values))) for name, (dtype, shape) in inputs.items()})
            for values in stand_ins
        )
        by_stand_ins = dict(zip(zip(*stand_ins, strict=True), symbols, strict=True))
        return {
            name: (
                dtype,
                tuple(a if a == b else by_stand_ins[a, b] for a, b in zip(shape, other[name][1], strict=True)),
            )
            for name, (dtype, shape) in one.items()
        }
    except (InvalidArgumentError, KeyError):
        return None


def _register(op: str) -> None:
    kinds = {name: kind for name, kind in ARGUMENT_KINDS[op].items() if name not in PACKED_NAMES[op]}
    lists = [name for name, kind in kinds.items() if kind == "levels"]

    def kernel(compute: Callable[[str, Inputs, Parameters, dict[str, int]], Outputs]) -> Callable[..., Any]:
        def run(*args: Any, limits: list[int] | None = None, **more: Any) -> tuple[Any, ...]:
            arguments = dict(zip(kinds, args, strict=False))
            arguments |= _unpacked(op, more.get("more_names") or "", more.get("more_numbers") or [])
            for name in lists:
                arguments |= by_level(name.removesuffix("_levels"), arguments.pop(name, None) or ())
            inputs, parameters, _ = METHODS[op].split(arguments)
            outputs = compute(op, inputs, parameters, dict(zip(LIMIT_NAMES, limits or (), strict=False)))
            return tuple(outputs.get(name) for name in OUTPUT_NAMES[op])

        return run

    arguments = ", ".join(f"{SCHEMA_TYPES[kind]}? {name}=None" for name, kind in kinds.items())
    results = ", ".join(f"Tensor? {name}_out" for name in OUTPUT_NAMES[op])
    shared = "str? more_names=None, float[]? more_numbers=None, int[]? limits=None, int signature=0"
    schema = f"({arguments}, *, {shared}) -> ({results})"
    operator = torch.library.custom_op(f"aftermath::{op}", kernel(enqueue), mutates_args=(), schema=schema)
    operator.register_fake(kernel(_fake))


for _op in FIELDS:
    _register(_op)
