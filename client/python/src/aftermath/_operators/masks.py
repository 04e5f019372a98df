"""The options and results that `detect` and `instance_masks` share."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

from typing_extensions import TypedDict

from aftermath._backend import Outputs
from aftermath._operators import slices
from aftermath._tensors import TensorLike, to_wire
from aftermath.masks import Mask
from aftermath.polygons import Polygon


class MaskOptions(TypedDict, total=False):
    """Masks take:
    mask_format: Gives `masks` as COCO's run lengths, which is the default, or `polygons`, or `dense_masks`.
    polygon_holes: Polygons include the rings round holes, and those inside holes.
    polygon_tolerance: Polygons leave out vertices that lie within this many pixels of the simplified ring.
    max_height: The height of the array that holds a batch's dense masks. Default: the largest in `image_sizes`.
    max_width: Likewise its width.
    channels_last: The axis before the masks' height comes last instead.
    """

    mask_format: Literal["runs", "polygons", "dense"] | None
    polygon_holes: bool | None
    polygon_tolerance: float | None
    max_height: int | None
    max_width: int | None
    channels_last: bool | None


def sizes_of(sizes: TensorLike | None) -> list[int]:
    """Heights and widths, copied before the call since the caller may reuse its array while that is in flight."""
    return [] if sizes is None else list(to_wire("image_sizes", sizes).array.ravel().tolist())


def take_masks(outputs: Outputs, images: list[slice], sizes: Sequence[int]) -> tuple[str, list[Any]]:
    """Takes the masks out of `outputs`. Gives their field of `Detections`, and its value for each image."""
    places = zip(images, sizes[::2], sizes[1::2], strict=True)
    if "masks" in outputs:
        dense = outputs.pop("masks")
        return "dense_masks", [dense[rows, :height, :width] for rows, height, width in places]
    if "mask_runs" in outputs:
        runs, ends = outputs.pop("mask_runs"), [0, *itertools.accumulate(outputs.pop("mask_counts").tolist())]
        return "masks", [
            [Mask(height, width, runs[ends[row] : ends[row + 1]]) for row in range(rows.start, rows.stop)]
            for rows, height, width in places
        ]
    rings = list(map(outputs.pop("vertices").__getitem__, slices(outputs.pop("ring_sizes"))))
    parts, parents = slices(outputs.pop("ring_counts")), outputs.pop("ring_parents", None)
    return "polygons", [
        [Polygon(height, width, rings[part], None if parents is None else parents[part]) for part in parts[rows]]
        for rows, height, width in places
    ]
