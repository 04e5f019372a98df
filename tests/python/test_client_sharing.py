"""Tensors in shared memory and GPU memory give the answers of inline ones, and nothing is left behind."""

import asyncio
import contextlib
import errno
import gc
import os
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import torch

import heads
from aftermath import (
    AftermathError,
    AsyncClient,
    Client,
    DeadlineExceededError,
    InvalidArgumentError,
    ResourceExhaustedError,
)
from aftermath._remote import memory, regions, wire
from aftermath._remote.endpoint import Endpoint, Failure
from aftermath_bench.workloads import detection, roi
from aftermath_bench.workloads.panoptic import Scenes
from outcomes import bits, outcome
from servers import running_server, wait_until

pytestmark = pytest.mark.remote

SCENES = Scenes(batch=2, height=201, width=333, classes=19, first_thing=11, objects=12)
WORKLOADS = {
    "nms": detection.nms(2, 3000, 10, 10, **detection.SERVE),
    "detect": detection.detect(2, 2100),
    "panoptic_merge": SCENES.merge(),
    "panoptic_deeplab": SCENES.deeplab(logits=True),
    "roi_pool": roi.pooling("roi_pool", (2, 32, 25, 38), 50, 7, 16, 0.8).cast(np.float16, "features"),
    "roi_align": roi.pooling("roi_align", (2, 32, 25, 38), 50, 7, 16, 0.8)
    .axis_last("features")
    .given(channels_last=True),
    "mask_targets": roi.mask_targets(compact=False, rois=4).edit(lambda masks: masks[..., :200, :300] > 0, "masks"),
    "mask_targets compact": roi.mask_targets(compact=True).edit(lambda masks: masks[..., :200, :300], "masks"),
    "rotated_ps_roi_align": roi.rotated((2, 90, 32, 32), count=100, grid=3),
}
POOL = {"rois": [[0, 0, 0, 99, 99]], "pooled_height": 100, "pooled_width": 100}
ONE_BIN = {"rois": [[0, 0, 0, 0, 0]], "pooled_height": 1, "pooled_width": 1}
MAP = np.arange(10_000, dtype=np.float32).reshape(1, 1, 100, 100)
needs_torch_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


@pytest.fixture
def sharing(client):
    with Client(client.address, shared_memory=True) as sharing:
        yield sharing


def open_calls():
    gc.collect()
    return sum(type(each).__name__ == "_CallState" for each in gc.get_objects())


def regions_settle_at(client, count):
    gc.collect()
    deadline = time.monotonic() + 10
    while client.info().regions != count and time.monotonic() < deadline:
        time.sleep(0.01)
    return client.info().regions == count


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_torch_gpu)])
@pytest.mark.parametrize("in_buffers", [False, True])
def test_every_operator_answers_alike_in_small_messages(client, sharing, message_sizes, name, device, in_buffers):
    if device == "cuda" and client.info().device == "cpu":
        pytest.skip("a server without a GPU cannot read GPU memory")
    case = WORKLOADS[name].case(seed=0)
    expected = outcome(client, case.op, case.inputs | case.params)
    inputs = {key: torch.from_numpy(array).to(device) for key, array in case.inputs.items()}
    if in_buffers:
        inputs = {key: sharing.empty(value.shape, value.dtype, device).copy_(value) for key, value in inputs.items()}
    message_sizes.clear()
    assert isinstance(expected, (list, tuple))
    assert outcome(sharing, case.op, inputs | case.params) == expected
    assert max(message_sizes) < 30_000


def test_parts_of_a_buffer_are_read_in_place_at_any_offset(client, sharing, rng):
    given = heads.yolov8(rng)
    buffer = sharing.empty([given["head"].size + 3])
    for shift in (0, 1, 3):
        head = buffer[shift:][: given["head"].size].reshape(given["head"].shape)
        head[:] = given["head"]
        assert outcome(sharing, "detect", given | {"head": head}) == outcome(client, "detect", given)
    assert regions_settle_at(client, 1)


def test_a_strided_view_of_a_buffer_is_copied(sharing):
    buffer = sharing.empty(MAP.shape)
    buffer[:] = MAP
    np.testing.assert_array_equal(sharing.roi_pool(buffer.swapaxes(2, 3), **POOL), MAP.swapaxes(2, 3))


def test_a_result_outlives_the_next_call(sharing):
    first = sharing.roi_pool(MAP, **POOL)
    sharing.roi_pool(MAP + 1, **POOL)
    np.testing.assert_array_equal(first, MAP)


