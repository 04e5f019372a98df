"""Instance masks, run-length coded as COCO does it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


# Not frozen, which would triple the time that making an image's masks takes.
@dataclass(eq=False)
class Mask:
    height: int
    width: int
    counts: NDArray[np.int32]
    """The lengths of alternating runs outside and inside the mask, outside first, down each column in turn."""

    @classmethod
    def from_dense(cls, pixels: NDArray[np.bool_]) -> "Mask":
        """From [height,width]."""
        flips = np.flatnonzero(np.diff(pixels.T.ravel(), prepend=False))
        return cls(pixels.shape[0], pixels.shape[1], np.diff(flips, prepend=0, append=pixels.size).astype(np.int32))

    @property
    def area(self) -> int:
        return int(self.counts[1::2].sum())

    def to_dense(self) -> NDArray[np.bool_]:
        """[height,width]."""
        inside = np.arange(len(self.counts)) % 2 == 1
        return np.repeat(inside, self.counts).reshape(self.width, self.height).T

    def to_coco(self) -> dict[str, Any]:
        """The compressed form, which goes into JSON and which `pycocotools.mask` reads."""
        return {"size": [self.height, self.width], "counts": _compress(self.counts)}


def _compress(counts: NDArray[np.int32]) -> str:
    """Each count, from the fourth on less the one two before, as signed groups of five bits, lowest first."""
    values = counts.astype(np.int64)
    values[3:] -= counts[1:-2]
    rest = values[:, None] >> np.arange(0, 35, 5)
    more = (rest < -16) | (rest > 15)
    used = np.arange(rest.shape[1]) <= more.sum(1, keepdims=True)
    characters = (rest & 31 | more << 5) + ord("0")
    return bytes(characters[used].astype(np.uint8)).decode()
