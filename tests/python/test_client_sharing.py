"""Tensors in shared memory and GPU memory give the answers of inline ones, and nothing is left behind."""

import asyncio
import gc
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch

import heads
from aftermath import AsyncClient, Client, DeadlineExceededError, InvalidArgumentError, ResourceExhaustedError
from aftermath._remote.endpoint import Failure
from aftermath_bench.workloads import detection, roi
from aftermath_bench.workloads.panoptic import Scenes
from outcomes import bits, outcome
from servers import running_server, wait_until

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


def test_bf16_comes_back_as_it_went(sharing):
    features = torch.from_numpy(np.tile(MAP, (1, 4, 1, 1))).bfloat16()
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


def test_space_that_the_server_may_still_write_is_not_reused(client, sharing, monkeypatch):
    sharing.roi_pool(MAP, **POOL)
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
