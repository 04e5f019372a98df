from dataclasses import dataclass

from typing_extensions import Unpack

from aftermath import _wire
from aftermath._connection import Call
from aftermath._operators import CallOptions


@dataclass(frozen=True)
class ServerInfo:
    version: str
    device: str
    """Where operators run: "cpu" or "cuda:N"."""
    device_name: str
    operators: list[str]
    limits: dict[str, int]
    """Each under the name of the server's flag that sets it."""


def info(**options: Unpack[CallOptions]) -> Call[ServerInfo]:
    """The server's version, device and limits."""

    def finish(response: bytes) -> ServerInfo:
        reply = _wire.decode_message("Info", response)
        return ServerInfo(reply.version, reply.device, reply.device_name, list(reply.operators), dict(reply.limits))

    return Call("Info", options, finish)
