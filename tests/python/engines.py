"""Requests of every operator, and an engine that takes a test's host arrays to the GPU."""

import numpy as np
import pytest
import torch

import heads
from aftermath import Engine
from aftermath_bench.workloads.panoptic import Scenes

NO_GPU = "needs a GPU, and a PyTorch that can use it"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason=NO_GPU)
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
SCENES = Scenes(batch=2, height=61, width=83, classes=19, first_thing=11, objects=6)


def moved(arguments, convert):
    """With each NumPy array or PyTorch tensor converted."""
    return {
        name: convert(value) if isinstance(value, (np.ndarray, torch.Tensor)) else value
        for name, value in arguments.items()
    }


def as_tensor(value, device):
    if isinstance(value, np.ndarray) and value.dtype.name == "bfloat16":
        return torch.from_numpy(value.view(np.int16).copy()).view(torch.bfloat16).to(device)
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("="))).to(device)
    return value.to(device)


def on(device, arguments):
    return moved(arguments, lambda value: as_tensor(value, device))


class GpuBackend:
    def __init__(self, backend):
        self._backend = backend

    def run(self, op, inputs, parameters, timeout):
        return self._backend.run(op, on("cuda", inputs), parameters, timeout)


def engine_on_gpu():
    if not torch.cuda.is_available():
        pytest.skip(NO_GPU)
    engine = Engine()
    engine._backend = GpuBackend(engine._backend)
    return engine


def scene(workload):
    case = workload.case(seed=0)
    return case.inputs | case.params


def pooling(rng, **parameters):
    corners = np.sort(rng.uniform(0, 24, (9, 2, 2)), 1).reshape(9, 4)
    rois = np.column_stack([rng.integers(2, size=9), corners]).astype(np.float32)
    features = rng.standard_normal((2, 16, 24, 24), np.float32)
    return {"features": features, "rois": rois, "pooled_height": 3, "pooled_width": 5, **parameters}


def boxes_and_scores(rng, count=200):
    corners = rng.uniform(0, 100, (2, count, 2)).astype(np.float32)
    boxes = np.concatenate([corners, corners + 20], -1)
    return {"boxes": boxes, "scores": rng.random((2, 3, count), np.float32), "iou_threshold": 0.4, "max_detections": 50}


def mask_targets(rng):
    return {
        "rois": np.sort(rng.uniform(0, 20, (2, 5, 2, 2)), 2).reshape(2, 5, 4).astype(np.float32),
        "masks": rng.random((2, 3, 20, 20), np.float32),
        "matches": rng.integers(-1, 3, (2, 5), np.int32),
        "classes": rng.integers(4, size=(2, 5), dtype=np.int32),
        "num_classes": 4,
        "mask_height": 6,
        "mask_width": 6,
    }


def rotated(rng):
    square = np.array([0.2, 0.2, 0.2, 0.7, 0.7, 0.7, 0.7, 0.2], np.float32)
    rois = square + rng.uniform(-0.1, 0.1, (2, 4, 8)).astype(np.float32)
    return {"features": rng.random((2, 12, 16, 16), np.float32), "rois": rois, "grid_height": 2, "grid_width": 2}


def queries(rng):
    scores = rng.standard_normal((2, 6, 5), np.float32)
    scores[:, :, :4] += 8 * np.eye(4, dtype=np.float32)[rng.integers(4, size=(2, 6))]
    masks = np.kron(rng.normal(-4, 4, (2, 6, 3, 4)), np.ones((4, 4))).astype(np.float32)
    return {"class_logits": scores, "mask_logits": masks, "thing_ids": [0, 1], "overlap_threshold": 0.5}


# With the maps' size given, the sizes may lie on the GPU in the fixed-size form too.
MAP_SIZES = {"image_sizes": np.array([[40, 56]] * 2, np.int32), "max_height": 40, "max_width": 56}


def scored_masks(rng):
    logits = rng.standard_normal((12, 6, 8), np.float32)
    return {
        "mask_logits": logits,
        "scores": rng.random(12, np.float32),
        "image_sizes": [[45, 70]],
        "iou_threshold": 0.99,
    }


def poses(rng):
    boxes = np.sort(rng.uniform(0, 200, (2, 2, 2)), 1).reshape(2, 4).astype(np.float32)
    return {"heatmaps": rng.random((2, 5, 16, 12), np.float32), "boxes": boxes, "refinement": "dark_udp"}


def tiles(rng):
    found = boxes_and_scores(rng)
    return {"boxes": found["boxes"], "scores": found["scores"][:, 0], "tile_offsets": np.array([[0, 0], [80, 0]])}


REQUESTS = {
    "detect": lambda rng: heads.yolov8(rng, "pose"),
    "instance_masks": scored_masks,
    "keypoints": poses,
    "merge_boxes": tiles,
    "nms": boxes_and_scores,
    "panoptic_merge": lambda _: scene(SCENES.merge()),
    "panoptic_deeplab": lambda _: scene(SCENES.deeplab(logits=True)),
    "panoptic_queries": lambda rng: queries(rng) | MAP_SIZES,
    "semantic_map": lambda rng: {"logits": rng.standard_normal((2, 5, 9, 11), np.float32), **MAP_SIZES},
    "roi_pool": pooling,
    "roi_align": lambda rng: pooling(rng, aligned=True),
    "mask_targets": mask_targets,
    "rotated_ps_roi_align": rotated,
}
