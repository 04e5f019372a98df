from collections.abc import Iterable
from typing import Literal

from typing_extensions import Unpack

from aftermath._arguments import refuse_boxes_beyond_fp32
from aftermath._backend import Outputs
from aftermath._operators import Call, OperatorOptions, operator
from aftermath._tensors import TensorLike
from aftermath.detections import Detections
from aftermath.merged import MergedBoxes


def merge_boxes(
    boxes: TensorLike,
    scores: TensorLike,
    *,
    labels: TensorLike | None = None,
    box_counts: TensorLike | None = None,
    tile_offsets: TensorLike | None = None,
    method: Literal["greedy", "fusion"] | None = None,
    overlap: Literal["iou", "ios"] | None = None,
    iou_threshold: float | None = None,
    score_threshold: float | None = None,
    class_agnostic: bool | None = None,
    weights: Iterable[float] | None = None,
    fused_score: Literal["avg", "max", "box_and_model_avg", "absent_model_aware_avg"] | None = None,
    allows_overflow: bool | None = None,
    **options: Unpack[OperatorOptions],
) -> Call[MergedBoxes]:
    """Joins the boxes that T tiles of one image, or T models, found for the same object.

    Args:
        boxes: [M,4], tile after tile or model after model; or [T,M,4]. Each is x1, y1, x2, y2.
        scores: [M] or [T,M].
        labels: Each box's class, in the shape of `scores`. Default: all 0.
        box_counts: [T]: how many boxes each tile or model has. With [T,M,4] boxes the other rows are padding.
        tile_offsets: [T,2]: x and y of each tile's top left corner in the image.
        method: SAHI's greedy merging, which is the default, or weighted box fusion.
        overlap: The intersection over the union, or over the smaller area. Default: "ios", but "iou" for fusion.
        iou_threshold: A match is an overlap of at least this, 0.5 by default. For fusion it is one strictly above
            this, 0.55 by default.
        score_threshold: Only boxes whose score is strictly above this take part.
        class_agnostic: Boxes of different classes are joined too, under the class of the best.
        weights: For fusion, what each model's scores are multiplied by. Default: all 1.
        fused_score: For fusion, a cluster's score, as `conf_type` in ensemble-boxes. Default: "avg".
        allows_overflow: For "avg", the number of members counts even past T.

    Returns:
        The joined detections, and the one that each box went into.
    """
    refuse_boxes_beyond_fp32(boxes, None, None)
    return operator(locals(), _merged)


def _merged(outputs: Outputs) -> MergedBoxes:
    found = Detections(outputs["boxes"], outputs["scores"], outputs["classes"], outputs["indices"])
    return MergedBoxes(found, outputs["merged_into"])
