"""The requests that one call takes, whichever way its tensors travel.

This does no I/O, so that every transport can drive it, blocking or with asyncio. Each function is a generator. When it
yields a request, send it the response or a `Failure`. When it yields a future, wait for that first. It returns the
outputs.
"""

from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, TypeAlias

from aftermath._backend import Inputs, Outputs, Parameters
from aftermath._remote import wire
from aftermath._remote.endpoint import Failure
from aftermath._remote.placement import Placement, keep_in_place, on_host
from aftermath._remote.regions import Regions
from aftermath._remote.shrink import first_image, shrink
from aftermath._tensors import to_wire

Step: TypeAlias = bytes | Future[Any]
Exchange: TypeAlias = Generator[Step, Any, Outputs]

# With these statuses the server says that it has finished with the request, and writes nothing more.
REFUSALS = {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"}
MESSAGE_LIMIT = "--max-message-bytes"


def exchange(
    method: wire.Method, inputs: Inputs, parameters: Parameters, shrinks: bool, regions: Regions | None
) -> Exchange:
    if not method.tensor_numbers:
        return wire.decode_fields(method, _response((yield b"")))
    parameters = parameters | {"output_encoding": "DATA"}
    tensors = {name: keep_in_place(name, value) if regions else to_wire(name, value) for name, value in inputs.items()}
    if regions and (outputs := (yield from _through_regions(method, tensors, parameters, regions))):
        return outputs
    arguments = parameters | {name: on_host(name, tensor) for name, tensor in tensors.items()}
    return (yield from _inline(method, arguments, shrink(method, arguments) if shrinks else {}))


def _through_regions(
    method: wire.Method, tensors: dict[str, Any], parameters: Parameters, regions: Regions
) -> Exchange:
    """Returns no outputs if no shared memory can be had."""
    needed = 0
    while True:
        placement = Placement(tensors, regions)
        key = method.name, placement.output_device
        try:
            if not (yield from placement.acquire(needed or regions.output_bytes.get(key, 0))):
                continue
            if placement.got_nothing:
                regions.output_bytes.pop(key, None)
                return {}
            request = wire.encode_request(method, parameters | placement.fill())
            placement.await_inputs()
            reply = yield request
            if not isinstance(reply, Failure):
                outputs = placement.fetch(wire.decode_tensors(method, reply))
                placement.give_back()
                regions.output_bytes[key] = placement.output_bytes
                return outputs
            if reply.status not in REFUSALS:
                raise reply.error()
            may_succeed = reply.output_bytes > needed or placement.notice_lost_region(reply.message)
            if may_succeed:
                placement.take_back_inputs()
            placement.give_back()
            if not may_succeed:
                raise reply.error()
            needed = max(needed, reply.output_bytes)
        finally:
            placement.abandon()


def _inline(method: wire.Method, arguments: dict[str, Any], shrunk: dict[str, Any]) -> Exchange:
    sent = {name: value for name, value in (arguments | shrunk).items() if value is not None} if shrunk else arguments
    reply = yield wire.encode_request(method, sent)
    if isinstance(reply, Failure) and reply.status in REFUSALS:
        if any(name in reply.message for name in shrunk):
            # The refusal speaks of a tensor that the caller never saw, so the whole request is sent for a better one.
            whole = yield wire.encode_request(method, arguments)
            note = " (the batch is too large to send whole, so positions and shapes are those of the shrunken request)"
            reply = reply._replace(message=reply.message + note) if _is_too_large(whole) else whole
        elif _is_too_large(reply) and (sample := first_image(arguments)):
            # A wrong parameter keeps a head from shrinking. One image is small enough for the server to name it.
            probe = yield wire.encode_request(method, arguments | sample)
            reply = probe if isinstance(probe, Failure) and probe.status == "INVALID_ARGUMENT" else reply
    return wire.decode_tensors(method, _response(reply))


def _is_too_large(reply: wire.Response | Failure) -> bool:
    return isinstance(reply, Failure) and reply.status == "RESOURCE_EXHAUSTED" and MESSAGE_LIMIT in reply.message


def _response(reply: wire.Response | Failure) -> wire.Response:
    if isinstance(reply, Failure):
        raise reply.error()
    return reply
