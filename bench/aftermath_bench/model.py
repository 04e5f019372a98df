"""A model that runs on the GPU before each call, so that the call pays for taking turns with it."""

import copy
import functools
import gc
from collections.abc import Callable
from typing import Any

import torch
import torchvision

SIDE = 640


@functools.cache
def _network() -> torch.nn.Module:
    network: torch.nn.Module = torchvision.models.resnet18().half().cuda().to(memory_format=torch.channels_last)
    return network.eval().requires_grad_(False)


class Model:
    """ResNet-18 in a CUDA graph. Its own result is dropped, and `finish` enqueues what ends the graph.

    `finish` is recorded, not run, so what it writes appears only when the model runs.
    """

    def __init__(self, images: int, finish: Callable[[], object]) -> None:
        # The graph holds only addresses, so the tensors that it uses must stay alive.
        self._pixels = torch.zeros(images, 3, SIDE, SIDE, dtype=torch.half, device="cuda")
        self._finish = finish
        self._graph = self._capture()
        self._stream = torch.cuda.current_stream()

    def ending_with(self, step: Callable[[], object]) -> "Model":
        """The same model in the same memory, so that it takes the same time, with `step` captured after it."""
        longer = copy.copy(self)
        longer._graph = self._capture(step, self._graph.pool())
        return longer

    def _capture(self, step: Callable[[], object] = lambda: None, pool: Any = None) -> torch.cuda.CUDAGraph:
        # Libraries set themselves up on first use, and garbage may free GPU memory. A capture allows neither.
        with torch.cuda.stream(torch.cuda.Stream()):
            _network()(self._pixels)
        torch.cuda.synchronize()
        gc.collect()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            _network()(self._pixels)
            self._finish()
            step()
        return graph

    def run(self) -> None:
        self._graph.replay()
        self._stream.synchronize()

    def followed_by(self, step: Callable[[], object]) -> Callable[[], object]:
        """One frame. `step` must itself wait for the model, as any reader of its output does."""

        def frame() -> object:
            self._graph.replay()
            return step()

        return frame
