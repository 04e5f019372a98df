"""The operators in the form that never waits: outputs of fixed sizes, left on the device with a status."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from aftermath._arguments import name_the_given_type
from aftermath._backend import Outputs
from aftermath._local.enqueue import enqueue
from aftermath._local.presets import Presets, with_preset
from aftermath._methods import METHODS
from aftermath._operators import detection, label_maps, panoptic, pose, roi
from aftermath._operators.detect import detect as declare_detect
from aftermath.errors import InvalidArgumentError
from aftermath.padded import PaddedDetections
from aftermath.semantic import PaddedSemanticMaps

P = ParamSpec("P")
R = TypeVar("R")


def _method(
    declare: Callable[P, Any], finish: Callable[[Outputs], R], **defaults: Any
) -> Callable[Concatenate["FixedSize", P], R]:
    op = declare.__name__
    declared = METHODS[op]
    parameters = inspect.signature(declare).parameters.values()
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    def method(self: "FixedSize", /, *args: P.args, **kwargs: P.kwargs) -> R:
        given = {**defaults, **kwargs}
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling():
            from aftermath import torch_ops  # noqa: PLC0415  It needs PyTorch.

            named = {**dict(zip(positional[: len(args)], args, strict=True)), **given}
            arguments = {name: value for name, value in named.items() if value is not None}
            return finish(torch_ops.call(op, with_preset(self._presets, op, arguments), self._limits))
        inputs, parameters, _ = declared.split(declared.declare(*args, **given)[0])
        try:
            return finish(enqueue(op, inputs, with_preset(self._presets, op, parameters), self._limits))
        except InvalidArgumentError as error:
            name_the_given_type(error, inputs)
            raise

    method.__name__ = op
    method.__doc__ = f"Takes the arguments of `Engine.{op}`, and never waits. See `FixedSize` for its result."
    return method


def _detections(outputs: Outputs) -> PaddedDetections:
    return PaddedDetections(**outputs)


def _keypoints(outputs: Outputs) -> tuple[Any, Any]:
    return outputs["keypoints"], outputs["status"]


def _label_map(outputs: Outputs) -> tuple[Any, Any]:
    return outputs["panoptic"], outputs["status"]


def _semantic_maps(outputs: Outputs) -> tuple[PaddedSemanticMaps, Any]:
    return PaddedSemanticMaps(outputs["labels"], outputs.get("areas"), outputs.get("confidence")), outputs["status"]


def _pooled(outputs: Outputs) -> tuple[Any, Any]:
    return outputs["pooled"], outputs["status"]


def _mask_targets(outputs: Outputs) -> tuple[roi.MaskTargets[Any], Any]:
    return roi.MaskTargets(outputs["targets"], outputs["weights"]), outputs["status"]


def _rotated_pooling(outputs: Outputs) -> tuple[roi.RotatedPooling[Any], Any]:
    return roi.RotatedPooling(outputs["pooled"], outputs["argmax"]), outputs["status"]


class FixedSize:
    """`engine.fixed_size`: calls that only enqueue kernels, so CUDA graphs and `torch.compile` pass through them.

    `detect` and `nms` give `PaddedDetections`. The panoptic operators give their maps and the status,
    `semantic_map` gives `PaddedSemanticMaps` and the status, and `keypoints` and the RoI operators their usual result
    and the status. Wrong shapes and parameters raise as usual; what is wrong in the data shows only in the status.
    """

    def __init__(self, limits: dict[str, int], presets: Presets) -> None:
        self._limits = limits
        self._presets = presets

    detect = _method(declare_detect, _detections)
    nms = _method(detection.nms, _detections)
    keypoints = _method(pose.keypoints, _keypoints)
    panoptic_merge = _method(panoptic.panoptic_merge, _label_map, with_segments=False)
    panoptic_deeplab = _method(panoptic.panoptic_deeplab, _label_map, with_segments=False)
    panoptic_queries = _method(label_maps.panoptic_queries, _label_map, with_segments=False)
    semantic_map = _method(label_maps.semantic_map, _semantic_maps)
    roi_pool = _method(roi.roi_pool, _pooled)
    roi_align = _method(roi.roi_align, _pooled)
    mask_targets = _method(roi.mask_targets, _mask_targets)
    rotated_ps_roi_align = _method(roi.rotated_ps_roi_align, _rotated_pooling)
