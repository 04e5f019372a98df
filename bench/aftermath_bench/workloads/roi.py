"""Feature maps, masks and regions of interest."""

from dataclasses import replace
from typing import Any

import numpy as np

from aftermath_bench.case import Array, Arrays, Rng, Workload
from aftermath_bench.workloads.detection import random_boxes

FPN = (2, 256, 200, 304)


def pooling(op: str, shape: tuple[int, ...], count: int, size: int, stride: int, large: float) -> Workload:
    def make(rng: Rng) -> Arrays:
        boxes = random_boxes(rng, count, shape[2] * stride, shape[3] * stride, large / 10, large)
        rois = np.hstack([np.sort(rng.integers(shape[0], size=(count, 1)), axis=0), boxes]).astype(np.float32)
        return {"features": rng.standard_normal(shape, np.float32), "rois": rois}

    params: dict[str, Any] = {"pooled_height": size, "pooled_width": size, "spatial_scale": 1 / stride}
    return Workload(op, make, params | ({"sampling_ratio": 2, "aligned": True} if op == "roi_align" else {}))


def mask_targets(compact: bool, rois: int = 128, size: int = 28) -> Workload:
    def make(rng: Rng) -> Arrays:
        y, x = (axis.astype(np.float32) for axis in np.ogrid[:800, :1344])
        truth = random_boxes(rng, 40, 800, 1344)
        masks = [((2 * y - t - b) / (b - t)) ** 2 + ((2 * x - a - c) / (c - a)) ** 2 < 1 for a, t, c, b in truth]
        matches = rng.integers(20, size=(2, rois)).astype(np.int32)
        boxes = truth.reshape(2, 20, 4)[np.arange(2)[:, None], matches] + rng.normal(0, 3, (2, rois, 4))
        return {
            "rois": boxes.astype(np.float32),
            "masks": np.array(masks, np.float32).reshape(2, 20, 800, 1344),
            "matches": matches,
            "classes": rng.integers(80, size=(2, rois)).astype(np.int32),
        }

    return Workload(
        "mask_targets", make, {"num_classes": 80, "mask_height": size, "mask_width": size, "compact": compact}
    )


def rotated(shape: tuple[int, ...] = (2, 490, 64, 64), count: int = 1000, grid: int = 7) -> Workload:
    def make(rng: Rng) -> Arrays:
        quads = (shape[0], count)
        centre, half = rng.uniform(0.3, 0.7, (*quads, 1, 2)), rng.uniform(0.02, 0.2, (*quads, 1, 2))
        angle = rng.uniform(0, np.pi, (*quads, 1))
        dy, dx = np.moveaxis(half * np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]), -1, 0)
        turned = np.stack([dy * np.cos(angle) + dx * np.sin(angle), dx * np.cos(angle) - dy * np.sin(angle)], -1)
        return {
            "features": rng.standard_normal(shape, np.float32),
            "rois": (centre + turned).reshape(*quads, 8).astype(np.float32),
            "orders": rng.integers(-1, 4, quads).astype(np.int32),
        }

    return Workload("rotated_ps_roi_align", make, {"grid_height": grid, "grid_width": grid, "mode": "MAX"})


def awkward_boxes(rng: Rng, count: int, height: int, width: int) -> Array:
    """Corners anywhere on or around the map, so half are inverted on each axis; some are empty, and some far larger."""
    boxes = rng.uniform(-1, 2, (count, 4)) * [width, height, width, height]
    boxes[::7, 2:] = boxes[::7, :2]
    boxes[::11] *= 20
    return boxes.astype(np.float32)


def awkward_pooling(op: str, shape: tuple[int, ...]) -> Workload:
    def make(rng: Rng) -> Arrays:
        rois = np.hstack([rng.integers(shape[0], size=(500, 1)), awkward_boxes(rng, 500, *shape[2:])])
        return {"features": rng.standard_normal(shape, np.float32), "rois": rois.astype(np.float32)}

    return replace(pooling(op, shape, 0, 5, 1, 1), make_inputs=make)


def awkward_mask_targets(height: int, width: int) -> Workload:
    def make(rng: Rng) -> Arrays:
        return {
            "rois": awkward_boxes(rng, 200, height, width).reshape(2, 100, 4),
            "masks": rng.random((2, 3, height, width), np.float32),
            "matches": rng.integers(3, size=(2, 100)).astype(np.int32),
            "classes": rng.integers(80, size=(2, 100)).astype(np.int32),
        }

    return replace(mask_targets(compact=False, size=5), make_inputs=make)


def awkward_quads(shape: tuple[int, ...]) -> Workload:
    """Concave, crossed, or with a side of no length. They stay on the map, outside which the peer reads."""

    def make(rng: Rng) -> Arrays:
        quads = rng.uniform(0.01, 0.99, (shape[0], 300, 8)).astype(np.float32)
        quads[:, ::9, 2:4] = quads[:, ::9, :2]
        orders = rng.integers(-1, 4, quads.shape[:2]).astype(np.int32)
        return {"features": rng.standard_normal(shape, np.float32), "rois": quads, "orders": orders}

    return replace(rotated(grid=3), make_inputs=make)
