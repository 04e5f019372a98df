"""Times every peer of a case."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from aftermath_bench import stopwatch, timing
from aftermath_bench.case import Arrays, Case
from aftermath_bench.peers import torch_detection, torch_panoptic, torch_roi
from aftermath_bench.peers.peer import Peer, Peers, Tensors, is_plain_suppression, to_torch
from aftermath_bench.peers.upstream import Upstream


@dataclass(frozen=True)
class Entry:
    name: str
    answer: Arrays
    microseconds: float | None = None
    exact: bool = False
    """Its detections must be ours, in our order."""


class Contest:
    def __init__(self, on_gpu: bool, threads: int, upstream: Path | None) -> None:
        self._on_gpu = on_gpu
        self._sources: list[Callable[[Case, Tensors], Peers]] = [
            torch_detection.peers,
            torch_panoptic.peers,
            torch_roi.peers,
        ]
        torch.set_num_threads(threads)
        if on_gpu and upstream:
            self._sources.insert(0, Upstream(upstream).peers)
        for module in () if on_gpu else ("onnx_runtime", "opencv"):
            try:
                self._sources.append(importlib.import_module(f"{__package__}.{module}").peers)
            except ModuleNotFoundError as error:
                print(f"Leaving out a peer: {error.name} is not installed.")

    @torch.inference_mode()
    def run(self, case: Case) -> Iterator[Entry]:
        tensors = {name: to_torch(array) for name, array in case.inputs.items()}
        if is_plain_suppression(case):
            yield Entry("torchvision", torch_detection.exact(case, tensors), exact=True)
        if self._on_gpu:
            tensors = {name: tensor.cuda() for name, tensor in tensors.items()}
        for source in self._sources:
            for peer in source(case, tensors):
                yield Entry(peer.name, peer.answer(peer.run()), self._time(peer))

    def _time(self, peer: Peer) -> float:
        if not self._on_gpu:
            return timing.wall(peer.run)
        device = timing.median(lambda: stopwatch.time(peer.run))
        if not peer.name.startswith("pytorch"):
            return device

        def run_and_wait() -> None:
            peer.run()
            torch.cuda.synchronize()

        # Where PyTorch waits for the GPU, both times include Python's dispatch, and either can be the lower.
        return min(device, timing.wall(run_and_wait))
