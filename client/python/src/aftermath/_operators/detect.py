import functools
from collections.abc import Iterable
from typing import Any, Literal

from typing_extensions import TypedDict, Unpack

from aftermath._operators import Call, operator, results
from aftermath._operators.detection import SuppressionOptions
from aftermath._operators.masks import MaskOptions
from aftermath._tensors import Levels, TensorLike, by_level, is_levels
from aftermath.detections import Detections

Layout = Literal[
    "yolov8", "yolov5", "yolox", "end_to_end", "end_to_end_normalized", "detr", "rt_detr",
    "yolov8_raw", "yolo26_raw", "yolov5_raw", "anchors", "retinanet", "fcos", "ssd", "ssdlite", "rpn", "faster_rcnn",
    "efficientdet", "retinaface", "scrfd",
]  # fmt: skip
INPUTS_WITH_LEVELS = ("head", "boxes", "anchors", "objectness", "extras")


class RawHeadOptions(TypedDict, total=False):
    """Raw heads take, with each layout's own defaults:
    anchors: [A,4] or [N,A,4]: x1, y1, x2, y2, in place of those that the layout makes.
    objectness: [N,A,1]: an objectness or centerness that is not in `head`.
    extras: [N,A,E]: extra channels that are not in `head`, such as landmarks.
    softmax: The logits are for a softmax over the C classes, which count any `background_class`.
    extras_first: The extra channels come before the classes, as in YOLOv5-face.
    y_first: Boxes, deltas and `anchors` give y before x, as TensorFlow's do.
    delta_scales: Multiply the deltas of x, y, width and height.
    distance_bins: Each distance is the mean of a softmax over this many channels.
    strides: The levels, in the head's order. Anchors are made from these and `input_height` and `input_width`.
    anchor_sizes: In pixels, level after level. Without `aspect_ratios`, pairs of a width and a height.
    aspect_ratios: Heights over widths, in each of which every size comes.
    anchors_per_cell: One number, or one for each level.
    cell_offset: Where in its cell an anchor's centre lies, from 0 to 1.
    level_top_k: Only this many of each level's best candidates go on, or -1 for all.
    clip_first: Boxes are clipped before suppression, as torchvision's are.
    min_box_size: After that, boxes with a shorter side than this are dropped.
    """

    anchors: Levels | None
    objectness: Levels | None
    extras: Levels | None
    softmax: bool | None
    extras_first: bool | None
    y_first: bool | None
    delta_scales: Iterable[float] | None
    distance_bins: int | None
    strides: Iterable[int] | None
    anchor_sizes: Iterable[float] | None
    aspect_ratios: Iterable[float] | None
    anchors_per_cell: Iterable[int] | None
    cell_offset: float | None
    level_top_k: int | None
    clip_first: bool | None
    min_box_size: float | None


class QuantisationOptions(TypedDict, total=False):
    """An input of uint8 or int8 needs its scale and zero point:
    head_scale: A value of `head` is `(q - head_zero_point) * head_scale`.
    head_zero_point: See `head_scale`.
    head_scales: One for each level, in place of `head_scale`.
    head_zero_points: One for each level, in place of `head_zero_point`.
    boxes_scale: As `head_scale`.
    boxes_zero_point: As `head_zero_point`.
    boxes_scales: As `head_scales`.
    boxes_zero_points: As `head_zero_points`.
    objectness_scale: As `head_scale`.
    objectness_zero_point: As `head_zero_point`.
    objectness_scales: As `head_scales`.
    objectness_zero_points: As `head_zero_points`.
    extras_scale: As `head_scale`.
    extras_zero_point: As `head_zero_point`.
    extras_scales: As `head_scales`.
    extras_zero_points: As `head_zero_points`.
    prototypes_scale: As `head_scale`.
    prototypes_zero_point: As `head_zero_point`.
    mask_logits_scale: As `head_scale`.
    mask_logits_zero_point: As `head_zero_point`.
    """

    head_scale: float | None
    head_zero_point: int | None
    head_scales: Iterable[float] | None
    head_zero_points: Iterable[int] | None
    boxes_scale: float | None
    boxes_zero_point: int | None
    boxes_scales: Iterable[float] | None
    boxes_zero_points: Iterable[int] | None
    objectness_scale: float | None
    objectness_zero_point: int | None
    objectness_scales: Iterable[float] | None
    objectness_zero_points: Iterable[int] | None
    extras_scale: float | None
    extras_zero_point: int | None
    extras_scales: Iterable[float] | None
    extras_zero_points: Iterable[int] | None
    prototypes_scale: float | None
    prototypes_zero_point: int | None
    mask_logits_scale: float | None
    mask_logits_zero_point: int | None


