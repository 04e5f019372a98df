"""What is particular to `Engine`. The tests that take the `client` fixture run against it too."""

import gc
import inspect
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import heads
from aftermath import (
    CancelledError,
    Client,
    DeadlineExceededError,
    Engine,
    InvalidArgumentError,
    ResourceExhaustedError,
)
from aftermath._tensors import on_host
from engines import DEVICES, REQUESTS, boxes_and_scores, moved, needs_gpu, on, pooling
from outcomes import bits, outcome
from servers import ROOT, running_server

PRESETS = ROOT / "examples/presets.json"


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.PIPE, text=True).stdout


def long_call(engine, **options):
    """Takes minutes on a core."""
    rois = np.tile(np.float32([0, 0, 0, 511, 511]), (8000, 1))
    engine.roi_align(np.ones((1, 64, 512, 512), np.float32), rois, pooled_height=7, pooled_width=7, **options)


def test_it_has_the_methods_of_a_client(engine):
    methods = [name for name, _ in inspect.getmembers(Client, inspect.isfunction) if not name.startswith("_")]
    assert [name for name in methods if not hasattr(engine, name)] == []
    assert sorted(REQUESTS) == sorted(engine.info().operators)
    assert all(inspect.signature(getattr(Engine, op)) == inspect.signature(getattr(Client, op)) for op in REQUESTS)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", REQUESTS)
def test_it_gives_the_bits_of_a_server_on_the_same_device(request, engine, rng, op, device):
    arguments = REQUESTS[op](rng)
    expected = outcome(request.getfixturevalue(f"{device}_client"), op, arguments)
    assert not isinstance(expected, str)
    assert outcome(engine, op, on(device, arguments)) == expected


WRONG = [
    {"scores": np.full((2, 3, 200), np.nan, np.float32)},
    {"scores": np.zeros((2, 3, 7), np.float32)},
    {"scores": np.zeros((2, 3, 200), np.int8)},
    {"scores": np.zeros((2, 3, 200), np.complex64)},
    {"boxes": (np.zeros((2, 200, 4)), np.zeros(3))},
    {"boxes": "boxes.npy"},
    {"boxes": [[0, 0, 1, 1], [0]]},
    {"iou_threshold": None},
    {"iou_threshold": 1.5},
    {"max_detections": 0},
    {"box_format": "yxyx"},
    {"class_thresholds": [0.5]},
]


@pytest.mark.parametrize("wrong", WRONG, ids=lambda wrong: next(iter(wrong)))
def test_it_gives_the_errors_of_a_server(engine, cpu_client, rng, wrong):
    arguments = boxes_and_scores(rng) | wrong
    expected = outcome(cpu_client, "nms", arguments)
    assert isinstance(expected, str)
    assert outcome(engine, "nms", arguments) == expected


def test_an_integer_past_any_range_is_named(engine, rng):
    with pytest.raises(InvalidArgumentError, match=r"^top_k: got 1180591620717411303424"):
        engine.nms(**boxes_and_scores(rng), top_k=1 << 70)


def unaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


