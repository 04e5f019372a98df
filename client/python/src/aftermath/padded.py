"""The results of the form that never waits."""

import enum
from typing import Any, NamedTuple


class Status(enum.IntEnum):
    """What a call leaves in its INT32 `status`. Unless it is `EXACT`, counts are -1 and no output means anything."""

    EXACT = 0
    REFUSED = 1
    """The data is wrong, as a NaN score is, or asks for work past a limit. The form that waits names the cause."""
    OVERFLOW = 2
    """The data needs more memory or more passes than were planned. The form that waits answers it."""


class PaddedDetections(NamedTuple):
    """N images' detections, each padded with zeros to K = `max_detections` rows, as arrays of the inputs' kind."""

    counts: Any
    """[N]: how many of an image's rows are detections."""
    boxes: Any
    """[N,K,4]: x1, y1, x2, y2."""
    scores: Any
    classes: Any
    indices: Any
    status: Any
    """A scalar that holds a `Status`."""
    extras: Any = None
    oriented_boxes: Any = None
    keypoints: Any = None
