"""Turns a vision model's raw output into final results: with `Engine` in this process, or with `Client` in a server."""

import importlib
from typing import TYPE_CHECKING

from aftermath._operators.roi import MaskTargets, RotatedPooling
from aftermath._operators.service import ServerInfo
from aftermath._tensors import TensorLike
from aftermath.detections import Detections
from aftermath.errors import (
    AftermathError,
    CancelledError,
    DeadlineExceededError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from aftermath.masks import Mask
from aftermath.merged import MergedBoxes
from aftermath.padded import PaddedDetections, Status
from aftermath.panoptic import Panoptic, Segment
from aftermath.semantic import PaddedSemanticMaps, SemanticMap

__version__ = "0.1.0"
from aftermath.polygons import Polygon

__all__ = [
    "AftermathError",
    "AsyncClient",
    "CancelledError",
    "Client",
    "DeadlineExceededError",
    "Detections",
    "InvalidArgumentError",
    "Mask",
    "MaskTargets",
    "MergedBoxes",
    "PaddedDetections",
    "PaddedSemanticMaps",
    "Panoptic",
    "Polygon",
    "ResourceExhaustedError",
    "RotatedPooling",
    "Segment",
    "SemanticMap",
    "ServerInfo",
    "Status",
    "TensorLike",
    "Tls",
    "UnavailableError",
]

# These names need gRPC or the compiled engine, so their modules are imported when they are first used.
_LAZY_MODULES = {
    "AsyncClient": "aftermath.client",
    "Client": "aftermath.client",
    "Tls": "aftermath.tls",
    "Engine": "aftermath.engine",
}

if TYPE_CHECKING:
    from aftermath.client import AsyncClient, Client
    from aftermath.engine import Engine as Engine
    from aftermath.tls import Tls
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_MODULES})
