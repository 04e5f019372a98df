"""Whole scenes, IOS and Soft-NMS against torchvision, OpenCV, supervision, ensemble-boxes and Shapely."""

import cv2
import numpy as np
import pytest
import shapely
import supervision
import torch
from torchvision import ops

from aftermath import ResourceExhaustedError, Status
from aftermath_bench.workloads.scenes import scattered
from engines import DEVICES, on

CROWDED = {"each": 10, "sizes": (40, 400), "spacing": 60}


def test_a_scene_of_many_tiles_is_torchvisions_tile_by_tile(client, rng):
    """The tiles lie apart, so torchvision can take each on its own."""
    tiles = [scattered(rng, 500, each=2, sizes=(8, 400), spacing=30) for _ in range(200)]
    boxes = np.concatenate([boxes + 2000 * np.float32(divmod(n, 15) * 2) for n, (boxes, _) in enumerate(tiles)])
    scores = np.concatenate([scores for _, scores in tiles])
    kept = [ops.nms(*map(torch.from_numpy, tile), 0.375).numpy() + 500 * n for n, tile in enumerate(tiles)]
    (found,) = client.nms(boxes, scores, iou_threshold=0.375)
    assert found.indices.tolist() == sorted(np.concatenate(kept), key=lambda index: (-scores[index], index))


@pytest.mark.parametrize("soft_nms", ["none", "gaussian"])
def test_a_dense_heap_is_refused(client, rng, soft_nms):
    boxes = (rng.uniform(0, 5, (100_000, 4)) + np.array([0, 0, 100, 100])).astype(np.float32)
    with pytest.raises(ResourceExhaustedError, match=r"near each other.*max.iou.tests"):
        client.nms(boxes, rng.random(len(boxes), np.float32), iou_threshold=0.5, soft_nms=soft_nms)


@pytest.mark.parametrize("threshold", [0.3, 0.9])
def test_ios_is_supervisions(client, rng, threshold):
    boxes, scores = scattered(rng, 900, **CROWDED)
    labels = rng.integers(3, size=len(boxes))
    detections = supervision.Detections(boxes, confidence=scores, class_id=labels, tracker_id=np.arange(len(boxes)))
    threshold += 1e-5  # No ratio of whole pixels is then within rounding of it.
    (found,) = client.nms(boxes, scores, labels=labels, iou_threshold=threshold, overlap="ios")
    assert sorted(found.indices) == sorted(detections.with_nms(threshold, overlap_metric="IOS").tracker_id)


def test_oriented_ios_is_that_of_shapelys_polygons(client, rng):
    boxes = rng.uniform([0, 0, 5, 5, -7], [200, 200, 60, 60, 7], (300, 5))
    polygons = [
        shapely.affinity.rotate(shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, use_radians=True)
        for x, y, w, h, angle in boxes
    ]
    kept = []
    for index, polygon in enumerate(polygons):
        others = [polygons[other] for other in kept]
        smaller = np.minimum(polygon.area, shapely.area(others))
        if (shapely.area(shapely.intersection(polygon, others)) <= 0.6 * smaller).all():
            kept.append(index)
    (found,) = client.nms(boxes, -np.arange(300.0), box_format="cxcywhr", iou_threshold=0.6, overlap="ios")
    assert found.indices.tolist() == kept


@pytest.mark.parametrize("method", ["linear", "gaussian"])
@pytest.mark.parametrize("most", [None, 20])
def test_soft_nms_is_opencvs(client, rng, method, most):
    boxes, scores = scattered(rng, 600, **CROWDED)
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.int32)
    flag = getattr(cv2.dnn, f"SOFT_NMSMETHOD_SOFTNMS_{method.upper()}")
    lowered, indices = cv2.dnn.softNMSBoxes(rects, scores, 0.0123, 0.3001, most or 0, 0.4, flag)
    (found,) = client.nms(
        boxes, scores, soft_nms=method, score_threshold=0.0123, iou_threshold=0.3001, sigma=0.4, max_detections=most
    )
    assert found.indices.tolist() == list(indices)
    np.testing.assert_allclose(found.scores, lowered, rtol=2e-5)


@pytest.mark.parametrize("overlap", ["iou", "ios"])
@pytest.mark.parametrize("class_agnostic", [False, True])
def test_gaussian_soft_nms_is_supervisions(client, rng, overlap, class_agnostic):
    boxes, scores = scattered(rng, 400, **CROWDED)
    labels = rng.integers(3, size=len(boxes))
    detections = supervision.Detections(boxes, confidence=scores, class_id=labels)
    expected = detections.with_soft_nms(class_agnostic=class_agnostic, overlap_metric=overlap.upper()).confidence
    (found,) = client.nms(
        boxes, scores, labels=labels, soft_nms="gaussian", overlap=overlap, class_agnostic=class_agnostic
    )
    lowered = np.zeros(len(boxes))
    lowered[found.indices] = found.scores
    np.testing.assert_allclose(lowered, expected, rtol=2e-5, atol=1e-30)  # Its scores are doubles, and never reach 0.


@pytest.mark.parametrize(("method", "number"), [("linear", 1), ("gaussian", 2)])
def test_soft_nms_keeps_what_ensemble_boxes_does(client, rng, method, number):
    """That returns the boxes in the same order, but with their first scores."""
    from ensemble_boxes import soft_nms  # noqa: PLC0415  It takes seconds.

    boxes, scores = scattered(rng, 300, **CROWDED)
    boxes /= 2048
    expected, _, _ = soft_nms([boxes], [scores], [np.zeros(300)], number, iou_thr=0.4001, thresh=0.0501)
    (found,) = client.nms(boxes, scores, soft_nms=method, iou_threshold=0.4001, score_threshold=0.0501)
    np.testing.assert_array_equal(found.boxes, expected)


@pytest.mark.parametrize(
    "options", [{"overlap": "ios"}, {"soft_nms": "linear"}, {"soft_nms": "gaussian", "sigma": 0.2}], ids=str
)
def test_detect_suppresses_as_nms_does_though_clients_leave_anchors_out(client, rng, options):
    corners, scores = scattered(rng, 8400, **CROWDED)
    head = np.zeros((84, 8400), np.float32)
    head[:4] = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]).T
    head[4] = np.where(corners[:, :2].max(1) < 800, scores.round(1), 0)
    options = {"iou_threshold": 0.4, "score_threshold": 0.25, "max_detections": 300} | options
    (expected,) = client.nms(corners, head[4], **options)
    (found,) = client.detect(head, layout="yolov8", num_classes=80, **options)
    assert len(found) > 20
    assert (found.indices.tolist(), found.scores.tolist()) == (expected.indices.tolist(), expected.scores.tolist())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options", [{"overlap": "ios"}, {"soft_nms": "linear"}, {"soft_nms": "gaussian", "top_k": 99}], ids=str
)
def test_the_fixed_size_form_answers_alike(engine, rng, options, device):
    boxes, scores = scattered(rng, 600, **CROWDED)
    arguments = on(device, {"boxes": boxes, "scores": scores, "iou_threshold": 0.5, "max_detections": 200} | options)
    padded, (expected,) = engine.fixed_size.nms(**arguments), engine.nms(**arguments)
    assert (int(padded.status), padded.counts.tolist()) == (Status.EXACT, [len(expected)])
    assert padded.indices[0, : len(expected)].tolist() == expected.indices.tolist()
    assert padded.scores[0, : len(expected)].tolist() == expected.scores.tolist()
