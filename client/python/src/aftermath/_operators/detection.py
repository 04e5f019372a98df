import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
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
    image_sizes: [N,2]: each original image's height and width. Results are then in its pixels.
    image_rects: [N,4]: x1, y1, x2, y2 of the rectangle of the model's input that each whole image was mapped onto.
    clip: With `image_sizes`, boxes and keypoints are clipped to the image. Default: true.
    input_height: The height of the model's input, which `resize`, masks and normalized boxes need.
    input_width: Likewise its width.
    resize: In place of `image_rects`: scaled to fit and padded on both sides, or right and below; or stretched.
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
    image_rects: TensorLike | None
    clip: bool | None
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
    return operator(locals(), _per_image)


def detect(
    head: TensorLike,
    *,
    layout: Literal["yolov8", "yolov5", "yolox", "end_to_end", "end_to_end_normalized", "detr", "rt_detr"]
    | None = None,
    num_classes: int | None = None,
    logits: bool | None = None,
    normalized: bool | None = None,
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
    `resize` is "top_left" for "yolox", "stretch" for layouts with boxes from 0 to 1, and otherwise "letterbox".

    Args:
        head: The model's output. Its last two axes may come swapped, and one image may leave out the N axis.
        layout: What `head` holds.
            "yolov8" (and later, as exported by default): [N,4+C+E,A].
            "yolov5" (also 7): [N,A,5+C+E].
            "yolox": the same, not yet decoded; needs `input_height` and `input_width`.
            "end_to_end" (YOLOv10 and YOLO26, exported with nms=False): [N,A,6+E].
            "end_to_end_normalized": the same with cx, cy, w, h from 0 to 1, as Ultralytics exports RT-DETR.
            "detr": logits [N,A,C+1].
            "rt_detr": logits [N,A,C].
        num_classes: C, not counting DETR's "no object".
        logits: The scores need a sigmoid, or for "detr" a softmax. Default: only for "detr" and "rt_detr".
        normalized: Boxes and keypoints are fractions of the input, as in TFLite exports. Default: as `layout` says.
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
    return operator(locals(), functools.partial(_per_image, sizes=_mask_sizes(prototypes, options)))


def _mask_sizes(prototypes: TensorLike | None, options: SuppressionOptions) -> list[int]:
    """Heights and widths, copied before the call since the caller may reuse its array while that is in flight."""
    if prototypes is None or options.get("image_sizes") is None:
        return []
    return list(to_wire("image_sizes", options["image_sizes"]).array.ravel().tolist())


def _per_image(outputs: Outputs, sizes: Sequence[int] = ()) -> list[Detections]:
    counts = outputs.pop("counts")
    columns: dict[str, Any] = outputs
    images = slices(counts)
    if "mask_counts" in outputs:
        runs = outputs.pop("mask_runs")
        size_of_each = [sizes[2 * i : 2 * i + 2] for i, rows in enumerate(images) for _ in range(rows.start, rows.stop)]
        parts = slices(outputs.pop("mask_counts"))
        columns["masks"] = [Mask(size[0], size[1], runs[part]) for size, part in zip(size_of_each, parts, strict=True)]
    parts_by_field = (map(columns[name].__getitem__, images) if name in columns else NONES for name in DETECTION_FIELDS)
    return list(map(Detections, *parts_by_field))