def test_large_results_stay_whole_however_many_are_kept(client, sharing):
    features = np.tile(MAP, (1, 20, 1, 1))
    kept = [sharing.roi_pool(features + i, **POOL)[0] for i in range(12)]
    kept[0] += 100
    sharing.roi_pool(features, **POOL)
    assert regions_settle_at(client, regions.MOST_LENT_REGIONS + 1)
    sharing.close()
    assert regions_settle_at(client, 0)
    assert all(np.array_equal(result, features[0] + (i or 100)) for i, result in enumerate(kept))


def test_a_large_result_is_not_copied_unless_the_folder_is_nearly_full(sharing, monkeypatch):
    def allocated_by_a_call():
        tracemalloc.start()
        pooled = sharing.roi_pool(features, **POOL)
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        np.testing.assert_array_equal(pooled, features)
        return size

    features = np.tile(MAP, (1, 20, 1, 1))
    assert allocated_by_a_call() < features.nbytes / 2
    monkeypatch.setattr(regions, "free_bytes", lambda _: 1 << 20)
    assert allocated_by_a_call() >= features.nbytes


def test_bf16_comes_back_as_it_went(sharing):
    features = torch.from_numpy(np.tile(MAP, (1, 40, 1, 1))).bfloat16()
    torch.testing.assert_close(sharing.roi_pool(features, **POOL), features)


def test_errors_are_those_of_an_inline_call(client, sharing, rng):
    given = heads.yolov8(rng)
    given["head"][2, 7, 1234] = np.nan
    for op, arguments in [
        ("detect", given),
        ("roi_pool", {"features": MAP[0, 0], **POOL}),
        ("roi_pool", {"features": MAP, **POOL, "pooled_width": -1}),
    ]:
        expected = outcome(client, op, arguments)
        assert isinstance(expected, str)
        assert outcome(sharing, op, arguments) == expected
    with pytest.raises(ResourceExhaustedError, match="--max-"):
        sharing.roi_pool(MAP, **POOL | {"pooled_height": 2**30})


def test_scratch_space_is_reused_and_grows(client, sharing):
    for channels in (1, 1, 200, 1, 400):
        features = np.tile(MAP, (1, channels, 1, 1))
        np.testing.assert_array_equal(sharing.roi_pool(features, **POOL), features)
        assert regions_settle_at(client, 1)


def test_a_burst_of_tasks_gets_its_own_answers_from_few_regions(client):
    async def main():
        async with AsyncClient(client.address, shared_memory=True) as sharing:
            results = await asyncio.gather(*(sharing.roi_pool(MAP + i, **POOL) for i in range(40)))
            assert 1 < client.info().regions <= 8
            return results

    assert bits(asyncio.run(main())) == bits([MAP + i for i in range(40)])


def test_threads_get_their_own_answers(sharing):
    def is_right(number):
        return np.array_equal(sharing.roi_pool(MAP + number, **POOL), MAP + number)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(200)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_torch_gpu)])
@pytest.mark.parametrize("size", [100, 1000])
def test_tasks_may_reuse_an_array_while_a_call_registers_or_grows_its_space(client, device, size):
    if device == "cuda" and client.info().device == "cpu":
        pytest.skip("a server without a GPU cannot read GPU memory")
    features, rois = torch.zeros(MAP.shape, device=device), np.zeros((1, 5), np.float32)

    async def fill_and_call(sharing, number):
        features.fill_(number)
        rois[0, 1:] = number * 1000 if number % 2 else 0  # Outside the map, a RoI gives zeros.
        return (await sharing.roi_pool(features, rois, pooled_height=size, pooled_width=size)).unique().tolist()

    async def main():
        async with AsyncClient(client.address, shared_memory=True) as sharing:
            return await asyncio.gather(*(fill_and_call(sharing, number) for number in range(2, 6)))

    assert asyncio.run(main()) == [[2], [0], [4], [0]]


def test_outputs_of_a_preset_are_shared_and_their_size_is_remembered(connect, tmp_path, message_sizes):
    (presets := tmp_path / "presets.json").write_text(
        '{"big": {"roi_pool": {"pooled_height": 900, "pooled_width": 900}}}'
    )
    with running_server("cpu", "--presets", presets) as address:
        sharing = connect(address, shared_memory=True)
        assert sharing.info().presets["big"]["op"] == "roi_pool"
        for messages in (3, 2):
            message_sizes.clear()
            pooled = sharing.roi_pool(MAP[..., :1, 7:8], [[0, 0, 0, 0, 0]], preset="big")
            np.testing.assert_array_equal(pooled, np.full((1, 1, 900, 900), 7))
            assert len(message_sizes) == messages
            assert max(message_sizes) < 1000
        sharing.close()


