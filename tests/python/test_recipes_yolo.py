"""The manual's YOLO recipes, against Ultralytics' predictor."""

import contextlib
import functools
import tempfile

import numpy as np
import pytest
import torch
from ultralytics import YOLO
from ultralytics.utils.export.tensorflow import tf_wrapper

import heads
from aftermath import Detections
from manual import edited
from recipes import SIZES, recipe, run
from test_detect_raw_heads import quantised
from test_detect_torchvision import assert_same as assert_same_rows
from test_detect_ultralytics import assert_same, ultralytics_results


def photos():
    return [np.zeros((*size, 3), np.uint8) for size in SIZES]


def with_noise(_, inputs):
    """A backbone with random weights gives nearly constant features."""
    rng, (levels, *others) = np.random.default_rng(0), inputs
    noise = (rng.standard_normal(list(map(int, level.shape)), np.float32) for level in levels)
    return [level + torch.from_numpy(values) for level, values in zip(levels, noise, strict=True)], *others


def pass_a_few(convolution, _, logits):
    """Moves the bias so that 0.25, whose logit is -1.1, is the level's sixth best score."""
    convolution.bias -= logits.flatten().topk(6).values[-1] + 1.1


def lively_yolo(name, classes):
    """With random weights, and a head that is scaled to give a few detections of different sizes."""
    torch.manual_seed(0)
    yolo = YOLO(f"{name}.yaml")
    model = type(yolo.model)(f"{name}.yaml", nc=classes, verbose=False).eval()
    model.args, model.task, yolo.model = yolo.model.args, yolo.task, model
    head = model.model[-1]
    head.register_forward_pre_hook(with_noise)
    for layer in head.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
    with contextlib.ExitStack() as hooks, torch.no_grad():
        for level in [*getattr(head, "cv3", []), *getattr(head, "one2one_cv3", [])]:
            hooks.enter_context(level[-1].register_forward_hook(pass_a_few))
        model(torch.zeros(1, 3, 320, 320))
    model.eval()
    return yolo


def predicted(yolo, **settings):
    """The recipe's variables, and the predictor's results."""
    outputs = []

    def keep_outputs(predictor):
        def inference(*arguments, original=predictor.inference):
            outputs.append(original(*arguments))
            return torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, outputs[-1])

        predictor.inference = inference

    yolo.add_callback("on_predict_start", keep_outputs)
    results = yolo.predict(photos(), imgsz=640, retina_masks=True, device="cpu", **settings)
    leaves = torch.utils._pytree.tree_leaves(outputs)
    return dict(zip(["head", "prototypes"], leaves, strict=False)) | {"sizes": SIZES}, results


@functools.cache
def in_pytorch(name, classes, nms=None):
    return predicted(lively_yolo(name, classes), nms=nms)


@functools.cache
def exported(name, classes, nms=None):
    with tempfile.TemporaryDirectory() as folder:
        yolo = lively_yolo(name, classes)
        yolo.model.pt_path = f"{folder}/{name}.pt"
        file = yolo.export(format="onnx", batch=len(SIZES), nms=nms, simplify=False, device="cpu")
        return predicted(YOLO(file, yolo.task))


def without_empty_masks(found):
    rows = [row for row, mask in enumerate(found.masks) if mask.area]
    columns = (column[rows] for column in (found.boxes, found.scores, found.classes, found.indices))
    return Detections(*columns, masks=[found.masks[row] for row in rows])


def assert_as_ultralytics(code, client, given, results):
    found = run(code, client, **given)
    assert sum(map(len, found)) > 2
    for image, result in zip(found, results, strict=True):
        assert_same(image if image.masks is None else without_empty_masks(image), result)


@recipe("YOLOv8 to YOLO26")
@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolov9t", "yolov10n", "yolo11n", "yolo12n", "yolo26n"])
def test_yolo_generations(code, client, name):
    assert_as_ultralytics(code, client, *(exported if name == "yolo26n" else in_pytorch)(name, 80))


@recipe("End-to-end exports")
@pytest.mark.parametrize(("name", "nms"), [("yolo26n", False), ("yolo11n", True)])
def test_end_to_end_exports(code, client, name, nms):
    assert_as_ultralytics(code, client, *exported(name, 80, nms))


