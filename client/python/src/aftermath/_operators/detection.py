from collections.abc import Iterable
from typing import Any, Literal

from typing_extensions import Unpack

from aftermath._connection import Call
from aftermath._operators import CallOptions, Outputs, operator, slices
from aftermath._tensors import TensorLike
from aftermath.detections import Detections


class SuppressionOptions(CallOptions, total=False):
    """Suppression takes:
    score_threshold: Only scores strictly above this are candidates.
    class_thresholds: One threshold for each class, in place of `score_threshold`.
    top_k: Only this many of each class's best candidates enter suppression.
    max_per_class: At most this many boxes are kept in each class of an image.
    max_detections: At most this many are kept in each image. For all three limits, -1 means none.
    background_class: A class that gives no candidates.
    class_agnostic: Boxes suppress those of other classes too.
    pixel_inclusive: A box's width is `x2 - x1 + 1`, and likewise its height.
    eta: After each kept box, its class's IoU threshold is multiplied by this as long as it is above 0.5.
    global_indices: `indices` count over the whole batch instead of within each image.
    image_sizes: [N,2]: each original image's height and width. Results are then in its pixels, clipped to it.
    input_height: The height of the model's input, which `image_sizes` needs.
    input_width: Likewise its width.
    resize: How the images were fitted to that input: padded on both sides, padded right and below, or stretched.
    """

    score_threshold: float | None
    class_thresholds: Iterable[float] | None
    top_k: int | None
    max_per_class: int | None
    max_detections: int | None
    background_class: int | None
    class_agnostic: bool | None
    pixel_inclusive: bool | None
    eta: float | None
    global_indices: bool | None
    image_sizes: TensorLike | None
    input_height: int | None
    input_width: int | None
    resize: Literal["letterbox", "top_left", "stretch"] | None


def nms(
    boxes: TensorLike,
    scores: TensorLike,
    *,
    iou_threshold: float,
    labels: TensorLike | None = None,
    box_counts: TensorLike | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None,
    classes_last: bool | None = None,
    **options: Unpack[SuppressionOptions],
) -> Call[list[Detections]]:
    """Greedy non-maximum suppression. By default every score is a candidate, and nothing is limited.

    Args:
        boxes: [N,M,4], or [N,M,C,4] for a box per class. A single image may leave out the N axis, here and below.
        scores: [N,C,M], or [N,M] for one score a box.
        iou_threshold: A kept box suppresses later ones of its class whose IoU with it is strictly above this.
        labels: [N,M]: each box's class, for one score a box. Default: all 0.
        box_counts: [N]: how many boxes each image of a ragged batch has. The other inputs then have no N axis.
        box_format: What a box's numbers mean. Default: "xyxy".
        classes_last: `scores` is [N,M,C].

    Returns:
        One result for each image, even if there is no N axis.
    """
    return operator("Nms", locals(), _per_image)


def _per_image(outputs: Outputs) -> list[Detections]:
    parts = slices(outputs.pop("counts"))
    columns: dict[str, Any] = outputs
    return [Detections(**{name: column[part] for name, column in columns.items()}) for part in parts]
