"""`nms` against torchvision and ONNX Runtime."""

import numpy as np
import pytest
import torch
from torchvision import ops

from aftermath_bench.case import Case
from aftermath_bench.peers.onnx_runtime import node
from aftermath_bench.peers.torch_detection import exact
from aftermath_bench.workloads.detection import detector, random_boxes

BOXES = {
    "scattered": lambda rng, count: random_boxes(rng, count, 480, 640),
    "normalised": lambda rng, count: random_boxes(rng, count, 480, 640) / 640,
    "negative": lambda rng, count: random_boxes(rng, count, 480, 640) - 500,
    "huge": lambda rng, count: random_boxes(rng, count, 480, 640) * 1e12,
    "tiny": lambda rng, count: random_boxes(rng, count, 480, 640) * 1e-12,
    "identical": lambda _, count: np.tile(np.float32([1, 2, 30, 40]), (count, 1)),
    # Many touch, coincide, have no area, or overlap by exactly the threshold.
    "on a grid": lambda rng, count: np.sort(rng.integers(6, size=(count, 2, 2)), 1).reshape(-1, 4).astype(np.float32),
}
SCORES = {
    "distinct": lambda rng, shape: (
        rng.permutation(np.prod(shape)).reshape(shape).astype(np.float32) / np.prod(shape, dtype=np.float32)
    ),
    "tied": lambda rng, shape: rng.integers(4, size=shape).astype(np.float32) / 4,
    "logits": lambda rng, shape: rng.normal(0, 5, shape).astype(np.float32),
}


def assert_is_torchvisions(client, boxes, scores, **params):
    found = client.nms(boxes, scores, **params)
    tensors = {"boxes": torch.as_tensor(boxes), "scores": torch.as_tensor(scores)}
    expected = exact(Case("nms", {}, params), tensors)
    assert [len(image) for image in found] == expected["counts"].tolist()
    for name in ("indices", "classes", "scores"):
        np.testing.assert_array_equal(np.concatenate([getattr(image, name) for image in found]), expected[name], name)
    for image, given in zip(found, tensors["boxes"].float().numpy(), strict=True):
        np.testing.assert_array_equal(image.boxes, given[image.indices])


@pytest.mark.parametrize("boxes", BOXES)
@pytest.mark.parametrize("scores", SCORES)
def test_one_class_is_torchvisions_nms(client, rng, boxes, scores):
    for count, threshold in [(1, 0.5), (33, 0), (200, 1), (700, 0.5), (700, 0.25), (3000, 0.75)]:
        corners, values = torch.from_numpy(BOXES[boxes](rng, count)), torch.from_numpy(SCORES[scores](rng, count))
        (found,) = client.nms(corners, values, iou_threshold=threshold)
        assert found.indices.tolist() == ops.nms(corners, values, threshold).tolist(), (count, threshold)


def test_labels_give_torchvisions_batched_nms(client, rng):
    boxes, scores = torch.from_numpy(BOXES["scattered"](rng, 1500)), torch.from_numpy(SCORES["distinct"](rng, 1500))
    labels = torch.from_numpy(rng.integers(7, size=1500) * 1000)
    (found,) = client.nms(boxes, scores, labels=labels, iou_threshold=0.3)
    kept = ops.batched_nms(boxes, scores, labels, 0.3)
    assert found.indices.tolist() == kept.tolist()
    assert found.classes.tolist() == labels[kept].tolist()


@pytest.mark.parametrize("seed", range(25))
def test_random_batches_and_limits_follow_torchvision(client, seed):
    rng = np.random.default_rng(seed)
    images, classes, count = rng.integers(1, 5), rng.choice([1, 2, 20]), rng.choice([1, 31, 257, 1500])
    boxes = np.stack([BOXES[rng.choice(list(BOXES))](rng, count) for _ in range(images)])
    scores = SCORES[rng.choice(list(SCORES))](rng, (images, classes, count))
    choices = {"score_threshold": [-1.0, 0.0, 0.5, 0.99], "top_k": [1, 20, 1000], "max_detections": [1, 100, 2000]}
    params = {name: rng.choice(values).item() for name, values in choices.items() if rng.random() < 0.6}
    assert_is_torchvisions(client, boxes, scores, iou_threshold=rng.uniform(), **params)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_are_widened_exactly(client, rng, dtype):
    boxes, scores = (torch.from_numpy(array).to(dtype) for array in detector(rng, 2, 2000, 10, 15).values())
    corners = boxes.view(2, -1, 2, 2).sort(2).values.flatten(2)
    assert_is_torchvisions(client, corners, scores, iou_threshold=0.5, score_threshold=0.01)


