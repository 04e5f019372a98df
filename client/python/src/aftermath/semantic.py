"""Semantic segmentations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aftermath._batch import cut_on_access
from aftermath._label_map import LabelMap, to_supervision
from aftermath.masks import Mask

if TYPE_CHECKING:
    import supervision


@cut_on_access
@dataclass(eq=False, repr=False)
class SemanticMap(LabelMap):
    """One image's map of classes: uint8 with void 255 for up to 255 classes, and otherwise int32 with void -1."""

    areas: NDArray[np.int32] | None = None
    """With `with_areas`: how many pixels have each class."""
    confidence: Any = None
    """With `with_confidence`: float32 [H,W], which lies where `array` does."""

    def __repr__(self) -> str:
        return f"SemanticMap(map of {tuple(self._labels.shape)})"

    def to_coco(
        self, image_id: int | str, category_ids: Sequence[int] | Mapping[int, int] | None = None
    ) -> list[dict[str, Any]]:
        """The results of COCO's stuff task: a run-length coded mask for each class that has pixels.

        Args:
            image_id: The image's id in the data set.
            category_ids: The data set's id of each class, if they differ.
        """
        labels = self.map
        columns = labels.T.ravel()
        starts = np.flatnonzero(np.r_[True, columns[1:] != columns[:-1]])
        runs, run_classes = np.column_stack([starts, np.r_[starts[1:], columns.size]]), columns[starts]
        results = []
        for class_id in _classes_in(run_classes).tolist():
            counts = np.trim_zeros(np.diff(runs[run_classes == class_id].ravel(), prepend=0, append=columns.size), "b")
            mask = Mask(labels.shape[0], labels.shape[1], counts.astype(np.int32))
            category = class_id if category_ids is None else int(category_ids[class_id])
            results.append({"image_id": image_id, "category_id": category, "segmentation": mask.to_coco()})
        return results

    def to_supervision(self, class_names: Sequence[str] | Mapping[int, str] | None = None) -> "supervision.Detections":
        """A detection with a dense mask for each class that has pixels, for the `supervision` package."""
        labels = self.map
        classes = _classes_in(labels)
        return to_supervision(labels, classes, classes, None, class_names)


def _classes_in(labels: NDArray[Any]) -> NDArray[Any]:
    present = np.unique(labels)
    return present[present != (255 if labels.dtype == np.uint8 else -1)]  # type: ignore[no-any-return]


class PaddedSemanticMaps(NamedTuple):
    """A batch's results from the fixed-size form, with each image at the top left and the rest void."""

    labels: Any
    """[N,H,W]."""
    areas: Any
    """[N,C], or None without `with_areas`."""
    confidence: Any
    """[N,H,W], or None without `with_confidence`."""
