from collections.abc import Iterable

from typing_extensions import Unpack

from aftermath._operators import Call, OperatorOptions, operator, results
from aftermath._tensors import TensorLike
from aftermath.panoptic import Panoptic


class MergeOptions(OperatorOptions, total=False):
    """The merge takes:
    label_divisor: Separates class from instance number in the map. Default: 1000.
    stuff_area_limit: If positive, a stuff class that covers at most this many pixels becomes void.
    void_label: Void pixels become `void_label * label_divisor`. It may be negative. Default: 255.
    ignore_instance_zero: Thing pixels of instance 0 become void, instead of being an instance like any other.
    ids_per_class: An instance is a pair of class and id, for maps whose ids start again in each class.
    """

    label_divisor: int | None
    stuff_area_limit: int | None
    void_label: int | None
    ignore_instance_zero: bool | None
    ids_per_class: bool | None


def panoptic_merge(
    semantic: TensorLike,
    instance: TensorLike,
    *,
    thing_ids: Iterable[int] | None = None,
    with_segments: bool = True,
    **options: Unpack[MergeOptions],
) -> Call[list[Panoptic]]:
    """Merges a semantic map and an instance map. Each instance takes its most frequent thing class.

    Args:
        semantic: Integers [N,H,W] or [H,W]: each pixel's class.
        instance: Integers in the same shape: each pixel's instance id.
        thing_ids: The classes that are things. The others are stuff.
        with_segments: Also list each image's segments.

    Returns:
        One result for each image, even if there is no N axis.
    """
    return operator(locals(), results.panoptic_maps)


def panoptic_deeplab(
    semantic: TensorLike,
    centers: TensorLike,
    offsets: TensorLike,
    *,
    thing_ids: Iterable[int] | None = None,
    nms_kernel: int | None = None,
    center_threshold: float | None = None,
    max_centers: int | None = None,
    channels_last: bool | None = None,
    with_segments: bool = True,
    **options: Unpack[MergeOptions],
) -> Call[list[Panoptic]]:
    """Panoptic-DeepLab's post-processing: finds the centres, gives each thing pixel to the nearest, and merges.

    Args:
        semantic: Logits [N,C,H,W], or integer labels [N,H,W].
        centers: The heat of centres, [N,H,W] or [N,1,H,W].
        offsets: [N,2,H,W]: dy and dx from each pixel to its centre, in pixels.
        thing_ids: The classes that are things. The others are stuff.
        nms_kernel: The odd side of the window in which a centre is the hottest.
        center_threshold: A centre's heat is strictly above this. Default: 0.1.
        max_centers: Only this many of the hottest centres stay. Default: all.
        channels_last: The channel axes come last, as TensorFlow gives them.
        with_segments: Also list each image's segments.

    Returns:
        One result for each image.
    """
    return operator(locals(), results.panoptic_maps)
