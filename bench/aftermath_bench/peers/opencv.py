"""OpenCV's NMS behind a threshold in NumPy, as programs without PyTorch do it."""

import cv2
import numpy as np

from aftermath_bench.case import Array, Case
from aftermath_bench.peers.peer import Peer, Peers, Tensors, detections, fits_without_top_k, score_threshold, to_numpy

Found = tuple[Array, Array]


def peers(case: Case, tensors: Tensors) -> Peers:
    if not fits_without_top_k(case) or case.params.keys() & {"classes_last", "multi_label"}:
        return
    if case.op == "nms":
        images = list(zip(to_numpy(tensors["boxes"]), to_numpy(tensors["scores"]), strict=True))
        yield Peer("opencv", lambda: [nms(case, *image) for image in images], detections)
    elif case.params["layout"] == "YOLOV8" and tensors["head"].shape[1] == 4 + case.params["num_classes"]:
        # NumPy has no quick half types, so their widening is a gift to the peer.
        heads = to_numpy(tensors["head"])
        yield Peer("opencv", lambda: [detect(case, head) for head in heads], detections)


def nms(case: Case, boxes: Array, scores: Array) -> Found:
    classes, indices = np.divmod(np.flatnonzero(scores > score_threshold(case)), len(boxes))
    rectangles = boxes[indices].astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    kept = suppress(case, rectangles, scores[classes, indices], classes)
    return indices[kept], classes[kept]


def detect(case: Case, head: Array) -> Found:
    best = head[4:].max(0)
    anchors = np.flatnonzero(best > score_threshold(case))
    classes, rectangles = head[4:, anchors].argmax(0), head[:4, anchors].T.astype(np.float64)
    rectangles[:, :2] -= rectangles[:, 2:] / 2
    kept = suppress(case, rectangles, best[anchors], classes)
    return anchors[kept], classes[kept]


def suppress(case: Case, rectangles: Array, scores: Array, classes: Array) -> Array:
    """Class by class, which is quicker than NMSBoxesBatched."""
    order = np.argsort(classes, kind="stable")
    settings = (0.0, case.params["iou_threshold"], 1.0, case.params.get("top_k", 0))
    kept = np.concatenate(
        [
            members[np.asarray(cv2.dnn.NMSBoxes(rectangles[members], scores[members], *settings), np.intp)]
            for members in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)
        ]
    )
    return kept[np.argsort(-scores[kept], kind="stable")[: case.params.get("max_detections")]]
