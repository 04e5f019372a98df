"""One image's detections."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from aftermath._batch import ImageResult, cut_on_access
from aftermath._tensors import on_host
from aftermath.errors import InvalidArgumentError
from aftermath.masks import Mask
from aftermath.polygons import Polygon

if TYPE_CHECKING:
    import supervision

UNIT_SQUARE = np.array([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]], np.float32)


@cut_on_access
@dataclass(eq=False)
class Detections(ImageResult):
    """K detections, the best first. `instance_masks` keeps the order of its input unless it suppresses."""

    boxes: NDArray[np.float32]
    """[K,4]: x1, y1, x2, y2. For an oriented box, the upright one around it."""
    scores: NDArray[np.float32]
    classes: NDArray[np.int32]
    indices: NDArray[np.int32]
    """Each one's place in the input: its box, anchor or query."""
    extras: NDArray[np.float32] | None = None
    """[K,E]: the head's extra channels, as they came."""
    oriented_boxes: NDArray[np.float32] | None = None
    """[K,5]: the centre's x and y, width, height, and the angle in radians from the x axis towards the y axis."""
    keypoints: NDArray[np.float32] | None = None
    """[K,P,2] or [K,P,3]: x, y and perhaps a confidence."""
    masks: list[Mask] | None = None
    """As run lengths. Another `mask_format` gives one of the next two instead."""
    polygons: list[Polygon] | None = None
    dense_masks: Any = None
    """[K,height,width] of bool: a tensor on the inputs' GPU if they were there, and otherwise a NumPy array."""
    areas: NDArray[np.int32] | None = None
    """From `instance_masks`: each mask's pixels."""
    stabilities: NDArray[np.float32] | None = None
    """With `min_stability`: each mask's pixels above +1, as a share of those above -1."""

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def corners(self) -> NDArray[np.float32]:
        """[K,4,2]: x and y of each box's corners in turn, oriented or not."""
        if self.oriented_boxes is None:
            return self.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        return oriented_corners(self.oriented_boxes)

    def to_coco(
        self,
        image_id: int | str,
        category_ids: Sequence[int] | Mapping[int, int] | None = None,
        *,
        kind: Literal["bbox", "segm", "keypoints"] | None = None,
    ) -> list[dict[str, Any]]:
        """Entries of a COCO results file, ready for `json.dump`.

        COCO has no key for an oriented box, which goes under "rbox" beside "bbox".

        Args:
            image_id: The image's id in the data set.
            category_ids: The data set's id of each class, if they differ. COCO's own run from 1 to 90, with gaps.
            kind: The evaluation that the entries are for. Results with masks or keypoints need it, because
                pycocotools takes an object's size from its box if the entry has one, even when it evaluates masks.
        """
        columns: dict[str, list[Any]] = {
            "image_id": [image_id] * len(self),
            "category_id": [c if category_ids is None else int(category_ids[c]) for c in self.classes.tolist()],
            **self._coco_shapes(kind),
            "score": self.scores.tolist(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _dense(self) -> Iterable[NDArray[np.bool_]] | None:
        """The masks, whatever their format."""
        if self.dense_masks is not None:
            return map(on_host, self.dense_masks)
        coded = self.polygons if self.masks is None else self.masks
        return None if coded is None else (mask.to_dense() for mask in coded)

    def _coco_shapes(self, kind: str | None) -> dict[str, list[Any]]:
        dense = self._dense()
        if kind == "segm" and dense is not None:  # A results file cannot hold polygons.
            return {"segmentation": [mask.to_coco() for mask in self.masks or map(Mask.from_dense, dense)]}
        if kind == "keypoints" and self.keypoints is not None:
            triples = np.ones((*self.keypoints.shape[:2], 3))
            triples[..., : self.keypoints.shape[2]] = self.keypoints
            return {"keypoints": [points.ravel().tolist() for points in triples]}
        shapes = {"bbox": self.boxes, "segm": dense, "keypoints": self.keypoints}
        kinds = [name for name, values in shapes.items() if values is not None]
        if kind != "bbox" and (kind is not None or len(kinds) > 1):
            expected = " or ".join(f'kind="{name}"' for name in kinds)
            raise InvalidArgumentError(
                f"kind: got {kind!r}; expected {expected}, the evaluation that these results are for"
            )
        boxes = {"bbox": [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in self.boxes.tolist()]}
        return boxes if self.oriented_boxes is None else boxes | {"rbox": self.oriented_boxes.tolist()}

    def to_supervision(self, class_names: Sequence[str] | Mapping[int, str] | None = None) -> "supervision.Detections":
        """For the annotators and trackers of the `supervision` package, with dense masks and oriented boxes."""
        import supervision  # noqa: PLC0415  It is optional.

        data: dict[str, Any] = {}
        if class_names is not None:
            data["class_name"] = np.array([class_names[c] for c in self.classes.tolist()], str)
        if self.oriented_boxes is not None:
            data["xyxyxyxy"] = self.corners
        dense = self._dense()
        masks = np.stack(list(dense)) if dense is not None and len(self) > 0 else None
        return supervision.Detections(self.boxes, masks, self.scores, self.classes.astype(int), data=data)


def oriented_corners(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    x, y, width, height, angle = boxes.T[..., None]
    along, across = width * UNIT_SQUARE[0], height * UNIT_SQUARE[1]
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([x + along * cos - across * sin, y + along * sin + across * cos], -1)
