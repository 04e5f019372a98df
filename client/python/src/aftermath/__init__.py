"""The client of Aftermath, a gRPC service that turns a vision model's raw output into final results."""

from aftermath._operators.roi import MaskTargets, RotatedPooling
from aftermath._operators.service import ServerInfo
from aftermath._tensors import TensorLike
from aftermath.client import AsyncClient, Client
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
from aftermath.tls import Tls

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
