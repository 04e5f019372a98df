"""The servers of a run, and each way of calling them."""

import contextlib
import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from aftermath import Client
from aftermath_bench import timing
from aftermath_bench.calls import in_process, profile
from aftermath_bench.calls.latency import Latency, measure, measure_added, measure_in_turns
from aftermath_bench.calls.processes import call_from_cpp, free_address, serving
from aftermath_bench.case import Case
from aftermath_bench.peers.peer import Tensors
from aftermath_bench.workloads.detection import uniform_nms
from aftermath_bench.workloads.targets import TARGETS

WORKLOADS = TARGETS | {"small": uniform_nms(10, 1, 0.6, iou_threshold=0.5)}


class FromPython(NamedTuple):
    ours: Latency
    empty: Latency
    """The same client's call to the empty handler."""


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
        self.pytorch_after_model = functools.cache(
            lambda name: in_process.pytorch_after_model(self.case(name), self.seconds)
        )
        self.cpp_empty = functools.cache(functools.partial(self.cpp, "small"))

    def cpp(self, name: str, address: str, *flags: str) -> Latency:
        call = functools.partial(call_from_cpp, self.case(name), address, self.seconds, *flags)
        if address not in {self.server.unix, self.server.tcp}:
            return call()
        with self.profiled() as means:
            latency = call()
        return latency.made_of(means)

    def python_tcp(self, name: str) -> FromPython:
        case = self.case(name)
        with Client(self.server.tcp) as client:
            ours, empty = self._beside_empty(self._checked(client, case, case.inputs), self.empty.tcp)
        return FromPython(
            ours.beside({"NumPy's passes on one core": timing.wall(in_process.numpy_passes(case))}), empty
        )

    def python_every_byte(self, name: str) -> Latency:
        with Client(self.server.tcp, shrink=False) as client:
            return measure(_bind(client, self.case(name), self.case(name).inputs), self.seconds / 2)

    def python_shared(
        self, name: str, device: str, conditions: Callable[[], Any] = contextlib.nullcontext
    ) -> FromPython:
        with self._in_buffers(name, device) as (call, _), conditions():
            return self._beside_empty(call, self.empty.unix)

    def python_after_model(self, name: str) -> FromPython:
        with self._in_buffers(name, "cuda") as (call, buffers):
            model = in_process.model_writing(buffers)
            with self.profiled() as means:
                ours = measure_added(model.followed_by(call), model.run, self.seconds)
        with Client(self.empty.unix) as empty:
            return FromPython(ours.made_of(means), measure(empty.info, self.seconds / 2))

    @contextlib.contextmanager
    def _in_buffers(self, name: str, device: str) -> Iterator[tuple[Callable[[], Any], Tensors]]:
        """Gives a call whose inputs lie in the client's buffers, and those buffers."""
        case = self.case(name)
        with Client(self.server.unix, shared_memory=True) as client:
            inputs = in_process.inputs_on(case, "cpu")
            buffers = {key: client.empty(each.shape, each.dtype, device).copy_(each) for key, each in inputs.items()}
            yield self._checked(client, case, buffers), buffers

    def _checked(self, client: Client, case: Case, inputs: dict[str, Any]) -> Callable[[], Any]:
        call = _bind(client, case, inputs)
        output = "map" if case.op == "panoptic_merge" else "boxes"
        for got, expected in zip(call(), _bind(self._plain, case, case.inputs)(), strict=True):
            if not np.array_equal(getattr(got, output), getattr(expected, output)):
                raise RuntimeError("the answer is not that of a plain inline call")
        return call

    def _beside_empty(self, call: Callable[[], Any], empty_address: str) -> FromPython:
        with Client(empty_address) as empty, self.profiled() as means:
            ours, floor = measure_in_turns([call, empty.info], self.seconds)
        return FromPython(ours.made_of(means), floor)


def _bind(client: Client, case: Case, inputs: dict[str, Any]) -> Callable[[], Any]:
    params = case.params | ({"with_segments": False} if case.op == "panoptic_merge" else {})
    return functools.partial(getattr(client, case.op), **inputs, **params)
