"""The form that never waits: against the one that does, in CUDA graphs, and under `torch.compile`."""

import numpy as np
import pytest
import torch

import heads
from aftermath import Engine, InvalidArgumentError, PaddedDetections, ResourceExhaustedError, Status
from aftermath._tensors import on_host
from engines import DEVICES, REQUESTS, boxes_and_scores, moved, needs_gpu, on, pooling
from outcomes import bits
from servers import ROOT

# The number of runs in a mask has no useful bound, nor has the number of passes that merging takes.
FIXED_SIZE_OPERATORS = [op for op in REQUESTS if op not in {"instance_masks", "merge_boxes"}]
PADDED_HEADS = {name: make for name, make in (heads.YOLO | heads.DETR).items() if "segment" not in name}
ROW_FIELDS = [name for name in PaddedDetections._fields if name not in {"counts", "status"}]
YOLO = {"layout": "yolov8", "num_classes": 80}


def assert_padded(padded, detections, rows):
    assert int(padded.status) == Status.EXACT
    assert on_host(padded.counts).tolist() == list(map(len, detections))
    for name in ROW_FIELDS:
        if getattr(detections[0], name) is None:
            assert getattr(padded, name) is None
            continue
        for got, found in zip(on_host(getattr(padded, name)), detections, strict=True):
            assert len(got) == rows
            assert bits(got[: len(found)]) == bits(getattr(found, name))
            assert not got[len(found) :].any()


def assert_same(engine, op, result, arguments):
    expected = getattr(engine, op)(**arguments)
    if isinstance(result, PaddedDetections):
        return assert_padded(result, expected, arguments.get("max_detections", 300))
    if op.startswith("panoptic"):
        expected = np.stack([image.map for image in expected])
    if op == "semantic_map":
        result, expected = (result[0].labels, result[1]), np.stack([image.map for image in expected])
    assert (bits(result[0]), int(result[1])) == (bits(expected), Status.EXACT)
    return None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", FIXED_SIZE_OPERATORS)
def test_each_operator_answers_as_when_it_waits(engine, rng, op, device):
    arguments = on(device, REQUESTS[op](rng) | ({"with_segments": False} if op.startswith("panoptic") else {}))
    assert_same(engine, op, getattr(engine.fixed_size, op)(**arguments), arguments)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PADDED_HEADS)
def test_each_kind_of_head(engine, rng, name, device):
    arguments = on(device, PADDED_HEADS[name](rng))
    assert_same(engine, "detect", engine.fixed_size.detect(**arguments), arguments)


@pytest.mark.parametrize("framework", ["numpy", pytest.param("cupy", marks=needs_gpu)])
def test_results_are_of_the_inputs_kind(engine, rng, framework):
    arguments = moved(boxes_and_scores(rng), pytest.importorskip(framework).asarray)
    padded = engine.fixed_size.nms(**arguments)
    assert type(padded.boxes) is type(arguments["boxes"])
    assert_same(engine, "nms", padded, arguments)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("images", "boxes"), [(0, 5), (3, 0), (700, 4)])
def test_empty_and_long_batches(engine, rng, device, images, boxes):
    corners, scores = rng.random((images, boxes, 4), np.float32), rng.random((images, boxes), np.float32)
    arguments = {"boxes": corners, "scores": scores, "iou_threshold": 0.2, "score_threshold": 0.3, "max_detections": 6}
    padded = engine.fixed_size.nms(**on(device, arguments))
    assert (padded.boxes.shape, int(padded.status)) == ((images, 6, 4), Status.EXACT)
    if images:
        assert_same(engine, "nms", padded, arguments)


@pytest.mark.parametrize("device", DEVICES)
def test_large_rois_need_no_second_call(engine, rng, device):
    rois = np.float32([[0, 0, 0, 399, 399], [0, 3, 4, 9, 9], [0, -50, 20, 600, 380]])
    arguments = on(device, pooling(rng) | {"features": rng.random((1, 64, 400, 400), np.float32), "rois": rois})
    for op in ("roi_pool", "roi_align"):
        assert_same(engine, op, getattr(engine.fixed_size, op)(**arguments), arguments)