@recipe("YOLO segmentation", "YOLO pose", "YOLO oriented boxes")
@pytest.mark.parametrize(("name", "nms"), [("yolo11n", None), ("yolo26n", False)])
def test_yolo_tasks(code, client, name, nms):
    task, classes = ("seg", 80) if "prototypes" in code else ("obb", 15) if "oriented" in code else ("pose", 1)
    outcome = in_pytorch(f"{name}-{task}", classes, nms)
    assert_as_ultralytics(code if nms is None else edited(code, '"yolov8"', '"end_to_end"'), client, *outcome)


@recipe("TFLite exports")
def test_tflite_decoding(code, client):
    yolo = lively_yolo("yolo11n", 80)
    tf_wrapper(yolo.model)
    fractions, _ = predicted(yolo)
    assert_as_ultralytics(code, client, fractions, in_pytorch("yolo11n", 80)[1])


@recipe("Quantised exports")
def test_a_quantised_head(code, client):
    pixels = in_pytorch("yolo11n", 80)[0]["head"].numpy()
    scales = np.float32([640] * 4 + [1] * 80)[:, None]
    head, scale, zero_point, fractions = quantised(pixels / scales, "int8")
    given = heads.FITTED | {"head": fractions * scales, "layout": "yolov8", "num_classes": 80, "image_sizes": SIZES}
    variables = {"head": head, "scale": scale, "zero_point": zero_point, "sizes": SIZES}
    assert_as_ultralytics(code, client, variables, ultralytics_results(given))


@functools.cache
def as_on_an_npu(name):
    """The last convolutions' outputs in int8, and what Ultralytics makes of the values that those stand for."""
    yolo, columns = lively_yolo(name, 80), {}

    def quantise(branch, level, _module, _inputs, output):
        output[0, 0, 0, 0] = 0  # A quantised range must hold 0.
        *columns[branch, level], floats = quantised(output.numpy(), "int8")
        return torch.from_numpy(floats)

    head = yolo.model.model[-1]
    for branch, levels in [("box", head.cv2), ("class", head.cv3)]:
        for level, layers in enumerate(levels):
            layers.register_forward_hook(functools.partial(quantise, branch, level))
    _, results = predicted(yolo)
    variables = {
        f"{branch}_{kind}": [columns[branch, level][column] for level in range(3)]
        for branch in ("box", "class")
        for column, kind in enumerate(["maps", "scales", "zero_points"])
    }
    return variables, [(result.boxes.xyxy, result.boxes.conf, result.boxes.cls) for result in results]


@recipe("NPU exports")
@pytest.mark.parametrize(("name", "layout"), [("yolov8n", "yolov8_raw"), ("yolo26n", "yolo26_raw")])
def test_npu_exports(code, client, name, layout):
    variables, expected = as_on_an_npu(name)
    assert_same_rows(run(edited(code, "yolov8_raw", layout), client, sizes=SIZES, **variables), expected)


@recipe("YOLOv5 and YOLOv7", "YOLOX")
def test_heads_with_objectness(code, client, rng):
    # Ultralytics' letterbox places only square photos as YOLOX does.
    sizes = SIZES if "yolov5" in code else [(1280, 1280), (320, 320)]
    cells = np.float32([(x, y, step) for step in (8, 16, 32) for y in range(640 // step) for x in range(640 // step)])
    raw = rng.random((2, len(cells), 85), np.float32)
    raw[..., 4] **= 300
    decoded = raw.copy()
    decoded[..., :2] = (raw[..., :2] + cells[:, :2]) * cells[:, 2:]
    decoded[..., 2:4] = np.exp(raw[..., 2:4]) * cells[:, 2:]
    given = heads.FITTED | {"layout": "yolov5", "num_classes": 80, "iou_threshold": 0.45, "image_sizes": sizes}
    expected = ultralytics_results(given | {"head": decoded})
    assert_as_ultralytics(code, client, {"head": decoded if "yolov5" in code else raw, "sizes": sizes}, expected)


@recipe("Ultralytics' RT-DETR")
def test_ultralytics_rt_detr(code, client, rng):
    given = heads.end_to_end(rng, normalized=True)
    names = {"head": given["head"], "sizes": given["image_sizes"]}
    assert_as_ultralytics(code, client, names, ultralytics_results(given))


@recipe("YOLO semantic segmentation")
def test_yolo_semantic_maps(code, client):
    given, expected = in_pytorch("yolo26n-sem", 19)
    for found, result in zip(run(code, client, logits=given["head"], sizes=SIZES), expected, strict=True):
        assert len(np.unique(found.map)) > 2
        assert (found.map != result.semantic_mask.data.numpy()).mean() < 0.02
