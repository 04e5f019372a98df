"""Uncapped suppression of whole scenes, and Soft-NMS. No peer runs on a GPU."""

import importlib.util
from functools import partial
from typing import Any, Literal

import cv2
import numpy as np

from aftermath import Detections
from aftermath_bench.models.row import Contest, Peers, Row, Setting
from aftermath_bench.workloads.scenes import scattered

IOU_THRESHOLD = 0.5
SOFT_SCORE_THRESHOLD = 0.001
SIGMA = 0.5
MOST_FOR_ALL_PAIRS = 5000  # Beyond this many boxes the Python peers take seconds.
# Rounding may swap two nearly equal scores, which then lower each other the other way round.
MOST_DIFFERING = 0.01


def _scene(count: int, setting: Setting, **shape: Any) -> Contest:
    boxes, scores = scattered(setting.rng, count, **shape)
    inputs = setting.tensor(boxes), setting.tensor(scores)

    def check(results: list[Detections]) -> None:
        """A box is kept exactly if no better kept box overlaps it, which a sample is held to."""
        kept = results[0].indices
        is_kept = np.isin(np.arange(count), kept)
        others = boxes[kept].T.copy()
        areas = (others[2:] - others[:2]).prod(0)
        for index in setting.rng.choice(count, 100):
            box = boxes[index, :, None]
            common = (np.minimum(others[2:], box[2:]) - np.maximum(others[:2], box[:2])).clip(0).prod(0)
            overlaps = common / (areas + (box[2:] - box[:2]).prod() - common)
            if is_kept[index] == ((overlaps > IOU_THRESHOLD) & (scores[kept] > scores[index])).any():
                raise RuntimeError(f"box {index} is wrongly {'kept' if is_kept[index] else 'dropped'}")

    def peers() -> Peers:
        if importlib.util.find_spec("lsnms"):
            lsnms = importlib.import_module("lsnms")
            yield "lsnms", partial(lsnms.nms, boxes.astype(np.float64), scores.astype(np.float64), IOU_THRESHOLD)

    return Contest(lambda: setting.engine.nms(*inputs, iou_threshold=IOU_THRESHOLD), check, peers)


def _soft(count: int, method: Literal["linear", "gaussian"], setting: Setting, **shape: Any) -> Contest:
    boxes, scores = scattered(setting.rng, count, **shape)
    inputs = setting.tensor(boxes), setting.tensor(scores)
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.int32)
    gaussian = method == "gaussian"
    flag = cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN if gaussian else cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_LINEAR
    opencv = partial(cv2.dnn.softNMSBoxes, rects, scores, SOFT_SCORE_THRESHOLD, IOU_THRESHOLD, 0, SIGMA, flag)

    def ours() -> list[Detections]:
        return setting.engine.nms(
            *inputs, soft_nms=method, sigma=SIGMA, iou_threshold=IOU_THRESHOLD, score_threshold=SOFT_SCORE_THRESHOLD
        )

    def check(results: list[Detections]) -> None:
        got, expected = np.zeros((2, count))
        got[results[0].indices] = results[0].scores
        lowered, indices = opencv()
        expected[indices] = lowered
        if (wrong := np.count_nonzero(~np.isclose(got, expected, rtol=1e-4))) > MOST_DIFFERING * count:
            raise RuntimeError(f"{wrong} scores differ from OpenCV's")

    def peers() -> Peers:
        yield "OpenCV", opencv
        if count > MOST_FOR_ALL_PAIRS:
            return
        import ensemble_boxes  # noqa: PLC0415  These take seconds.
        import supervision  # noqa: PLC0415

        labels = np.zeros(count, int)
        one_model = [boxes / boxes.max()], [scores], [labels]
        settings = 2 if gaussian else 1, IOU_THRESHOLD, SIGMA, SOFT_SCORE_THRESHOLD
        yield "ensemble-boxes", partial(ensemble_boxes.soft_nms, *one_model, *settings)
        if gaussian:
            detections = supervision.Detections(boxes, confidence=scores, class_id=labels)
            yield "supervision", partial(detections.with_soft_nms, SIGMA, score_threshold=SOFT_SCORE_THRESHOLD)

    return Contest(ours, check, peers)


# The boxes of one picture: 25 on each object, and the objects close together.
PICTURE: dict[str, Any] = {"each": 25, "sizes": (40, 400), "spacing": 100}

ROWS = {
    "scene/100k": Row(partial(_scene, 100_000), 2000, 10),
    "scene/100k-clustered": Row(partial(_scene, 100_000, each=10), 2000, 10),
    "scene/100k-mixed-sizes": Row(partial(_scene, 100_000, each=2, sizes=(8, 4000), spacing=24), 2000, 10),
    "scene/1m": Row(partial(_scene, 1_000_000), 30_000, 10),
    "soft/linear-1k": Row(partial(_soft, 1000, "linear", **PICTURE), 1000, 20),
    "soft/gaussian-1k": Row(partial(_soft, 1000, "gaussian", **PICTURE), 1000, 20),
    "soft/gaussian-10k": Row(partial(_soft, 10_000, "gaussian", each=5), 50_000, 20),
}

SWEEP = {
    "scene/1k": Row(partial(_scene, 1000)),
    "scene/10k": Row(partial(_scene, 10_000)),
    "scene/30k": Row(partial(_scene, 30_000)),
    "scene/100k-crowded": Row(partial(_scene, 100_000, each=5, spacing=16)),
    "soft/linear-10": Row(partial(_soft, 10, "linear", each=5)),
    "soft/gaussian-300": Row(partial(_soft, 300, "gaussian", **PICTURE)),
    "soft/gaussian-one-heap": Row(partial(_soft, 2000, "gaussian", each=2000, sizes=(200, 400))),
}
