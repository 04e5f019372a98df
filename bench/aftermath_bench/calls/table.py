"""Every row, with its floor, its alternative and its target."""

import contextlib
import functools
import json
import multiprocessing
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from aftermath import AftermathError, Client
from aftermath_bench.calls import in_process, profile, stock
from aftermath_bench.calls.latency import Latency, measure
from aftermath_bench.calls.processes import call_from_cpp, free_address, serving
from aftermath_bench.case import Case
from aftermath_bench.workloads.detection import uniform_nms
from aftermath_bench.workloads.real import NoDataError
from aftermath_bench.workloads.targets import TARGETS

SMALL = uniform_nms(10, 1, 0.6, iou_threshold=0.5)


@dataclass(frozen=True)
class Row:
    ours: Latency
    floor: Latency
    """An empty handler, called by the same client."""
    alternative: str
    target: str
    met: bool
    floors: dict[str, float] = field(default_factory=dict)
    """Microseconds that parts of the call cannot take less than."""

    def explained(self) -> str:
        groups = {"means": self.ours.profile, "floors": self.floors}
        return "; ".join(
            f"{title}: {', '.join(f'{name} {value:.0f}' for name, value in parts.items())}"
            for title, parts in groups.items()
            if parts
        )


def within(target_us: float, ours: Latency, floor: Latency, alternative: str) -> Row:
    return Row(ours, floor, alternative, f"p50 {target_us:.0f}", ours.p50_us <= target_us)