ARRAYS = {
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[..., ::-1].copy()[..., ::-1],
    "every other": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "unaligned": unaligned,
    "read-only": read_only,
    "big-endian": lambda array: array.astype(">f4"),
    "float64": lambda array: array.astype(np.float64),
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("form", ARRAYS)
def test_any_numpy_array_will_do(engine, rng, form):
    arguments = boxes_and_scores(rng)
    assert bits(engine.nms(**moved(arguments, ARRAYS[form]))) == bits(engine.nms(**arguments))


TENSORS = {
    "transposed": lambda tensor: tensor.mT.contiguous().mT,
    "offset": lambda tensor: torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape),
    "float64": torch.Tensor.double,
    "gradients": lambda tensor: tensor.clone().requires_grad_(),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", TENSORS)
def test_any_tensor_will_do(engine, rng, form, device):
    arguments = boxes_and_scores(rng)
    assert bits(engine.nms(**moved(on(device, arguments), TENSORS[form]))) == bits(engine.nms(**arguments))


def converter(framework, device):
    module = pytest.importorskip(framework)
    if framework == "jax":
        return lambda array: module.device_put(array, module.devices(device)[0])
    return module.asarray


FRAMEWORKS = [
    ("jax", "cpu"),
    pytest.param("jax", "cuda", marks=needs_gpu),
    pytest.param("cupy", "cuda", marks=needs_gpu),
]


@pytest.mark.parametrize(("framework", "device"), FRAMEWORKS)
def test_other_frameworks_get_large_outputs_of_their_own_kind(engine, rng, framework, device):
    convert, before = converter(framework, device), engine.info().requests[device]
    arguments = pooling(rng)
    given = moved(arguments, convert)
    pooled = engine.roi_pool(**given)
    assert (type(pooled), pooled.device) == (type(given["features"]), given["features"].device)
    assert engine.info().requests[device] == before + 1
    np.testing.assert_array_equal(on_host(pooled), engine.roi_pool(**arguments))

    arguments = heads.yolov8(rng, "segment", max_detections=3) | {"image_sizes": np.int16(heads.IMAGE_SIZES)}
    assert bits(engine.detect(**moved(arguments, convert))) == bits(engine.detect(**arguments))
    arguments = REQUESTS["panoptic_merge"](rng)
    for got, expected in zip(
        *(engine.panoptic_merge(**a) for a in (moved(arguments, convert), arguments)), strict=True
    ):
        np.testing.assert_array_equal(got.map, expected.map)
        assert got.segments == expected.segments


def test_a_contiguous_input_is_not_copied(engine):
    head = np.zeros((8, 84, 8400), np.float32)
    tracemalloc.start()
    engine.detect(head, layout="yolov8", num_classes=80)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < head.nbytes / 100


@pytest.mark.parametrize("device", DEVICES)
def test_results_outlive_later_calls_and_the_engine(rng, device):
    engine = Engine()
    results = {op: getattr(engine, op)(**on(device, make(rng))) for op, make in REQUESTS.items()}
    before = bits(list(results.values()))
    for op, make in REQUESTS.items():
        getattr(engine, op)(**on(device, make(rng)))
    engine.close()
    with pytest.raises(CancelledError, match="closed"):
        engine.nms(**boxes_and_scores(rng))
    del engine
    gc.collect()
    assert bits(list(results.values())) == before


@pytest.mark.parametrize("device", DEVICES)
def test_threads_get_their_own_answers(engine, device):
    requests = [(op, make(np.random.default_rng(seed))) for seed in range(3) for op, make in REQUESTS.items()]
    requests = [(op, on(device, arguments)) for op, arguments in requests]
    expected = [outcome(engine, *request) for request in requests]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda request: outcome(engine, *request), requests * 4)) == expected * 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_a_call_leaves_the_child_a_working_engine(rng):
    engine, arguments = Engine(threads=3, max_samples=1 << 40), heads.yolov8(rng)
    arguments["head"] = np.tile(arguments["head"], (1, 1, 16))  # Large enough for the helper threads.
    expected = bits(engine.detect(**arguments))
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(long_call, engine, timeout=0.5)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(bits(engine.detect(**arguments)) != expected)
        )
        child.start()
        child.join(60)
        child.kill()
    assert child.exitcode == 0
    assert isinstance(busy.exception(), DeadlineExceededError)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_long_call(request, rng, threads):
    # A shell starts its background jobs with the signal ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    engine = Engine(threads=threads, max_samples=1 << 40)
    # The timer's thread can run only if the call has released the GIL.
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        long_call(engine, timeout=30)
    assert len(engine.nms(**boxes_and_scores(rng))) == 2


def test_the_engines_timeout_holds():
    with pytest.raises(DeadlineExceededError):
        long_call(Engine(timeout=0.05, max_samples=1 << 40))


@pytest.mark.parametrize(
    ("limit", "op"),
    [
        ("max_request_bytes", "nms"),
        ("max_images", "nms"),
        ("max_iou_tests", "nms"),
        ("max_samples", "roi_align"),
        ("max_center_tests", "panoptic_deeplab"),
    ],
)
def test_a_limit_is_named(rng, limit, op):
    engine = Engine(**{limit: 1})
    assert engine.info().limits[limit.replace("_", "-")] == 1
    with pytest.raises(ResourceExhaustedError, match=f"; Engine's {limit} raises it$"):
        getattr(engine, op)(**REQUESTS[op](rng))


@pytest.mark.parametrize("setting", [{"threads": 0}, {"max_images": -1}, {"max_samples": 1.5}, {"max_images": 1 << 60}])
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(InvalidArgumentError, match=f"^{next(iter(setting))}: got "):
        Engine(**setting)


