from typing import Any, Generic, Literal

from typing_extensions import NamedTuple, Unpack

from aftermath._operators import Call, OperatorOptions, operator
from aftermath._tensors import Features, TensorLike, like


class PoolingOptions(OperatorOptions, total=False):
    """Pooling takes:
    spatial_scale: Turns the RoIs' coordinates into the map's, such as 1/16. Default: 1.
    channels_last: `features` is [N,H,W,C]. The result's layout does not change.
    """

    spatial_scale: float | None
    channels_last: bool | None


class MaskTargets(NamedTuple, Generic[Features]):
    targets: Features
    """FP32 [N,R,num_classes,mask_height,mask_width], or with `compact` [N,R,mask_height,mask_width]."""
    weights: Features
    """FP32, in the same shape: 1 in each RoI's class. With `compact`, [N,R]."""


class RotatedPooling(NamedTuple, Generic[Features]):
    pooled: Features
    """[N,R,bins,C/bins], in the features' type."""
    argmax: Features
    """INT32, in the same shape: the winning sample's row-major place in its bin, or 0 under "mean"."""


def roi_pool(
    features: Features,
    rois: TensorLike,
    *,
    pooled_height: int | None = None,
    pooled_width: int | None = None,
    **options: Unpack[PoolingOptions],
) -> Call[Features]:
    """The maximum of each bin of each RoI, as torchvision's `roi_pool` gives it.

    Args:
        features: [N,C,H,W].
        rois: [R,5]: the image's index, x1, y1, x2, y2.
        pooled_height: Bins down a RoI.
        pooled_width: Bins across it.

    Returns:
        [R,C,pooled_height,pooled_width], of the same kind, type and device as `features`. Float64 gives FP32.
    """
    return operator(locals(), lambda outputs: like(outputs["pooled"], features))


def roi_align(
    features: Features,
    rois: TensorLike,
    *,
    pooled_height: int | None = None,
    pooled_width: int | None = None,
    sampling_ratio: int | None = None,
    aligned: bool | None = None,
    **options: Unpack[PoolingOptions],
) -> Call[Features]:
    """The mean of bilinear samples in each bin of each RoI, as torchvision's `roi_align` gives it.

    Args:
        features: [N,C,H,W].
        rois: [R,5]: the image's index, x1, y1, x2, y2.
        pooled_height: Bins down a RoI.
        pooled_width: Bins across it.
        sampling_ratio: Samples along each side of a bin. Default: one for each pixel.
        aligned: Pixel i covers the coordinates from i to i + 1, as in Detectron2, instead of having its centre at i.

    Returns:
        [R,C,pooled_height,pooled_width], of the same kind, type and device as `features`. Float64 gives FP32.
    """
    return operator(locals(), lambda outputs: like(outputs["pooled"], features))


def mask_targets(
    rois: TensorLike,
    masks: Features,
    matches: TensorLike,
    classes: TensorLike,
    *,
    num_classes: int | None = None,
    mask_height: int | None = None,
    mask_width: int | None = None,
    sampling_ratio: int | None = None,
    aligned: bool | None = None,
    compact: bool | None = None,
    **options: Unpack[OperatorOptions],
) -> Call[MaskTargets[Features]]:
    """The training targets of a Mask R-CNN head: the RoI Align of each RoI's true mask, and weights for its class.

    Args:
        rois: [N,R,4]: x1, y1, x2, y2, in the masks' pixels.
        masks: [N,M,H,W], of floats, bytes or booleans.
        matches: [N,R]: which of its image's masks each RoI takes. A negative one gives zeros.
        classes: [N,R]. A negative one gives zero weights.
        num_classes: How many classes the head predicts a mask for.
        mask_height: A target's height.
        mask_width: A target's width.
        sampling_ratio: Samples along each side of a target's pixel, or -1 for one for each pixel. Default: 2.
        aligned: As in `roi_align`.
        compact: Return each target once, instead of once for every class.

    Returns:
        Targets and weights, of the same kind and device as `masks`.
    """
    return operator(locals(), lambda outputs: MaskTargets(**_all_like(outputs, masks)))


def rotated_ps_roi_align(
    features: Features,
    rois: TensorLike,
    orders: TensorLike | None = None,
    *,
    grid_height: int | None = None,
    grid_width: int | None = None,
    mode: Literal["max", "mean"] | None = None,
    channels_last: bool | None = None,
    **options: Unpack[OperatorOptions],
) -> Call[RotatedPooling[Features]]:
    """Position-sensitive RoI Align over quadrilaterals, as detectors of rotated text use it.

    Args:
        features: [N,C,H,W].
        rois: [N,R,8]: four corners, each as y, x, divided by the map's height and width.
        orders: [N,R]: the corner at which each grid starts. By default, or with -1, the sides' lengths decide.
        grid_height: Rows of bins.
        grid_width: Bins in a row. The number of bins must divide C.
        mode: How a bin's samples are pooled. Default: "max".
        channels_last: `features` is [N,H,W,C]. The results' layout does not change.

    Returns:
        The pooled values and the winning samples, of the same kind and device as `features`.
    """
    return operator(locals(), lambda outputs: RotatedPooling(**_all_like(outputs, features)))


def _all_like(outputs: dict[str, Any], model: Features) -> dict[str, Features]:
    return {name: like(array, model) for name, array in outputs.items()}
