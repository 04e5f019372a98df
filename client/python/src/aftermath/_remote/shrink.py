"""Fewer bytes for the same answer: only the anchors that can pass, and label maps as runs.

Each function gives the arguments to replace (None leaves one out), or nothing if it cannot help or is in doubt.
"""

import contextlib
import functools
import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from aftermath._remote.wire import Method, Runs
from aftermath._shrink_anchors import RULES, fewer_anchors
from aftermath._shrink_deltas import fewer_deltas
from aftermath._tensors import Array, WireTensor

Arguments = Mapping[str, Any]
# The values and lengths of the runs in one piece of a map.
Part = tuple[Array, Array]

# Below this, looking for savings takes longer than sending everything.
SMALL_BYTES = 32 << 10
# The most that a run's value and length usually take on the wire.
BYTES_PER_RUN = 8
# A map is searched in pieces of this many pixels, so that the mask of differences stays in the core's cache.
PIECE = 1 << 20
WORTH_A_THREAD_BYTES = 4 << 20
MOST_CORES = 4


def shrink(method: Method, arguments: Arguments) -> dict[str, Any]:
    if method.label_map_inputs or method.label_map_outputs:
        return _label_maps(method.label_map_inputs, arguments)
    if "anchor_indices" not in method.tensor_numbers:
        return {}
    try:
        rule = RULES[str(arguments["layout"]).upper()]
        return (fewer_deltas if rule.deltas else fewer_anchors)(arguments, rule, SMALL_BYTES)
    except (KeyError, IndexError, TypeError, ValueError):  # A layout without a rule, or a wrong argument.
        return {}


def first_image(arguments: Arguments) -> dict[str, Any]:
    """Cuts a batch of detector heads down to its first image. All the inputs beside a head have the batch axis."""
    head = arguments.get("head")
    if head is None or head.array.ndim != 3:
        return {}
    return {
        name: tensor._replace(array=tensor.array[:1])
        for name, tensor in arguments.items()
        if isinstance(tensor, WireTensor) and tensor.array.shape[:1] == head.array.shape[:1]
    }


def _label_maps(names: list[str], arguments: Arguments) -> dict[str, Any]:
    maps = {
        name: tensor
        for name in names
        if isinstance(tensor := arguments.get(name), WireTensor)
        and "INT" in tensor.dtype
        and tensor.array.nbytes > SMALL_BYTES
    }
    pieces = {name: _pieces(tensor.array.reshape(-1)) for name, tensor in maps.items()}
    parts = iter(_runs_of_each([piece for of_map in pieces.values() for piece in of_map]))
    found = {name: _joined(maps[name], [next(parts) for _ in of_map]) for name, of_map in pieces.items()}
    changes: dict[str, Any] = {name: runs for name, runs in found.items() if runs}
    # If an input was too noisy for runs, the output will be too.
    return changes | {"output_encoding": "RUNS"} if len(changes) == len(found) else changes


def _pieces(flat: Array) -> list[Array]:
    return [flat[start : start + PIECE] for start in range(0, flat.size, PIECE)]


def _joined(tensor: WireTensor, parts: list[Part | None]) -> Runs | None:
    found = [part for part in parts if part]
    if len(found) < len(parts):
        return None
    values, lengths = map(np.concatenate, zip(*found, strict=True))
    return Runs(tensor.dtype, tensor.array.shape, values, lengths)


def _runs_of_each(pieces: list[Array]) -> list[Part | None]:
    """Other threads take large pieces from the front, while this one takes what they have not begun from the back."""
    offered: dict[int, Future[Part | None]] = {}
    with contextlib.suppress(RuntimeError):  # No thread starts once the interpreter is ending.
        for i, piece in enumerate(pieces[:-1]):
            if piece.nbytes >= WORTH_A_THREAD_BYTES:
                offered[i] = _other_threads(os.getpid()).submit(_runs, piece)
    own = {i: _runs(pieces[i]) for i in reversed(range(len(pieces))) if i not in offered or offered[i].cancel()}
    return [own[i] if i in own else offered[i].result() for i in range(len(pieces))]


@functools.cache
def _other_threads(_process: int) -> ThreadPoolExecutor:
    """Each process has its own pool, since a forked child inherits no threads."""
    return ThreadPoolExecutor(max(min(os.cpu_count() or 1, MOST_CORES) - 1, 1), "aftermath")


def _runs(piece: Array) -> Part | None:
    """Gives None if the runs would take more bytes than the piece. A map's short last piece is always coded."""
    # A bit for each pair of neighbours, since NumPy searches a sparse mask slowly.
    packed = np.packbits(piece[1:] != piece[:-1], bitorder="little")
    groups = (packed != 0).nonzero()[0]
    differs = np.unpackbits(packed.take(groups), bitorder="little").view(bool)
    if np.count_nonzero(differs) * BYTES_PER_RUN >= max(piece.nbytes, SMALL_BYTES):
        return None
    places = differs.nonzero()[0]
    edges = np.concatenate([[-1], groups.take(places >> 3) << 3 | places & 7, [piece.size - 1]])
    return piece.take(edges[1:]), edges[1:] - edges[:-1]