def test_presets_are_those_of_a_server(rng):
    engine, head = Engine(presets=PRESETS), rng.random((1, 84, 50), np.float32)
    head[:, :4] *= 640
    with running_server("cpu", "--presets", PRESETS) as address, Client(address) as client:
        assert engine.info().presets == client.info().presets
        for arguments in ({}, {"max_detections": 2}, {"preset": "cityscapes"}, {"preset": "yolo"}):
            arguments = {"head": head, "preset": "yolo11-coco"} | arguments  # noqa: PLW2901
            assert outcome(engine, "detect", arguments) == outcome(client, "detect", arguments)


@pytest.mark.parametrize(
    "text",
    [
        '{"a.1": {"nms": {"iou_threshold": 5e-1, "class_thresholds": [1, 2,],\n},},}',
        "{'a.1': {'nms': {'iou_threshold': '0.5', 'class_thresholds': [1, 2]}}}",
        '{"a\\u002e1": {nms : {iouThreshold: 0.5, class_thresholds: [1, 2], top_k: null}}}',
    ],
)
def test_a_presets_file_may_have_the_looser_syntax_of_protobufs_parser(tmp_path, text):
    (path := tmp_path / "presets.json").write_text(text)
    parameters = {"iou_threshold": "0.5", "class_thresholds": "1,2"}
    assert Engine(presets=path).info().presets == {"a.1": {"op": "nms", "parameters": parameters}}


def test_a_wrong_presets_file_is_named(tmp_path):
    (path := tmp_path / "presets.json").write_text(json.dumps({"tight": {"nms": {"iou_threshold": 2}}}))
    with pytest.raises(InvalidArgumentError, match=r"presets\.json: preset 'tight': iou_threshold: got 2"):
        Engine(presets=path)


def test_it_is_a_guest_in_the_process():
    program = """
import ctypes, os, signal, sys, numpy

def state():
    handlers = open("/proc/self/status").read().partition("SigBlk")[2].splitlines()[:3]
    environment = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    variables = list(iter(iter(environment).__next__, None))
    return len(os.listdir("/proc/self/task")), handlers, variables, numpy.float32(1e-39) * 1

before = state()
import aftermath
aftermath.Engine().nms([[0, 0, 1, 1]], [1], iou_threshold=0.5)
print(state() == before, "libcuda" in open("/proc/self/maps").read(), sorted({"grpc", "torch"} & set(sys.modules)))
"""
    assert run_python(program) == "True False []\n"


@needs_gpu
def test_it_runs_on_the_current_stream_after_the_callers_work(engine, rng):
    arguments = heads.yolov8(rng)
    expected, ready = bits(engine.detect(**arguments)), torch.from_numpy(arguments["head"]).cuda().contiguous()
    large = torch.ones(8192, 8192, device="cuda")
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()):
        head = torch.zeros_like(ready)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(4):
                large @ large
            assert bits(engine.detect(**arguments | {"head": head.copy_(ready)})) == expected


@needs_gpu
def test_large_outputs_stay_on_the_gpu(engine, rng):
    assert engine.roi_align(**on("cuda", pooling(rng))).is_cuda
    assert all(image.tensor.is_cuda for image in engine.panoptic_merge(**on("cuda", REQUESTS["panoptic_merge"](rng))))


@needs_gpu
def test_a_graph_cannot_capture_a_call_that_waits(engine, rng):
    arguments = on("cuda", boxes_and_scores(rng))
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        arguments["boxes"] + 1
        assert "use the fixed-size form" in outcome(engine, "nms", arguments)


@needs_gpu
def test_it_holds_little_gpu_memory_and_gives_back_what_a_large_call_took():
    program = """
import aftermath, torch
head, large = torch.zeros(1, 84, 8400, device="cuda"), torch.zeros(64, 80, 8400, device="cuda")
boxes = torch.zeros(64, 8400, 4, device="cuda")
engine, free = aftermath.Engine(), torch.cuda.mem_get_info()[0]
engine.detect(head, layout="yolov8", num_classes=80)
print((free - torch.cuda.mem_get_info()[0]) >> 20)
engine.nms(boxes, large, iou_threshold=0.5, max_detections=10)  # Its candidates take 328 MiB.
print((free - torch.cuda.mem_get_info()[0]) >> 20)
"""
    assert all(int(mebibytes) < 64 for mebibytes in run_python(program).split())