def test_buffers_reach_the_servers_limit_and_calls_then_go_inline(connect):
    def one_too_many():
        # In an event loop, a slow refusal comes from the first call that uses the buffer.
        sharing.roi_pool(sharing.empty([1, 1, 1, 1]), **ONE_BIN)

    with running_server("cpu", "--max-regions=140") as address:
        sharing = connect(address, shared_memory=True)
        buffers = [sharing.empty([1, 1, 1, 1]) for _ in range(140)]
        for number, buffer in enumerate(buffers):
            buffer.fill(number)
            assert sharing.roi_pool(buffer, **ONE_BIN).item() == number
        assert sharing.info().regions == 140
        with pytest.raises(ResourceExhaustedError, match="--max-regions"):
            one_too_many()
        with pytest.warns(match="inline.*--max-regions"):
            np.testing.assert_array_equal(sharing.roi_pool(MAP, **POOL), MAP)
        sharing.close()


def test_what_does_not_fit_the_shared_folder_goes_inline(connect, tmp_path, monkeypatch, message_sizes):
    def allocate(file, offset, size, original=os.posix_fallocate):
        if size > 4 << 20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        original(file, offset, size)

    monkeypatch.setattr(os, "posix_fallocate", allocate)
    large = np.tile(MAP, (1, 150, 1, 1))
    with running_server("cpu", "--shared-memory-folder", tmp_path) as address:
        sharing = connect(address, shared_memory=str(tmp_path))
        with pytest.warns(match="inline.*No space left"):
            np.testing.assert_array_equal(sharing.roi_pool(large, **POOL), large)
        buffer = sharing.empty([1, 1, 1, 1])
        buffer.fill(3)
        assert (sharing.roi_pool(buffer, [[0, 0, 0, 0, 0]], pooled_height=1200, pooled_width=1200) == 3).all()
        sharing.roi_pool(MAP, **POOL)
        message_sizes.clear()
        np.testing.assert_array_equal(sharing.roi_pool(MAP, **POOL), MAP)
        assert max(message_sizes) < 1000
        assert not any(tmp_path.iterdir())
        sharing.close()


def cannot_export(*_):
    raise AftermathError("CUDA: operation not supported")


def test_a_gpu_that_cannot_export_memory_gives_no_scratch_space(socket_address, monkeypatch):
    monkeypatch.setattr(regions, "cuda_block", cannot_export)
    pool = regions.Regions(Endpoint(socket_address, False, {}, pings=False), "/dev/shm", wait_for_server=False)
    with pytest.warns(match="copied to the host.*not supported") as warnings:
        assert [pool.lease(100, 0), pool.lease(1, 0)] == [None, None]
    assert len(warnings) == 1


def test_calls_work_under_opentelemetrys_instrumentation(connect, cpu_client, caplog, monkeypatch):
    instrumentation = pytest.importorskip("opentelemetry.instrumentation.grpc")
    from opentelemetry.sdk.trace import TracerProvider, export  # noqa: PLC0415
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter  # noqa: PLC0415

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(spans))
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)
    with contextlib.ExitStack() as stack:
        for instrumentor in (instrumentation.GrpcInstrumentorClient(), instrumentation.GrpcAioInstrumentorClient()):
            instrumentor.instrument()
            stack.callback(instrumentor.uninstrument)
        sharing = connect(cpu_client.address, shared_memory=True)
        buffer = sharing.empty(MAP.shape)
        buffer[:] = MAP
        np.testing.assert_array_equal(sharing.roi_pool(buffer, **POOL), MAP)
        del buffer
        assert regions_settle_at(cpu_client, 1)
        sharing.close()
        assert regions_settle_at(cpu_client, 0)
    assert {"RoiPool", "RegisterRegion"} <= {span.name.rpartition("/")[2] for span in spans.get_finished_spans()}
    assert not caplog.records


