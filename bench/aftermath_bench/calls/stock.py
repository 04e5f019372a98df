"""Calls on a channel with gRPC's defaults, as generated stubs make them. For an untuned process."""

import contextlib
import functools
from collections.abc import Sequence
from importlib import resources
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory

from aftermath import Client
from aftermath_bench.calls.latency import Latency, measure_in_turns
from aftermath_bench.case import Case

DETECT = "/aftermath.v1.PostProcess/Detect"


def detect(case: Case, addresses: Sequence[str], seconds: float) -> list[Latency]:
    schema = descriptor_pb2.FileDescriptorSet.FromString((resources.files("aftermath") / "schema.binpb").read_bytes())
    kind: Any = message_factory.GetMessages(schema.file)["aftermath.v1.DetectRequest"]
    head = case.inputs["head"]
    request = kind(head={"dtype": "FP32", "shape": head.shape, "data": head.tobytes()}, **case.params)
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(grpc.insecure_channel(address)) for address in addresses]
        methods: list[Any] = [channel.unary_unary(DETECT, kind.SerializeToString) for channel in channels]
        return measure_in_turns([functools.partial(method, request) for method in methods], seconds)


def small_beside_empty(case: Case, address: str, empty_address: str, seconds: float) -> list[Latency]:
    """The shipped client's call, and an empty one by grpcio alone."""
    with Client(address) as client, grpc.insecure_channel(empty_address) as channel:
        ours = functools.partial(getattr(client, case.op), **case.inputs, **case.params)
        method: Any = channel.unary_unary(DETECT)
        return measure_in_turns([ours, functools.partial(method, b"")], seconds)
