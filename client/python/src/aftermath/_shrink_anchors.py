"""Shrinks a `detect` request to the anchors that can pass its threshold."""

import functools
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from aftermath._remote.wire import POOL, message_class
from aftermath._tensors import Array, WireTensor

Arguments = Mapping[str, Any]

FLOAT_ONE_BITS = 0x3F800000
# With any of these the head is not what its layout's rule describes. A preset may hold any parameter.
SENT_WHOLE_WITH = {
    "anchor_indices", "preset", "boxes", "objectness", "extras",
    "softmax", "extras_first", "strides", "anchors_per_cell",
}  # fmt: skip


class Rule(NamedTuple):
    """The ShrinkRule of detect.proto."""

    first_class: int
    objectness: bool
    channels_first: bool
    score_threshold: float
    strides: Sequence[int]
    largest_fraction: float
    anchors_per_cell: int
    logits: bool
    deltas: bool


def _read_rules() -> dict[str, Rule]:
    option = POOL.FindExtensionByName("aftermath.v1.shrink_rule")
    parse = message_class(option.containing_type).FromString
    layouts = POOL.FindEnumTypeByName("aftermath.v1.DetectRequest.Layout").values
    options = {layout.name: parse(layout.GetOptions().SerializeToString()) for layout in layouts}
    return {
        name: Rule._make(getattr(given.Extensions[option], field) for field in Rule._fields)
        for name, given in options.items()
        if given.HasExtension(option)
    }


RULES = _read_rules()


def fewer_anchors(given: Arguments, rule: Rule, small_bytes: int) -> dict[str, Any]:
    """The arguments to replace. It raises, or gives none, if anything is in doubt or the head is small."""
    head = given["head"]
    if not isinstance(head, WireTensor) or head.dtype not in {"FP32", "FP16", "BF16"}:
        return {}
    has_other_form = any(name.partition(".")[0] in SENT_WHOLE_WITH for name in given)
    if head.array.nbytes <= small_bytes or has_other_form or given.get("global_indices"):
        return {}
    rows = _by_anchor(given, head.array, rule)
    if rows is None or given.get("logits"):
        return {}
    lowest = min(given.get("class_thresholds", [given.get("score_threshold", rule.score_threshold)]))
    if not 0 <= lowest <= 1:
        return {}

    sent = can_pass(rows, head.dtype, rule, given["num_classes"], abs(lowest))
    passing = [image.nonzero()[0] for image in sent]
    most = max(*map(len, passing), 1)
    if most * (rows[0, 0].nbytes + 4) >= rows[0].nbytes or _may_pass_in_corner(given, rule, rows, head.dtype, passing):
        return {}
    anchors = np.empty((len(rows), most), "<i4")
    # In the layout's own order of axes, which wins if there happen to be as many anchors as channels.
    channels_first = rule.channels_first
    kept = np.empty((len(rows), rows.shape[2], most) if channels_first else (*anchors.shape, rows.shape[2]), rows.dtype)
    for image, found in enumerate(passing):
        anchors[image] = chosen = found if len(found) == most else filled_up(found, sent[image], most)
        _take_rows(rows[image], chosen, kept[image].T if channels_first else kept[image])
    return {"head": WireTensor(head.dtype, kept), "anchor_indices": WireTensor("INT32", anchors)}


def _may_pass_in_corner(given: Arguments, rule: Rule, rows: Array, dtype: str, passing: list[Array]) -> bool:
    """See ShrinkRule.largest_fraction."""
    if not rule.largest_fraction or "image_sizes" not in given or given.get("normalized"):
        return False
    centres = np.concatenate([image[found, :2] for image, found in zip(rows, passing, strict=True)])
    return bool((np.abs(widen(centres.view(f"<u{rows.itemsize}"), dtype)) <= rule.largest_fraction).all(1).any())


def filled_up(passing: Array, sent: Array, count: int) -> Array:
    """With anchors that cannot pass, of which the first `count` have enough."""
    sent[np.flatnonzero(~sent[:count])[: count - len(passing)]] = True
    return sent.nonzero()[0]


def _take_rows(rows: Array, chosen: Array, into: Array) -> None:
    """In the order of the head's memory, as NumPy would first copy all of a transposed array."""
    rows, axis, into = (rows, 0, into) if rows.flags.c_contiguous else (rows.T, 1, into.T)
    rows.take(chosen, axis, into, mode="clip")  # Any other mode writes to a buffer first.


def _by_anchor(given: Arguments, head: Array, rule: Rule) -> Array | None:
    """A view [N,A,channels], if the head has a shape that the server takes."""
    needed = given.get("num_keypoints", 0) * given.get("keypoint_dims", 3) + bool(given.get("oriented"))
    prototypes = (
        given["prototypes"].array.shape[-1 if given.get("channels_last") else -3] if "prototypes" in given else 0
    )
    channels = rule.first_class + given["num_classes"] + given.get("extra_channels", max(needed, prototypes))
    if head.ndim not in {2, 3} or channels not in head.shape[-2:]:
        return None
    channels_first = head.shape[-2] == channels if rule.channels_first else head.shape[-1] != channels
    rows = (head.swapaxes(-1, -2) if channels_first else head)[(None,) * (3 - head.ndim)]
    if rule.strides:
        cells = sum(ceil(given["input_height"] / step) * ceil(given["input_width"] / step) for step in rule.strides)
        return rows if rows.shape[1] == cells else None
    return rows


def can_pass(rows: Array, dtype: str, rule: Rule, classes: int, threshold: float) -> Array:
    """[N,A], for a threshold without a sign. True for each anchor that the rule does not allow to be left out."""
    # As unsigned integers, positive floats keep their order, and NaNs and negative ones come after all of them. That
    # is also far quicker than NumPy's maximum of half floats.
    bits = rows.view(f"<u{rows.itemsize}")
    best: Array = bits[..., rule.first_class : rule.first_class + classes].max(2)
    if not rule.objectness:
        return best > _bits_not_above(threshold, dtype)
    best, objectness = widen(best, dtype), widen(bits[..., rule.first_class - 1], dtype)
    doubtful = np.maximum(best.view(np.uint32), objectness.view(np.uint32)) > FLOAT_ONE_BITS
    with np.errstate(all="ignore"):
        return np.asarray(doubtful | (best * objectness > np.float32(threshold)))


@functools.lru_cache
def _bits_not_above(threshold: float, dtype: str) -> int:
    """Those of the type's largest number that is at most the threshold."""
    if dtype == "FP32":
        return int(np.float32(threshold).view(np.uint32))
    numbers = widen(np.arange(1 << 15, dtype=np.uint16), dtype)
    return int(np.count_nonzero(numbers <= np.float32(threshold))) - 1


def widen(bits: Array, dtype: str) -> Array:
    if dtype == "BF16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(f"<f{bits.itemsize}").astype(np.float32, copy=False)
