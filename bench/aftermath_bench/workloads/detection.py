"""Boxes, scores and detector heads."""

from dataclasses import replace
from typing import Any

import numpy as np

from aftermath_bench.case import Array, Arrays, Rng, Workload

SIDE = 640
ANCHORS_PER_OBJECT = 25
SERVE: dict[str, Any] = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 300}
EVALUATE: dict[str, Any] = {"score_threshold": 0.001, "iou_threshold": 0.65, "max_detections": 300, "top_k": 1000}


def random_boxes(rng: Rng, count: int, height: float, width: float, small: float = 0.03, large: float = 0.6) -> Array:
    extent = np.array([width, height])
    scale = rng.uniform(np.log(small), np.log(large), (count, 1))
    size = np.exp(scale + rng.normal(0, 0.25, (count, 2))).clip(0, 0.95) * extent
    corner = rng.uniform(0, 1, (count, 2)) * (extent - 1 - size)
    return np.hstack([corner, corner + size]).astype(np.float32)


def detector(rng: Rng, batch: int, anchors: int, classes: int, objects: int, large: float = 0.6) -> Arrays:
    """Faint background everywhere; each object fires 25 anchors in its class and weakly in two others."""
    boxes = np.stack([random_boxes(rng, anchors, SIDE, SIDE, large / 20, large) for _ in range(batch)])
    scores = np.empty((batch, classes, anchors), np.float32)
    for image in range(batch):
        scores[image] = np.exp(rng.normal(-13, 2.4, (classes, anchors))).clip(0, 0.2)
    for image in range(batch):
        hits = rng.permutation(anchors)[: objects * ANCHORS_PER_OBJECT].reshape(objects, ANCHORS_PER_OBJECT)
        for box, hit in zip(random_boxes(rng, objects, SIDE, SIDE, large / 20, large), hits, strict=True):
            boxes[image, hit] = box + rng.normal(0, 0.05, (len(hit), 4)) * np.tile(box[2:] - box[:2], 2)
            strength = rng.uniform(0.3, 0.95) * rng.uniform(0.05, 1, len(hit))
            label = 0 if rng.random() < 0.35 else rng.integers(classes)
            for other in rng.integers(classes, size=2):
                scores[image, other, hit] = strength * rng.uniform(0.01, 0.2)
            scores[image, label, hit] = strength
    return {"boxes": boxes, "scores": scores}


def nms(batch: int, anchors: int, classes: int, objects: int, large: float = 0.6, **params: Any) -> Workload:
    return Workload("nms", lambda rng: detector(rng, batch, anchors, classes, objects, large), params)


def uniform_nms(anchors: int, classes: int, large: float, **params: Any) -> Workload:
    """Unrelated boxes with uniform scores, as proposals are."""

    def make(rng: Rng) -> Arrays:
        boxes = random_boxes(rng, anchors, SIDE, SIDE, large / 20, large)
        return {"boxes": boxes[None], "scores": rng.random((1, classes, anchors), np.float32)}

    return Workload("nms", make, params)


def labelled(workload: Workload) -> Workload:
    """Each box has only its best class, as torchvision's `batched_nms` takes them."""

    def make(rng: Rng) -> Arrays:
        inputs = workload.make_inputs(rng)
        return inputs | {"scores": inputs["scores"].max(1), "labels": inputs["scores"].argmax(1)}

    return replace(workload, make_inputs=make)


def two_stage(images: int, proposals: int, classes: int, **params: Any) -> Workload:
    """A ragged batch with a box for each class, as Paddle takes Faster R-CNN's outputs."""

    def make(rng: Rng) -> Arrays:
        parts = detector(rng, images, proposals, classes, 20)
        shifts = rng.normal(0, 2, (images * proposals, classes, 4)).astype(np.float32)
        return {
            "boxes": parts["boxes"].reshape(-1, 1, 4) + shifts,
            "scores": parts["scores"].transpose(0, 2, 1).reshape(-1, classes),
            "box_counts": np.full(images, proposals, np.int32),
        }

    return Workload("nms", make, {"classes_last": True, **params})


def detect(batch: int, anchors: int = 8400, classes: int = 80, objects: int = 20, layout: str = "YOLOV8") -> Workload:
    def make(rng: Rng) -> Arrays:
        parts = detector(rng, batch, anchors, classes, objects)
        low, high = parts["boxes"][..., :2], parts["boxes"][..., 2:]
        geometry = np.concatenate([(low + high) / 2, high - low], axis=2)
        if layout == "YOLOV8":
            return {"head": np.concatenate([geometry.transpose(0, 2, 1), parts["scores"]], axis=1)}
        objectness = np.sqrt(parts["scores"].max(1))[..., None]
        return {"head": np.concatenate([geometry, objectness, parts["scores"].transpose(0, 2, 1) / objectness], axis=2)}

    return Workload("detect", make, {"layout": layout, "num_classes": classes, **SERVE})


def with_extra_channels(workload: Workload, count: int, low: float, high: float) -> Workload:
    def make(rng: Rng) -> Arrays:
        head = workload.make_inputs(rng)["head"]
        return {"head": np.hstack([head, rng.uniform(low, high, (len(head), count, head.shape[2]))], dtype=np.float32)}

    return replace(workload, make_inputs=make)


def segmentation(masks: int, height: int, width: int) -> Workload:
    """A letterboxed landscape frame with this many detections, whose masks are smooth blobs."""
    detections = with_extra_channels(detect(1, objects=2 * masks), 32, -1, 1)

    def make(rng: Rng) -> Arrays:
        head = detections.make_inputs(rng)["head"]
        head[:, 1] = SIDE / 2 + (head[:, 1] - SIDE / 2) * height / width
        head[:, 3] *= height / width
        y, x = np.ogrid[: SIDE // 4, : SIDE // 4]
        across, down, phase = rng.uniform(-0.3, 0.3, (3, 1, 32, 1, 1))
        prototypes = np.sin(across * x + down * y + 10 * phase).astype(np.float32)
        return {"head": head, "prototypes": prototypes, "image_sizes": np.array([[height, width]], np.int32)}

    return replace(detections, make_inputs=make).given(max_detections=masks, input_height=SIDE, input_width=SIDE)


def queries(layout: str, batch: int, count: int, classes: int) -> Workload:
    """The heads that need no suppression."""

    def make(rng: Rng) -> Arrays:
        boxes = np.stack([random_boxes(rng, count, SIDE, SIDE) for _ in range(batch)])
        if layout == "END_TO_END":
            scores, labels = rng.random((batch, count, 1)) ** 20, rng.integers(classes, size=(batch, count, 1))
            return {"head": np.concatenate([boxes, scores, labels], 2, dtype=np.float32)}
        logits = rng.normal(-7, 2.2, (batch, count, classes + (layout == "DETR")))
        return {"head": logits.astype(np.float32), "boxes": boxes / SIDE}

    return Workload("detect", make, {"layout": layout, "num_classes": classes})
