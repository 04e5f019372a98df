"""What the caller would do without the service, and what it does to the GPU meanwhile."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np
import torch

from aftermath_bench.calls.latency import Latency, measure, measure_added
from aftermath_bench.case import Case
from aftermath_bench.model import Model
from aftermath_bench.peers import torch_detection, torch_panoptic
from aftermath_bench.peers.peer import Peer, Tensors, to_torch

# A product of two such matrices fills any GPU for a millisecond or more, as a model's larger layers do.
BUSY_SIDE = 8192
# So many are queued at a time that the thread that does it seldom takes the interpreter from the one that is timed.
BUSY_QUEUE = 200


def _fastest_peer(case: Case, tensors: Tensors, seconds: float) -> tuple[Callable[[], None], Latency]:
    """Gives a step that returns when its results are complete, and its time."""
    on_gpu = any(tensor.is_cuda for tensor in tensors.values())

    def run(peer: Peer) -> None:
        peer.run()
        if on_gpu:
            torch.cuda.current_stream().synchronize()

    peers = [*torch_detection.peers(case, tensors), *torch_panoptic.peers(case, tensors)]
    steps = [functools.partial(run, peer) for peer in peers]
    return min(((step, measure(step, seconds / len(steps))) for step in steps), key=lambda timed: timed[1].p50_us)


def inputs_on(case: Case, device: str) -> Tensors:
    return {name: to_torch(array).to(device) for name, array in case.inputs.items()}


def model_writing(buffers: Tensors) -> Model:
    """A model for as many images as the buffers hold, which writes again what they hold."""
    values = {name: buffer.clone() for name, buffer in buffers.items()}
    images = len(next(iter(buffers.values())))
    return Model(images, lambda: [buffer.copy_(values[name]) for name, buffer in buffers.items()])


@torch.inference_mode()
def pytorch(case: Case, on_gpu: bool, seconds: float) -> Latency:
    return _fastest_peer(case, inputs_on(case, "cuda" if on_gpu else "cpu"), seconds)[1]


@torch.inference_mode()
def pytorch_after_model(case: Case, seconds: float) -> Latency:
    tensors = inputs_on(case, "cuda")
    model = model_writing(tensors)
    step, _ = _fastest_peer(case, tensors, seconds / 2)
    return measure_added(model.followed_by(step), model.run, seconds)


def read_once(case: Case, seconds: float) -> float:
    """Microseconds for one core to read the inputs."""
    words = [array.reshape(-1).view("u4") for array in case.inputs.values()]
    return measure(lambda: [each.max() for each in words], seconds).p50_us


def copy_on_host(case: Case, seconds: float) -> float:
    """Microseconds for one core to copy the inputs, as the server must from gRPC's buffers to pinned memory."""
    inputs = np.concatenate([array.reshape(-1).view("u1") for array in case.inputs.values()])
    return measure(functools.partial(np.copyto, inputs.copy(), inputs), seconds).p50_us


def numpy_passes(case: Case) -> Callable[[], object]:
    """The passes over a head, or over maps and their result, that any NumPy client must make."""
    if case.op == "detect":
        head = case.inputs["head"][0]
        chosen = np.flatnonzero(head[4:].max(0) > case.params.get("score_threshold", 0.25))
        return lambda: (head[4:].view("u4").max(0), head.take(chosen, 1))
    maps = [array.reshape(-1) for array in case.inputs.values()]
    ends = np.flatnonzero(maps[0][1:] != maps[0][:-1])
    values, lengths = maps[0][ends], np.diff(ends, prepend=-1)
    return lambda: ([each[1:] != each[:-1] for each in maps], values.repeat(lengths))


def copy_once(case: Case, source: str, target: str, seconds: float) -> float:
    """Microseconds to copy the inputs between pinned memory and the GPU, and to wait for that."""
    size = sum(array.nbytes for array in case.inputs.values())
    ends = {
        "cpu": torch.zeros(size, dtype=torch.uint8).pin_memory(),
        "cuda": torch.zeros(size, dtype=torch.uint8, device="cuda"),
    }
    return measure(functools.partial(ends[target].copy_, ends[source]), seconds).p50_us


@contextlib.contextmanager
def saturated_gpu() -> Iterator[None]:
    """Keeps work queued on a stream of its own."""
    started, stop = threading.Event(), threading.Event()

    def work() -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            matrix = torch.zeros(BUSY_SIDE, BUSY_SIDE, dtype=torch.float16, device="cuda")
            product, earlier, graph = matrix @ matrix, torch.cuda.Event(blocking=True), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                for _ in range(BUSY_QUEUE):
                    torch.mm(matrix, matrix, out=product)
            while not stop.is_set():
                graph.replay()
                started.set()
                earlier.synchronize()
                earlier.record()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        while not started.wait(0.1) and thread.is_alive():
            pass
        yield
    finally:
        stop.set()
        thread.join()
        torch.cuda.synchronize()