@pytest.mark.parametrize("ending", ["dropped", "closed"])
def test_gpu_memory_outlives_the_servers_use_of_it(socket_address, monkeypatch, ending):
    """The memory is the host's in disguise, and the server a stand-in."""
    asked, closed_by_server, freed = threading.Event(), threading.Event(), threading.Event()

    def cuda_block(size, _):
        weakref.finalize(tensor := torch.empty(size, dtype=torch.uint8), freed.set)
        return memory.Block(tensor, {"cuda_handle": bytes(64)})

    def register(_, context):
        yield wire.METHODS["register_region"].response(name="region").SerializeToString()
        wait_until(lambda: not context.is_active())

    def unregister(request, _):
        if wire.METHODS["unregister_region"].request.FromString(request).name == "region":
            asked.set()
        closed_by_server.wait(10)
        return b""

    handlers = {
        "RegisterRegion": grpc.unary_stream_rpc_method_handler(register),
        "UnregisterRegion": grpc.unary_unary_rpc_method_handler(unregister),
    }
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(wire.SERVICE.full_name, handlers)]
    )
    server.add_insecure_port(socket_address)
    server.start()
    monkeypatch.setattr(regions, "cuda_block", cuda_block)
    pool = regions.Regions(Endpoint(socket_address, False, {}, pings=False), "/dev/shm", wait_for_server=False)
    region = pool.new_buffer(100, 0)
    assert region.registered.result(10) == "region"
    if ending == "closed":
        pool.close()
    del region
    assert asked.wait(10)
    assert not freed.is_set()
    closed_by_server.set()
    assert freed.wait(10)
    server.stop(0).wait()


def test_space_that_the_server_may_still_write_is_not_reused(client, sharing, monkeypatch):
    sharing.roi_pool(MAP, **POOL)
    monkeypatch.setattr(sharing._backend, "_direct", None)
    monkeypatch.setattr(sharing._backend, "_send", lambda *_: Failure("DEADLINE_EXCEEDED", ""))
    with pytest.raises(DeadlineExceededError):
        sharing.roi_pool(MAP, **POOL)
    assert regions_settle_at(client, 0)


def test_a_buffer_lasts_as_long_as_its_last_view(client, sharing):
    view = torch.from_numpy(sharing.empty([4, 100])[1:])
    assert regions_settle_at(sharing, 1)
    del view
    assert regions_settle_at(client, 0)


def test_regions_need_no_thread_and_leave_no_call_behind(client, sharing):
    threads, calls = set(threading.enumerate()), open_calls()
    buffer = sharing.empty([9])
    wait_until(lambda: set(threading.enumerate()) <= threads)
    del buffer
    assert regions_settle_at(client, 0)
    assert open_calls() <= calls


def test_closing_releases_regions_and_keeps_buffers_usable(client):
    with Client(client.address, shared_memory=True) as sharing:
        buffer = sharing.empty(MAP.shape)
        sharing.roi_pool(MAP, **POOL)
    assert regions_settle_at(client, 0)
    buffer[:] = MAP
    np.testing.assert_array_equal(client.roi_pool(buffer, **POOL), MAP)


