"""Quantised and undecoded heads: against Ultralytics' and Transformers' own code, and through every interface."""

import itertools
import json

import numpy as np
import pytest
import torch
import torchvision

from aftermath import Engine, InvalidArgumentError
from outcomes import bits

SIZE = {"input_height": 96, "input_width": 128}
STRIDES = (8, 16, 32)
CLASSES = 5
YOLOV5_SIZES = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]


def maps(rng, channels, scale=1.0, shift=0.0, strides=STRIDES):
    return [rng.standard_normal((2, channels, -(-96 // s), -(-128 // s)), "f4") * scale + shift for s in strides]


def quantised(array, dtype):
    """The bytes, their scale and zero point, and the floats that they stand for."""
    low = min(array.min(), 0)
    scale = np.float32((array.max() - low) / 255)
    zero_point = round(-low / scale) + np.iinfo(dtype).min
    q = np.clip(np.rint(array / scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return q, float(scale), zero_point, (q.astype("f4") - zero_point) * scale


def assert_close(found, expected):
    for image, other in zip(found, expected, strict=True):
        assert len(image) == len(other) > 5
        np.testing.assert_array_equal(image.indices, other.indices)
        np.testing.assert_array_equal(image.classes, other.classes)
        np.testing.assert_allclose(image.scores, other.scores, atol=1e-6)
        for name in ("boxes", "extras", "keypoints", "oriented_boxes"):
            if getattr(other, name) is not None:
                np.testing.assert_allclose(getattr(image, name), getattr(other, name), atol=1e-3, err_msg=name)


def ultralytics_head(kind, bins, **arguments):
    """Gives a head's raw branches for each level, and the decoded tensor that its export makes of them."""
    modules = pytest.importorskip("ultralytics.nn.modules.head")
    torch.manual_seed(0)
    head = getattr(modules, kind)(nc=CLASSES, reg_max=bins, ch=(16, 16, 16), **arguments).eval()
    head.stride, head.export, head.format = torch.tensor(STRIDES, dtype=torch.float32), True, "onnx"
    branches = {"boxes": head.cv2, "head": head.cv3}
    if hasattr(head, "cv4"):
        branches["extras"] = getattr(head, "cv4_kpts", head.cv4)
    raw = {name: [] for name in branches}

    def spread(name, _module, _inputs, output):
        """Random weights give nearly constant outputs, so these stand for a trained model's."""
        noise = torch.randn_like(output)
        raw[name].append({"head": noise * 1.5 - 3, "boxes": noise.abs() * 2}.get(name, noise))
        return raw[name][-1]

    for name, levels in branches.items():
        for level in levels:
            level.register_forward_hook(lambda *given, name=name: spread(name, *given))
    with torch.no_grad():
        output = head([torch.zeros(2, 16, 96 // stride, 128 // stride) for stride in STRIDES])
    return raw, output


POSE = {"num_keypoints": 4}


@pytest.mark.parametrize(
    ("kind", "layout", "arguments", "task"),
    [
        ("Detect", "yolov8_raw", {}, {}),
        ("Detect", "yolo26_raw", {}, {"multi_label": True}),
        ("Pose", "yolov8_raw", {"kpt_shape": (4, 3)}, POSE),
        ("Pose26", "yolo26_raw", {"kpt_shape": (4, 3)}, POSE),
        ("OBB", "yolov8_raw", {}, {"oriented": True}),
        ("OBB26", "yolo26_raw", {}, {"oriented": True}),
        ("Segment", "yolov8_raw", {"nm": 8, "npr": 8}, {"extra_channels": 8}),
    ],
)
def test_a_raw_yolo_gives_the_answer_of_ultralytics_decoding(client, kind, layout, arguments, task):
    raw, decoded = ultralytics_head(kind, 16 if layout == "yolov8_raw" else 1, **arguments)
    options = {"num_classes": CLASSES, "image_sizes": [[300, 400], [192, 200]], **SIZE, **task}
    expected = client.detect(decoded[0] if kind == "Segment" else decoded, layout="yolov8", **options)
    found = client.detect(**raw, layout=layout, **options)
    assert_close(found, expected)

    joined = [torch.cat(level, 1) for level in zip(*raw.values(), strict=True)]
    flat = torch.cat([level.flatten(2) for level in joined], 2)
    for head in (joined, [level.permute(0, 2, 3, 1) for level in joined], flat, flat.mT):
        assert bits(client.detect(head, layout=layout, **options)) == bits(found)


def cells(stride):
    """[H,W,2]: each cell's column and row."""
    return np.stack(np.meshgrid(np.arange(-(-128 // stride)), np.arange(-(-96 // stride))), -1).astype("f4")


def sigmoid(logits):
    return torch.from_numpy(logits).sigmoid().numpy()


@pytest.mark.parametrize("landmarks", [0, 5])
def test_raw_yolov5_and_its_face_variant(client, rng, landmarks):
    channels = 5 + 2 * landmarks + CLASSES
    raw = maps(rng, 3 * channels, 1.5, -1)
    by_anchor = [level.reshape(2, 3, channels, *level.shape[2:]).transpose(0, 1, 3, 4, 2) for level in raw]
    decoded = []
    for level, stride, sizes in zip(by_anchor, STRIDES, np.reshape(YOLOV5_SIZES, (3, 3, 1, 1, 2)), strict=True):
        active = sigmoid(level)
        points = [level[..., 5 + 2 * i : 7 + 2 * i] * sizes + cells(stride) * stride for i in range(landmarks)]
        box = [(active[..., :2] * 2 - 0.5 + cells(stride)) * stride, (active[..., 2:4] * 2) ** 2 * sizes]
        row = np.concatenate([*box, active[..., 4:5], active[..., -CLASSES:], *points], -1)
        decoded.append(row.reshape(2, -1, channels))
    options = {"num_classes": CLASSES, "num_keypoints": landmarks, "keypoint_dims": 2, **SIZE}
    expected = client.detect(np.concatenate(decoded, 1), layout="yolov5", **options)
    options |= {"layout": "yolov5_raw", "anchor_sizes": YOLOV5_SIZES, "extras_first": True}
    for head in (raw, by_anchor, [level.transpose(0, 2, 3, 1) for level in raw]):
        assert_close(client.detect(head, **options), expected)
    if not landmarks:
        assert_close(client.detect(list(map(sigmoid, raw)), logits=False, **options), expected)


def test_landmarks_before_the_classes_of_a_decoded_head(client, rng):
    boxes, points, scores = rng.uniform(20, 90, (2, 99, 4)), rng.uniform(0, 96, (2, 99, 10)), rng.random((2, 99, 2))
    options = {"layout": "yolov5", "num_classes": 1, "num_keypoints": 5, "keypoint_dims": 2}
    face = np.concatenate([boxes, scores[..., :1], points, scores[..., 1:]], 2)
    expected = client.detect(np.concatenate([boxes, scores, points], 2), **options)
    assert bits(client.detect(face, extras_first=True, **options)) == bits(expected)


def test_yolox_with_other_strides(client, rng):
    strides = (8, 16, 32, 64)
    raw = [level.transpose(0, 2, 3, 1).copy() for level in maps(rng, 5 + CLASSES, strides=strides)]
    decoded = []
    for level, stride in zip(raw, strides, strict=True):
        box = [(level[..., :2] + cells(stride)) * stride, np.exp(level[..., 2:4]) * stride]
        decoded.append(np.concatenate([*box, level[..., 4:]], -1).reshape(2, -1, 5 + CLASSES))
    options = {"num_classes": CLASSES, "logits": True, **SIZE}
    expected = client.detect(np.concatenate(decoded, 1), layout="yolov5", **options)
    flat = np.concatenate([level.reshape(2, -1, 5 + CLASSES) for level in raw], 1)
    for head in (raw, flat):
        assert_close(client.detect(head, layout="yolox", strides=strides, **options), expected)


def assert_suppressed(found, boxes, scores, landmarks):
    for image, own_boxes, own_scores, own_points in zip(found, boxes, scores, landmarks, strict=True):
        passing = np.flatnonzero(own_scores > 0.5)
        kept = torchvision.ops.nms(torch.tensor(own_boxes[passing]).float(), torch.tensor(own_scores[passing]), 0.4)
        np.testing.assert_array_equal(image.indices, passing[kept])
        np.testing.assert_allclose(image.boxes, own_boxes[image.indices], atol=1e-3)
        np.testing.assert_allclose(image.keypoints, own_points[image.indices], atol=1e-3)


def test_retinaface(client, rng):
    priors = np.array([
        [(column + 0.5) * stride, (row + 0.5) * stride, size, size]
        for stride, sizes in zip(STRIDES, [(16, 32), (64, 128), (256, 512)], strict=True)
        for row, column, size in itertools.product(range(96 // stride), range(128 // stride), sizes)
    ])  # fmt: skip
    deltas, offsets = (rng.standard_normal((2, len(priors), count), "f4") for count in (4, 10))
    faces = rng.random((2, len(priors)), "f4") ** 6
    centres, sides = (
        priors[:, :2] + deltas[..., :2] * 0.1 * priors[:, 2:],
        priors[:, 2:] * np.exp(deltas[..., 2:] * 0.2),
    )
    boxes = np.concatenate([centres - sides / 2, centres + sides / 2], 2)
    landmarks = priors[:, None, :2] + offsets.reshape(2, -1, 5, 2) * 0.1 * priors[:, None, 2:]
    given = {"head": np.stack([1 - faces, faces], 2), "boxes": deltas, "extras": offsets, "num_classes": 2, **SIZE}
    assert_suppressed(client.detect(**given, layout="retinaface"), boxes, faces, landmarks)

    fractions = np.concatenate([priors[:, :2] - priors[:, 2:] / 2, priors[:, :2] + priors[:, 2:] / 2], 1) / [
        128,
        96,
        128,
        96,
    ]
    found = client.detect(**given, layout="retinaface", anchors=fractions, normalized=True)
    assert_suppressed(found, boxes, faces, landmarks)
    with pytest.raises(InvalidArgumentError, match=r"^anchors: .*Set normalized"):
        client.detect(**given, layout="retinaface", anchors=fractions, image_sizes=[[96, 128]] * 2)


def test_scrfd(client, rng):
    points = [(cells(stride) * stride).reshape(-1, 2).repeat(2, 0) for stride in STRIDES]
    scores = [rng.random((2, len(level), 1), "f4") ** 6 for level in points]
    distances = [rng.uniform(0, 3, (2, len(level), 4)).astype("f4") for level in points]
    offsets = [rng.standard_normal((2, len(level), 10), "f4") for level in points]
    centre = np.concatenate(points)[:, None]
    stride = np.repeat(STRIDES, list(map(len, points)))[:, None, None]
    boxes = centre + np.concatenate(distances, 1).reshape(2, -1, 2, 2) * stride * [[-1], [1]]
    landmarks = centre + np.concatenate(offsets, 1).reshape(2, -1, 5, 2) * stride
    found = client.detect(scores, boxes=distances, extras=offsets, layout="scrfd", num_classes=1, **SIZE)
    assert_suppressed(found, boxes.reshape(2, -1, 4), np.concatenate(scores, 1)[..., 0], landmarks)


def test_tensorflows_order_and_efficientdets_anchors(client, rng):
    strides, size = (8, 16, 32, 64, 128), {"input_height": 128, "input_width": 256}
    anchors = np.array([
        [y - side / ratio**0.5 / 2, x - side * ratio**0.5 / 2, y + side / ratio**0.5 / 2, x + side * ratio**0.5 / 2]
        for stride in strides
        for y, x in itertools.product(range(stride // 2, 128, stride), range(stride // 2, 256, stride))
        for side, ratio in itertools.product([4 * stride * 2 ** (step / 3) for step in range(3)], (1, 2, 0.5))
    ])  # fmt: skip
    logits, deltas = rng.normal(-4, 1, (2, len(anchors), CLASSES)), rng.normal(0, 0.3, (2, len(anchors), 4))
    found = client.detect(logits, boxes=deltas, layout="efficientdet", num_classes=CLASSES, **size)
    options = {"layout": "anchors", "num_classes": CLASSES, "logits": True, "multi_label": True}
    assert_close(found, client.detect(logits, boxes=deltas, anchors=anchors, y_first=True, **options))
    swapped = [1, 0, 3, 2]
    assert_close(found, client.detect(logits, boxes=deltas[..., swapped], anchors=anchors[:, swapped], **options))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantised_detr_against_transformers(client, rng, dtype):
    transformers = pytest.importorskip("transformers")
    logits, boxes = quantised(rng.normal(0, 3, (2, 50, 8)), dtype), quantised(rng.uniform(0.3, 0.6, (2, 50, 4)), dtype)
    outputs = transformers.utils.ModelOutput(logits=torch.tensor(logits[3]), pred_boxes=torch.tensor(boxes[3]))
    sizes = [[480, 640], [300, 200]]
    expected = transformers.DetrImageProcessor().post_process_object_detection(outputs, 0.5, sizes)
    scales = {
        "head_scale": logits[1],
        "head_zero_point": logits[2],
        "boxes_scale": boxes[1],
        "boxes_zero_point": boxes[2],
    }
    found = client.detect(logits[0], boxes=boxes[0], layout="detr", num_classes=7, image_sizes=sizes, **scales)
    for image, result in zip(found, expected, strict=True):
        order = image.indices.argsort()
        np.testing.assert_array_equal(image.classes[order], result["labels"])
        np.testing.assert_allclose(image.scores[order], result["scores"], atol=1e-6)
        np.testing.assert_allclose(image.boxes[order], result["boxes"], atol=1e-3)


def test_a_tflite_segmentation_export(client, rng):
    """Its head is normalised, its prototypes have their channels last, and both are int8."""
    head = np.concatenate(
        [rng.uniform(0.2, 0.7, (1, 4, 63)), rng.random((1, 3, 63)) ** 9, rng.normal(0, 0.3, (1, 8, 63))], 1
    )
    head, prototypes = quantised(head, "int8"), quantised(rng.standard_normal((1, 24, 32, 8)), "int8")
    options = {"layout": "yolov8", "num_classes": 3, "normalized": True, "image_sizes": [[150, 200]], **SIZE}
    (expected,) = client.detect(head[3], prototypes=prototypes[3].transpose(0, 3, 1, 2), **options)
    options |= {"head_scale": head[1], "head_zero_point": head[2], "channels_last": True}
    options |= {"prototypes": prototypes[0], "prototypes_scale": prototypes[1], "prototypes_zero_point": prototypes[2]}
    assert len(expected.masks) > 5
    assert bits(client.detect(head[0], **options)) == bits([expected])
    with pytest.raises(InvalidArgumentError, match="Set normalized if they run from 0 to 1"):
        client.detect(head[0], **options | {"normalized": False})


def npu_outputs(rng):
    """A quantised YOLOv8 with a tensor for each level and branch: its inputs, its parameters, and its floats."""
    levels = {"head": maps(rng, CLASSES, 1.5, -3), "boxes": maps(rng, 64, 2)}
    inputs, floats = {}, {}
    parameters = {"layout": "yolov8_raw", "num_classes": CLASSES, **SIZE}
    for name, tensors in levels.items():
        columns = map(list, zip(*(quantised(tensor, "int8") for tensor in tensors), strict=True))
        inputs[name], parameters[f"{name}_scales"], parameters[f"{name}_zero_points"], floats[name] = columns
    return inputs, parameters, floats


def test_each_level_has_its_own_scale(client, rng):
    inputs, parameters, floats = npu_outputs(rng)
    expected = bits(client.detect(**floats, layout="yolov8_raw", num_classes=CLASSES, **SIZE))
    assert bits(client.detect(**inputs, **parameters)) == expected
    tensors = {name: tuple(map(torch.from_numpy, levels)) for name, levels in inputs.items()}
    assert bits(client.detect(**tensors, **parameters)) == expected


@pytest.mark.parametrize("compiled", [False, True])
def test_levels_in_the_fixed_size_form(engine, rng, compiled):
    inputs, parameters, _ = npu_outputs(rng)

    def call(head, boxes):
        found = engine.fixed_size.detect(head, boxes=boxes, **parameters)
        return found.counts, found.boxes

    tensors = [list(map(torch.from_numpy, levels)) for levels in inputs.values()]
    counts, boxes = (torch.compile(call, backend="aot_eager", fullgraph=True) if compiled else call)(*tensors)
    for image, count, padded in zip(engine.detect(**inputs, **parameters), counts, boxes, strict=True):
        np.testing.assert_array_equal(padded[:count], image.boxes)


def test_presets_of_raw_heads(tmp_path, rng):
    inputs, parameters, _ = npu_outputs(rng)
    layouts = ["anchors", "retinanet", "fcos", "ssd", "ssdlite", "faster_rcnn", "efficientdet", "retinaface"]
    presets = {layout: {"layout": layout, "num_classes": 2} for layout in layouts} | {
        "npu": parameters,
        "tflite": {"layout": "yolov8", "num_classes": 80, "head_scale": 0.004, "head_zero_point": -128},
        "v5": {"layout": "yolov5_raw", "num_classes": 80, "anchor_sizes": YOLOV5_SIZES},
        "proposals": {"layout": "rpn", "num_classes": 1, "class_thresholds": [0.1] * 5},
    }
    (path := tmp_path / "presets.json").write_text(
        json.dumps({name: {"detect": each} for name, each in presets.items()})
    )
    with Engine(presets=path) as engine:
        assert bits(engine.detect(**inputs, preset="npu")) == bits(engine.detect(**inputs, **parameters))


def test_int8_labels_are_still_widened(client, rng):
    boxes, scores, labels = rng.uniform(0, 50, (20, 4)), rng.random(20), rng.integers(3, size=20)
    expected = bits(client.nms(boxes, scores, labels=labels, iou_threshold=0.1))
    for narrow in (labels.astype("int8"), torch.tensor(labels, dtype=torch.int8)):
        assert bits(client.nms(boxes, scores, labels=narrow, iou_threshold=0.1)) == expected
