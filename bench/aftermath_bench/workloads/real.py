"""Outputs of real models, and real panoptic maps, from $AFTERMATH_TESTDATA/real."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from aftermath_bench.case import Arrays, Rng, Workload
from aftermath_bench.workloads.detection import EVALUATE, SERVE
from aftermath_bench.workloads.panoptic import MERGE

PHOTOS = ("stadium", "dinner", "beach")
ADE_THINGS = [0, 1, 3, 5, 8, 10, 11, 14, 16, 17, 18, 20, 22]
THINGS = {
    "coco_439180": list(range(80)),
    "ade_16869": ADE_THINGS,
    "ade_16900": ADE_THINGS,
    "deeplab2_street": list(range(11, 19)),
    "predicted_street": list(range(11, 19)),
}


class NoDataError(RuntimeError):
    pass


def load(name: str) -> Any:
    if not (folder := os.environ.get("AFTERMATH_TESTDATA")):
        raise NoDataError("AFTERMATH_TESTDATA is not set")
    return np.load(Path(folder, "real", name))


def head(photo: str, **params: Any) -> Workload:
    params |= {"layout": "YOLOV8", "num_classes": 80}
    return Workload("detect", lambda _: {"head": load(f"yolo_v8layout_{photo}.npy")}, params)


def decoded_head(photo: str, **params: Any) -> Workload:
    def make(_: Rng) -> Arrays:
        rows = load(f"yolo_v8layout_{photo}.npy").astype(np.float32)
        centre, half = rows[:, :2].transpose(0, 2, 1), rows[:, 2:4].transpose(0, 2, 1) / 2
        return {"boxes": np.concatenate([centre - half, centre + half], 2), "scores": rows[:, 4:]}

    return Workload("nms", make, params)


def faces(**params: Any) -> Workload:
    def make(_: Rng) -> Arrays:
        return {"boxes": load("face_crowd_boxes.npy"), "scores": load("face_crowd_scores.npy")[:, 1:]}

    return Workload("nms", make, {"iou_threshold": 0.45, **params})


def maps(name: str) -> Workload:
    def make(_: Rng) -> Arrays:
        stored = load(f"panoptic_{name}.npz")
        return {key: stored[key] for key in ("semantic", "instance")}

    return Workload("panoptic_merge", make, {"thing_ids": THINGS[name], **MERGE})


REAL = {
    **{f"nms/{photo}-serve": decoded_head(photo, **SERVE) for photo in PHOTOS},
    **{f"nms/{photo}-evaluate": decoded_head(photo, **EVALUATE) for photo in PHOTOS},
    **{f"nms/{photo}-uncapped": decoded_head(photo, score_threshold=0.001, iou_threshold=0.45) for photo in PHOTOS},
    "nms/faces-serve": faces(score_threshold=0.7),
    "nms/faces-dense": faces(score_threshold=0.05),
    **{f"detect/{photo}": head(photo, **SERVE) for photo in PHOTOS},
    "detect/yolox-crowd": Workload(
        "detect",
        lambda _: {"head": load("yolox_raw_crowd.npy")},
        {"layout": "YOLOX", "num_classes": 80, "input_height": 640, "input_width": 640, **SERVE},
    ),
    **{f"panoptic_merge/{name}": maps(name) for name in THINGS},
}