@pytest.mark.parametrize("device", DEVICES)
def test_wrong_data_shows_in_the_status(engine, rng, device):
    arguments = boxes_and_scores(rng)
    arguments["scores"][1, 2, 3] = np.nan
    padded = engine.fixed_size.nms(**on(device, arguments))
    assert (int(padded.status), padded.counts.tolist(), bool(padded.boxes.any())) == (Status.REFUSED, [-1, -1], False)
    arguments = pooling(rng)
    arguments["rois"][4, 0] = 2
    assert int(engine.fixed_size.roi_align(**on(device, arguments))[1]) == Status.REFUSED


def test_what_has_no_fixed_size_is_refused(engine, rng):
    with pytest.raises(InvalidArgumentError, match=r"^max_detections: got no limit"):
        engine.fixed_size.nms(**boxes_and_scores(rng) | {"max_detections": None})
    with pytest.raises(ResourceExhaustedError, match=r"^boxes: shape \[2,2000000000,4\] .* max_request_bytes"):
        engine.fixed_size.nms(**boxes_and_scores(rng) | {"max_detections": 2_000_000_000})
    with pytest.raises(InvalidArgumentError, match=r"^mask_runs: its size depends on the data"):
        engine.fixed_size.detect(**heads.yolov8(rng, "segment"))
    with pytest.raises(InvalidArgumentError, match=r"^masks: its size depends on the data"):
        engine.fixed_size.detect(**heads.yolov8(rng, "segment"), mask_format="dense")
    with pytest.raises(InvalidArgumentError, match=r"^segments: its size depends on the data"):
        engine.fixed_size.panoptic_merge(**REQUESTS["panoptic_merge"](rng) | {"with_segments": True})


def random_head(rng, images, objects):
    head = rng.uniform(0, 0.2, (images, 84, 8400)).astype(np.float32)
    head[:, :4] = rng.uniform([[0], [0], [8], [8]], [[640], [640], [90], [90]], (images, 4, 8400))
    hot = rng.integers(images, size=objects), rng.integers(4, 84, objects), rng.integers(8400, size=objects)
    head[hot] = rng.uniform(0.3, 1, objects)
    return head


