import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, Literal

from typing_extensions import Unpack

from aftermath._arguments import refuse_boxes_beyond_fp32
from aftermath._backend import Outputs
from aftermath._operators import Call, OperatorOptions, operator, slices
from aftermath._tensors import TensorLike, to_wire
from aftermath.detections import Detections
from aftermath.masks import Mask

DETECTION_FIELDS = [field.name for field in dataclasses.fields(Detections)]
NONES = itertools.repeat(None)


class SuppressionOptions(OperatorOptions, total=False):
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
    overlap: How oriented boxes are compared: as polygons, or by Ultralytics' rule, the default for "yolov8".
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
    overlap: Literal["iou", "prob_iou"] | None
    global_indices: bool | None
    image_sizes: TensorLike | None
    input_height: int | None
    input_width: int | None
    resize: Literal["letterbox", "top_left", "stretch"] | None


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
    return operator(locals(), lambda outputs: _per_image(outputs, options))


def detect(
    head: TensorLike,
    *,
    layout: Literal["yolov8", "yolov5", "yolox", "end_to_end", "end_to_end_normalized", "detr", "rt_detr"]
    | None = None,
    num_classes: int | None = None,
    boxes: TensorLike | None = None,
    prototypes: TensorLike | None = None,
    num_keypoints: int | None = None,
    keypoint_dims: int | None = None,
    oriented: bool | None = None,
    extra_channels: int | None = None,
    iou_threshold: float | None = None,
    multi_label: bool | None = None,
    keep_classes: Iterable[int] | None = None,
    anchor_indices: TensorLike | None = None,
    **options: Unpack[SuppressionOptions],
) -> Call[list[Detections]]:
    """Final detections from a detector's raw output, of N images, A anchors, C classes and E extra channels.

    By default `score_threshold` is 0.5 for "detr" and "rt_detr" and otherwise 0.25, and `max_detections` is 300.
    `resize` is "top_left" for "yolox", "stretch" where boxes run from 0 to 1, and otherwise "letterbox".

    Args:
        head: The model's output. Its last two axes may come swapped, and one image may leave out the N axis.
        layout: What `head` holds.
            "yolov8" (also 9, 11, 12): [N,4+C+E,A].
            "yolov5" (also 7): [N,A,5+C+E].
            "yolox": the same, not yet decoded; needs `input_height` and `input_width`.
            "end_to_end" (YOLOv10, YOLO26): [N,A,6+E].
            "end_to_end_normalized": the same with cx, cy, w, h from 0 to 1, as Ultralytics exports RT-DETR.
            "detr": logits [N,A,C+1].
            "rt_detr": logits [N,A,C].
        num_classes: C, not counting DETR's "no object".
        boxes: For "detr" and "rt_detr", [N,A,4]: cx, cy, w, h, from 0 to 1.
        prototypes: A segmentation model's second output, [N,E,h,w]. Gives `masks`, and needs `image_sizes`.
        num_keypoints: The first extra channels are this many keypoints. Gives `keypoints`.
        keypoint_dims: 2 for x and y, or 3 with a confidence. Default: 3.
        oriented: The last extra channel is the box's angle. Gives `oriented_boxes`.
        extra_channels: E. Default: what the four arguments above need.
        iou_threshold: Default: 0.7 for "yolov8", 0.45 for "yolov5" and "yolox", and else 1, which suppresses nothing.
        multi_label: Every class of an anchor is a candidate, not only its best. Default: only for "rt_detr".
        keep_classes: Only these classes give candidates.
        anchor_indices: [N,A]: for a caller that leaves anchors out, each sent anchor's index in the whole head.

    Returns:
        One result for each image, even if there is no N axis.
    """
    return operator(locals(), lambda outputs: _per_image(outputs, options))


def _per_image(outputs: Outputs, options: SuppressionOptions) -> list[Detections]:
    counts = outputs.pop("counts")
    columns: dict[str, Any] = outputs
    images = slices(counts)
    if "mask_counts" in outputs:
        runs = outputs.pop("mask_runs")
        sizes = to_wire("image_sizes", options["image_sizes"]).array.reshape(-1, 2).tolist()
        size_of_each = [size for size, rows in zip(sizes, images, strict=True) for _ in range(rows.start, rows.stop)]
        parts = slices(outputs.pop("mask_counts"))
        columns["masks"] = [Mask(size[0], size[1], runs[part]) for size, part in zip(size_of_each, parts, strict=True)]
    parts_by_field = (map(columns[name].__getitem__, images) if name in columns else NONES for name in DETECTION_FIELDS)
    return list(map(Detections, *parts_by_field))
