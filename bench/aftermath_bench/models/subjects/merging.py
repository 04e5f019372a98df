"""One box for each object, from those of overlapping tiles or of several models. No peer runs on a GPU."""

import functools
from typing import Any

import numpy as np

from aftermath_bench.models.row import Contest, Peers, Row, Setting
from aftermath_bench.workloads.merging import ensemble, sliced_scene

MOST_FOR_SLOW_PEERS = 5000  # Beyond this many boxes they take seconds.
MOST_OFF = 1e-5


def _tiles(objects: int, side: int, classes: int, setting: Setting) -> Contest:
    from sahi.postprocess import backends, combine  # noqa: PLC0415  Listing the rows does not need it.

    tiles = sliced_scene(setting.rng, objects, side, classes)
    inputs: dict[str, Any] = {name: setting.tensor(array) for name, array in tiles.items()}
    shifts = np.tile(np.repeat(tiles["tile_offsets"], tiles["box_counts"], axis=0), 2).astype(np.float32)
    rows = np.column_stack([tiles["boxes"] + shifts, tiles["scores"], tiles["labels"]]).astype(np.float32)

    def sahi(backend: str) -> Any:
        """Only the grouping of an array. The library also joins the boxes, one Python object at a time."""
        backends.set_postprocess_backend(backend)
        return combine.batched_greedy_nmm(rows, "IOS")

    def check(got: Any) -> None:
        if differing := set(got.detections.indices.tolist()) ^ sahi("numpy").keys():
            raise RuntimeError(f"{len(differing)} keepers differ from SAHI's")

    def peers() -> Peers:
        import supervision  # noqa: PLC0415
        from sahi.prediction import ObjectPrediction  # noqa: PLC0415

        for backend in ("numpy", "numba"):
            yield f"SAHI's grouping ({backend})", functools.partial(sahi, backend)
        if len(rows) <= MOST_FOR_SLOW_PEERS:
            predictions = [ObjectPrediction(row[:4], int(row[5]), "", score=row[4]) for row in rows.tolist()]
            yield "library", lambda: combine.GreedyNMMPostprocess(0.5, "IOS", class_agnostic=False)(predictions.copy())
            yield "supervision", lambda: supervision.box_non_max_merge(rows, 0.5, supervision.OverlapMetric.IOS)

    return Contest(lambda: setting.engine.merge_boxes(**inputs), check, peers)


def _fusion(count: int, boxes_each: int, setting: Setting) -> Contest:
    from ensemble_boxes import weighted_boxes_fusion  # noqa: PLC0415  It takes seconds.

    models = ensemble(setting.rng, models=count, boxes=boxes_each, classes=10)
    inputs: dict[str, Any] = {name: setting.tensor(array) for name, array in models.items()}

    def library() -> Any:
        return weighted_boxes_fusion(models["boxes"], models["scores"], models["labels"])

    def check(got: Any) -> None:
        boxes, _, _ = library()
        ours = got.detections.boxes
        if ours.shape != boxes.shape or np.abs(np.sort(ours, 0) - np.sort(boxes, 0)).max() > MOST_OFF:
            raise RuntimeError("the boxes differ from those of ensemble-boxes")

    def peers() -> Peers:
        yield "ensemble-boxes", library

    return Contest(lambda: setting.engine.merge_boxes(**inputs, method="fusion"), check, peers)


ROWS = {
    "merge/tiles-1k": Row(functools.partial(_tiles, 450, 3000, 10), 200, 20),
    "merge/tiles-100k": Row(functools.partial(_tiles, 43_000, 30_000, 1), 2000, 20),
    "merge/fusion-5x300": Row(functools.partial(_fusion, 5, 300), 1000, 20),
}

SWEEP = {
    "merge/tiles-20": Row(functools.partial(_tiles, 10, 900, 3)),
    "merge/tiles-crowded": Row(functools.partial(_tiles, 4000, 1300, 1)),
    "merge/tiles-80-classes": Row(functools.partial(_tiles, 4500, 9000, 80)),
    "merge/fusion-2x10": Row(functools.partial(_fusion, 2, 10)),
    "merge/fusion-5x3000": Row(functools.partial(_fusion, 5, 3000)),
}
