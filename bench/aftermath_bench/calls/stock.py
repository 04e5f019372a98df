"""A protobuf message on a channel with gRPC's defaults, as generated stubs send it. For an untuned process."""

import functools
from collections.abc import Callable

import grpc

from aftermath import _wire
from aftermath_bench.calls.latency import Latency, measure
from aftermath_bench.case import Case


def detect(case: Case, address: str, seconds: float) -> Latency:
    kind = _wire.message_class(_wire.SERVICE.methods_by_name["Detect"].input_type)
    request = kind.FromString(_wire.encode_request("Detect", _wire.prepare("Detect", case.inputs | case.params)))
    with grpc.insecure_channel(address) as channel:
        call: Callable[[], object] = functools.partial(
            channel.unary_unary(_wire.path("Detect"), kind.SerializeToString), request
        )
        return measure(call, seconds)
