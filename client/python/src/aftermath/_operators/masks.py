"""The options that `detect` and `instance_masks` share."""

from typing import Literal

from typing_extensions import TypedDict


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
