"""Inputs of `merge_boxes`, by name: what the tiles of a large image find, and what several models find in one."""

import numpy as np

from aftermath_bench.case import Array, Rng

TILE = 512
TILE_STEP = 410  # Tiles overlap by a fifth.
LEAST_SHARE_SEEN = 0.1


def _objects(rng: Rng, count: int, side: float, sizes: tuple[float, float]) -> Array:
    sides = np.exp(rng.uniform(np.log(sizes[0]), np.log(sizes[1]), (count, 1))) * rng.uniform(0.6, 1.4, (count, 2))
    corners = rng.random((count, 2)) * (side - sides)
    return np.hstack([corners, corners + sides])


def _jittered(rng: Rng, boxes: Array, share: float) -> Array:
    return np.asarray(boxes + rng.uniform(-share, share, boxes.shape) * np.tile(boxes[..., 2:] - boxes[..., :2], 2))


def sliced_scene(rng: Rng, objects: int, side: int, classes: int) -> dict[str, Array]:
    """Each tile finds the part of each object that it sees. A last pass over the whole image finds half of them."""
    truth, labels = _objects(rng, objects, side, (12, 120)), rng.integers(classes, size=objects, dtype=np.int32)
    areas = np.prod(truth[:, 2:] - truth[:, :2], 1)
    starts = range(0, max(side - TILE, 0) + TILE_STEP, TILE_STEP)
    offsets, boxes, seen = [], [], []
    for y in starts:
        (in_row,) = np.nonzero((truth[:, 3] > y) & (truth[:, 1] < y + TILE))
        for x in starts:
            parts = (truth[in_row] - [x, y, x, y]).clip(0, TILE)
            visible = np.prod(parts[:, 2:] - parts[:, :2], 1) > LEAST_SHARE_SEEN * areas[in_row]
            offsets.append((x, y))
            boxes.append(parts[visible])
            seen.append(in_row[visible])
    offsets.append((0, 0))
    boxes.append(truth[::2])
    seen.append(np.arange(0, objects, 2))
    return {
        "boxes": _jittered(rng, np.concatenate(boxes), 0.05).clip(0).astype(np.float32),
        "scores": rng.uniform(0.25, 1, sum(map(len, seen))).astype(np.float32),
        "labels": labels[np.concatenate(seen)],
        "box_counts": np.array(list(map(len, seen)), np.int32),
        "tile_offsets": np.array(offsets, np.int32),
    }


def ensemble(rng: Rng, models: int, boxes: int, classes: int) -> dict[str, Array]:
    """Each model's boxes, as fractions of the image. It misses some objects, and finds others twice."""
    truth, labels = _objects(rng, boxes, 0.9, (0.02, 0.3)) + 0.05, rng.integers(classes, size=boxes, dtype=np.int32)
    seen = rng.integers(boxes, size=(models, boxes))
    return {
        "boxes": _jittered(rng, truth[seen], 0.1).astype(np.float32),
        "scores": rng.uniform(0.05, 1, seen.shape).astype(np.float32),
        "labels": labels[seen],
    }