def test_a_killed_client_leaves_no_region_and_no_file(tmp_path):
    program = """if True:
        import sys, aftermath
        client = aftermath.Client(sys.argv[1], shared_memory=sys.argv[2])
        buffer = client.empty([9])
        input("ready\\n")"""
    with running_server("cpu", "--shared-memory-folder", tmp_path) as address, Client(address) as client:
        command = [sys.executable, "-u", "-c", program, address, tmp_path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            assert client.info().regions == 1
            child.kill()
        assert regions_settle_at(client, 0)
    assert not any(tmp_path.iterdir())


def test_a_client_and_its_buffers_outlive_a_restart_of_the_server(socket_address, message_sizes):
    with Client(socket_address, shared_memory=True, wait_for_server=True) as sharing:
        with running_server("cpu", address=socket_address):
            buffer = sharing.empty(MAP.shape)
            buffer[:] = MAP
            sharing.roi_pool(buffer, **POOL)
        with running_server("cpu", address=socket_address):
            np.testing.assert_array_equal(sharing.roi_pool(buffer, **POOL), MAP)
    assert max(message_sizes) < 1000


def test_mistakes_in_setting_it_up_are_named(cpu_client, socket_address, tmp_path):
    with pytest.raises(InvalidArgumentError, match="expected unix:PATH"):
        Client("localhost:1", shared_memory=True)
    with pytest.raises(InvalidArgumentError, match="shared_memory"):
        cpu_client.empty([1])
    with pytest.raises(ResourceExhaustedError, match="none-such"):
        Client(cpu_client.address, shared_memory=str(tmp_path / "none-such")).empty([1])
    with pytest.raises(InvalidArgumentError, match="aftermath-"):
        Client(cpu_client.address, shared_memory=str(tmp_path)).empty([1])
    with pytest.raises(DeadlineExceededError):
        Client(socket_address, shared_memory=True, wait_for_server=True, timeout=0.1).empty([1])


@needs_torch_gpu
def test_gpu_tensors_are_read_after_their_stream_and_answered_on_the_gpu(cuda_client):
    with Client(cuda_client.address, shared_memory=True) as sharing, torch.cuda.stream(torch.cuda.Stream()):
        labels = sharing.empty([300, 300], torch.int32, "cuda").zero_()
        sharing.panoptic_merge(labels, labels, thing_ids=[1])
        torch.cuda._sleep(100_000_000)
        labels.fill_(1)
        (image,) = sharing.panoptic_merge(labels, labels.T.long(), thing_ids=[1])
        assert image.tensor.is_cuda
        assert (image.map == 1001).all()


@needs_torch_gpu
def test_results_on_the_gpu_stay_whole_however_many_are_kept(cuda_client):
    with Client(cuda_client.address, shared_memory=True) as sharing:
        features = torch.from_numpy(MAP).cuda()
        kept = [sharing.roi_pool(features + i, **POOL)[0] for i in range(20)]
        assert all(torch.equal(result, features[0] + i) for i, result in enumerate(kept))
        assert regions_settle_at(cuda_client, 5)
        del kept
        places = {sharing.roi_pool(features, **POOL).data_ptr() for _ in range(20)}
        assert len(places) <= 5
        assert regions_settle_at(cuda_client, 5)


@needs_torch_gpu
def test_a_dropped_result_is_not_overwritten_while_its_stream_reads_it(cuda_client):
    with Client(cuda_client.address, shared_memory=True) as sharing:
        features, zeros = torch.from_numpy(MAP).cuda(), torch.zeros(MAP.shape, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            result = sharing.roi_pool(features, **POOL)
            torch.cuda._sleep(100_000_000)
            copy = result.clone()
            del result
        with torch.cuda.stream(torch.cuda.Stream()):
            sharing.roi_pool(zeros, **POOL)
        torch.cuda.synchronize()
        assert torch.equal(copy, features)


@needs_torch_gpu
def test_a_server_without_a_gpu_gets_gpu_tensors_inline(cpu_client):
    features = torch.from_numpy(MAP).cuda()
    with Client(cpu_client.address, shared_memory=True) as sharing, pytest.warns(match="copied to the host"):
        torch.testing.assert_close(sharing.roi_pool(features, **POOL), features)


@needs_torch_gpu
def test_tensors_on_a_gpu_that_cannot_export_memory_go_inline(connect, cuda_client, monkeypatch):
    monkeypatch.setattr(memory, "_driver_call", cannot_export)
    features = torch.from_numpy(MAP).cuda()
    with pytest.warns(match="copied to the host"):
        torch.testing.assert_close(
            connect(cuda_client.address, shared_memory=True).roi_pool(features, **POOL), features
        )


@needs_torch_gpu
def test_the_server_has_closed_gpu_memory_when_it_is_freed(connect, cuda_client, monkeypatch):
    regions_when_freed = []

    def driver_call(device, name, *arguments, original=memory._driver_call):
        if name == "cuMemFree_v2":
            regions_when_freed.append(cuda_client.info().regions)
        original(device, name, *arguments)

    assert regions_settle_at(cuda_client, 0)
    monkeypatch.setattr(memory, "_driver_call", driver_call)
    sharing = connect(cuda_client.address, shared_memory=True)
    for count in range(1, 6):
        sharing.empty([1 << 20], torch.float32, "cuda")
        gc.collect()
        wait_until(lambda count=count: len(regions_when_freed) == count, 10)
    assert regions_when_freed == [0] * 5


@needs_torch_gpu
def test_outputs_follow_the_features_when_only_the_rois_are_on_the_gpu(cuda_client):
    with Client(cuda_client.address, shared_memory=True) as sharing:
        arguments = POOL | {"rois": torch.tensor(POOL["rois"], dtype=torch.float32, device="cuda")}
        np.testing.assert_array_equal(sharing.roi_pool(MAP, **arguments), MAP, strict=True)
        torch.testing.assert_close(sharing.roi_pool(torch.from_numpy(MAP), **arguments), torch.from_numpy(MAP))


@needs_torch_gpu
def test_a_program_that_ends_right_after_closing_its_client_exits_cleanly(cuda_client):
    program = """if True:
        import sys, torch, aftermath
        with aftermath.Client(sys.argv[1], shared_memory=True) as client:
            features = torch.ones(1, 1, 9, 9, device="cuda")
            client.roi_pool(features, [[0, 0, 0, 1, 1]], pooled_height=1, pooled_width=1)"""
    ended = subprocess.run([sys.executable, "-c", program, cuda_client.address], capture_output=True, check=True)
    assert b"Traceback" not in ended.stderr
    assert regions_settle_at(cuda_client, 0)