class Rows:
    def __init__(self, options: Namespace, stack: contextlib.ExitStack) -> None:
        self.seconds: float = options.seconds
        self.case: Callable[[str], Case] = functools.cache(lambda name: TARGETS[name].case(options.seed))
        self.small = SMALL.case(options.seed)
        metrics = free_address()
        flags = ["--device", options.device, "--http-listen", metrics]
        self.server = stack.enter_context(serving("aftermath-server", "--listen", *flags))
        self.profiled = functools.partial(profile.in_server, metrics)
        self.empty = stack.enter_context(serving("aftermath-calls", "--serve-empty", "--tuned"))
        self.untuned = stack.enter_context(serving("aftermath-calls", "--serve-empty"))
        self.plain = stack.enter_context(Client(self.server.unix, shrink=False))
        self.info = self.plain.info()
        self.on_gpu = self.info.device != "cpu" and torch.cuda.is_available()
        self.pytorch = functools.cache(lambda name: in_process.pytorch(self.case(name), self.on_gpu, self.seconds))

    def all(self) -> Iterator[tuple[str, Callable[[], Row]]]:
        yield "detect/b1 shared, Python", self.shared_from_python
        yield "detect/b1 shared, C++", self.shared_from_cpp
        yield "detect/b1 shared stream, C++", self.stream_from_cpp
        if self.on_gpu:
            yield "detect/b32 CUDA IPC, Python", lambda: self.cuda_ipc("detect/b32")
            yield "panoptic_merge/cityscapes CUDA IPC, Python", lambda: self.cuda_ipc("panoptic_merge/cityscapes")
            yield "detect/b1 CUDA IPC, busy GPU, Python", self.busy_gpu
        yield "detect/b1 inline, stock Python", self.stock_client
        for name, target_us in [("detect/b1", 700), ("panoptic_merge/real-street", 4000)]:
            yield f"{name} TCP, Python", functools.partial(self.tcp_from_python, name, target_us)
            yield f"{name} TCP, C++", functools.partial(self.tcp_from_cpp, name, target_us)
        yield "small calls, 8 clients, C++", self.small_calls

    def shared_from_python(self) -> Row:
        ours, floor = self._in_buffers("detect/b1", "cpu"), self._empty_call(self.empty.unix)
        row = within(floor.p50_us + 130, ours, floor, f"PyTorch {self.pytorch('detect/b1')}")
        return replace(row, floors=self._host_floors() | self._as_slow_as(ours, self._empty_call))

    def shared_from_cpp(self) -> Row:
        ours, floor = self._from_cpp("detect/b1", self.server.unix, "shared"), self._empty_cpp_call(self.empty.unix)
        row = within(floor.p50_us + 130, ours, floor, f"PyTorch {self.pytorch('detect/b1')}")
        return replace(row, floors=self._host_floors() | self._as_slow_as(ours, self._empty_cpp_call))

    def stream_from_cpp(self) -> Row:
        ours, peer = self._from_cpp("detect/b1", self.server.unix, "shared-stream"), self.pytorch("detect/b1")
        row = within(peer.p50_us / 2, ours, self._empty_cpp_call(self.empty.unix, "stream"), f"PyTorch {peer}")
        return replace(row, floors=self._host_floors())

    def cuda_ipc(self, name: str) -> Row:
        ours = self._in_buffers(name, "cuda")
        row = within(600, ours, self._empty_call(self.empty.unix), f"PyTorch {self.pytorch(name)}")
        return replace(row, floors=self._as_slow_as(ours, self._empty_call))

    def busy_gpu(self) -> Row:
        case = self.case("detect/b1")
        ours = self._in_buffers("detect/b1", "cuda", in_process.saturated_gpu)
        floors = {"copy from the GPU": in_process.copy_once(case, "cuda", "cpu", self.seconds / 10)}
        with in_process.saturated_gpu():
            floor, peer = self._empty_call(self.empty.unix), in_process.pytorch(case, True, self.seconds)
        floors |= self._read_floor(case)
        return Row(ours, floor, f"PyTorch {peer}", "p99 1000", ours.p99_us < 1000, floors)

    def stock_client(self) -> Row:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            ours, floor, untuned = (
                process.apply(stock.detect, (self.case("detect/b1"), listener.unix, self.seconds))
                for listener in (self.server, self.empty, self.untuned)
            )
        return within(floor.p50_us * 1.15, ours, floor, f"untuned empty handler {untuned}")

    def tcp_from_python(self, name: str, target_us: float) -> Row:
        case = self.case(name)
        with profile.TimedClient(self.server.tcp) as client:
            ours = self._checked(client, case, case.inputs)
        with profile.TimedClient(self.server.tcp, shrink=False) as client:
            whole = self._checked(client, case, case.inputs)
        row = within(target_us, ours, self._empty_call(self.empty.tcp), f"every byte sent {whole}")
        return replace(row, floors=self._read_floor(case))

    def tcp_from_cpp(self, name: str, target_us: float) -> Row:
        ours, whole = (self._from_cpp(name, self.server.tcp, way) for way in ("shrunk", "inline"))
        row = within(target_us, ours, self._empty_cpp_call(self.empty.tcp), f"every byte sent {whole}")
        unanswered = call_from_cpp(self.case(name), self.empty.tcp, "shrunk", self.seconds)
        floors = self._read_floor(self.case(name)) | {"the same request to the empty handler": unanswered.p50_us}
        return replace(row, floors=floors)

    def small_calls(self) -> Row:
        call = functools.partial(call_from_cpp, self.small, transport="inline", seconds=self.seconds, clients=8)
        ours, floor = self.profiled(lambda: call(self.server.unix)), call(self.empty.unix)
        rates = f"ours {ours.calls_per_s:.0f}/s, floor {floor.calls_per_s:.0f}/s"
        return Row(ours, floor, rates, "30000/s, p99 1000", ours.calls_per_s >= 30_000 and ours.p99_us < 1000)

    def _empty_call(self, address: str) -> Latency:
        with Client(address) as client:
            return measure(client.info, self.seconds)

    def _empty_cpp_call(self, address: str, transport: str = "inline") -> Latency:
        return call_from_cpp(self.small, address, transport, self.seconds)

    def _from_cpp(self, name: str, address: str, transport: str) -> Latency:
        return self.profiled(lambda: call_from_cpp(self.case(name), address, transport, self.seconds))

    def _read_floor(self, case: Case) -> dict[str, float]:
        return {"one core's read of the inputs": in_process.read_once(case, self.seconds / 10)}

    def _host_floors(self) -> dict[str, float]:
        case = self.case("detect/b1")
        if not self.on_gpu:
            return self._read_floor(case)
        return self._read_floor(case) | {"copy to the GPU": in_process.copy_once(case, "cpu", "cuda", self.seconds / 10)}

    def _as_slow_as(self, ours: Latency, call: Callable[[str], Latency]) -> dict[str, float]:
        """A caller that waits longer sleeps deeper, and takes longer to wake."""
        busy = f"--busy-us={ours.profile['compute']:.0f}"
        with serving("aftermath-calls", "--serve-empty", "--tuned", busy) as slow:
            return {"an empty handler that spins for the compute time": call(slow.unix).p50_us}

    def _in_buffers(self, name: str, device: str, conditions: Callable[[], Any] = contextlib.nullcontext) -> Latency:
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
        output = "map" if case.op == "panoptic_merge" else "boxes"
        for got, expected in zip(call(), getattr(self.plain, case.op)(**case.inputs, **params), strict=True):
            if not np.array_equal(getattr(got, output), getattr(expected, output)):
                raise RuntimeError("the answer is not that of a plain inline call")
        return latency


def run(options: Namespace) -> int:
    report: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        rows = Rows(options, stack)
        print(f"{rows.info.device} ({rows.info.device_name}); p50 / p99 in microseconds")
        print(f"{'call':44}{'ours':>15}{'empty handler':>15}  {'target':25}alternative")
        for name, make in rows.all():
            if not name.startswith(tuple(options.prefixes or [""])):
                continue
            try:
                row = make()
            except NoDataError as error:
                print(f"{name:44}skipped: {error}")
            except (RuntimeError, AftermathError) as error:
                print(f"{name:44}FAILED {error}", flush=True)
                report[name] = {"fault": str(error)}
            else:
                verdict = f"{row.target} {'met' if row.met else 'missed'}"
                print(f"{name:44}{row.ours!s:>15}{row.floor!s:>15}  {verdict:25}{row.alternative}", flush=True)
                if explained := row.explained():
                    print(f"    {explained}", flush=True)
                report[name] = asdict(row)
    if options.json:
        options.json.write_text(json.dumps({"device": rows.info.device_name, "rows": report}, indent=1) + "\n")
    return int(any("fault" in row for row in report.values()))
