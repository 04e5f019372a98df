"""Fewer bytes for the same answer: only the anchors that can pass, and label maps as runs.

Each function gives the arguments to replace, or nothing if it cannot help or is in doubt. If the server refuses a
shrunken request the original is sent, so that the error speaks of what the caller passed.
"""

from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np

from aftermath._tensors import Array, Runs, WireTensor

Arguments = Mapping[str, Any]

# Below this, looking for savings takes longer than sending everything.
SMALL_BYTES = 32 << 10
DEFAULT_SCORE_THRESHOLD = 0.25
# The channel of the first class, for the layouts that have many anchors.
FIRST_CLASS = {"yolov8": 4, "yolov5": 5, "yolox": 5}
YOLOX_STRIDES = (8, 16, 32)
# The most that a run's value and length usually take on the wire.
BYTES_PER_RUN = 8


def shrink(method: str, arguments: Arguments) -> dict[str, Any]:
    if method.startswith("Panoptic"):
        return _label_maps(arguments)
    try:
        return _anchors(arguments) if method == "Detect" else {}
    except (KeyError, IndexError, TypeError, ValueError):  # A wrong argument, which the server will name.
        return {}


def _label_maps(arguments: Arguments) -> dict[str, Any]:
    changes: dict[str, Any] = {"output_encoding": "RUNS"}
    for name in ("semantic", "instance"):
        tensor = arguments.get(name)
        if isinstance(tensor, WireTensor) and "INT" in tensor.dtype and tensor.array.nbytes > SMALL_BYTES:
            flat = tensor.array.reshape(-1)
            differs = flat[1:] != flat[:-1]
            if np.count_nonzero(differs) * BYTES_PER_RUN >= flat.nbytes:
                changes.pop("output_encoding", None)  # The result will be as noisy.
                continue
            starts = np.concatenate([[0], np.flatnonzero(differs) + 1])
            changes[name] = Runs(tensor.dtype, tensor.array.shape, flat[starts], np.diff(starts, append=flat.size))
    return changes


def _anchors(given: Arguments) -> dict[str, Any]:
    head, layout = given["head"], str(given["layout"]).lower()
    if not isinstance(head, WireTensor) or head.dtype not in {"FP32", "FP16", "BF16"}:
        return {}
    # A preset may hold any of the parameters that are read here.
    if head.array.nbytes <= SMALL_BYTES or given.keys() & {"anchor_indices", "preset"} or given.get("global_indices"):
        return {}
    rows = _by_anchor(given, head.array, layout)
    if rows is None:
        return {}

    sent = _can_pass(given, rows, head.dtype, FIRST_CLASS[layout])
    counts = sent.sum(1)
    most = max(int(counts.max()), 1)
    if most * (rows[0, 0].nbytes + 4) >= rows[0].nbytes:
        return {}
    # Images with fewer are filled up with anchors that cannot pass, of which the first `most` have enough.
    for image, lacking in zip(sent, (most - counts).tolist(), strict=True):
        image[np.flatnonzero(~image[:most])[:lacking]] = True
    anchors = sent.nonzero()[1].reshape(len(rows), most)
    kept = rows[np.arange(len(rows))[:, None], anchors]
    # In the layout's own order of axes, which wins if there happen to be as many anchors as channels.
    kept = np.ascontiguousarray(kept.swapaxes(1, 2)) if layout == "yolov8" else kept
    return {"head": WireTensor(head.dtype, kept), "anchor_indices": WireTensor("INT32", anchors.astype("<i4"))}


def _by_anchor(given: Arguments, head: Array, layout: str) -> Array | None:
    """A view [N,A,channels], if the head has a shape that the server takes."""
    needed = given.get("num_keypoints", 0) * given.get("keypoint_dims", 3) + bool(given.get("oriented"))
    prototypes = given["prototypes"].array.shape[-3] if "prototypes" in given else 0
    channels = FIRST_CLASS[layout] + given["num_classes"] + given.get("extra_channels", max(needed, prototypes))
    if head.ndim not in {2, 3} or channels not in head.shape[-2:]:
        return None
    channels_first = head.shape[-2] == channels if layout == "yolov8" else head.shape[-1] != channels
    rows = (head.swapaxes(-1, -2) if channels_first else head)[(None,) * (3 - head.ndim)]
    if layout == "yolox":
        cells = sum(ceil(given["input_height"] / step) * ceil(given["input_width"] / step) for step in YOLOX_STRIDES)
        return rows if rows.shape[1] == cells else None
    return rows


def _can_pass(given: Arguments, rows: Array, dtype: str, first_class: int) -> Array:
    """[N,A]. Errs towards true, and is true wherever a score is NaN."""
    thresholds = given.get("class_thresholds", [given.get("score_threshold", DEFAULT_SCORE_THRESHOLD)])
    # As unsigned integers, positive floats keep their order, and NaNs and negative ones come after all of them. That
    # is also far quicker than NumPy's maximum of half floats.
    bits = rows.view(f"<u{rows.itemsize}")
    best = _widen(bits[..., first_class : first_class + given["num_classes"]].max(2), dtype)
    doubtful = np.signbit(best) | ~np.isfinite(best)
    with np.errstate(all="ignore"):
        if first_class > FIRST_CLASS["yolov8"]:
            objectness = _widen(bits[..., first_class - 1], dtype)
            doubtful |= np.signbit(objectness) | ~np.isfinite(objectness)
            best = best * objectness
        return np.asarray(doubtful | ~(best <= np.asarray(thresholds, np.float32).min()))


def _widen(bits: Array, dtype: str) -> Array:
    if dtype == "BF16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(f"<f{bits.itemsize}").astype(np.float32, copy=False)
