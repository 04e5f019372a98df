"""Boxes of whole scenes, as a detector leaves them after many tiles of an aerial photo or a slide."""

import numpy as np

from aftermath_bench.case import Array, Rng


def scattered(
    rng: Rng, count: int, *, each: int = 1, sizes: tuple[float, float] = (16, 64), spacing: float = 64
) -> tuple[Array, Array]:
    """Corners [count,4] in whole pixels, and scores. An object has `each` boxes, and `spacing` squared of the scene."""
    objects = count // each
    centres = rng.uniform(0, spacing * objects**0.5, (objects, 2))
    # As in aerial photos, each doubling of the size has a quarter as many objects.
    longer = rng.uniform(sizes[1] ** -2, sizes[0] ** -2, (objects, 1)) ** -0.5
    halves = longer * rng.uniform(0.25, 0.5, (objects, 2))
    owner = rng.permutation(count) % objects
    corners = np.hstack([centres - halves, centres + halves])[owner]
    corners += np.tile(halves[owner], 2) * rng.normal(0, 0.15, (count, 4))
    scores = (rng.permutation(count) + 1) / count
    return (corners + sizes[1]).round().astype(np.float32), scores.astype(np.float32)
