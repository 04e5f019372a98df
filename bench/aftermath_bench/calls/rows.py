"""What each row compares, and its target."""

import multiprocessing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from aftermath_bench.calls import in_process, stock
from aftermath_bench.calls.callers import Callers
from aftermath_bench.calls.latency import Latency
from aftermath_bench.verdict import meets_rate, meets_time

HEAD, MAPS = "detect/b1", "panoptic_merge/cityscapes"
HOST, CUDA = "--memory=host", "--memory=cuda"
SHARED_HEAD_US = 150
BUSY_GPU_P99_US = 600
SMALL_CALLS_A_SECOND = 150_000


@dataclass(frozen=True)
class Row:
    ours: Latency
    floor: Latency
    """An empty gRPC handler, called from the same language."""
    alternative: str
    target: str
    met: bool


def rows(callers: Callers) -> Iterator[tuple[str, Callable[[], Row]]]:
    yield f"{HEAD} shared, C++", partial(shared_from_cpp, callers)
    yield f"{HEAD} shared, Python", partial(shared_from_python, callers)
    if callers.on_gpu:
        yield f"{MAPS} CUDA IPC, C++", partial(cuda_ipc_from_cpp, callers, MAPS, 600)
        yield f"{MAPS} CUDA IPC, Python", partial(cuda_ipc_from_python, callers, MAPS, 600)
        yield f"{HEAD} CUDA IPC, busy GPU, C++", partial(busy_gpu_from_cpp, callers)
        yield f"{HEAD} CUDA IPC, busy GPU, Python", partial(busy_gpu_from_python, callers)
    yield f"{HEAD} inline, stock Python", partial(stock_client, callers)
    for name, target_us in [(HEAD, 700), ("panoptic_merge/real-street", 4000)]:
        yield f"{name} TCP, C++", partial(tcp_from_cpp, callers, name, target_us)
        yield f"{name} TCP, Python", partial(tcp_from_python, callers, name, target_us)
    yield "small call, Python", partial(small_call_from_python, callers)
    yield "small calls, 8 clients, C++", partial(small_calls, callers)


def within(target_us: float, ours: Latency, floor: Latency, alternative: str) -> Row:
    return Row(ours, floor, alternative, f"p50 {target_us:.0f}", meets_time(ours.p50_us, target_us))


def shared_from_cpp(callers: Callers) -> Row:
    ours = callers.cpp(HEAD, callers.server.unix, HOST).beside(moving_the_head(callers))
    others = (
        f"PyTorch {callers.pytorch(HEAD)}, ours through gRPC {callers.cpp(HEAD, callers.server.unix, HOST, '--grpc')}"
    )
    return within(SHARED_HEAD_US, ours, callers.cpp_empty(callers.empty.unix), others)


def shared_from_python(callers: Callers) -> Row:
    ours, floor = callers.python_shared(HEAD, "cpu")
    return within(SHARED_HEAD_US, ours.beside(moving_the_head(callers)), floor, f"PyTorch {callers.pytorch(HEAD)}")


def cuda_ipc_from_cpp(callers: Callers, name: str, target_us: float) -> Row:
    """The C++ caller has no framework, so its model is a kernel that lasts as long as PyTorch's model."""
    peer = callers.pytorch_after_model(name)
    ours = callers.cpp(name, callers.server.unix, CUDA, f"--model-us={peer.model_us:.0f}")
    return within(target_us, ours, callers.cpp_empty(callers.empty.unix), f"PyTorch {peer}")


def cuda_ipc_from_python(callers: Callers, name: str, target_us: float) -> Row:
    return within(target_us, *callers.python_after_model(name), f"PyTorch {callers.pytorch_after_model(name)}")


def busy_gpu_from_cpp(callers: Callers) -> Row:
    with in_process.saturated_gpu():
        ours = callers.cpp(HEAD, callers.server.unix, CUDA)
    return beside_busy_gpu(callers, ours, callers.cpp_empty(callers.empty.unix))


def busy_gpu_from_python(callers: Callers) -> Row:
    return beside_busy_gpu(callers, *callers.python_shared(HEAD, "cuda", in_process.saturated_gpu))


def beside_busy_gpu(callers: Callers, ours: Latency, floor: Latency) -> Row:
    case = callers.case(HEAD)
    copy = {"copy from the GPU": in_process.copy_once(case, "cuda", "cpu", callers.seconds / 10)}
    with in_process.saturated_gpu():
        peer = f"PyTorch {in_process.pytorch(case, True, callers.seconds)}"
    return Row(
        ours.beside(copy | reading(callers, HEAD)),
        floor,
        peer,
        f"p99 {BUSY_GPU_P99_US}",
        meets_time(ours.p99_us, BUSY_GPU_P99_US),
    )


def stock_client(callers: Callers) -> Row:
    case, addresses = callers.case(HEAD), [server.unix for server in (callers.server, callers.empty, callers.untuned)]
    with multiprocessing.get_context("spawn").Pool(1) as process, callers.profiled() as means:
        ours, floor, untuned = process.apply(stock.detect, (case, addresses, callers.seconds))
    staging = {"one core's copy of the inputs": in_process.copy_on_host(case, callers.seconds / 10)}
    ours = ours.made_of(means).beside(staging | moving_the_head(callers))
    return within(floor.p50_us * 1.15, ours, floor, f"untuned empty handler {untuned}")


def tcp_from_cpp(callers: Callers, name: str, target_us: float) -> Row:
    ours, whole = callers.cpp(name, callers.server.tcp, "--shrink"), callers.cpp(name, callers.server.tcp)
    unanswered = callers.cpp(name, callers.empty.tcp, "--shrink")
    ours = ours.beside(reading(callers, name) | {"the same request to the empty handler": unanswered.p50_us})
    return within(target_us, ours, callers.cpp_empty(callers.empty.tcp), f"every byte sent {whole}")


def tcp_from_python(callers: Callers, name: str, target_us: float) -> Row:
    return within(target_us, *callers.python_tcp(name), f"every byte sent {callers.python_every_byte(name)}")


def small_call_from_python(callers: Callers) -> Row:
    with multiprocessing.get_context("spawn").Pool(1) as process, callers.profiled() as means:
        arguments = callers.case("small"), callers.server.unix, callers.empty.unix, callers.seconds
        ours, floor = process.apply(stock.small_beside_empty, arguments)
    return within(floor.p50_us / 3, ours.made_of(means), floor, "the handler is called by stock grpcio")


def small_calls(callers: Callers) -> Row:
    ours, floor = (callers.cpp("small", to.unix, "--clients=8") for to in (callers.server, callers.empty))
    rates = f"ours {ours.calls_per_s:.0f}/s, the handler {floor.calls_per_s:.0f}/s"
    return Row(ours, floor, rates, f"{SMALL_CALLS_A_SECOND}/s", meets_rate(ours.calls_per_s, SMALL_CALLS_A_SECOND))


def reading(callers: Callers, name: str) -> dict[str, float]:
    return {"one core's read of the inputs": in_process.read_once(callers.case(name), callers.seconds / 10)}


def moving_the_head(callers: Callers) -> dict[str, float]:
    if not callers.on_gpu:
        return reading(callers, HEAD)
    return {"copy to the GPU": in_process.copy_once(callers.case(HEAD), "cpu", "cuda", callers.seconds / 10)}
