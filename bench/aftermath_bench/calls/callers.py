"""The servers of a run, and each way of calling them."""

import contextlib
import functools
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from aftermath import Client
from aftermath_bench import timing
from aftermath_bench.calls import in_process, profile
from aftermath_bench.calls.latency import Latency, measure
from aftermath_bench.calls.processes import call_from_cpp, free_address, serving
from aftermath_bench.case import Case
from aftermath_bench.workloads.detection import uniform_nms
from aftermath_bench.workloads.targets import TARGETS

WORKLOADS = TARGETS | {"small": uniform_nms(10, 1, 0.6, iou_threshold=0.5)}


class Callers:
    def __init__(self, options: Namespace, stack: contextlib.ExitStack) -> None:
        self.seconds: float = options.seconds
        self.case: Callable[[str], Case] = functools.cache(lambda name: WORKLOADS[name].case(options.seed))
        metrics = free_address()
        flags = ["--device", options.device, "--http-listen", metrics]
        self.server = stack.enter_context(serving("aftermath-server", "--listen", *flags))
        self.profiled = functools.partial(profile.in_server, metrics)
        self.empty = stack.enter_context(serving("aftermath-calls", "--serve-empty", "--tuned"))
        self.untuned = stack.enter_context(serving("aftermath-calls", "--serve-empty"))
        self._plain = stack.enter_context(Client(self.server.unix, shrink=False))
        self.info = self._plain.info()
        self.on_gpu = self.info.device != "cpu" and torch.cuda.is_available()
        self.pytorch = functools.cache(lambda name: in_process.pytorch(self.case(name), self.on_gpu, self.seconds))

    def cpp(self, name: str, address: str, *flags: str) -> Latency:
        call = functools.partial(call_from_cpp, self.case(name), address, self.seconds, *flags)
        return self.profiled(call) if address in {self.server.unix, self.server.tcp} else call()

    def python_empty(self, address: str) -> Latency:
        with Client(address) as client:
            return measure(client.info, self.seconds)

    def python_tcp(self, name: str, shrink: bool) -> Latency:
        with profile.TimedClient(self.server.tcp, shrink=shrink) as client:
            latency = self._checked(client, self.case(name), self.case(name).inputs)
            if not shrink:
                return latency
            passes = in_process.numpy_passes(self.case(name))

            def after_a_call() -> float:
                client.send_again()  # The core sleeps meanwhile, and the server uses the caches.
                return timing.once(passes)

            return latency.beside(
                {"NumPy's passes": timing.wall(passes), "those after a call": timing.median(after_a_call)}
            )

    def python_shared(self, name: str, device: str, conditions: Callable[[], Any] = contextlib.nullcontext) -> Latency:
        """The inputs lie in the client's buffers, as when the model has written them there."""
        case = self.case(name)
        with profile.TimedClient(self.server.unix, shared_memory=True) as client:
            tensors = {key: torch.from_numpy(array) for key, array in case.inputs.items()}
            inputs = {
                key: client.empty(value.shape, value.dtype, device).copy_(value) for key, value in tensors.items()
            }
            with conditions():
                return self._checked(client, case, inputs)

    def _checked(self, client: profile.TimedClient, case: Case, inputs: dict[str, Any]) -> Latency:
        params = case.params | ({"with_segments": False} if case.op == "panoptic_merge" else {})
        call = functools.partial(getattr(client, case.op), **inputs, **params)
        call()  # The first registers scratch space.
        latency = self.profiled(lambda: client.profile(lambda: measure(call, self.seconds)))
        bare = measure(client.send_again, self.seconds / 2)
        output = "map" if case.op == "panoptic_merge" else "boxes"
        for got, expected in zip(call(), getattr(self._plain, case.op)(**case.inputs, **params), strict=True):
            if not np.array_equal(getattr(got, output), getattr(expected, output)):
                raise RuntimeError("the answer is not that of a plain inline call")
        return latency.beside({"grpcio with the request already encoded": bare.p50_us})
