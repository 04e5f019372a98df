"""What one image's semantic and panoptic results share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from aftermath._batch import ImageResult
from aftermath._tensors import is_torch, on_host

if TYPE_CHECKING:
    import supervision
    import torch


@dataclass(eq=False, repr=False)
class LabelMap(ImageResult):
    _labels: Any

    @property
    def map(self) -> NDArray[Any]:
        """[H,W]: each pixel's label."""
        return on_host(self._labels)

    @property
    def tensor(self) -> "torch.Tensor":
        """The map for PyTorch. If the inputs were on a GPU it is still there, and `map` copies it."""
        import torch.utils.dlpack  # noqa: PLC0415  It is optional.

        return self._labels if is_torch(self._labels) else torch.utils.dlpack.from_dlpack(self._labels)

    @property
    def array(self) -> Any:
        """The map where it lies: an array of the inputs' kind if they were on a GPU, and else `map`."""
        return self._labels


def to_supervision(
    labels: NDArray[Any],
    ids: NDArray[Any],
    classes: NDArray[Any],
    scores: NDArray[np.float32] | None,
    class_names: Sequence[str] | Mapping[int, str] | None,
) -> "supervision.Detections":
    """A detection for each of the map's `ids`."""
    import supervision  # noqa: PLC0415  It is optional.

    masks = labels == ids[:, None, None]
    boxes = (supervision.mask_to_xyxy(masks) + np.array([0, 0, 1, 1])).astype(np.float32)  # Far edges are exclusive.
    data: dict[str, Any] = {}
    if class_names is not None:
        data["class_name"] = np.array([class_names[c] for c in classes.tolist()], str)
    return supervision.Detections(boxes, masks, scores, classes.astype(int), data=data)
