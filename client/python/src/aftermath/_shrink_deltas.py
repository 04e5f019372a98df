"""Shrinks a `detect` request whose boxes are deltas from anchors, such as RetinaNet's, to the anchors that can pass."""

import math
from typing import Any

import numpy as np

from aftermath._shrink_anchors import Arguments, Rule, can_pass, filled_up, widen
from aftermath._tensors import MOST_LEVELS, Array, WireTensor, by_level

# With any of these the head is not what its layout's rule describes. A preset may hold any parameter.
SENT_WHOLE_WITH = {
    "anchor_indices", "preset", "objectness", "extras", "extra_channels", "num_keypoints", "prototypes", "softmax",
    "strides", "anchor_sizes", "aspect_ratios", "anchors_per_cell", "global_indices",
}  # fmt: skip
# Far more than rounding can move the logit of a threshold.
LOGIT_MARGIN = 0.01


def fewer_deltas(given: Arguments, rule: Rule, small_bytes: int) -> dict[str, Any]:
    """The arguments to replace, with None for those to leave out. It raises, or gives none, if anything is in doubt."""
    scores, deltas = _levels(given, "head", given["num_classes"]), _levels(given, "boxes", 4)
    shapes = [level.array.shape[:2] for level in scores]
    lowest = min(given.get("class_thresholds", [given.get("score_threshold", rule.score_threshold)]))
    if (
        any(name.partition(".")[0] in SENT_WHOLE_WITH for name in given)
        or sum(level.array.nbytes for level in scores) <= small_bytes
        or shapes != [level.array.shape[:2] for level in deltas]
        or not 0 < lowest < 1
    ):
        return {}
    counts = [count for _, count in shapes]
    changes = _checked_anchors(given, rule, counts)

    logits = given.get("logits", rule.logits)
    sent = np.concatenate([_can_pass(level, rule, lowest, logits) for level in scores], 1)
    most = max(*np.count_nonzero(sent, 1).tolist(), 1)
    if 2 * most > sum(counts):
        return {}
    chosen = np.array([filled_up(image.nonzero()[0], image, most) for image in sent], "<i4")
    changes |= {name: None for name in given if name.startswith(("head.", "boxes."))}
    gathered = {"head": _rows(scores, chosen), "boxes": _rows(deltas, chosen)}
    return changes | gathered | {"anchor_indices": WireTensor("INT32", chosen)}


def _tensors(given: Arguments, name: str) -> list[WireTensor]:
    return [given[each] for each in (name, *(f"{name}.{level}" for level in range(MOST_LEVELS))) if each in given]


def _levels(given: Arguments, name: str, channels: int) -> list[WireTensor]:
    """Each as [N,A,channels]."""
    levels = _tensors(given, name)
    first = levels[0]
    for dtype, array in levels:
        is_alike = dtype == first.dtype and array.shape[:-2] == first.array.shape[:-2]
        if (
            not is_alike
            or dtype not in {"FP32", "FP16", "BF16"}
            or array.ndim not in {2, 3}
            or array.shape[-1] != channels
        ):
            raise ValueError(name)
    return [WireTensor(dtype, array if array.ndim == 3 else array[None]) for dtype, array in levels]


def _checked_anchors(given: Arguments, rule: Rule, counts: list[int]) -> dict[str, Any]:
    """Makes the check that the server cannot make on a part. Sent anchors must then also say where the levels end."""
    anchors = _tensors(given, "anchors")
    if any(level.array.ndim != 2 for level in anchors):
        raise ValueError("anchors")
    expected = [len(level.array) for level in anchors] or [
        math.ceil(given["input_height"] / step) * math.ceil(given["input_width"] / step) * rule.anchors_per_cell
        for step in rule.strides
    ]
    if counts in (expected, [sum(expected)]):
        return {}
    if "anchors" not in given or expected != [sum(counts)]:
        raise ValueError("anchors")
    dtype, whole = given["anchors"]
    levels = [WireTensor(dtype, level) for level in np.split(whole, np.cumsum(counts)[:-1])]
    return {"anchors": None} | by_level("anchors", levels)


def _can_pass(level: WireTensor, rule: Rule, threshold: float, logits: bool) -> Array:
    dtype, rows = level
    if not logits:
        return can_pass(rows, dtype, rule, rows.shape[2], threshold)
    # Only negative logits are left out, so a head of probabilities goes whole, and the server can say so.
    odds = min(threshold / (1 - threshold), 1)
    best = widen(rows.view(f"<u{rows.itemsize}"), dtype).max(2)
    return np.asarray(~(best < math.log(odds) - LOGIT_MARGIN))


def _rows(levels: list[WireTensor], chosen: Array) -> WireTensor:
    """`chosen` ascends in each image."""
    starts = np.cumsum([0] + [level.array.shape[1] for level in levels])
    images = []
    for image, anchors in enumerate(chosen):
        by_levels = zip(levels, starts, np.split(anchors, anchors.searchsorted(starts[1:-1])), strict=False)
        images.append(np.concatenate([level.array[image, own - start] for level, start, own in by_levels]))
    return WireTensor(levels[0].dtype, np.stack(images))
