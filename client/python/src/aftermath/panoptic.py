"""One image's panoptic segmentation."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from aftermath._batch import cut_on_access
from aftermath._label_map import LabelMap, to_supervision

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True)
class Segment:
    id: int
    """Its value in the map."""
    class_id: int
    area: int
    box: tuple[int, int, int, int]
    """x1, y1, x2, y2, the last two exclusive."""
    score: float | None = None
    """From `panoptic_deeplab`, the heat of its centre, or 0 for stuff. From `panoptic_queries`, its best query's."""


@cut_on_access
@dataclass(eq=False, repr=False)
class Panoptic(LabelMap):
    """Its map holds `class * label_divisor + number`, where stuff has number 0."""

    _segment_rows: NDArray[np.int32] | None = None
    _segment_scores: NDArray[np.float32] | None = None

    def __repr__(self) -> str:
        return f"Panoptic(map of {tuple(self._labels.shape)}, segments={self.segments})"

    @functools.cached_property
    def segments(self) -> list[Segment] | None:
        """By ascending id, without void. None if the call said `with_segments=False`."""
        if self._segment_rows is None:
            return None
        rows = self._segment_rows.tolist()
        scores = [None] * len(rows) if self._segment_scores is None else self._segment_scores.tolist()
        return [Segment(row[0], row[1], row[2], tuple(row[3:]), score) for row, score in zip(rows, scores, strict=True)]

    def to_coco(
        self,
        image_id: int | str,
        png: str | os.PathLike[str],
        category_ids: Sequence[int] | Mapping[int, int] | None = None,
    ) -> dict[str, Any]:
        """Writes the PNG of COCO's panoptic format, and returns the image's annotation with its `segments_info`.

        Segments are numbered afresh from 1, as COCO keeps 0 for void and has 24 bits for an id.

        Args:
            image_id: The image's id in the data set.
            png: The file to write.
            category_ids: The data set's id of each class, if they differ.
        """
        from PIL import Image  # noqa: PLC0415  Most programs never need it.

        if self.segments is None:
            raise ValueError("to_coco needs the segments; call the operator without with_segments=False")
        labels = self.map
        ids = np.array([segment.id for segment in self.segments], np.int32)
        numbers = np.where(np.isin(labels, ids), np.searchsorted(ids, labels) + 1, 0).astype("<u4")
        Image.fromarray(numbers[..., None].view(np.uint8)[..., :3]).save(png, "PNG")

        segments_info = []
        for number, segment in enumerate(self.segments, 1):
            x1, y1, x2, y2 = segment.box
            category = segment.class_id if category_ids is None else int(category_ids[segment.class_id])
            box = [x1, y1, x2 - x1, y2 - y1]
            entry = {"id": number, "category_id": category, "area": segment.area, "bbox": box, "iscrowd": 0}
            segments_info.append(entry if segment.score is None else entry | {"score": segment.score})
        return {"image_id": image_id, "file_name": Path(png).name, "segments_info": segments_info}

    def to_supervision(self, class_names: Sequence[str] | Mapping[int, str] | None = None) -> "supervision.Detections":
        """A detection with a dense mask for each segment, for the annotators of the `supervision` package."""
        if self._segment_rows is None:
            raise ValueError("to_supervision needs the segments; call the operator without with_segments=False")
        ids, classes = self._segment_rows.T[:2]
        return to_supervision(self.map, ids, classes, self._segment_scores, class_names)