@needs_gpu
def test_a_graph_is_right_on_every_replay(engine, rng):
    scenes = [random_head(rng, 2, objects) for objects in (0, 1, 40, 300, 700, 3000, 20_000, 200_000)]
    # One box with 672,000 candidates leaves 80, so suppression has to go through all of them.
    overflowing = np.concatenate([np.full((2, 4, 8400), 100), rng.uniform(0.3, 1, (2, 80, 8400))], 1, dtype=np.float32)
    wrong = scenes[3].copy()
    wrong[1, 50, 77] = np.nan
    options = YOLO | {"multi_label": True, "class_thresholds": [0.25] * 80, "image_sizes": [(480, 640), (720, 405)]}
    options |= {"input_height": 640, "input_width": 640}
    expected = [*(engine.detect(scene, **options) for scene in scenes), Status.OVERFLOW, Status.REFUSED]
    scenes = [torch.from_numpy(scene).cuda() for scene in (*scenes, overflowing, wrong)]

    head, graph = torch.zeros_like(scenes[0]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        padded = engine.fixed_size.detect(head * 1, **options)
    for choice in rng.integers(len(scenes), size=1000):
        head.copy_(scenes[choice])
        graph.replay()
        if isinstance(expected[choice], Status):
            assert (int(padded.status), padded.counts.tolist()) == (expected[choice], [-1, -1])
        else:
            assert_padded(padded, expected[choice], 300)
    assert [len(found) for found in engine.detect(scenes[-2], **options)] == [80, 80]


@needs_gpu
@pytest.mark.parametrize("op", FIXED_SIZE_OPERATORS)
def test_a_graph_captures_each_operator(engine, op):
    first, second = (on("cuda", REQUESTS[op](np.random.default_rng(seed))) for seed in (0, 1))
    first |= {"with_segments": False} if op.startswith("panoptic") else {}
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = getattr(engine.fixed_size, op)(**first)
    for name, value in second.items():
        if isinstance(value, torch.Tensor):
            first[name].copy_(value)
    for _ in range(2):
        graph.replay()
        assert_same(engine, op, result, first)


@pytest.fixture
def compiled():
    """Compiles without generating code, and keeps each graph that was traced."""

    def compile_function(function, **options):
        def backend(graph, inputs):
            compile_function.graphs.append(graph)
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

        return torch.compile(function, fullgraph=True, backend=backend, **options)

    torch.compiler.reset()
    compile_function.graphs = []
    return compile_function


@pytest.mark.parametrize("op", FIXED_SIZE_OPERATORS)
def test_torch_compile_passes_through_each_operator(engine, compiled, rng, op):
    arguments = on("cpu", REQUESTS[op](rng) | ({"with_segments": False} if op.startswith("panoptic") else {}))
    result = compiled(lambda given: getattr(engine.fixed_size, op)(**given))(arguments)
    assert f"aftermath.{op}" in compiled.graphs[0].code
    assert_same(engine, op, result, arguments)


def test_a_changing_batch_is_compiled_once(engine, compiled, rng):
    def pool(features, rois):
        return engine.fixed_size.roi_align(features, rois, pooled_height=2, pooled_width=2)

    pool_compiled, detect = (
        compiled(pool, dynamic=True),
        compiled(lambda head: engine.fixed_size.detect(head, **YOLO), dynamic=True),
    )
    arguments = on("cpu", pooling(rng))
    for count in (3, 5, 7):
        head = torch.from_numpy(random_head(rng, count, 50)[..., :500].copy())
        assert_same(engine, "detect", detect(head), {"head": head, **YOLO})
        inputs = arguments["features"], arguments["rois"][:count].clone()
        assert bits(pool_compiled(*inputs)) == bits(pool(*inputs))
    assert len(compiled.graphs) <= 3  # The first count of RoIs need not be told from their five columns.


def test_presets_and_limits_hold_under_torch_compile(compiled, rng):
    engine, head = (
        Engine(presets=ROOT / "examples/presets.json", max_images=2),
        torch.from_numpy(random_head(rng, 3, 9)),
    )
    detect = compiled(lambda head: engine.fixed_size.detect(head, preset="yolo11-coco", max_detections=5))
    assert_same(engine, "detect", detect(head[:2]), {"head": head[:2], "preset": "yolo11-coco", "max_detections": 5})
    with pytest.raises(Exception, match="max_images"):
        detect(head)


@pytest.mark.parametrize("op", ["nms", "roi_align"])
def test_pytorchs_own_checks_of_an_operator_pass(rng, op):
    from aftermath import torch_ops  # noqa: F401, PLC0415

    torch.library.opcheck(getattr(torch.ops.aftermath, op).default, (), on("cpu", REQUESTS[op](rng)))


class Detector(torch.nn.Module):
    def __init__(self, engine):
        super().__init__()
        self.engine, self.gain = engine, torch.nn.Parameter(torch.ones(()))

    def forward(self, head):
        found = self.engine.fixed_size.detect(head * self.gain, **YOLO, max_detections=20)
        return found.counts, found.boxes / 640


@pytest.mark.parametrize("device", DEVICES)
def test_inductor_and_export_take_a_model_with_its_post_processing(engine, rng, device):
    torch.compiler.reset()
    model, inputs = (
        Detector(engine).to(device),
        [torch.from_numpy(random_head(rng, 2, 30)).to(device) for _ in range(4)],
    )
    for made in (
        torch.compile(model, fullgraph=True, mode="reduce-overhead" if device == "cuda" else None),
        torch.export.export(model, (inputs[0],)).module(),
    ):
        for head in inputs:
            torch.testing.assert_close(made(head), model(head))
