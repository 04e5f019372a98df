"""Seeded arguments of `detect`, for each kind of head."""

import numpy as np
import torch

from aftermath_bench.workloads.detection import detector, random_boxes

CLASSES = 12
# Sizes that scale to whole pixels of a 640x640 input: landscape, portrait, enlarged, and with an odd margin.
IMAGE_SIZES = [(1080, 1920), (1280, 720), (240, 320), (427, 640)]
FITTED = {"image_sizes": IMAGE_SIZES, "input_height": 640, "input_width": 640}
IMAGES = len(IMAGE_SIZES)


def centred(corners):
    return np.concatenate([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], -1)


def with_extras(rng, rows, task):
    """Arguments whose head is `rows` [N,A,channels] followed by the task's channels."""
    shape, arguments = rows.shape[:2], {}
    extras = np.empty((*shape, 0))
    if task == "pose":
        extras = rng.uniform([-30, -30, 0], [670, 670, 1], (*shape, 17, 3)).reshape(*shape, -1)
        arguments = {"num_keypoints": 17}
    elif task == "flat pose":
        extras = rng.uniform(-30, 670, (*shape, 4 * 2))
        arguments = {"num_keypoints": 4, "keypoint_dims": 2}
    elif task == "obb":
        extras = rng.uniform(-np.pi / 4, 3 * np.pi / 4, (*shape, 1))
        arguments = {"oriented": True}
    elif task == "segment":
        extras = rng.normal(size=(*shape, 32))
        coarse = torch.from_numpy(rng.standard_normal((len(rows), 32, 20, 20), np.float32))
        arguments = {"prototypes": torch.nn.functional.interpolate(coarse, (160, 160), mode="bicubic").numpy()}
    return {"head": np.concatenate([rows, extras], -1, dtype=np.float32), "num_classes": CLASSES, **FITTED, **arguments}


def yolov8(rng, task="detect", **parameters):
    boxes, scores = detector(rng, IMAGES, 2100, CLASSES, 10).values()
    arguments = with_extras(rng, np.concatenate([centred(boxes * 1.1 - 30), scores.swapaxes(1, 2)], -1), task)
    return arguments | {"head": arguments["head"].swapaxes(1, 2), "layout": "yolov8", **parameters}


def yolov5(rng):
    arguments = yolov8(rng, iou_threshold=0.45)
    rows = arguments["head"].swapaxes(1, 2)
    return arguments | {"head": np.insert(rows, 4, rng.uniform(0.5, 1, rows.shape[:2]), axis=2), "layout": "yolov5"}


def end_to_end(rng, task="detect", normalized=False, **parameters):
    boxes = random_boxes(rng, IMAGES * 300, 640, 640).reshape(IMAGES, 300, 4)
    if normalized or task == "obb":
        boxes = centred(boxes) / (640 if normalized else 1)
    scores = -np.sort(-(rng.random((IMAGES, 300, 1)) ** 20), 1)
    arguments = with_extras(rng, np.concatenate([boxes, scores, rng.integers(CLASSES, size=scores.shape)], -1), task)
    return arguments | {"layout": "end_to_end_normalized" if normalized else "end_to_end", **parameters}


def detr(rng, layout, **parameters):
    logits = rng.normal(-5, 2.5, (IMAGES, 100, CLASSES + (layout == "detr"))).astype(np.float32)
    boxes = rng.uniform([0, 0, 0, 0], [1, 1, 0.5, 0.5], (IMAGES, 100, 4)).astype(np.float32)
    return {
        "head": logits,
        "boxes": boxes,
        "layout": layout,
        "num_classes": CLASSES,
        "image_sizes": IMAGE_SIZES,
        **parameters,
    }


def narrowed(arguments, dtype):
    return arguments | {
        name: torch.from_numpy(arguments[name]).to(dtype) for name in ("head", "prototypes") if name in arguments
    }


YOLO = {
    "detect": yolov8,
    "detect fp16": lambda rng: narrowed(yolov8(rng), torch.float16),
    "detect agnostic": lambda rng: yolov8(rng, class_agnostic=True, iou_threshold=0.3, score_threshold=0.01),
    "detect some classes": lambda rng: yolov8(rng, keep_classes=[0, 3, 11], score_threshold=0.01),
    "detect evaluation": lambda rng: yolov8(rng, multi_label=True, score_threshold=0.001),
    "detect few": lambda rng: yolov8(rng, max_detections=3),
    "detect none": lambda rng: yolov8(rng, score_threshold=0.999),
    "yolov5": yolov5,
    "pose": lambda rng: yolov8(rng, "pose"),
    "pose without confidences": lambda rng: yolov8(rng, "flat pose"),
    "segment": lambda rng: yolov8(rng, "segment", iou_threshold=0.45),
    "segment fp16": lambda rng: narrowed(yolov8(rng, "segment", max_detections=5), torch.float16),
    "segment none": lambda rng: yolov8(rng, "segment", score_threshold=0.999),
    "obb": lambda rng: yolov8(rng, "obb"),
    "obb dense": lambda rng: yolov8(rng, "obb", iou_threshold=0.3, score_threshold=0.001, class_agnostic=True),
    "end to end": end_to_end,
    "end to end few": lambda rng: end_to_end(rng, max_detections=4, keep_classes=[1, 2, 5]),
    "end to end pose": lambda rng: end_to_end(rng, "pose"),
    "end to end segment": lambda rng: end_to_end(rng, "segment", max_detections=6),
    "end to end obb": lambda rng: end_to_end(rng, "obb"),
    "rt-detr": lambda rng: end_to_end(rng, normalized=True),
}
DETR = {
    "detr": lambda rng: detr(rng, "detr"),
    "detr every query": lambda rng: detr(rng, "detr", score_threshold=0),
    "rt-detr logits": lambda rng: detr(rng, "rt_detr"),
    "rt-detr top queries": lambda rng: detr(rng, "rt_detr", score_threshold=0, max_detections=100),
}