class DetectOptions(SuppressionOptions, MaskOptions, RawHeadOptions, QuantisationOptions, total=False):
    pass


def detect(
    head: Levels,
    *,
    layout: Layout | None = None,
    num_classes: int | None = None,
    logits: bool | None = None,
    normalized: bool | None = None,
    boxes: Levels | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh", "cxcywhr"] | None = None,
    prototypes: TensorLike | None = None,
    mask_logits: TensorLike | None = None,
    rescore: bool | None = None,
    num_keypoints: int | None = None,
    keypoint_dims: int | None = None,
    oriented: bool | None = None,
    extra_channels: int | None = None,
    iou_threshold: float | None = None,
    multi_label: bool | None = None,
    keep_classes: Iterable[int] | None = None,
    anchor_indices: TensorLike | None = None,
    **options: Unpack[DetectOptions],
) -> Call[list[Detections]]:
    """Final detections from a detector's raw output, of N images, A anchors, C classes and E extra channels.

    By default `max_detections` is 300. Each layout has its family's own thresholds and `resize`: for the YOLOs
    `score_threshold` is 0.25, and for "detr" and "rt_detr" 0.5.

    Args:
        head: The model's output. Its last two axes may come swapped, and one image may leave out the N axis. Where
            the layout has levels, this and the other inputs may be lists, of [N,A,channels] or of maps.
        layout: What `head` holds.
            "yolov8" (and later, as exported by default): [N,4+C+E,A].
            "yolov5" (also 7): [N,A,5+C+E].
            "yolox": the same, not yet decoded; needs `input_height` and `input_width`.
            "end_to_end" (YOLOv10 and YOLO26, exported with nms=False): [N,A,6+E].
            "end_to_end_normalized": the same with cx, cy, w, h from 0 to 1, as Ultralytics exports RT-DETR.
            "detr": logits [N,A,C+1].
            "rt_detr": logits [N,A,C].
            "yolov8_raw", "yolo26_raw", "yolov5_raw": maps for each level, not yet decoded.
            "anchors": scores [N,A,C], with deltas in `boxes`.
            "retinanet", "fcos", "ssd", "ssdlite", "rpn", "faster_rcnn": those heads as torchvision has them.
            "efficientdet", "retinaface", "scrfd": likewise with those families' anchors.
        num_classes: C, not counting DETR's "no object".
        logits: The scores need a sigmoid, or a softmax. Default: as `layout` says.
        normalized: Boxes and keypoints are fractions of the input, as in TFLite exports. Default: as `layout` says.
        boxes: [N,A,4]: boxes, deltas or distances that are not in `head`. Deltas may be [N,A,C,4].
        box_format: What the numbers of a decoded box mean. Default: as `layout` says.
        prototypes: A segmentation model's second output, [N,E,h,w]. Gives `masks`, and needs `image_sizes`.
        mask_logits: For "detr" and "rt_detr", [N,A,h,w]. Gives `masks`, and needs `image_sizes`. Without `boxes`, each
            box is its mask's extent, and empty masks are dropped.
        rescore: With `mask_logits`, each score is multiplied by the mean sigmoid inside its mask.
        num_keypoints: The first extra channels are this many keypoints. Gives `keypoints`.
        keypoint_dims: 2 for x and y, or 3 with a confidence. Default: 3.
        oriented: The last extra channel is the box's angle. Gives `oriented_boxes`.
        extra_channels: E. Default: what `prototypes`, keypoints and the angle need.
        iou_threshold: Default: 0.7 for "yolov8", 0.45 for "yolov5" and "yolox", and 1 for the end-to-end layouts.
        multi_label: Every class of an anchor is a candidate, not only its best. Default: as `layout` says.
        keep_classes: Only these classes give candidates.
        anchor_indices: [N,A]: for a caller that leaves anchors out, each sent anchor's index in the whole head.

    Returns:
        One result for each image, even if there is no N axis.
    """
    arguments, finish = operator(locals(), results.detections)
    if prototypes is not None or mask_logits is not None:
        finish = functools.partial(results.detections_with_masks, results.sizes_of(options.get("image_sizes")))
    _spread_levels(arguments)
    return arguments, finish


def _spread_levels(arguments: dict[str, Any]) -> None:
    for name in INPUTS_WITH_LEVELS:
        if isinstance(arguments.get(name), (list, tuple)) and is_levels(arguments[name]):
            arguments |= by_level(name, arguments.pop(name))
