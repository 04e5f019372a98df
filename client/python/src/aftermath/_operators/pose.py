from typing import Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from aftermath._backend import Outputs
from aftermath._operators import Call, OperatorOptions, operator
from aftermath._tensors import TensorLike


def keypoints(
    heatmaps: TensorLike,
    boxes: TensorLike,
    *,
    simcc_y: TensorLike | None = None,
    refinement: Literal["none", "quarter", "dark", "dark_udp"] | None = None,
    align_corners: bool | None = None,
    blur_kernel: int | None = None,
    blur_sigma: float | None = None,
    blur_border: Literal["zero", "reflect", "mirror"] | None = None,
    simcc_score: Literal["min", "mean"] | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None,
    box_scale: float | None = None,
    keep_aspect_ratio: bool | None = None,
    channels_last: bool | None = None,
    **options: Unpack[OperatorOptions],
) -> Call[NDArray[np.float32]]:
    """Finds each person's keypoints in the image, from a top-down pose model's heatmaps or SimCC vectors.

    Args:
        heatmaps: [K,P,h,w]: a map for each keypoint of each person. With `simcc_y`, SimCC's vectors for x, [K,P,w].
        boxes: [K,4]: the box in the image from which each person's crop was made.
        simcc_y: [K,P,h]: SimCC's vectors for y.
        refinement: How a keypoint moves from its largest cell: "none" for RTMPose, "quarter" for HRNet, "dark" for
            DarkPose, and "dark_udp" for ViTPose.
        align_corners: A map's last cell lies on the crop's far edge. Default: true only for "dark_udp".
        blur_kernel: The width of DARK's Gaussian blur, odd and at most 47. Default: 11.
        blur_sigma: Its standard deviation. Default: OpenCV's for that width. Transformers uses 0.8.
        blur_border: What it sees beyond a map: "zero", the default, as in MMPose; "reflect" as in Transformers; or
            "mirror" as in rtmlib.
        simcc_score: The lower of the two peaks, which is the default and MMPose's, or their mean, as in rtmlib.
        box_format: What a box's numbers mean. Default: "xyxy".
        box_scale: The crop is the box enlarged this many times about its centre. Default: 1.25.
        keep_aspect_ratio: The crop was then made wider or higher, to the shape of the maps. Default: true.
        channels_last: `heatmaps` is [K,h,w,P].

    Returns:
        [K,P,3]: x and y in the image's pixels, and the score.
    """
    return operator(locals(), _keypoints)


def _keypoints(outputs: Outputs) -> NDArray[np.float32]:
    found: NDArray[np.float32] = outputs["keypoints"]
    return found
