"""One call's request and response, whichever way its tensors travel. It does no I/O of the call itself."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc

from aftermath import _wire
from aftermath._placement import Placement, keep_on_gpu, on_host
from aftermath._regions import Regions
from aftermath._shrink import shrink

Result = TypeVar("Result")

# Longer timeouts overflow gRPC's clock.
LONGEST_TIMEOUT = 365 * 24 * 3600.0
REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)


@dataclass(slots=True)
class Call(Generic[Result]):
    """A method, its arguments by field name with perhaps a `timeout`, and what makes a result of the response."""

    method: str
    arguments: Mapping[str, Any]
    finish: Callable[[bytes, _wire.Fetch | None], Result]


class Exchange(Generic[Result]):
    """Send `request`. Then call `finish`, or `recover` and, if that says so, send `request` again."""

    def __init__(self, call: Call[Result], timeout: float, shrinks: bool, regions: Regions | None, wait: bool) -> None:
        self._call = call
        arguments = dict(call.arguments)
        own_timeout = arguments.pop("timeout", None)
        self._deadline = time.monotonic() + min(timeout if own_timeout is None else own_timeout, LONGEST_TIMEOUT)
        self._placement: Placement | None = None
        self._shrunk = False
        if regions:
            self._prepared = _wire.prepare(call.method, arguments, keep_on_gpu)
            if self._share(regions, wait):
                return
        else:
            self._prepared = _wire.prepare(call.method, arguments)
        self._prepared = on_host(self._prepared)
        changes = shrink(call.method, self._prepared) if shrinks else {}
        self._shrunk = bool(changes)
        self.request = _wire.encode_request(call.method, self._prepared | changes)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _share(self, regions: Regions, wait: bool) -> bool:
        placement = Placement(self._call.method, self._prepared, regions)
        arguments = placement.fill(lambda size, device: regions.lease(size, device, self.seconds_left, wait))
        if arguments is not None:
            self._placement = placement
            self.request = _wire.encode_request(self._call.method, arguments)
        return arguments is not None

    def recover(self, code: grpc.StatusCode) -> bool:
        """Whether to send the request again as the caller gave it: for an error in its terms, or to a new server."""
        placement, self._placement = self._placement, None
        if code not in REFUSALS:
            return False
        again, self._shrunk = placement.lost_a_region if placement else self._shrunk, False
        if placement:
            placement.settle()
        if again:
            self.request = _wire.encode_request(self._call.method, on_host(self._prepared))
        return again

    def finish(self, response: bytes) -> Result:
        result = self._call.finish(response, self._placement.fetch if self._placement else None)
        if self._placement:
            self._placement.settle()
        return result