@pytest.mark.parametrize("photo", ["stadium", "dinner", "beach"])
@pytest.mark.parametrize("threshold", [0.25, 0.05, 0.001])
def test_real_heads_follow_torchvision(client, real, photo, threshold):
    head = torch.from_numpy(np.load(real / f"yolo_v8layout_{photo}.npy"))
    boxes = ops.box_convert(head[:, :4].mT.float(), "cxcywh", "xyxy")
    assert_is_torchvisions(client, boxes, head[:, 4:], iou_threshold=0.45, score_threshold=threshold)


@pytest.mark.parametrize("threshold", [0.7, 0.05])
def test_real_faces_follow_torchvision(client, real, threshold):
    boxes, scores = np.load(real / "face_crowd_boxes.npy"), np.load(real / "face_crowd_scores.npy")
    assert_is_torchvisions(client, boxes, scores[:, 1:], iou_threshold=0.45, score_threshold=threshold)


@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh"])
@pytest.mark.parametrize("max_per_class", [1, 7, 1000])
def test_batches_are_onnx_runtimes(client, rng, box_format, max_per_class):
    boxes = np.stack([BOXES["scattered"](rng, 400) for _ in range(3)])
    if box_format == "xyxy":
        boxes[:, ::3] = boxes[:, ::3][..., [2, 1, 0, 3]]  # Both sort a box's corners.
    scores = SCORES["distinct"](rng, (3, 5, 400))
    settings = {"limit": np.int64([max_per_class]), "iou": np.float32([0.4]), "score": np.float32([0.3])}
    expected = node(
        "NonMaxSuppression",
        {"boxes": boxes, "scores": scores, **settings},
        center_point_box=int(box_format == "cxcywh"),
    )()
    found = client.nms(
        boxes, scores, box_format=box_format, max_per_class=max_per_class, iou_threshold=0.4, score_threshold=0.3
    )
    rows = [[n, *row] for n, image in enumerate(found) for row in zip(image.classes, image.indices, strict=True)]
    assert sorted(rows) == sorted(expected.tolist())


@pytest.mark.parametrize("threshold", [0.1, 0.45, 0.8])
@pytest.mark.parametrize("angles", ["any", "right"])
def test_oriented_boxes_overlap_as_shapelys_polygons_do(client, rng, threshold, angles):
    shapely = pytest.importorskip("shapely")
    boxes = rng.uniform([1000, 1000, 5, 5, -7], [1100, 1100, 60, 60, 7], (400, 5))
    if angles == "right":  # Sides that are parallel, or lie on one another.
        boxes = np.round(boxes / [10, 10, 10, 10, np.pi / 2]) * [10, 10, 10, 10, np.pi / 2]
        threshold += 1e-3
    polygons = [
        shapely.affinity.rotate(shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, use_radians=True)
        for x, y, w, h, angle in boxes
    ]
    kept = []
    for index, polygon in enumerate(polygons):
        others = [polygons[other] for other in kept]
        common = shapely.area(shapely.intersection(polygon, others, grid_size=1e-7))
        if (common <= threshold * (polygon.area + shapely.area(others) - common)).all():
            kept.append(index)
    (found,) = client.nms(boxes, -np.arange(400.0), box_format="cxcywhr", iou_threshold=threshold)
    assert found.indices.tolist() == kept
    np.testing.assert_allclose(found.boxes, shapely.bounds(polygons)[kept], atol=1e-3)
