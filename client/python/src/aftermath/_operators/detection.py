import functools
from collections.abc import Iterable
from typing import Literal

from typing_extensions import Unpack

from aftermath._arguments import refuse_boxes_beyond_fp32
from aftermath._operators import Call, OperatorOptions, operator, results
from aftermath._operators.masks import MaskOptions
from aftermath._tensors import TensorLike
from aftermath.detections import Detections


class PlacementOptions(OperatorOptions, total=False):
    """Where the image lies:
    image_rects: [N,4]: x1, y1, x2, y2 of the rectangle of the model's input that each whole image was mapped onto.
    input_height: The height of the model's input, which `resize`, masks and normalized boxes need.
    input_width: Likewise its width.
    resize: In place of `image_rects`: scaled to fit and padded on both sides, or right and below; or stretched.
    """

    image_rects: TensorLike | None
    input_height: int | None
    input_width: int | None
    resize: Literal["letterbox", "top_left", "stretch"] | None


class SuppressionOptions(PlacementOptions, total=False):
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
    overlap: "iou"; "ios", over the smaller area; or Ultralytics' "prob_iou", the default for oriented "yolov8" boxes.
    soft_nms: Lowers scores in place of dropping boxes: "linear" above `iou_threshold`, "gaussian" for any overlap.
    sigma: With "gaussian", a score is multiplied by `exp(-overlap**2 / sigma)`. Default: 0.5.
    global_indices: `indices` count over the whole batch instead of within each image.
    image_sizes: [N,2]: each original image's height and width. Results are then in its pixels.
    clip: With `image_sizes`, boxes and keypoints are clipped to the image. Default: true.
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
    overlap: Literal["iou", "prob_iou", "ios"] | None
    soft_nms: Literal["none", "linear", "gaussian"] | None
    sigma: float | None
    global_indices: bool | None
    image_sizes: TensorLike | None
    clip: bool | None


class InstanceMasksOptions(PlacementOptions, MaskOptions, total=False):
    pass


def nms(
    boxes: TensorLike,
    scores: TensorLike,
    *,
    iou_threshold: float | None = None,
    labels: TensorLike | None = None,
    box_counts: TensorLike | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh", "cxcywhr"] | None = None,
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
        box_format: What a box's numbers mean. Default: "xyxy". "cxcywhr" has a fifth, the angle in radians.
        classes_last: `scores` is [N,M,C].

    Returns:
        One result for each image, even if there is no N axis.
    """
    refuse_boxes_beyond_fp32(boxes, box_format, options.get("preset"))
    return operator(locals(), results.detections)


def instance_masks(
    mask_logits: TensorLike,
    image_sizes: TensorLike,
    *,
    scores: TensorLike | None = None,
    labels: TensorLike | None = None,
    boxes: TensorLike | None = None,
    box_counts: TensorLike | None = None,
    probabilities: bool | None = None,
    score_threshold: float | None = None,
    min_stability: float | None = None,
    iou_threshold: float | None = None,
    overlap: Literal["iou", "ios"] | None = None,
    overlap_of: Literal["boxes", "masks"] | None = None,
    class_agnostic: bool | None = None,
    **options: Unpack[InstanceMasksOptions],
) -> Call[list[Detections]]:
    """Enlarges K small masks to their images, as SAM and Mask R-CNN need, and on request drops and suppresses some.

    `resize` is "stretch" by default.

    Args:
        mask_logits: [K,h,w], or [K,C,h,w] of which `labels` choose one each. A mask covers the model's input.
        image_sizes: [N,2]: each original image's height and width.
        scores: [K]. Default: all 1.
        labels: [K]: each mask's class. Default: all 0.
        boxes: [K,4]: x1, y1, x2, y2. Each mask then covers only its box, and is pasted there. They are in the image's
            pixels, or in the input's if the call gives the input's size or `image_rects`.
        box_counts: [N]: how many of the masks each image has. Default: there is one image.
        probabilities: `mask_logits` holds probabilities.
        score_threshold: Only masks whose score is strictly above this stay.
        min_stability: Only masks stay whose pixels above +1 are at least this share of those above -1.
        iou_threshold: A kept mask suppresses later ones of its class whose IoU with it is strictly above this.
        overlap: "ios" divides the intersection by the smaller area in place of the union.
        overlap_of: Whether that compares the masks' extents, which is the default, or their pixels.
        class_agnostic: Masks suppress those of other classes too.

    Returns:
        One result for each image, with `areas`. Its boxes are the masks' extents. The masks keep their order, or with
        `iou_threshold` come by descending score.
    """
    return operator(locals(), functools.partial(results.detections_with_masks, results.sizes_of(image_sizes)))
