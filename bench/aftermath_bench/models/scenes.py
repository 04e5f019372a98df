"""Logits made from real panoptic maps, with noise."""

from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np
import torch
from torch.nn import functional

from aftermath_bench.case import Array, Rng
from aftermath_bench.workloads import real

Size: TypeAlias = tuple[int, int]
Maps: TypeAlias = Callable[[Rng, int, int, int], Array]
"""Makes [count,height,width] logits."""

HD = (1080, 1920)
UHD_8K = (4320, 7680)
VOID_CLASS = 255
FEWEST_CELLS = 8


def resize(maps: torch.Tensor, size: Size) -> torch.Tensor:
    return functional.interpolate(maps, size, mode="bilinear")


def noise(rng: Rng, count: int, height: int, width: int) -> Array:
    coarse = rng.standard_normal((1, count, height // 4, width // 4), np.float32)
    return resize(torch.from_numpy(coarse), (height, width))[0].numpy()


def white_noise(rng: Rng, count: int, height: int, width: int) -> Array:
    """The worst case: half of all neighbouring cells lie on an outline."""
    return rng.standard_normal((count, height, width), np.float32)


def objects(rng: Rng, count: int, height: int, width: int) -> Array:
    """The masks of a photo's segments."""
    return np.asarray(queries(rng, "coco_439180", count, 80, (height, width))[1][0])


def class_maps(scene: str, rng: Rng, count: int, height: int, width: int) -> Array:
    """A semantic model's logits."""
    parts, labels = segments(scene, height, width)
    maps = noise(rng, count, height, width) - 8
    np.maximum.at(maps, labels % count, parts + noise(rng, len(parts), height, width))
    return maps


def segments(scene: str, height: int, width: int) -> tuple[Array, Array]:
    """Logits that rise with the distance into each segment, and the segments' classes."""
    stored = real.load(f"panoptic_{scene}.npz")
    full_size = stored["semantic"][0].astype(np.int32) << 16 | stored["instance"][0]
    ids = cv2.resize(full_size, (width, height), interpolation=cv2.INTER_NEAREST)
    labels, areas = np.unique(ids, return_counts=True)
    labels = labels[(labels >> 16 != VOID_CLASS) & (areas >= FEWEST_CELLS)]

    def depth(inside: Array) -> Array:
        return np.asarray(cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, 3))

    signed = np.stack([depth(ids == label) - depth(ids != label) for label in labels])
    return np.clip(3 * signed, -14, 9), labels >> 16


def queries(rng: Rng, scene: str, count: int, classes: int, cells: Size) -> tuple[Array, Array]:
    """Class logits [1,Q,C+1] and masks [1,Q,h,w]. Each segment has a confident query, and the rest say "no object"."""
    logits, labels = segments(scene, *cells)
    query = np.arange(count)
    segment = query % len(logits)
    scores = rng.standard_normal((count, classes + 1), np.float32)
    scores[query, np.where(query < len(logits), labels[segment] % classes, classes)] += 11
    order = rng.permutation(count)
    masks = logits[segment] + noise(rng, count, *cells)
    return scores[order][None], masks[order][None]


def boxes(rng: Rng, count: int) -> Array:
    """[count,4]: corners of boxes of many sizes in an HD frame."""
    sides = np.exp(rng.uniform(np.log(24), np.log(500), (count, 1))) * rng.uniform(0.6, 1.4, (count, 2))
    corners = rng.random((count, 2)) * (np.array(HD[::-1]) - sides)
    return np.hstack([corners, corners + sides]).astype(np.float32)
