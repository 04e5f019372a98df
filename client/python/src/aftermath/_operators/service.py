from dataclasses import dataclass, fields
from typing import Any

from typing_extensions import Unpack

from aftermath._operators import Call, CallOptions, operator


@dataclass(frozen=True)
class ServerInfo:
    version: str
    device: str
    """Where operators run: "cpu" or "cuda:N"."""
    device_name: str
    operators: list[str]
    limits: dict[str, int]
    """Each under the name of the server's flag that sets it."""
    requests: dict[str, int]
    """How many each back end, "cpu" and "cuda", has answered."""
    regions: int
    """How many shared regions it holds."""
    presets: dict[str, dict[str, Any]]
    """Each preset's operator under "op", and its values as text under "parameters"."""


def info(**options: Unpack[CallOptions]) -> Call[ServerInfo]:
    """The server's version, device and limits."""
    return operator(locals(), lambda outputs: ServerInfo(*(outputs[field.name] for field in fields(ServerInfo))))
