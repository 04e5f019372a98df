"""Instance masks as the rings round them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Polygon:
    height: int
    width: int
    rings: list[NDArray[np.int32]]
    """Each is [V,2]: x and y of the mask's own pixels at which the outline turns, as OpenCV's `findContours` gives."""
    parents: NDArray[np.int32] | None = None
    """With `polygon_holes`: for each ring, the index of the one that encloses it, or -1."""

    @property
    def is_hole(self) -> list[bool]:
        """For each ring, whether it goes round a hole."""
        holes = [False] * len(self.rings)
        if self.parents is not None:
            for ring in reversed(range(len(holes))):  # A parent comes after its children.
                holes[ring] = self.parents[ring] >= 0 and not holes[self.parents[ring]]
        return [bool(hole) for hole in holes]

    def to_dense(self) -> NDArray[np.bool_]:
        """[height,width]: the pixels on and inside the rings. With holes and no tolerance that is the exact mask."""
        if not self.rings:
            return np.zeros((self.height, self.width), bool)
        starts = np.concatenate(self.rings)
        sides = np.concatenate([np.roll(ring, -1, 0) for ring in self.rings]) - starts

        # Each side flips the pixels to its right, in all its rows but the lowest.
        upper_ends = np.where(sides[:, 1:] < 0, starts + sides, starts)
        x, y = _points_along(upper_ends, sides * np.sign(sides[:, 1:]), np.abs(sides[:, 1]))
        flips = np.zeros((self.height, self.width), bool)
        np.logical_xor.at(flips, (y, x), True)
        mask: NDArray[np.bool_] = np.logical_xor.accumulate(flips, 1)

        x, y = _points_along(starts, sides, np.maximum(np.abs(sides).max(1), 1))
        mask[y, x] = True
        return mask

    def to_coco(self) -> list[list[int]]:
        """The "segmentation" of a COCO annotation. That has no holes, and no ring of under three vertices."""
        outer = self.rings if self.parents is None else [self.rings[i] for i in np.flatnonzero(self.parents < 0)]
        return [ring.ravel().tolist() for ring in outer if len(ring) >= 3]


def _points_along(starts: NDArray[np.int32], sides: NDArray[np.int32], steps: NDArray[np.int32]) -> NDArray[np.intp]:
    """[2,P]: the pixels at which each of a side's equal steps begins."""
    side = np.repeat(np.arange(len(steps)), steps)
    step = np.arange(len(side)) - (np.cumsum(steps) - steps)[side]
    points: NDArray[np.intp] = np.rint(starts[side].T + sides[side].T * step / steps[side]).astype(np.intp)
    return points
