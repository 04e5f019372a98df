"""The result of joining boxes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aftermath.detections import Detections


class MergedBoxes(NamedTuple):
    """One image's joined boxes, and what each was made from."""

    detections: Detections
    """The best first. `indices` names each one's best member."""
    merged_into: NDArray[np.int32]
    """In the shape of the input's `scores`: the detection that each box went into, or -1 for none."""
