"""Semantic and instance maps, and Panoptic-DeepLab's heads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aftermath_bench.case import Array, Arrays, Rng, Workload
from aftermath_bench.workloads.detection import random_boxes

MERGE: dict[str, Any] = {"label_divisor": 1000, "stuff_area_limit": 2048, "void_label": 255}


@dataclass(frozen=True)
class Scenes:
    batch: int
    height: int
    width: int
    classes: int
    first_thing: int
    objects: int

    def merge(self) -> Workload:
        def make(rng: Rng) -> Arrays:
            semantic, instance, _ = self._paint_all(rng)
            return {"semantic": semantic, "instance": instance}

        return Workload("panoptic_merge", make, self._params())

    def noise(self) -> Workload:
        """Every pixel's class and instance are drawn on their own."""

        def make(rng: Rng) -> Arrays:
            shape = (self.batch, self.height, self.width)
            limits = {"semantic": self.classes, "instance": self.objects}
            return {name: rng.integers(limit, size=shape, dtype=np.int32) for name, limit in limits.items()}

        return Workload("panoptic_merge", make, self._params())

    def deeplab(self, logits: bool = False) -> Workload:
        def make(rng: Rng) -> Arrays:
            semantic, instance, centres = self._paint_all(rng)
            grid = np.mgrid[: self.height, : self.width].astype(np.float32)
            heat = rng.uniform(0, 0.02, semantic.shape).astype(np.float32)
            offsets = rng.normal(0, 1.5, (self.batch, *grid.shape)).astype(np.float32)
            for image, ids in enumerate(instance):
                offsets[image] += (centres[image][ids - 1].transpose(2, 0, 1) - grid) * (ids > 0)
                for cy, cx in centres[image]:
                    window = np.s_[max(int(cy) - 32, 0) : int(cy) + 32, max(int(cx) - 32, 0) : int(cx) + 32]
                    distance = (grid[0][window] - cy) ** 2 + (grid[1][window] - cx) ** 2
                    heat[image][window] = np.maximum(heat[image][window], rng.uniform(0.3, 1) * np.exp(-distance / 128))
            if logits:
                labels = semantic[:, None]
                semantic = rng.random((self.batch, self.classes, self.height, self.width), np.float32)
                np.put_along_axis(semantic, labels, 2, axis=1)
            return {"semantic": semantic, "centers": heat, "offsets": offsets}

        centres = {"center_threshold": 0.1, "nms_kernel": 13, "max_centers": 200}
        return Workload("panoptic_deeplab", make, self._params() | centres)

    def _params(self) -> dict[str, Any]:
        return {"thing_ids": list(range(self.first_thing, self.classes)), **MERGE}

    def _paint_all(self, rng: Rng) -> list[Array]:
        return [np.stack(parts) for parts in zip(*(self._paint(rng) for _ in range(self.batch)), strict=True)]

    def _paint(self, rng: Rng) -> tuple[Array, Array, Array]:
        """Wavy bands of stuff under elliptic things, with the mislabelled patches that real predictions have."""
        height, width = self.height, self.width
        y, x = np.mgrid[:height, :width].astype(np.float32)
        bands = (y + 40 * np.sin(x / 57) + 25 * np.sin(x / 19 + y / 31)) // (height / 7) + x // (width / 3) * 3
        semantic = rng.integers(self.first_thing, size=64).astype(np.int32)[bands.astype(np.int32) % 64]
        instance = np.zeros_like(semantic)
        centres = []
        for number, (x1, y1, x2, y2) in enumerate(random_boxes(rng, self.objects, height, width, 0.02, 0.25), 1):
            cy, cx = (y1 + y2) / 2, (x1 + x2) / 2
            window = np.s_[int(y1) : int(y2) + 1, int(x1) : int(x2) + 1]
            inside = ((y[window] - cy) / (y2 - cy)) ** 2 + ((x[window] - cx) / (x2 - cx)) ** 2 < 1
            semantic[window][inside] = rng.integers(self.first_thing, self.classes)
            instance[window][inside] = number
            centres.append((cy, cx))
        for py, px in zip(rng.integers(height, size=300), rng.integers(width, size=300), strict=True):
            semantic[py : py + rng.integers(2, 12), px : px + rng.integers(2, 12)] = rng.integers(self.classes)
        return semantic, instance, np.array(centres, np.float32)


CITYSCAPES = Scenes(1, 1025, 2049, classes=19, first_thing=11, objects=60)
COCO = Scenes(8, 641, 641, classes=133, first_thing=53, objects=15)
