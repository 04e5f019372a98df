"""The client of Aftermath, a gRPC service that turns a vision model's raw output into final results."""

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
from aftermath.panoptic import Panoptic, Segment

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
    "Panoptic",
    "ResourceExhaustedError",
    "RotatedPooling",
    "Segment",
    "ServerInfo",
    "TensorLike",
    "Tls",
    "UnavailableError",
]

# These names need gRPC, so their modules are imported when they are first used.
_LAZY_MODULES = {"AsyncClient": "aftermath.client", "Client": "aftermath.client", "Tls": "aftermath.tls"}

if TYPE_CHECKING:
    from aftermath.client import AsyncClient, Client
    from aftermath.tls import Tls
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_MODULES})
